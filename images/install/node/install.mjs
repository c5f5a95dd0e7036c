// Installs an npm package inside a sandbox. Takes one task as JSON on stdin; needs only Node's own modules.
//
// In the first phase npm sees only a package.json made of names and versions. A folder's own files, with whatever
// settings they hold, arrive after npm has finished.

import { spawnSync } from "node:child_process";
import fs from "node:fs";
import path from "node:path";
import readline from "node:readline";

const PACKAGE = "/opt/package";
const APP = `${PACKAGE}/app`;
const SOURCE = "/opt/job/source";
const SCRATCH = "/opt/scratch";
const CONFIG = "/tmp/npmrc"; // Holds the credentials, so it lies in memory and ends with the sandbox.
const LOCK = `${APP}/package-lock.json`;
const TAIL = 16 << 10;

const ALWAYS = {
  userconfig: CONFIG,
  globalconfig: "/tmp/no-npmrc",
  cache: `${SCRATCH}/cache`,
  audit: false,
  fund: false,
  update_notifier: false,
  color: false,
  logs_max: 0,
  omit_lockfile_registry_resolved: true,
};
// Each version of npm knows only some of these, and some have run scripts in spite of ignore-scripts.
const NOTHING_RUNS = {
  ignore_scripts: true,
  script_shell: "/bin/false",
  git: "/bin/false",
  allow_git: "none",
  allow_remote: "none",
  allow_file: "none",
  allow_directory: "none",
  fetch_retries: 1,
  fetch_retry_mintimeout: 500,
};
const NOT_PINNED = ["license", "funding", "deprecated"];

class Failure extends Error {
  constructor(error, subject = "", detail = "") {
    super(error);
    this.answer = { error, subject, detail };
  }
}

const say = (line) => new Promise((done) => process.stdout.write(`${JSON.stringify(line)}\n`, done));
const readJson = (file) => JSON.parse(fs.readFileSync(file, "utf8").replace(/^\uFEFF/, ""));

// Returns the tail of the output, which goes to a file since scripts may print any amount.
function npm(args, settings) {
  const options = Object.entries({ ...ALWAYS, ...settings }).map(([name, value]) => [`npm_config_${name}`, `${value}`]);
  const env = { ...process.env, TMPDIR: SCRATCH, ...Object.fromEntries(options) };
  const log = fs.openSync(`${SCRATCH}/output`, "w+");
  const { status, signal } = spawnSync("npm", args, { cwd: APP, env, stdio: ["ignore", log, log] });
  const size = fs.fstatSync(log).size;
  const tail = Buffer.alloc(Math.min(size, TAIL));
  fs.readSync(log, tail, 0, tail.length, size - tail.length);
  fs.closeSync(log);
  const text = `${tail}`.replace(/^npm (warn Unknown env config|error Log files were not written).*\n/gm, "");
  if (status !== 0) throw new Failure("tool", "", text || `npm ended with ${signal ?? status}`);
  return text;
}

function defaultTask() {
  return { default_index: npm(["config", "get", "registry"], { loglevel: "error" }).trim() };
}

async function fetchTask({ recipe, pin, options, indexes }) {
  fs.writeFileSync(CONFIG, Object.entries(options).map(([name, value]) => `${name}=${JSON.stringify(value)}\n`).join(""));
  fs.writeFileSync(`${APP}/package.json`, JSON.stringify({ name: "app", version: "0.0.0", ...recipe.package_json }));
  let modules = {};
  if (indexes.length) {
    modules = pin ? pin.node_modules : resolve(recipe);
    if (!modules) throw new Failure("lock");
    checkOrigins(modules);
    writeLock(modules);
    const count = Object.keys(modules).length - 1;
    await say({ progress: `downloading ${count} package${count > 1 ? "s" : ""}` });
    checkEngine(npm(["ci"], NOTHING_RUNS), recipe);
    for (const file of [LOCK, `${APP}/node_modules/.package-lock.json`]) fs.rmSync(file, { force: true });
  } else if (recipe.package_json.engines?.node) {
    checkEngine(npm(["install", "--offline", "--no-package-lock"], NOTHING_RUNS), recipe);
  }
  const builds = Object.keys(modules).filter((key) => key && hasInstallScript(key, modules[key]));
  if (recipe.folder && ownScripts().length) builds.push(".");
  const version = recipe.folder ? null : modules[`node_modules/${recipe.name}`]?.version;
  if (!builds.length) addSource(recipe);
  return { node_modules: modules, version, builds, ...(builds.length ? {} : finish(recipe)) };
}

function resolve(recipe) {
  const own = `${SOURCE}/package-lock.json`;
  if (recipe.folder && fs.existsSync(own)) {
    const entries = Object.entries(readJson(own).packages ?? {});
    const kept = entries.filter(([key, entry]) => isInside(key) && !entry.link && entry.integrity);
    writeLock(Object.fromEntries(kept.map(([key, entry]) => [key, without(entry, ["resolved"])])));
  }
  npm(["install", "--package-lock-only"], NOTHING_RUNS);
  const entries = Object.entries(readJson(LOCK).packages);
  return Object.fromEntries(entries.map(([key, entry]) => [key, without(entry, NOT_PINNED)]));
}

const without = (entry, names) => Object.fromEntries(Object.entries(entry).filter(([name]) => !names.includes(name)));
const isInside = (key) => key.startsWith("node_modules/") && !key.split("/").includes("..");
const writeLock = (packages) => fs.writeFileSync(LOCK, JSON.stringify({ lockfileVersion: 3, packages }));

// npm leaves `resolved` out for what comes from a registry, so whatever has it comes from elsewhere.
function checkOrigins(modules) {
  for (const [key, entry] of Object.entries(modules)) {
    if (key && (!isInside(key) || entry.resolved || entry.link || !(entry.integrity || entry.inBundle))) {
      throw new Failure("foreign", key.split("node_modules/").at(-1));
    }
  }
}

// Only the server's own requirement counts: dependencies often ask for more than they need.
function checkEngine(output, recipe) {
  for (const [, name, wanted] of output.matchAll(/package: '(.+)@[^@\n]*',\n.*required: \{[^}]*?node: '([^']*)'/g)) {
    if (name === (recipe.folder ? "app" : recipe.name)) {
      throw new Failure("old", `Node ${wanted}, and the sandbox has ${process.versions.node}`);
    }
  }
}

function hasInstallScript(key, entry) {
  return fs.existsSync(`${APP}/${key}`) && (entry.hasInstallScript || fs.existsSync(`${APP}/${key}/binding.gyp`));
}

function ownScripts() {
  const scripts = readJson(`${SOURCE}/package.json`).scripts ?? {};
  return ["preinstall", "install", "postinstall", "prepare", "prebuild", "build", "postbuild"].filter(
    (name) => name in scripts && (!name.endsWith("build") || (scripts.build && !/\bbuild\b/.test(scripts.prepare ?? ""))),
  );
}

async function buildTask({ recipe, builds }) {
  const prefix = path.dirname(path.dirname(process.execPath));
  const settings = {
    dangerously_allow_all_scripts: true, // This sandbox is what makes it safe.
    ...(fs.existsSync(`${prefix}/include/node`) ? { nodedir: prefix } : {}),
  };
  const run = async (subject, args) => {
    await say({ progress: `building ${subject}` });
    try {
      npm(args, settings);
    } catch (failure) {
      throw new Failure("build", subject, failure.answer?.detail ?? failure.message);
    }
  };
  const names = builds.filter((key) => key !== ".").map((key) => key.split("node_modules/").at(-1));
  if (names.length) await run(names.join(", "), ["rebuild"]);
  addSource(recipe);
  for (const script of recipe.folder ? ownScripts() : []) {
    await run(`the folder (${script})`, ["run", script, "--ignore-scripts"]);
  }
  return finish(recipe);
}

function addSource(recipe) {
  if (recipe.folder || recipe.script) fs.cpSync(SOURCE, APP, { recursive: true });
}

function finish(recipe) {
  fs.copyFileSync("/opt/job/certificates.pem", `${PACKAGE}/certificates.pem`);
  const bin = `${APP}/node_modules/.bin`;
  const others = (fs.existsSync(bin) ? fs.readdirSync(bin) : []).map((name) => [name, [`${bin}/${name}`]]);
  const own = recipe.script ? [[recipe.script, ["node", `${APP}/${recipe.script}`]]] : executables(recipe, bin);
  const env = { PATH: `${bin}:${process.env.PATH}` };
  return { executables: Object.fromEntries(own), others: Object.fromEntries(others), env };
}

function executables(recipe, bin) {
  const manifest = readJson(recipe.folder ? `${APP}/package.json` : `${APP}/node_modules/${recipe.name}/package.json`);
  const declared = manifest.bin ?? (recipe.folder ? (manifest.main ?? "index.js") : {});
  const files = typeof declared === "string" ? { [manifest.name ?? "main"]: declared } : declared;
  return Object.entries(files)
    .map(([name, file]) => [path.basename(name), path.join(APP, file)])
    .map(([name, file]) => [name, recipe.folder ? ["node", file] : [`${bin}/${name}`]])
    .filter(([, command]) => fs.existsSync(command.at(-1)));
}

for await (const line of readline.createInterface({ input: process.stdin })) {
  const job = JSON.parse(line);
  fs.mkdirSync(APP, { recursive: true });
  try {
    await say({ answer: await { default: defaultTask, fetch: fetchTask, build: buildTask }[job.task](job) });
  } catch (failure) {
    await say({ answer: failure.answer ?? { error: "tool", detail: failure.message } });
  }
  process.exit(0);
}

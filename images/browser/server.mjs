// Runs @playwright/mcp in this process, between a pair of streams, and adds three things to it: the browser is up
// before the handshake is answered, only web addresses are opened, and the files that a call wrote leave with its result.

import fs from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";
import readline from "node:readline";
import { PassThrough } from "node:stream";

import { FOLDER, discardFiles, withFiles } from "./files.mjs";

const FLAGS = "--headless --isolated --no-sandbox --no-webmcp --ignore-roots --idle-timeout=0 --codegen=none".split(" ");
// The gate reads a host only from these. A `data:` or `javascript:` address would be code that nobody was asked about.
const WEB_ADDRESS = /^(https?:\/\/|about:blank$)/i;
// Drawing a page once loads the fonts and compiles the code that the first real page needs.
const REHEARSAL = "data:text/html,<title>a</title><h1>a</h1><a href=a>a</a><label>a<input></label><button>a</button>";

const { stdin, stdout } = process;
const [toServer, fromServer] = [new PassThrough(), new PassThrough()];
const lines = (input) => readline.createInterface({ input, crlfDelay: Infinity });
const write = (stream, message) => stream.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
const ownRequests = new Map();

function ask(method, params) {
  const id = `own-${ownRequests.size}`;
  write(toServer, { id, method, params });
  return new Promise((resolve) => ownRequests.set(id, resolve));
}

async function warmUp(hello) {
  await ask("initialize", hello);
  for (const url of [REHEARSAL, "about:blank"]) {
    const { result, error } = await ask("tools/call", { name: "browser_navigate", arguments: { url } });
    if (error || result.isError) {
      console.error(`Chromium did not start: ${error?.message ?? result.content[0].text.slice(0, 1500)}`);
      process.exit(1);
    }
  }
  discardFiles();
}

async function fromClient(message) {
  const url = message.method === "tools/call" ? message.params.arguments?.url : undefined;
  if (url && !WEB_ADDRESS.test(url)) {
    const text = "Nothing was opened. Give a whole address that starts with https:// or http://.";
    return write(stdout, { id: message.id, result: { content: [{ type: "text", text }], isError: true } });
  }
  if (message.method === "initialize") await warmUp(message.params);
  write(toServer, message);
}

function toClient(message) {
  if (!message.method && ownRequests.has(message.id)) return ownRequests.get(message.id)(message);
  write(stdout, message.result?.content ? { ...message, result: withFiles(message.result) } : message);
}

function startServer() {
  const require = createRequire(import.meta.url);
  const chromium = process.env.PATH.split(":").map((folder) => `${folder}/chromium`).find(fs.existsSync);
  const files = [`--executable-path=${chromium}`, `--output-dir=${FOLDER}`, "--file-paths=absolute"];
  fs.mkdirSync(FOLDER, { recursive: true });
  process.chdir(FOLDER);
  process.argv.splice(2, 0, ...FLAGS, ...files);
  Object.defineProperties(process, { stdin: { value: toServer }, stdout: { value: fromServer } });
  require(path.join(path.dirname(require.resolve("@playwright/mcp/package.json")), "cli.js"));
}

lines(fromServer).on("line", (line) => (line.startsWith("{") ? toClient(JSON.parse(line)) : console.error(line)));
startServer();
for await (const line of lines(stdin)) await fromClient(JSON.parse(line));
process.exit(0);

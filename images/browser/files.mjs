// Nobody outside the sandbox can open its files, so each one that is new goes out with the next result.

import fs from "node:fs";
import os from "node:os";
import path from "node:path";

export const FOLDER = path.join(os.homedir(), "files");

// The gateway keeps no more than this of one file, and one result must fit in a message.
const MAX_FILE = 16 << 20;
const MAX_RESULT = 32 << 20;
const MAX_FILES = 64;
// Characters of a page that are shown unasked: about 10,000 tokens, within what clients accept of one result.
const MAX_INLINE = 40_000;

const AUTOMATIC = /^(page|element)-\d{4}-[\w-]+\.\w+$/;
const CONSOLE_LOG = /^console-\d{4}-[\w-]+\.log$/;
const CONSOLE_LINK = /^(- New console entries): .*$/m;
const SNAPSHOT_LINK = /^(### Snapshot(?: r\d+)?)\n- \[Snapshot\]\((.+)\)$/m;
const SNAPSHOT = /^### Snapshot(?: r\d+)?\n```yaml\n([^]*?)\n```$/m;

const UNFINISHED =
  "A download has not finished. It is kept only once a result lists it, so call browser_wait_for before ending the task.";

const sent = new Map();
// A download that fails is never reported, so the notice has to lapse.
const NOTICE_MS = 120_000;
let [downloading, lastBegun] = [0, 0];

export function discardFiles() {
  for (const name of fs.readdirSync(FOLDER)) fs.rmSync(path.join(FOLDER, name), { recursive: true });
}

export function withFiles(result) {
  const first = result.content.find((block) => block.type === "text") ?? { text: "" };
  const shown = SNAPSHOT.exec(first.text)?.[1];
  const files = collect();
  const count = (event) => first.text.match(event)?.length ?? 0;
  const begun = count(/^- Downloading file /gm);
  if (Date.now() > lastBegun + NOTICE_MS) downloading = 0;
  if (begun) lastBegun = Date.now();
  downloading = Math.max(downloading + begun - count(/^- Downloaded file /gm), 0);
  if (downloading) result.content.push({ type: "text", text: UNFINISHED });
  first.text = inlined(first.text, files).replace(CONSOLE_LINK, "$1: read them with browser_console_messages");
  if (shown) files.set(path.join(FOLDER, "snapshot.yml"), Buffer.from(shown));
  const attached = [...files].map(([file, data]) => ({ path: file, data: data?.toString("base64") }));
  return attached.length ? { ...result, _meta: { ...result._meta, "orchestrator/files": attached } } : result;
}

// After an action that changed little, the result already shows the change.
function inlined(text, files) {
  if (/^### Snapshot changes since /m.test(text)) return text;
  return text.replace(SNAPSHOT_LINK, (whole, title, file) => {
    const page = AUTOMATIC.test(path.basename(file)) ? files.get(file)?.toString() : undefined;
    if (page === undefined) return whole;
    const rest = page.length > MAX_INLINE ? "\nThe page goes on: use browser_find, or read the whole snapshot." : "";
    return `${whole}\n\`\`\`yaml\n${page.slice(0, MAX_INLINE).toWellFormed()}\n\`\`\`${rest}`;
  });
}

// Playwright copies a download into place from this process, while it goes on answering calls.
function beingWritten() {
  const target = (number) => {
    try {
      return fs.readlinkSync(`/proc/self/fd/${number}`);
    } catch {
      return undefined;
    }
  };
  return fs.readdirSync("/proc/self/fd").map(target);
}

// What is new or has changed, by path. One that is too large has no content.
function collect() {
  const files = new Map();
  let room = MAX_RESULT;
  const names = fs.readdirSync(FOLDER, { recursive: true }).sort(automaticFirst);
  const busy = beingWritten();
  for (const name of names) {
    const file = path.join(FOLDER, name);
    const status = fs.lstatSync(file, { throwIfNoEntry: false });
    const stamp = `${status?.size} ${status?.mtimeMs}`;
    if (!status?.isFile() || busy.includes(file) || CONSOLE_LOG.test(name) || sent.get(file) === stamp) continue;
    if (files.size === MAX_FILES - 1) break;
    const fits = status.size <= Math.min(MAX_FILE, room);
    files.set(file, fits ? fs.readFileSync(file) : undefined);
    room -= fits ? status.size : 0;
    // A download or a named file may be uploaded later. The others would only fill the sandbox's memory.
    if (AUTOMATIC.test(name)) fs.rmSync(file);
    else sent.set(file, stamp);
  }
  return files;
}

const automaticFirst = (one, other) => AUTOMATIC.test(other) - AUTOMATIC.test(one);

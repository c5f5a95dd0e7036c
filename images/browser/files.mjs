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

const sent = new Map();

export function discardFiles() {
  for (const name of fs.readdirSync(FOLDER)) fs.rmSync(path.join(FOLDER, name), { recursive: true });
}

export function withFiles(result) {
  const first = result.content.find((block) => block.type === "text") ?? { text: "" };
  const shown = SNAPSHOT.exec(first.text)?.[1];
  const files = collect();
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

// What is new or has changed, by path. One that is too large has no content.
function collect() {
  const files = new Map();
  let room = MAX_RESULT;
  for (const name of fs.readdirSync(FOLDER, { recursive: true }).sort(automaticFirst)) {
    const file = path.join(FOLDER, name);
    const status = fs.lstatSync(file, { throwIfNoEntry: false });
    const stamp = `${status?.size} ${status?.mtimeMs}`;
    if (!status?.isFile() || CONSOLE_LOG.test(name) || sent.get(file) === stamp) continue;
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

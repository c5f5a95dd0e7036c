// Pieces that several pages use.

import { fill, h, redraw } from "/dom.js";
import { words } from "/format.js";

const TONES = {
  good: ["ok", "allow", "running", "created", "follow", "once", "session", "always", "grant"],
  warn: ["denied", "deny", "waiting", "starting", "restarting", "L3", "held", "confirm", "avoid", "no", "safer"],
  bad: ["failed", "tool_error", "error", "crash", "timeout", "unavailable", "invalid_arguments", "interrupted", "deleted"],
};
const tone = (word) => Object.keys(TONES).find((name) => TONES[name].includes(word)) ?? "";

export const badge = (word, text = words(word)) => h(`span.badge.${tone(word)}`, text);
export const state = (word) => h(`span.state.${tone(word)}`, words(word));
export const empty = (title, ...text) => h("div.empty", h("strong", title), h("p", text));
export const loading = () => h("div.empty.loading", { role: "status" }, "Loading…");
export const problem = (text) => h("p.problem", { role: "alert" }, text);
export const header = (title, ...tools) => h("header.top", h("h1", title), h("div.tools", tools));
export const section = (title, ...content) => h("section", h("h3", title), content);
export const block = (text) => h("pre", { tabindex: 0 }, text);
export const link = (page, query = {}) => `#/${page}?${new URLSearchParams(query)}`.replace(/\?$/, "");

export function facts(entries) {
  return h("dl", Object.entries(entries).map(([name, value]) => (value ? [h("dt", name), h("dd", value)] : null)));
}

/** A name that ends in "#" heads a column of numbers. */
export function table(names, rows) {
  const kinds = names.map((name) => (name.endsWith("#") ? "number" : ""));
  const head = names.map((name, index) => h(`th.${kinds[index]}`, name.replace(/#$/, "")));
  const body = rows.map((row) => h("tr", row.map((cell, index) => h(`td.${kinds[index]}`, [cell]))));
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

export function diff(text) {
  const lines = text.replace(/\n$/, "").split("\n");
  // A changed line can begin like a file's heading, so a heading is only what stands right before a hunk.
  const isHeading = (at) => ["--- ", "+++ ", "@@"].every((start, offset) => lines[at + offset]?.startsWith(start));
  const kind = (line, at) =>
    line.startsWith("@@") || isHeading(at) || isHeading(at - 1) ? "place" : { "+": "added", "-": "removed" }[line[0]] ?? "";
  return h("pre.diff", { tabindex: 0 }, lines.map((line, at) => h(`div.${kind(line, at)}`, line || " ")));
}

export function select(label, choices, value, onchange) {
  const options = Object.entries(choices).map(([key, text]) => h("option", { value: key, selected: key === value }, text));
  return h("select", { "aria-label": label, onchange: (event) => onchange(event.target.value) }, options);
}

export function search(label, value, onchange) {
  let timer;
  const oninput = (event) => {
    clearTimeout(timer);
    timer = setTimeout(() => event.target.isConnected && onchange(event.target.value.trim()), 300);
  };
  return h("input", { type: "search", placeholder: label, "aria-label": label, value, oninput });
}

export const toasts = h("div.toasts", { role: "status" });

export function toast(text, failed = false) {
  const note = h(`p.toast.${failed ? "bad" : ""}`, { onclick: () => note.remove() }, text);
  toasts.append(note);
  setTimeout(() => note.remove(), failed ? 15000 : 5000);
}

/** A button whose work may take time, and may fail. */
export function action(kind, text, work, attributes = {}) {
  let busy = false;
  const onclick = async () => {
    if (busy) return;
    button.ariaBusy = busy = true;
    await work().catch((error) => toast(error.message, true));
    button.ariaBusy = busy = false;
    dispatchEvent(new Event("acted"));
  };
  const button = h(`button.${kind}`, { type: "button", onclick, ...attributes }, text);
  return button;
}

/** Resolves to the index of the chosen answer, or null. */
export function confirmation(title, content, ...answers) {
  return new Promise((resolve) => {
    const choice = (kind, text, value) =>
      h(`button.${kind}`, { autofocus: value === "", onclick: () => dialog.close(value) }, text);
    const buttons = [choice("", answers.length ? "Cancel" : "Close", ""), answers.map((text, index) => choice("primary", text, String(index)))];
    const dialog = h("dialog", { "aria-label": title }, h("h2", title), content, h("footer", buttons));
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "" ? null : Number(dialog.returnValue));
    });
    document.body.append(dialog);
    dialog.showModal();
  });
}

/** A part of a page that shows the answer to its latest question. `load(true)` is for a new question. */
export function region(name, fetch, draw) {
  const element = fill(h(name), loading());
  let latest = 0;
  async function load(fresh = false) {
    const own = ++latest;
    if (fresh) element.ariaBusy = true;
    const answer = await fetch().then((data) => ({ data }), (error) => ({ error: error.message }));
    if (own !== latest) return;
    element.ariaBusy = false;
    redraw(element, answer, () => (answer.error ? problem(answer.error) : draw(answer.data)));
  }
  return { element, load };
}

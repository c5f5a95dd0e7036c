// The latest calls, and one of them in full.

import { ask } from "/api.js";
import { h } from "/dom.js";
import { clock, count, duration, moment } from "/format.js";
import { callDetail, toolName } from "/pages/call.js";
import { badge, empty, header, link, region, search, select, state } from "/parts.js";

const OUTCOMES = { "": "Any outcome", ok: "Succeeded", failed: "Failed", denied: "Denied", waiting: "Told to wait", running: "In flight" };

export default function calls({ query, pulse }) {
  const view = { text: "", server: "", outcome: "", session: "", call: "", ...query };
  const earlier = []; // The last row of each page before this one.
  const list = region("div.list", fetch, draw);
  const body = h("div.split", list.element);
  let detail;

  function fetch() {
    const { text, server, outcome, session } = view;
    return ask("calls", { text, server, outcome, session, before: earlier.at(-1) ?? null });
  }

  function change(values) {
    Object.assign(view, values);
    history.replaceState(null, "", link("calls", Object.entries(view).filter(([, value]) => value)));
  }

  function filter(values) {
    change(values);
    earlier.length = 0;
    list.load(true);
  }

  function choose(id) {
    const left = list.element.querySelector("[aria-current=true]");
    change({ call: id });
    detail?.element.remove();
    detail = id ? callDetail(id, () => choose("")) : null;
    for (const row of list.element.querySelectorAll("tbody tr")) row.ariaCurrent = row.dataset.key === id;
    if (!detail) return left?.focus();
    body.append(detail.element);
    detail.load();
  }

  function onkeydown(event) {
    const row = event.currentTarget;
    const next = { ArrowDown: row.nextSibling, ArrowUp: row.previousSibling }[event.key];
    if (event.key === "Enter") choose(row.dataset.key);
    if (!next) return;
    event.preventDefault();
    next.focus();
  }

  function row(call, index) {
    const chosen = call.id === view.call;
    const attributes = { tabindex: index ? -1 : 0, "data-key": call.id, "aria-current": chosen && "true" };
    return h("tr", { ...attributes, onclick: () => choose(call.id), onkeydown },
      h("td.time", { title: moment(call.ms) }, clock(call.ms)),
      h("td.tool", toolName(call)),
      h("td.arguments.mono", call.arguments === "{}" ? "" : call.arguments),
      h("td.effects",
        call.files > 0 && badge("", count(call.files, "file")),
        call.reached > 0 && badge("", count(call.reached, "host")),
        call.blocked > 0 && badge("deny", `${call.blocked} blocked`)),
      h("td.risk", badge(call.risk)),
      h("td.outcome", state(call.status ?? "in flight")),
      h("td.took.number", duration(call.duration_ms)));
  }

  function pager(text, enabled, turn) {
    const onclick = () => (turn(), list.load(true).then(() => (list.element.scrollTop = 0)));
    return h("button", { disabled: !enabled, "data-key": text, onclick }, text);
  }

  function draw({ rows, next, searched }) {
    const filtered = view.text || view.server || view.outcome || view.session || earlier.length;
    const columns = { time: "Time", tool: "Tool", arguments: "Arguments", effects: "Effects", risk: "Risk", outcome: "Outcome", "took.number": "Took" };
    const head = h("tr", Object.entries(columns).map(([kind, name]) => h(`th.${kind}`, name)));
    const nothing = filtered
      ? empty("No call matches", "Try other words, or clear a filter.")
      : empty("No calls yet", "They appear here as they happen. Point a client at ", h("code", "orchestrator connect"), ".");
    return [
      rows.length ? h("table.calls", h("thead", head), h("tbody", rows.map(row))) : nothing,
      (next || earlier.length > 0) && h("footer.pager",
        h("span.muted", searched ? `Searched back to ${moment(searched)}.` : ""),
        pager("Newer", earlier.length, () => earlier.pop()),
        pager("Older", next, () => earlier.at(-1) !== next && earlier.push(next))),
    ];
  }

  const names = [view.server, ...pulse.status.servers.map(({ name }) => name)].filter(Boolean);
  const servers = { "": "Any server", ...Object.fromEntries(names.sort().map((name) => [name, name])) };
  const top = header("Calls",
    view.session && h("a.chip", { href: link("calls"), title: "Show all sessions" }, `Session ${view.session.slice(0, 8)} ×`),
    search("Search calls", view.text, (text) => filter({ text })),
    select("Server", servers, view.server, (server) => filter({ server })),
    select("Outcome", OUTCOMES, view.outcome, (outcome) => filter({ outcome })));
  const element = h("div.page.full", { onkeydown: (event) => event.key === "Escape" && choose("") }, top, body);
  if (view.call) choose(view.call);
  return { element, load: () => Promise.all([list.load(), detail?.load()]) };
}

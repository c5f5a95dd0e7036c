// The frame, the choice of page, and the pulse that keeps both current.
//
// A page is a function of {about, query, pulse}. It returns its `element`, and may have `show(pulse)`, called at
// every pulse, and `load()`, called at first and whenever the log has grown.

import { ask, enter, Gone, SignedOut } from "/api.js";
import { fill, h, redraw } from "/dom.js";
import { count, duration } from "/format.js";
import approvals from "/pages/approvals.js";
import calls from "/pages/calls.js";
import charts from "/pages/charts.js";
import memories from "/pages/memories.js";
import servers from "/pages/servers.js";
import sql from "/pages/sql.js";
import { link, loading, state, toasts } from "/parts.js";

const PAGES = { calls, approvals, servers, charts, memories, sql };
const PULSE_MS = 1000;
const HIDDEN_PULSE_MS = 5000; // Only to count approvals in the tab's title.
const REST = 3; // After a load, wait this many times as long as it took, so that a busy log does not take a core.
const MAX_REST_MS = 4000;

const nav = h("nav", { "aria-label": "Pages" });
const daemon = h("div.daemon");
const notice = h("div.notice", { role: "alert" });
const main = h("main", { tabindex: -1 }, loading());
let about, pulse, current, timer;

const titleOf = (name) => (name === "sql" ? "SQL" : name[0].toUpperCase() + name.slice(1));

function open() {
  if (location.hash.startsWith("#code=")) return location.reload();
  if (!pulse) return;
  const [wanted, query] = location.hash.slice(2).split("?");
  const name = Object.hasOwn(PAGES, wanted) ? wanted : "calls";
  current = { name, due: 0, ...PAGES[name]({ about, pulse, query: Object.fromEntries(new URLSearchParams(query)) }) };
  fill(main, current.element);
  main.scrollTop = 0;
  show();
}

function show() {
  const { status } = pulse;
  const troubled = status.servers.filter((server) => server.problem || server.withheld.length).length;
  const counts = { approvals: pulse.approvals.length, servers: troubled + status.problems.length };
  document.title = `${counts.approvals ? `(${counts.approvals}) ` : ""}${titleOf(current.name)} · orchestrator`;
  redraw(nav, [current.name, counts], () =>
    Object.keys(PAGES).map((name) =>
      h("a", { href: link(name), "data-key": name, "aria-current": name === current.name && "page" },
        titleOf(name), counts[name] ? h("span.count", counts[name]) : null)));
  const uptime = status.uptime_s < 120 ? "just started" : `up ${duration(status.uptime_s * 1000)}`;
  const lines = [`${status.profile} · ${status.runtime}`, `${count(status.clients, "client")} · ${uptime}`];
  redraw(daemon, lines, () => [state("running"), lines.map((line) => h("div", line))]);
  current.show?.(pulse);
  if (!document.hidden) load(current);
}

async function load(page) {
  const begun = performance.now();
  if (!page.load || page.mark === pulse.mark || begun < page.due) return;
  [page.mark, page.due] = [pulse.mark, Infinity];
  await page.load();
  page.due = performance.now() + Math.min(REST * (performance.now() - begun), MAX_REST_MS);
}

async function beat() {
  clearTimeout(timer);
  try {
    about ??= await ask("about");
    pulse = await ask("pulse");
    fill(notice);
    current ? show() : open();
  } catch (error) {
    if (error instanceof Gone || error instanceof SignedOut) return stop(error);
    fill(notice, error.message);
  }
  clearTimeout(timer);
  timer = setTimeout(beat, document.hidden ? HIDDEN_PULSE_MS : PULSE_MS);
}

/** The page does not try again by itself: another program may have the port by then. */
function stop(error) {
  clearTimeout(timer);
  pulse = null;
  const gone = error instanceof Gone;
  document.title = `${gone ? "Stopped" : "Signed out"} · orchestrator`;
  fill(document.body, h("main.gate",
    h("img", { src: "/icon.svg", alt: "", width: 40, height: 40 }),
    h("h1", gone ? "The daemon has stopped" : "Open the dashboard from a terminal"),
    h("p", gone ? "The log is safe. To start again and get a new link:" : `${error.message} For a new link:`),
    h("pre", gone && "orchestrator up -d\n", "orchestrator dashboard")));
}

const brand = h("div.brand", h("img", { src: "/icon.svg", alt: "", width: 22, height: 22 }), h("span", "orchestrator"));
fill(document.body, h("aside.side", brand, nav, daemon), h("div.stage", notice, main), toasts);
addEventListener("hashchange", open);
addEventListener("acted", () => {
  if (current?.due < Infinity) current.due = 0;
  if (pulse) beat();
});
document.addEventListener("visibilitychange", () => pulse && beat());
addEventListener("keydown", (event) => {
  const field = main.querySelector("input[type=search]");
  if (event.key === "/" && field && !event.target.matches("input, textarea")) {
    event.preventDefault();
    field.focus();
  }
});
enter().then(beat, stop);

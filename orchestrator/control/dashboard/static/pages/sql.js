// A read-only SQL console.

import { ask } from "/api.js";
import { fill, h } from "/dom.js";
import { count, duration, words } from "/format.js";
import { action, empty, header, loading, problem, table } from "/parts.js";

// Characters of a cell that are drawn. The export has all.
const MAX_CELL = 2000;

export default function sql({ about }) {
  const onkeydown = (event) => event.key === "Enter" && (event.ctrlKey || event.metaKey) && run();
  const oninput = () => sessionStorage.setItem("sql", editor.value);
  const editor = h("textarea.mono", { "aria-label": "SQL", rows: 5, spellcheck: "false", onkeydown, oninput });
  const summary = h("span.muted.grow", { role: "status" });
  const result = h("div.result", empty("Ask the log anything", "Choose a view or a table, or write one read-only statement. Times are in UTC."));
  let latest = 0;
  editor.value = sessionStorage.getItem("sql") ?? "SELECT tool, status, count(*) AS calls\nFROM calls GROUP BY ALL ORDER BY calls DESC";

  async function run() {
    const [own, begun] = [++latest, performance.now()];
    fill(summary);
    fill(result, loading());
    try {
      const answer = await ask("sql", { text: editor.value });
      if (own !== latest) return;
      fill(summary, answer.more && "The first ", count(answer.rows.length, "row"), ` in ${duration(performance.now() - begun)}`);
      fill(result, answer.rows.length ? grid(answer) : empty("No rows", `Its columns are ${answer.columns.join(", ")}.`));
    } catch (error) {
      if (own === latest) fill(result, problem(h("span.mono", error.message)));
    }
  }

  async function save() {
    const file = new Blob(["\ufeff", await ask("csv", { text: editor.value })], { type: "text/csv" });
    const href = URL.createObjectURL(file);
    h("a", { href, download: "query.csv" }).click();
    setTimeout(URL.revokeObjectURL, 60000, href);
  }

  const preset = (text, statement, title) => h("button.quiet", { title, onclick: () => ((editor.value = statement), oninput(), run()) }, text);
  const shelf = h("div.shelf",
    h("h3", "Views"), about.views.map((view) => preset(words(view.name), view.sql, view.summary)),
    h("h3", "Tables"), about.tables.map((name) => preset(h("span.mono", name), `FROM ${name} LIMIT 100`)));
  const buttons = h("div.line", h("button.primary", { onclick: run, title: "Ctrl or ⌘ + Enter" }, "Run"), summary, action("", "Export CSV", save));
  return { element: h("div.page.full", header("SQL"), h("div.console", shelf, h("div.bench", editor, buttons, result))) };
}

function grid({ columns, numeric, rows }) {
  const cell = (value) => (value === null ? h("span.muted", "null") : value.length > MAX_CELL ? `${value.slice(0, MAX_CELL)}…` : value);
  const names = columns.map((name, index) => (numeric[index] ? `${name}#` : `${name} `));
  return table(names, rows.map((row) => row.map(cell)));
}

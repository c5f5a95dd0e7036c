// What has been learnt, and why.

import { ask } from "/api.js";
import { h } from "/dom.js";
import { count } from "/format.js";
import { action, badge, confirmation, empty, header, link, region, search, toast } from "/parts.js";

export default function memories({ about }) {
  let text = "";
  const list = region("div.column", fetch, draw);

  /** A search covers one workspace, and the memories that apply in all. */
  async function fetch() {
    const all = await ask("memories");
    if (!text) return all;
    const workspaces = new Set(all.map(({ workspace }) => (workspace.startsWith("/") ? workspace : null)));
    const hits = (await Promise.all([...workspaces].map((workspace) => ask("recall", { text, workspace })))).flat();
    return [...new Map(hits.sort((a, b) => b.score - a.score).map((hit) => [hit.id, hit])).values()];
  }

  function draw(rows) {
    if (rows.length) {
      const cut = rows.length === about.most_memories;
      return [h("div.card.flush", rows.map(memory)), cut && h("p.muted", `These are the ${rows.length} strongest. Search for others.`)];
    }
    if (text) return empty("No memory matches", "Try other words.");
    return empty("Nothing has been learnt yet", "Memories come from your denials, approvals and undos, and from ", h("code", "orchestrator memory add"), ".");
  }

  const field = search("Search memories", "", (value) => ((text = value), list.load(true)));
  return { element: h("div.page", header("Memories", field), list.element), load: list.load };
}

function memory(row) {
  const where = { "*": "every workspace", "": "no workspace" }[row.workspace] ?? row.workspace;
  const why = row.why[0].toUpperCase() + row.why.slice(1);
  const origin = row.calls.length > 0 && [" · ", h("a", { href: link("calls", { call: row.calls.at(-1) }) }, "see the call")];
  return h("article.memory",
    h("div.stance", badge(row.stance)),
    h("div.grow",
      h("p.content", row.content),
      h("p.muted", why, origin, ` · ${where} · strength ${Math.abs(row.strength).toFixed(2)}`, row.use_count > 0 && ` · used ${count(row.use_count, "time")}`),
      row.gate && h("p.muted", row.gate === "deny" ? "Refuses: " : "Asks first: ", row.applies.map(({ text }) => text).join("; ")),
      row.state === "held" && h("p.caution", "Learnt in a session that had read untrusted text. It applies only there until you run ", h("code", "orchestrator review"), ".")),
    action("", "Forget…", () => forget(row), { "data-key": row.id }));
}

async function forget({ id, content }) {
  if ((await confirmation("Forget this memory?", h("p", content), "Forget")) === null) return;
  await ask("forget", { memory: id });
  toast("Forgotten.");
}

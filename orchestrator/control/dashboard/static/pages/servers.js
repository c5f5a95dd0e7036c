// Servers, what is wrong with them, and tasks.

import { ask } from "/api.js";
import { h, redraw } from "/dom.js";
import { compact, count, minute } from "/format.js";
import { action, badge, confirmation, diff, empty, header, link, problem, region, section, state, table, toast } from "/parts.js";

export default function servers() {
  const [list, notices] = [h("div.cards"), h("div")];
  const tasks = region("div", () => ask("tasks"), drawTasks);

  function show({ status }) {
    const problems = [status.runtime_problem, ...status.problems].filter(Boolean);
    const rows = status.servers.map((one) => ({ ...one, sandboxes: one.sandboxes.map(({ uptime_s, ...rest }) => rest) }));
    const nothing = () => empty("No servers yet", "Add one with ", h("code", "orchestrator add"), ".");
    redraw(list, [problems, rows], () => [problems.map(problem), rows.length ? h("div.card.flush", rows.map(server)) : nothing()]);
    redraw(notices, status.notices, (lines) =>
      lines.length > 0 && section("Notices", h("ul.rows.card", lines.toReversed().map((line) => h("li", line)))));
  }

  return { element: h("div.page", header("Servers"), h("div.column", list, tasks.element, notices)), show, load: tasks.load };
}

function server({ name, source, version, tools, sandboxes, withheld, ...more }) {
  const busy = sandboxes.reduce((sum, sandbox) => sum + sandbox.calls_in_flight, 0);
  const about = [count(tools, "tool"), count(sandboxes.length, "sandbox", "sandboxes"), busy > 0 && `${busy} in flight`,
    more.protocol && `MCP ${more.protocol}`, sandboxes.some(({ root }) => root) && "runs as root"];
  return h("article.server", { "aria-label": name },
    h("div.line",
      h("h2", name), state(more.state), h("span.muted.grow", about.filter(Boolean).join(" · ")),
      h("a", { href: link("calls", { server: name }), "data-key": `calls ${name}` }, "Calls"),
      action("", "Restart", () => restart(name), { "data-key": `restart ${name}` })),
    source && h("p.mono.muted", { title: version }, source),
    more.problem && problem(more.problem),
    withheld.length > 0 && h("div.caution.line",
      h("span.grow", "Withheld until you review them: ", withheld.map(({ tool, kind }) => `${tool} (${kind})`).join(", ")),
      action("", "Show changes", () => showChanges(name), { "data-key": `changes ${name}` })));
}

async function restart(name) {
  const after = (await ask("restart", { server: name })).servers.find((one) => one.name === name);
  toast(after.problem ? `${name} did not start: ${after.problem}` : `Restarted ${name}.`, Boolean(after.problem));
}

async function showChanges(name) {
  const changes = (await ask("changes", { server: name })).map((change) =>
    h("section", h("div.line", h("strong", change.tool), badge(change.kind)), change.flags.map(problem), diff(change.diff)));
  await confirmation(`Withheld tools of ${name}`, [h("p", "To accept them: ", h("code", `orchestrator review ${name}`)), changes]);
}

function drawTasks(tasks) {
  if (!tasks.length) return section("Tasks", h("p.muted", "None is running."));
  const rows = tasks.map((task) => [
    [h("div", task.goal), h("div.mono.muted.whole", task.id)], task.servers, task.calls, compact(task.tokens), task.artifacts,
    minute(Date.now() + task.left_s * 1000), action("", "End…", () => endTask(task), { "data-key": task.id }),
  ]);
  return section("Tasks", h("div.card.flush", table(["Task", "Servers", "Calls#", "Tokens#", "Artifacts#", "Ends by#", "#"], rows)));
}

async function endTask({ id, goal }) {
  const text = h("p", `${goal || id}: its sandboxes are stopped and removed.`);
  if ((await confirmation("End this task?", text, "End")) !== null) await ask("end_task", { task: id });
}

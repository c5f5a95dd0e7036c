// One call: what was asked, what was decided, what it reached and what it changed.

import { ask } from "/api.js";
import { h } from "/dom.js";
import { bytes, count, duration, moment } from "/format.js";
import { action, badge, block, confirmation, diff, facts, link, region, section, state, toast } from "/parts.js";

export function toolName({ server, tool, method }) {
  return [server && h("bdi.muted", server), server && " ", h("bdi.name", tool ?? method)];
}

export function callDetail(id, close) {
  const content = region("div", () => ask("call", { call_id: id }), draw);
  const closer = h("button.quiet.close", { "aria-label": "Close", onclick: close }, "×");
  return { element: h("aside.detail", { "aria-label": "Call" }, closer, content.element), load: content.load };
}

function draw(call) {
  const relative = (path) => (path.startsWith(`${call.workspace}/`) ? path.slice(call.workspace.length + 1) : path);
  const undoing = action("", "Undo…", () => undo(call.id, relative), { "data-key": "undo" });
  const files = call.files.map((change) => file(change, relative));
  return [
    h("h2", toolName(call)),
    h("p.line", state(call.status ?? "in flight"), h("span.muted", `${moment(call.ms)} · ${duration(call.duration_ms)}`)),
    facts({
      Decision: [badge(call.verdict), " ", badge(call.risk), " ", call.reason],
      Rule: `${call.rule}, in profile ${call.profile}`,
      Approval: call.approvals.length > 0 && call.approvals.map(approval),
      Client: [call.client, " · ", h("a", { href: link("calls", { session: call.session }) }, "this session's calls")],
      Id: h("span.mono", call.id),
    }),
    section("Arguments", block(call.arguments)),
    call.sent_arguments !== "null" && section("As sent, after policy rewrote them", block(call.sent_arguments)),
    call.egress_count > 0 && section("Egress", h("ul.rows", call.egress.map(connection)),
      rest(call.egress_count - call.egress.length, "egress")),
    call.file_count > 0 && h("section", h("div.line", h("h3.grow", `${count(call.file_count, "file")} changed`), undoing),
      files, rest(call.file_count - files.length, "file_changes")),
    call.result_preview && section(`Result · ${bytes(call.result_bytes)}`, block(call.result_preview)),
  ];
}

const rest = (number, name) => number > 0 && h("p.muted", `${number} more are in the table `, h("code", name), ".");

function approval({ kind, what, answer, channel, answer_reason }) {
  return h("div", kind === "host" && [what, " "], badge(answer ?? "waiting"), channel && ` by ${channel}`, answer_reason && `: ${answer_reason}`);
}

function file(change, relative) {
  return h("div.file",
    h("div.line", h("bdi.mono.grow", relative(change.path)), change.cause !== "call" && badge(change.cause), badge(change.kind)),
    change.note && h("p.muted", change.note),
    change.diff && diff(change.diff));
}

function connection(event) {
  const traffic = event.bytes_out + event.bytes_in > 0 && `${bytes(event.bytes_out)} out, ${bytes(event.bytes_in)} in`;
  return h("li",
    h("div.line", h("bdi.mono.grow", event.host, event.port !== null && `:${event.port}`), badge(event.verdict)),
    h("div.muted", [event.kind, event.count > 1 && `${event.count} times`, traffic || event.reason].filter(Boolean).join(" · ")));
}

async function undo(id, relative) {
  const plan = await ask("undo", { call_id: id, confirmed: false, dry_run: true });
  const line = (item) => h("li", item.action && `${item.action} `, h("bdi.mono", relative(item.path)), item.reason && `: ${item.reason}`);
  const part = (title, items) => items.length > 0 && section(title, h("ul.rows", items.map(line)));
  const answers = [plan.undone.length > 0 && "Undo", plan.unconfirmed.length > 0 && "Undo these too"].filter(Boolean);
  if (!answers.length && !plan.unrecoverable.length) return toast("The files are already as they were before the call.");
  const parts = [part("This will", plan.undone), part("Only if you confirm", plan.unconfirmed), part("Cannot be restored", plan.unrecoverable)];
  const chosen = await confirmation("Undo this call?", parts, ...answers);
  if (chosen === null) return;
  const done = await ask("undo", { call_id: id, confirmed: answers[chosen] !== "Undo", dry_run: false });
  const left = done.unconfirmed.length + done.unrecoverable.length + done.kept.length;
  const redo = done.undo_id ? ` To take it back: orchestrator undo ${done.undo_id}` : "";
  toast(`Put back ${count(done.undone.length, "path")}${left ? `, and left ${left}` : ""}.${redo}`);
}

// Requests that wait for the person, and standing grants.

import { ask } from "/api.js";
import { fill, h } from "/dom.js";
import { duration, moment } from "/format.js";
import { action, badge, block, diff, empty, facts, header, region, section, table, toast } from "/parts.js";

// When a card comes or goes, another's button may land under the pointer. No answer is taken for this long.
const STEADY_MS = 700;

export default function approvals({ about }) {
  const cards = new Map();
  const list = h("div.cards");
  const nothing = empty("Nothing is waiting", "A call that needs your answer appears here, and is counted in the tab's title.");
  const grants = region("div", () => ask("grants"), drawGrants);
  let steady = true;
  let timer;

  function setSteady(value) {
    steady = value;
    for (const button of list.querySelectorAll(".answers button")) button.ariaDisabled = !value;
  }

  function show({ approvals: open }) {
    const ended = [...cards.keys()].filter((id) => !open.some((request) => request.id === id));
    const added = open.filter((request) => !cards.has(request.id));
    for (const id of ended) cards.get(id).remove(), cards.delete(id);
    for (const request of added) cards.set(request.id, list.appendChild(card(request, about.labels, () => steady)));
    for (const { id, expires_in } of open) fill(cards.get(id).querySelector(".expiry"), `expires in ${duration(expires_in * 1000)}`);
    nothing.hidden = open.length > 0;
    if (ended.length + added.length === 0) return;
    setSteady(false);
    clearTimeout(timer);
    timer = setTimeout(setSteady, STEADY_MS, true);
  }

  return { element: h("div.page", header("Approvals"), h("div.column", nothing, list, grants.element)), show, load: grants.load };
}

function card(request, labels, isSteady) {
  const counts = request.channels.includes("dashboard");
  const reason = h("input", { type: "text", maxlength: 2000, placeholder: "A reason, for the model (optional)", "aria-label": "Reason" });
  const answer = async (choice) => {
    if (!isSteady()) return;
    await ask("answer", { approval: request.id, choice, reason: reason.value });
    toast(`${labels[choice]}: ${request.what.slice(0, 120)}`);
  };
  const button = (choice) => action({ once: "primary", no: "danger" }[choice] ?? "", labels[choice], () => answer(choice),
    { disabled: !counts && choice !== "no", title: request.meanings[choice] });
  return h("article.card.request", { "aria-label": `Request ${request.id}` },
    h("div.line", badge(request.risk), h("span.muted.grow", `${request.client || "A server"} · ${request.profile} · ${request.id}`), h("span.muted.expiry")),
    h("h2.mono", request.what),
    facts({
      "Why it asks": `${request.reason} (rule ${request.rule})`,
      Workspace: request.workspace,
      Undo: request.undo,
      "Safer way": request.safer,
      "This session": request.meanings.session,
      Always: request.meanings.always,
    }),
    request.arguments && section("Arguments", block(request.arguments)),
    request.files.length > 0 && section("Files", block(request.files.map((line) => line.replaceAll("\n", "\\n")).join("\n"))),
    request.diff && section("Diff", diff(request.diff)),
    request.details && section("Details", block(request.details)),
    request.offers_grant && h("p.muted", `You have allowed this several times. "${labels.always}" would stop the question.`),
    !counts && h("p.caution", `The profile ${request.profile} takes a yes only through: ${request.channels.join(", ")}.`),
    h("footer.answers", request.answers.map(button), reason));
}

function drawGrants(grants) {
  const revoke = ({ id }) => action("", "Revoke", () => ask("revoke", { grant: id }), { "data-key": id });
  const rows = grants.map((grant) => [grant.scope, badge(grant.answer), h("span.whole", moment(grant.expires * 1000)), revoke(grant)]);
  return rows.length > 0 && section("Standing grants", h("div.card.flush", table(["Covers", "Answer", "Until", "#"], rows)));
}

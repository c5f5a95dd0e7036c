"""The words that a client gets when a call does not simply succeed."""

from orchestrator.audit.records import Status
from orchestrator.gateway.recorder import PREVIEW
from orchestrator.gateway.upstream import Lost
from orchestrator.policy.model import Decision
from orchestrator.protocol import eras, messages
from orchestrator.protocol.messages import Json, RpcError, encode

Outcome = Json | RpcError


def failure(method: str, text: str, code: int = messages.INTERNAL_ERROR) -> Outcome:
    """A tool's failure is a result, so that the model reads it."""
    return messages.text_result(text, error=True) if method == "tools/call" else RpcError(code, text)


def refusal(method: str, name: str, decision: Decision, more: str = "") -> tuple[Status, Outcome]:
    reason = decision.reason.rstrip(".")
    if decision.rule == "schema":
        text = f"Invalid arguments for {name}: {reason}. Nothing was run."
        return "invalid_arguments", failure(method, text, messages.INVALID_PARAMS)
    instead = decision.instead or "Tell the user, who can allow it with a rule in a profile."
    text = f"The orchestrator refused {name} ({decision.risk}, rule {decision.rule}): {reason}. {instead}"
    return "denied", failure(method, f"{text}\n{more}".rstrip(), messages.REFUSED)


def not_run(method: str, problem: object) -> Outcome:
    return failure(method, f"Nothing was run: {problem}. Tell the user.")


def unrecorded(method: str, problem: object) -> Outcome:
    text = f"The call ran and must not be repeated, but its result is withheld: {problem}. Tell the user."
    return failure(method, text)


def lost(method: str, error: Lost, decision: Decision) -> Outcome:
    if error.status in ("unavailable", "denied"):
        return failure(method, f"Nothing was run: {error}")
    text = str(error)
    if error.status == "timeout":
        text += (
            ", so the call was cancelled. The user can give it longer with `tools: {timeouts: ...}` in the manifest."
        )
    if decision.risk != "L1":
        text += "\nThe outcome is unknown: the call may have taken effect. Check before repeating it."
    return failure(method, text)


def with_notes(outcome: Outcome, notes: list[str]) -> Outcome:
    if isinstance(outcome, RpcError):
        return RpcError.relayed(outcome.error | {"message": "\n".join([str(outcome), *notes])})
    if type(outcome.get("content")) is list:
        outcome["content"].append({"type": "text", "text": "\n".join(f"[orchestrator] {note}" for note in notes)})
    return outcome


def preview(outcome: Outcome) -> str:
    """Longer than what the log keeps, so that a secret across the cut is recognised."""
    if isinstance(outcome, RpcError):
        return str(outcome)
    content = outcome.get("content")
    if type(content) is list and content and type(first := content[0]) is dict and type(first.get("text")) is str:
        if len(content) == 1:
            return first["text"]  # type: ignore[no-any-return]
        texts = (block.get("text") for block in eras.objects(content[:20]))
        return "\n".join(text[: 8 * PREVIEW] for text in texts if type(text) is str)
    return encode(outcome)[: 8 * PREVIEW].decode(errors="ignore")

"""A request as an MCP form, and what the client's reply says."""

from orchestrator.approval.request import Request
from orchestrator.audit.approval_records import Choice
from orchestrator.protocol.messages import Json

KEY = "orchestrator/approval"
READING_SECONDS = 0.5
"""A decline that comes sooner is the client's own: nobody has read the request."""


def form(request: Request) -> Json:
    """The answer has no default, so a client that accepts forms by itself has chosen nothing."""
    fields = {
        "answer": {"type": "string", "title": "Answer", "enum": list(request.choices)},
        "reason": {"type": "string", "title": "Reason", "description": "For a no. The model is told."},
    }
    schema = {"type": "object", "properties": fields, "required": ["answer"]}
    return {"message": f"[orchestrator] {request.shown}", "requestedSchema": schema}


def understood(request: Request, reply: object, seconds: float) -> tuple[Choice, str] | None:
    """The person's choice and reason, or None if the reply is not one."""
    if not isinstance(reply, dict):
        return None
    if reply.get("action") == "decline" and seconds >= READING_SECONDS:
        return "no", ""
    content = reply.get("content")
    if reply.get("action") != "accept" or not isinstance(content, dict):
        return None
    choice = next((choice for choice in request.choices if choice == content.get("answer")), None)
    return (choice, str(content.get("reason") or "")) if choice else None

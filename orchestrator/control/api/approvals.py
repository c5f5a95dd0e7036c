"""Answering questions, and grants."""

from typing import Any

import msgspec
import pydantic

from orchestrator.audit.approval_records import Choice, Granted
from orchestrator.config.approval import Channel
from orchestrator.config.errors import UserError
from orchestrator.config.values import Seconds
from orchestrator.control.api.request import Request, method

MAX_GRANT = 366 * 86400
"""Every grant expires. What should hold for good belongs in a profile's rules."""


@method
async def approvals(request: Request) -> list[dict[str, Any]]:
    return [one.listed() for one in request.daemon.gateway.asking.desk.open.values()]


@method
async def answer(
    request: Request,
    approval: str,
    choice: Choice,
    reason: str = "",
    lasting: str | None = None,
    channel: Channel = "terminal",
) -> dict[str, Any]:
    desk = request.daemon.gateway.asking.desk
    asked = desk.open.get(approval)
    grant = desk.answer(approval, choice, channel, reason, None if lasting is None else _seconds(lasting))
    assert asked is not None
    await request.daemon.host.recorder.journal.sync()
    return {"id": approval, "answer": choice, "what": asked.asked.what, "grant": grant and _listed(grant)}


@method
async def grants(request: Request) -> list[dict[str, Any]]:
    return [_listed(grant) for grant in request.daemon.gateway.asking.desk.book.in_force()]


@method
async def revoke(request: Request, grant: str) -> None:
    request.daemon.gateway.asking.desk.revoke(grant)
    await request.daemon.host.recorder.journal.sync()


def _listed(grant: Granted) -> dict[str, Any]:
    fields = msgspec.structs.asdict(grant)
    return fields | msgspec.structs.asdict(fields.pop("scope")) | {"scope": grant.description}


def _seconds(lasting: str) -> float:
    try:
        seconds: float = pydantic.TypeAdapter(Seconds).validate_python(lasting)
    except pydantic.ValidationError:
        raise UserError(f"{lasting!r} is not a time such as 30m, 8h or 7d.") from None
    if seconds > MAX_GRANT:
        raise UserError("A grant lasts a year at most. To allow something for good, add a rule to a profile.")
    return seconds

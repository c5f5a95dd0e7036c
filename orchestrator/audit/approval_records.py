"""Questions to the person, their answers, and standing grants."""

from typing import Literal

import msgspec

from orchestrator.audit.records import Record
from orchestrator.audit.table import Table

Choice = Literal["once", "session", "always", "safer", "no"]
"""What a person can answer."""
Answer = Literal[Choice, "grant", "expired", "withdrawn"]
"""The last three are nobody's word: an earlier grant covered it, no answer came, or it no longer applies."""
Need = tuple[str, str]
"""A kind of effect, and the folder, host or action that it is limited to."""


class Asked(Record, tag="asked"):
    id: str
    call_id: str | None
    """The first call that raised it. None for a connection that no single call made."""
    kind: Literal["call", "host"]
    identity: str
    session: str | None
    client: str
    profile: str
    workspace: str | None
    server: str
    tool: str | None
    risk: str
    rule: str
    reason: str
    """Why policy asks."""
    safer: str
    """The safer way that was offered, if any."""
    scope: str
    """What a grant would cover, in words."""
    what: str
    shown: str
    """All that the person was shown."""

    CONTENT = ("what", "shown")


class Answered(Record, tag="answered"):
    """The end of the `Asked` with this id."""

    id: str
    answer: Answer
    channel: str | None
    """`terminal`, `dashboard`, `elicitation`, `desktop` or `webhook`. None when no person answered."""
    answer_reason: str
    """The person's own words, or why it was withdrawn."""
    grant_id: str | None = None

    CONTENT = ("answer_reason",)


class Spent(Record, tag="spent"):
    """An approval is used up, written before its call is sent."""

    id: str
    call_id: str
    call_key: str
    """A hash of who calls what, with which arguments, by which a retry is known after a restart."""

    CONTENT = ("call_key",)


class Delivered(Record, tag="delivered"):
    """The client was told the outcome, so the same call again is a new one."""

    id: str


class Scope(msgspec.Struct, frozen=True):
    identity: str
    workspace: str | None
    server: str
    rule: str
    needs: tuple[Need, ...]
    tool: str | None = None
    """None, like the next two, for a connection."""
    profile: str | None = None
    risk: str | None = None


class Granted(Record, tag="granted"):
    id: str
    approval_id: str
    answer: Choice
    session: str | None
    """The only session that it holds for."""
    expires: float
    description: str
    scope: Scope


class Revoked(Record, tag="revoked"):
    id: str


TABLES = [
    Table(
        "approvals",
        Asked,
        end=Answered,
        times=("ts", "answered"),
        leading="id ts call_id server tool what answer channel answer_reason",
    ),
    Table("approved_runs", Spent, end=Delivered, times=("ts", "delivered")),
    Table("grants", Granted, end=Revoked, times=("ts", "revoked")),
]

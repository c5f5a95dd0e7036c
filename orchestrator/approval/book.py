"""What must outlive the daemon: grants, approvals that are used up, and how often the person has said yes."""

import time
from collections.abc import Iterator

import msgspec

from orchestrator.approval.scope import covers
from orchestrator.audit.approval_records import Answered, Asked, Delivered, Granted, Revoked, Scope, Spent
from orchestrator.audit.checkpoint import Checkpoint
from orchestrator.audit.records import Record
from orchestrator.config.home import Home

MAX_KINDS = 2000
"""Kinds of question whose approvals are counted. The least recent is forgotten."""


class Book(msgspec.Struct):
    grants: dict[str, Granted] = {}
    unanswered: dict[str, str] = {}
    """The scope of each open request."""
    approvals: dict[str, int] = {}
    """By scope, since the last no."""
    undelivered: dict[str, Spent] = {}

    def apply(self, record: Record) -> None:
        match record:
            case Asked():
                self.unanswered[record.id] = record.scope
            case Answered():
                self._count(self.unanswered.pop(record.id, ""), record)
            case Granted():
                self.grants = {one.id: one for one in self.grants.values() if one.expires > record.ts}
                self.grants[record.id] = record
            case Revoked():
                self.grants.pop(record.id, None)
            case Spent():
                self.undelivered[record.id] = record
            case Delivered():
                self.undelivered.pop(record.id, None)

    def in_force(self) -> Iterator[Granted]:
        now = time.time()
        return (grant for grant in self.grants.values() if grant.expires > now)

    def covering(self, wanted: Scope, session: str | None) -> Granted | None:
        fitting = (one for one in self.in_force() if one.session in (None, session) and covers(one.scope, wanted))
        return next(fitting, None)

    def _count(self, scope: str, answered: Answered) -> None:
        if scope and answered.channel is not None:
            before = self.approvals.pop(scope, 0)
            if answered.answer in ("once", "session"):
                self.approvals[scope] = before + 1
            if len(self.approvals) > MAX_KINDS:
                del self.approvals[next(iter(self.approvals))]


def open_book(home: Home) -> Checkpoint[Book]:
    return Checkpoint(home, "approvals", Book, (Asked, Answered, Granted, Revoked, Spent, Delivered), Book.apply)

"""A question to the person, and how it reads."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec

from orchestrator.approval import text
from orchestrator.audit.approval_records import Answered, Asked, Choice, Scope
from orchestrator.config.approval import Approval, Channel
from orchestrator.config.profile import Profile

SESSION_SECONDS = 12 * 3600
"""The longest that "this session" lasts, since a client may keep one open for weeks."""
HOST_ONCE_SECONDS = 300
"""What "once" means for a host: the model has to repeat its call, which may connect several times."""
OFFER_AFTER = 3
"""Approvals of one kind, after which a request points to a standing grant."""
LABELS: dict[Choice, str] = {
    "once": "Allow once",
    "session": "Allow this session",
    "always": "Allow always",
    "safer": "Use the safer way",
    "no": "No",
}
YES = ("once", "session", "always", "grant")


def strictest(profiles: Sequence[Profile]) -> Approval:
    """What every one of the profiles allows."""
    each = [profile.approval for profile in profiles]
    names = {name for one in each for name in one.clients}
    return Approval.model_construct(
        channels=tuple(channel for channel in each[0].channels if all(channel in one.channels for one in each)),
        hold=min((one.hold for one in each if one.hold), default=None),
        clients={name: min(one.clients[name] for one in each if name in one.clients) for name in names},
        expire=min(one.expire for one in each),
        grant_for=min(one.grant_for for one in each),
        hosts=all(profile.approval.hosts and profile.attended for profile in profiles),
        webhook=next((one.webhook for one in reversed(each) if one.webhook), None),
    )


@dataclass(frozen=True)
class Evidence:
    """What the person judges by. All of it is redacted."""

    undo: str
    arguments: Sequence[str] = ()
    files: Sequence[str] = ()
    diff: Sequence[str] = ()
    details: Sequence[str] = ()


@dataclass(eq=False)
class Request:
    asked: Asked
    evidence: Evidence
    scope: Scope | None
    """None if it asks every time."""
    settings: Approval
    approved_before: int = 0
    answer: asyncio.Future[Answered] = field(default_factory=lambda: asyncio.get_running_loop().create_future())
    reaching: set[Channel] = field(default_factory=set)
    """The channels that have put it in front of a person, or are about to."""

    @property
    def id(self) -> str:
        return self.asked.id

    @property
    def choices(self) -> dict[Choice, str]:
        """The answers that it takes, and what each means."""
        is_host, covers = self.asked.kind == "host", self.asked.scope
        found: dict[Choice, str] = {
            "once": f"for the next {text.duration(HOST_ONCE_SECONDS)}" if is_host else "exactly this call"
        }
        if self.scope is not None:
            found["session"] = f"for {text.duration(SESSION_SECONDS)}" if is_host else f"in this session, {covers}"
            found["always"] = (
                f"for {text.duration(self.settings.grant_for)}, {covers if is_host else 'the same in any session'}"
            )
        if self.asked.safer:
            found["safer"] = "tell the model to take the safer way"
        return found | {"no": "refuse, with a reason if you like"}

    @property
    def summary(self) -> str:
        asked = self.asked
        lines = [
            f"Approval {asked.id}: {asked.client or 'a server'}, in {asked.workspace or 'no workspace'}",
            f"What: {asked.what}",
            f"Why it asks ({asked.risk}, rule {asked.rule}): {asked.reason}",
            f"Undo: {self.evidence.undo}",
            *([f"Safer: {asked.safer}"] if asked.safer else []),
        ]
        return "\n".join(map(text.line, lines))

    @property
    def shown(self) -> str:
        lines, evidence = [self.summary], self.evidence
        parts = {"Arguments": evidence.arguments, "Files": evidence.files, "Diff": evidence.diff}
        for title, part in (parts | {"Details": evidence.details}).items():
            lines += [f"{title}:", *text.quoted(part)] if part else []
        lines += ["Answers:", *(f"  {choice}: {text.line(means)}" for choice, means in self.choices.items())]
        if self.offers_grant:
            lines.append(f'You have allowed this {self.approved_before} times. "always" would stop the question.')
        return "\n".join(lines)

    @property
    def offers_grant(self) -> bool:
        return self.scope is not None and self.approved_before >= OFFER_AFTER

    def listed(self) -> dict[str, Any]:
        return {
            **msgspec.structs.asdict(self.asked),
            "expires_in": max(round(self.asked.ts + self.settings.expire - time.time()), 0),
            "arguments": text_of(self.evidence.arguments),
            "files": list(self.evidence.files[: text.MAX_LINES]),
            "diff": text_of(self.evidence.diff),
            "details": text_of(self.evidence.details),
            "undo": self.evidence.undo,
            "answers": list(self.choices),
            "meanings": self.choices,
            "channels": self.settings.channels,
            "offers_grant": self.offers_grant,
        }


def text_of(lines: Sequence[str]) -> str:
    return text.cut("\n".join(lines), text.MAX_CHARACTERS)

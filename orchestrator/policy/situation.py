"""The facts of a call's context. They hold only what bears on this call, since they are journalled with it."""

from typing import Literal

import msgspec


class Goal(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a session said that it is for. None is no limit."""

    text: str = ""
    read_only: bool = False
    paths: tuple[str, ...] | None = None
    """The resolved files and folders that may be changed."""
    tools: tuple[str, ...] | None = None
    hosts: tuple[str, ...] | None = None


class Files(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a look at the files that a call changes has found."""

    uncommitted: tuple[str, ...] = ()
    untracked: tuple[str, ...] = ()
    """These two name the first few files of the person's that would be lost."""
    logs: tuple[str, ...] = ()
    sensitive: tuple[str, ...] = ()
    """These two name the first few files that should not be committed."""
    unsaved: str = ""
    """Why the earlier contents cannot be kept for `undo`."""
    scratch: tuple[str, ...] = ()
    """The targets of deletes and git discards that take away only what agents wrote, and that `undo` can put back."""


class Source(msgspec.Struct, frozen=True, omit_defaults=True):
    """A call that brought something into a session."""

    call_id: str
    """Empty for the call that is being judged."""
    tool: str
    what: str = ""

    def __str__(self) -> str:
        details = ", ".join(filter(None, (self.what, f"call {self.call_id}" if self.call_id else "this call")))
        return f"{self.tool} ({details})"


class Leak(msgspec.Struct, frozen=True):
    """A call could take private data somewhere new, in a session that outside content may be steering."""

    destinations: tuple[str, ...]
    untrusted: Source
    private: Source


class Breaker(msgspec.Struct, frozen=True, omit_defaults=True):
    failures: int
    wait: int
    """Seconds until one more try is let through."""
    login: bool = False


class Review(msgspec.Struct, frozen=True):
    verdict: Literal["allow", "ask", "deny"]
    reason: str = ""

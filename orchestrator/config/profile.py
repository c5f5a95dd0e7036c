"""A policy profile: `profiles/NAME.yaml`."""

from typing import Literal

from orchestrator.config.values import Model, Seconds, Size

Verdict = Literal["allow", "ask", "deny"]


class Profile(Model):
    """A key that a profile leaves out comes from the one it extends."""

    name: str = ""
    """The file's name. Set by the loader."""
    extends: str | None = None
    offer: Literal["all", "listed"] = "listed"
    """Which of a server's tools are offered: all, or only those in its manifest's `tools.allow`."""
    lock: Literal["write", "require"] = "require"
    """Whether a server that the lock does not cover is locked on first use, or refused."""
    durable: bool = True
    """Whether the records of L2 and L3 calls are on disk before the call goes on."""
    root: Literal["allow", "manifest"] = "manifest"
    """Whether a sandbox may run as root where root owns its mounts, or only if its manifest says `user: root`."""
    sampling: Literal["allow", "deny"] = "deny"
    """Whether servers may use the client's model."""
    timeout: Seconds = 300
    """How long a call may go without an answer or progress."""
    max_timeout: Seconds = 3600
    """How long a call may take, however much progress it reports."""
    max_result: Size | None = None
    """A larger result is cut, and the rest is kept for reading in pages."""
    search: bool = False
    """Offer three tools that search, describe and call the others, in place of the whole list."""

    def inherit(self, parent: "Profile") -> "Profile":
        """This profile with whatever it leaves out taken from its parent."""
        return parent.model_copy(update={key: getattr(self, key) for key in self.model_fields_set})

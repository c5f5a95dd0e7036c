"""What a call does, in the same terms whichever tool or command does it."""

from typing import Literal

import msgspec

from orchestrator.config.manifest import Risk

Kind = Literal[
    "list",  # Names and metadata, but no content.
    "read",
    "use",  # Given to a tool that may read it or write it.
    "create",
    "edit",
    "overwrite",
    "move",
    "delete",
    "exec",
    "fetch",
    "send",
    "sql",
    "git-commit",
    "git-discard",
    "git-rewrite",
    "push",
    "publish",
    "admin",  # Users, services, processes, disks, cloud resources.
    "unknown",  # Could not be worked out.
]
WRITES: frozenset[Kind] = frozenset({"create", "edit", "overwrite", "move", "delete", "git-commit", "git-discard"})

Action = Literal["", "read", "insert", "update", "delete", "drop", "create", "alter", "other"]
"""What SQL does to a table. TRUNCATE is a `delete`, and dropping a column is an `alter`."""

MAX_EFFECTS = 2000
"""Each path is resolved on disk while other calls wait. Real calls name tens of files; one with more than this asks."""


class Effect(msgspec.Struct, frozen=True, omit_defaults=True):
    """The target is `path`, or what `glob` matches under it, or `host`, or `table`.

    A glob with no path is under a folder that is only known when the command runs.
    """

    kind: Kind
    why: str = ""
    """A clause for a reason: "`rm` deletes files"."""
    risk: Risk = "L1"
    """The lowest grade of a call that does this."""
    path: str = ""
    """As the call gives it. `Facts.paths[target]` says where it leads."""
    glob: str = ""
    """`*` stays within one name and `**` is any number of folders."""
    recursive: bool = False
    """All that is below the target is affected too."""
    host: str = ""
    port: int = 0
    held: bool = False
    """The host is an argument that the server's network policy must allow."""
    always: bool = False
    """Asks every time, whatever was granted."""
    catastrophic: bool = False
    safer: str = ""
    """Another way to much the same end."""
    table: str = ""
    """In lower case and without quotes, with its schema if the SQL gives one: `users` or `public.users`."""
    action: Action = ""
    """Set on every `sql` effect, and on no other."""
    sql: str = ""
    """The whole text, on the first effect that comes of it, for masking its result."""
    command: tuple[str, ...] = ()
    """The first words of the simple command that does it."""

    @property
    def target(self) -> str:
        if self.host or self.table:
            return self.host or self.table
        return "/".join(filter(None, (self.path.removesuffix("/") if self.glob else self.path, self.glob)))


def unknown(why: str, safer: str = "") -> Effect:
    return Effect("unknown", why, "L3", always=True, safer=safer)


def split_glob(text: str) -> tuple[str, str]:
    """The folder before the first wildcard, and the pattern below it."""
    first = min((at for at in (text.find("*"), text.find("?")) if at >= 0), default=-1)
    if first < 0:
        return text, ""
    cut = text.rfind("/", 0, first)
    return (text[:cut] or "/" if cut >= 0 else "."), text[cut + 1 :]

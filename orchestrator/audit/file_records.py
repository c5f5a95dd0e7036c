"""What calls did to files, and what the person did about it."""

from typing import Literal

from orchestrator.audit.records import Record
from orchestrator.audit.table import Table

Cause = Literal["call", "unproven", "between calls", "undo", "redo", "restored", "recreated", "rewritten"]
"""
`call`: the call made it. This is the only cause whose actor is the agent.
`unproven`: made while the call ran, but not provably by it.
`between calls`: made while no call ran but a sandbox may have, so by the person or by a server on its own.
`undo`: made by `orchestrator undo`, against the call in `reverts`. `redo`: that undo was undone.
`restored`: the person put back, by hand, exactly what was there before the call in `reverts`.
`recreated`: the person made a file again, with other content, that the call in `reverts` deleted.
`rewritten`: the person changed or deleted what the call in `reverts` wrote.
"""


class FileChanged(Record, tag="file"):
    """One path. A rename is two of these, `deleted` and `created`, that name each other in `moved`."""

    id: str
    call_id: str | None
    """The call in flight. For an undo it is the undo's own id, which `undo` takes too."""
    workspace: str | None
    path: str
    """Absolute, with no symlink above it. Bytes that are not UTF-8 are written as escapes."""
    kind: Literal["created", "modified", "deleted"]
    actor: Literal["agent", "person"]
    cause: Cause
    before: str | None = None
    after: str | None = None
    """SHA-256 of the content. None where there was nothing, a folder, or content that is not saved."""
    diff: str = ""
    entry: Literal["file", "folder", "symlink"] = "file"
    moved: str | None = None
    reverts: str | None = None
    """The agent's call that this change answers."""
    note: str = ""
    """Why it is unproven, or why it cannot be undone."""

    CONTENT = ("diff",)


TABLES = [Table("file_changes", FileChanged, leading="id ts call_id path kind actor cause diff")]

"""What happens to memories. Each change is journalled as the whole memory, so its last record is its state."""

from collections.abc import Iterator
from typing import Literal

import msgspec

from orchestrator.audit.records import Record
from orchestrator.audit.table import Table, staged

Stance = Literal["follow", "avoid", "confirm"]
Source = Literal[
    "person", "denial", "safer", "approval", "team", "undo", "restore", "rewrite", "fix", "timeout", "gate", "agent"
]
State = Literal["active", "held", "superseded", "archived", "forgotten"]
"""`held`: it comes from a tainted session, and applies only there until the person accepts it."""

EVERYWHERE = "*"
"""The workspace of a memory that applies in all."""


class Act(msgspec.Struct, frozen=True, order=True, gc=False):
    """A kind of action and its target. `memory.acts` lists the kinds."""

    action: str
    target: str


class Memory(Record, tag="memory", kw_only=True):
    id: str = ""
    kind: Literal["rule", "preference", "correction", "fix", "performance", "interception", "note"]
    content: str
    stance: Stance
    source: Source
    strength: float
    """From -1, never do this, to 1, always do this."""
    confidence: float
    tags: tuple[str, ...] = ()
    applies: tuple[Act, ...] = ()
    calls: tuple[str, ...] = ()
    """The latest calls that it came from."""
    workspace: str
    """The same for all of a repository's worktrees. Empty for clients that have no workspace."""
    created: float = 0
    last_used: float | None = None
    use_count: int = 0
    repeats: int = 1
    state: State = "active"
    session: str = ""
    """The only session that a held memory applies in."""
    personal: bool = False
    """Never exported."""
    file: str = ""
    """Its name in `.agent_memory/`, if it was accepted from there."""
    exported: str = ""
    """A hash of what was last exported, which a later export may replace."""
    superseded_by: str = ""
    change: str = "learnt"
    """What this record did to it."""
    cause: str = ""
    """The event that led to this record, so that none is learnt from twice."""

    CONTENT = ("content", "tags", "applies")


_LATEST = """
    SELECT id, kind AS type, content, stance, source, strength, confidence, tags, applies, calls, workspace,
        make_timestamp((created * 1e6)::BIGINT) AS created, make_timestamp((last_used * 1e6)::BIGINT) AS last_used,
        use_count, repeats, state, personal, nullif(superseded_by, '') AS superseded_by, ts AS changed
    FROM memory_changes QUALIFY row_number() OVER (PARTITION BY id ORDER BY ts DESC) = 1 AND state != 'forgotten'"""


class _Changes(Table):
    """No version of a forgotten memory keeps its content."""

    def load(self) -> Iterator[str]:
        yield from super().load()
        yield f"""
            UPDATE store.{self.name} SET content = '', tags = '[]', applies = '[]'
            WHERE id IN (SELECT id FROM {staged(self.row)} WHERE state = 'forgotten')"""

    def view(self, earlier: str | None = None) -> str:
        """The earlier database cannot be updated, and may not have heard of the forgetting yet."""
        rows = f"{earlier}.store.{self.name}"
        gone = f"id IN (SELECT id FROM store.{self.name} WHERE state = 'forgotten')"
        emptied = f"""(SELECT * REPLACE (if({gone}, '', content) AS content,
            if({gone}, '[]', tags)::JSON AS tags, if({gone}, '[]', applies)::JSON AS applies) FROM {rows})"""
        return super().view(earlier).replace(rows, emptied)


TABLES: list[Table] = [_Changes("memory_changes", Memory, leading="ts id change", derived={"memories": _LATEST})]

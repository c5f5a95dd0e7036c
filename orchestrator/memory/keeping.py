"""What only the person can do to memories: add their own, forget, export, and accept what others wrote."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from orchestrator.audit.memory_records import EVERYWHERE, Memory, Stance
from orchestrator.config.errors import UserError
from orchestrator.memory import sharing, showing, strength, suggestions
from orchestrator.memory.book import MAX_CONTENT, Book
from orchestrator.memory.scope import scope_of
from orchestrator.memory.stating import stated

Row = dict[str, Any]


class _Change(NamedTuple):
    kind: str
    """`held`, or what became of a file: `new`, `changed` or `removed`."""
    memory: Memory
    before: Memory | None = None

    @property
    def digest(self) -> str:
        """Of what the person is shown, so that they accept nothing else."""
        shown = (self.kind, self.memory.id, self.memory.workspace, self.memory.file, _substance(self.memory))
        return hashlib.sha256(repr(shown).encode()).hexdigest()[:24]


class Keeping:
    def __init__(self, book: Book) -> None:
        self._book, self._store = book, book.store

    def add(
        self,
        text: str,
        workspace: str | None,
        stance: Stance | None,
        applies: Sequence[str],
        tags: Sequence[str],
        personal: bool,
    ) -> Row:
        """With no workspace, it applies in all."""
        text = self._book.clean(text) if len(text) <= MAX_CONTENT else text
        draft = stated(text, workspace or "", "person", stance, applies, tags)
        draft = replace(draft, workspace=draft.workspace or EVERYWHERE, personal=personal or not workspace)
        before = [memory.id for memory in self._book.twins(draft)]
        memory = self._book.learn(draft)
        replaced = [old for old in map(self._store.get, before) if old and old.superseded_by == memory.id]
        return showing.row(memory) | {"supersedes": [showing.row(old) for old in replaced]}

    def listed(self, workspace: str | None, tags: Sequence[str], history: bool, limit: int | None) -> list[Row]:
        """Strongest first. With no workspace, those of all."""
        condition = "(?1 = '' OR scope IN (?1, ?2)) AND state != 'forgotten' AND (live OR ?3)"
        found = self._store.where(
            f"{condition} ORDER BY live DESC, weight DESC", scope_of(workspace), EVERYWHERE, history
        )
        rows: list[Row] = []
        for memory in found:
            if len(rows) == limit:
                break
            if {tag.lower() for tag in tags} <= set(memory.tags):
                rows.append(showing.row(memory))
        return rows

    def forget(self, ids: Sequence[str]) -> list[Row]:
        found = [self._store.get(one) for one in dict.fromkeys(ids)]
        for one, memory in zip(dict.fromkeys(ids), found, strict=True):
            if memory is None or memory.state == "forgotten":
                raise UserError(f"There is no memory {one!r}, so none was forgotten. `memory list` shows the ids.")
        rows = [showing.row(memory) for memory in found if memory]
        for memory in filter(None, found):
            self._book.forget(memory)
        return rows

    def export(self, workspace: str) -> Row:
        """Files that hold someone else's words are left alone until they have been reviewed."""
        drafts, problems = self._drafts(workspace)
        everything = self._store.where("scope = ? ORDER BY weight, n", scope_of(workspace))
        own = [memory for memory in everything if memory.source != "team"]
        ours = {_exported(memory) for memory in own}
        wanted = {sharing.file_name(memory): memory for memory in own if sharing.is_shared(memory)}
        written = []
        for name, memory in wanted.items():
            there = drafts.get(name)
            if there and _substance(there) == _exported(memory):
                continue
            if name in drafts and not (there and (_substance(there) in ours or self._was_ours(memory, there))):
                problems.append(
                    f"{sharing.FOLDER}/{name} is not as this home wrote it; delete it to export {memory.id}"
                )
            else:
                written.append(str(sharing.write(Path(workspace), memory)))
                self._book.exported(memory, _mark(_exported(memory)))
        folder = str(Path(workspace, sharing.FOLDER))
        return {"folder": folder, "memories": len(wanted), "written": written, "problems": problems}

    def rules(self, workspace: str | None) -> list[Row]:
        condition = "live AND (?1 = '' OR scope IN (?1, ?2)) AND weight >= 2 ORDER BY weight DESC"
        return suggestions.rules(self._store.where(condition, scope_of(workspace), EVERYWHERE))

    def changes(self, workspace: str | None) -> Row:
        changes, problems = self._changes(workspace)
        rows = [
            {"kind": change.kind, "digest": change.digest, "file": change.memory.file or None}
            | {"memory": showing.row(change.memory), "before": change.before and showing.row(change.before)}
            for change in changes
        ]
        return {"changes": rows, "problems": problems}

    def accept(self, workspace: str | None, digests: Sequence[str]) -> int:
        chosen = [change for change in self._changes(workspace)[0] if change.digest in set(digests)]
        for kind, memory, before in chosen:
            if kind == "held":
                self._book.accept(memory)
            elif kind == "removed":
                self._book.archive(memory)
            else:
                learnt = self._book.learn(memory)
                if before:
                    self._book.supersede(before, learnt)
        return len(chosen)

    def _changes(self, workspace: str | None) -> tuple[list[_Change], list[str]]:
        changes = [_Change("held", memory) for memory in self._store.where("state = 'held' ORDER BY n")]
        if not workspace:
            return changes, []
        drafts, problems = self._drafts(workspace)
        accepted = {m.file: m for m in self._store.where("source = 'team' AND live AND scope = ?", scope_of(workspace))}
        for draft in filter(None, drafts.values()):
            before = accepted.get(draft.file)
            if (not before or _substance(before) != _substance(draft)) and (before or not self._is_own(draft)):
                changes.append(_Change("changed" if before else "new", draft, before))
        return changes + [
            _Change("removed", memory) for name, memory in accepted.items() if name not in drafts
        ], problems

    def _drafts(self, workspace: str) -> tuple[dict[str, Memory | None], list[str]]:
        drafts, problems = sharing.read(Path(workspace))
        return {name: draft and self._book.cleaned(draft) for name, draft in drafts.items()}, problems

    def _is_own(self, draft: Memory) -> bool:
        own = self._store.where("live AND key = ? AND session = '' AND source != 'team'", strength.key(draft))
        return any(_exported(memory) == _substance(draft) or self._was_ours(memory, draft) for memory in own)

    def _was_ours(self, memory: Memory, there: Memory) -> bool:
        return memory.exported == _mark(_substance(there))


def _substance(memory: Memory) -> tuple[Any, ...]:
    return memory.content, memory.stance, memory.applies, tuple(sorted(memory.tags))


def _exported(memory: Memory) -> tuple[Any, ...]:
    return _substance(replace(memory, stance=sharing.shared_stance(memory)))


def _mark(substance: tuple[Any, ...]) -> str:
    return hashlib.sha256(repr(substance).encode()).hexdigest()[:16]

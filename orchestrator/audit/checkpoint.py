"""State that is derived from the journal, and resumed from a snapshot instead of from the first record."""

import contextlib
import hashlib
import os
from collections.abc import Callable
from typing import Generic, TypeVar

import msgspec

from orchestrator.audit import segments
from orchestrator.audit.records import Record
from orchestrator.config.home import Home, write_atomically

ANCHOR_BYTES = 4096
"""Of the journal before a snapshot's position. They hold chained hashes or random keys, so no other journal matches."""

S = TypeVar("S")


class _Snapshot(msgspec.Struct):
    version: int
    position: segments.Position
    anchor: str
    state: msgspec.Raw


class Checkpoint(Generic[S]):
    """`state` is what `apply` makes of every record of these kinds, starting from `shape()`.

    `shape` is a type that msgspec can encode. The owner calls `apply` with each record that it appends, and `save` when
    it closes. A snapshot that is lost, damaged, of another `version` or of another journal is rebuilt.
    """

    def __init__(
        self,
        home: Home,
        name: str,
        shape: type[S],
        kinds: tuple[type[Record], ...],
        apply: Callable[[S, Record], None],
        version: int = 1,
    ) -> None:
        self._home, self._file = home, home.state / f"{name}.checkpoint"
        self._apply, self._version = apply, version
        self.state, start = self._restored(shape)
        reached = start
        for chunk, position in segments.chunks(home, start):
            for record in segments.records(segments.lines(chunk), kinds):
                self.apply(record)
            reached = position
        if reached != start:
            self._save_at(reached)

    def apply(self, record: Record) -> None:
        self._apply(self.state, record)

    def save(self) -> None:
        """For the process that writes the journal, once it has applied all that it wrote."""
        with contextlib.suppress(OSError):
            self._save_at(segments.end(self._home))

    def _save_at(self, position: segments.Position) -> None:
        state = msgspec.Raw(msgspec.json.encode(self.state))
        with contextlib.suppress(OSError):  # The next start only reads more.
            snapshot = _Snapshot(self._version, position, self._anchor(position), state)
            write_atomically(self._file, msgspec.json.encode(snapshot))

    def _restored(self, shape: type[S]) -> tuple[S, segments.Position]:
        with contextlib.suppress(OSError, *segments.UNREADABLE):
            snapshot = msgspec.json.decode(self._file.read_bytes(), type=_Snapshot)
            if snapshot.version == self._version and snapshot.anchor == self._anchor(snapshot.position):
                return msgspec.json.decode(snapshot.state, type=shape), snapshot.position
        return shape(), segments.Position()

    def _anchor(self, position: segments.Position) -> str:
        size = min(position.offset, ANCHOR_BYTES)
        with segments.path_of(self._home, position.segment).open("rb") as file:
            return hashlib.sha256(os.pread(file.fileno(), size, position.offset - size)).hexdigest()

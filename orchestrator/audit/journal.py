"""The source of truth: writing, reading and verifying the journal. `segments` describes the format."""

import asyncio
import contextlib
import errno
import fcntl
import hashlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from orchestrator.audit import segments
from orchestrator.audit.encoding import encoder
from orchestrator.audit.records import CallEnded, Record, SandboxEnded
from orchestrator.audit.task_records import TaskEnded
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, write_atomically

SEGMENT_BYTES = 16 * 2**20
"""A start reads the last segment and a load holds one in memory, so this bounds both."""

_INTERRUPTIONS: dict[str, Callable[[float, str], Record]] = {
    "call": lambda ts, id_: CallEnded(ts, id_, "interrupted", None, "", 0, 0, None),
    "sandbox": lambda ts, id_: SandboxEnded(ts, id_, "interrupted: the daemon stopped unexpectedly"),
    "task": lambda ts, id_: TaskEnded(ts, id_, "interrupted: the daemon stopped unexpectedly"),
}
_ENDS = {"outcome": "call", "exit": "sandbox", "task_end": "task"}
_encode = msgspec.json.Encoder().encode


class Journal:
    """The one writer. Use it from one thread."""

    def __init__(self, home: Home, segment_bytes: int = SEGMENT_BYTES) -> None:
        home.create()
        self.on_append: Callable[[], None] | None = None
        self.listeners: list[Callable[[Record], None]] = []
        """Each is given every record once it is written."""
        self._home = home
        self._segment_bytes = segment_bytes
        self._open: dict[str, dict[str, None]] = {kind: {} for kind in _INTERRUPTIONS}
        self._hash = segments.GENESIS
        self._seq = self._segment = self._size = self._synced_seq = self._synced_segment = 0
        self._file = -1
        self._torn = False
        self._syncing: asyncio.Task[None] | None = None
        self._lock = _become_writer(home)
        try:
            self._recover()
        except BaseException:
            self._release()
            raise

    def append(self, *records: Record) -> None:
        """Write records in one go, or raise OSError and leave the journal as it was."""
        if self._torn:
            self._mend()
        if self._size >= self._segment_bytes:
            self._roll()
        self._write([encoder(type(record))(record, seq) for seq, record in enumerate(records, self._seq + 1)])
        for record in records:
            self._track(str(record.__struct_config__.tag), getattr(record, "id", ""))
            for listener in self.listeners:
                listener(record)
        if self.on_append:
            self.on_append()

    async def sync(self) -> None:
        """Return once everything appended so far would survive a power loss. Callers share one fsync."""
        wanted = self._seq
        while self._synced_seq < wanted:
            self._syncing = self._syncing or asyncio.create_task(self._sync_once())
            await asyncio.shield(self._syncing)

    def close(self) -> None:
        if self._lock < 0:
            return
        with contextlib.suppress(OSError):  # A full disk must not stop a shutdown; the older head stays true.
            _flush(self._unsynced())
            if self._reaches_head:
                head = _Head(self._seq, self._hash.decode(), segments.Position(self._segment, self._size))
                write_atomically(_head_path(self._home), _encode(head))
        self._release()

    def _write(self, parts: list[tuple[bytes, bytes]]) -> None:
        """Each entry, with its content if it has any."""
        link, lines = self._hash, []
        for entry, content in parts:
            link = segments.link(link, entry)
            if content:
                lines.append(b'{"hash":"%b","entry":%b,"content":%b}\n' % (link, entry, content))
            else:
                lines.append(b'{"hash":"%b","entry":%b}\n' % (link, entry))
        data = b"".join(lines)
        try:
            if os.write(self._file, data) < len(data):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(self._home.journal))
        except OSError:
            self._torn = True
            self._mend()
            raise
        self._hash = link
        self._seq += len(lines)
        self._size += len(data)

    def _mend(self) -> None:
        os.ftruncate(self._file, self._size)
        self._torn = False

    def _track(self, kind: str, id_: str) -> None:
        if kind in self._open:
            self._open[kind][id_] = None
        elif kind in _ENDS:
            self._open[_ENDS[kind]].pop(id_, None)

    def _roll(self) -> None:
        """Start the next segment. After a failure the old one is still the current one."""
        if self._lock < 0:
            raise OSError(errno.EBADF, "the journal is closed")
        before = self._file, self._size
        unfinished = {kind: list(ids) for kind, ids in self._open.items()}
        header = segments.Header(self._seq + 1, time.time(), segments.FORMAT, self._hash.decode(), unfinished)
        self._file, self._size = _open(segments.path_of(self._home, self._segment + 1), os.O_TRUNC), 0
        try:
            self._write([(_encode(header), b"")])
        except OSError:
            os.close(self._file)
            self._file, self._size = before
            raise
        self._segment += 1
        if before[0] >= 0:
            os.close(before[0])

    def _recover(self) -> None:
        last_ts = self._resume()
        head = _read_head(self._home)
        # A head whose line is gone is the only evidence of the cut, so it is never replaced.
        self._reaches_head = head is not None and _is_intact(self._home, head)
        if self._segment:
            self._file = _open(segments.path_of(self._home, self._segment))
            self._mend()
        else:
            self._roll()
        self._synced_segment = self._segment - 1
        for kind, interruption in _INTERRUPTIONS.items():
            for id_ in list(self._open[kind]):
                self.append(interruption(last_ts, id_))

    def _resume(self) -> float:
        """Take up the state at the end of the last segment that has a whole line, and return that line's time."""
        last_ts = time.time()
        for segment in reversed(segments.numbers(self._home)):
            for chunk, position in segments.chunks(self._home, segments.Position(segment)):
                self._segment, self._size = position
                lines = segments.lines(chunk)
                if header := segments.read_header(lines[0]):
                    self._open |= {kind: dict.fromkeys(ids) for kind, ids in header.open.items()}
                for line in lines:
                    try:
                        parts = segments.decode_line(line)
                        entry = segments.decode_entry(parts.entry)
                    except segments.UNREADABLE:
                        continue  # It stays where it is, for `verify` to report.
                    self._hash, self._seq, last_ts = parts.hash.encode(), entry.seq, entry.ts
                    self._track(entry.type, entry.id)
                return last_ts
            segments.path_of(self._home, segment).unlink()
        return last_ts

    async def _sync_once(self) -> None:
        reached = self._seq, self._segment
        try:
            await asyncio.to_thread(_flush, self._unsynced())
            self._synced_seq, self._synced_segment = reached
        finally:
            self._syncing = None

    def _unsynced(self) -> list[Path]:
        paths = [segments.path_of(self._home, n) for n in range(max(self._synced_segment, 1), self._segment + 1)]
        return paths if self._synced_segment == self._segment else [*paths, self._home.journal, self._home.root]

    def _release(self) -> None:
        for descriptor in (self._file, self._lock):
            if descriptor >= 0:
                os.close(descriptor)
        self._file = self._lock = -1


def _open(path: Path, flags: int = 0) -> int:
    return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | flags, 0o600)


def _become_writer(home: Home) -> int:
    descriptor = _open(home.state / "journal.lock")
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise UserError(f"another daemon is writing to {home.journal}; stop it with `orchestrator down`") from None
    return descriptor


def _flush(paths: list[Path]) -> None:
    for path in paths:
        try:
            descriptor = os.open(path, os.O_RDONLY)
        except FileNotFoundError:
            if path == paths[-1]:
                raise
            continue
        try:
            if full := getattr(fcntl, "F_FULLFSYNC", None):  # On macOS, fsync stops at the drive's cache.
                fcntl.fcntl(descriptor, full)
            else:
                os.fsync(descriptor)
        finally:
            os.close(descriptor)


def read(home: Home, *kinds: type[Record]) -> Iterator[Record]:
    """Every record, or those of the given kinds, oldest first. Damaged lines are left to `verify`."""
    for chunk, _ in segments.chunks(home, segments.Position()):
        yield from segments.records(segments.lines(chunk), kinds)


class _Head(msgspec.Struct):
    """The last line at the last clean stop. The chain alone cannot show that its end is missing."""

    seq: int
    hash: str
    end: segments.Position


def _head_path(home: Home) -> Path:
    return home.journal / "head.json"


def _read_head(home: Home) -> _Head | None:
    """None if it is damaged."""
    try:
        return msgspec.json.decode(_head_path(home).read_bytes(), type=_Head)
    except FileNotFoundError:
        return _Head(0, "", segments.Position())
    except msgspec.DecodeError:
        return None


def _is_intact(home: Home, head: _Head) -> bool:
    chunk, _ = next(segments.chunks(home, segments.Position(head.end.segment)), (b"", None))
    return head.hash.encode() in chunk[: head.end.offset]


class Break(NamedTuple):
    path: Path
    line: int
    reason: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.reason}"


def verify(home: Home) -> Break | None:
    """The first place where the journal is not as it was written, or None."""
    if (head := _read_head(home)) is None:
        return Break(_head_path(home), 1, "the note of the last record is damaged")
    previous, seq, path, number = segments.GENESIS, 0, home.journal, 0
    for chunk, position in segments.chunks(home, segments.Position()):
        path = segments.path_of(home, position.segment)
        for number, line in enumerate(segments.lines(chunk), 1):
            seq += 1
            try:
                parts = segments.decode_line(line)
                reason = _fault(parts, previous, seq, head)
            except segments.UNREADABLE:
                reason = "the line is not a record"
            if reason:
                return Break(path, number, reason)
            previous = parts.hash.encode()
    if seq < head.seq:
        return Break(path, number + 1, f"the end is cut off: there were {head.seq} records, and {seq} remain")
    return None


def _fault(line: segments.Line, previous: bytes, seq: int, head: _Head) -> str | None:
    entry = segments.decode_entry(line.entry)
    if entry.seq != seq:
        return f"expected record {seq} and found {entry.seq}: records were removed, added or reordered"
    if segments.link(previous, bytes(line.entry)) != line.hash.encode():
        return f"record {seq} was edited"
    if bytes(line.content) != b"null" and hashlib.sha256(line.content).hexdigest() != entry.digest:
        return f"the content of record {seq} was edited"
    if seq == head.seq and line.hash != head.hash:
        return f"record {seq} is not the one that was last when the daemon stopped"
    return None

"""The journal's format, and reading it.

The journal is a folder of numbered segments. Each line is `{"hash": H, "entry": E}`, with an optional `"content": C`:

- H is the SHA-256 of the previous line's H followed by the bytes of E, so the chain covers entries alone.
- C holds a random key and the fields that may be forgotten, and E holds its SHA-256 as `digest`. Dropping C keeps the
  chain whole, and without the key the digest confirms no guess about what was there.
- A segment's first entry is a `Header`, which lets a reader start there.
- A line counts once its newline is written.
"""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from orchestrator.audit.records import Record
from orchestrator.audit.tables import TYPES
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home

FORMAT = 1
GENESIS = b"0" * 64
UNREADABLE = (ValueError, KeyError, TypeError, RecursionError, msgspec.DecodeError)
"""What decoding a damaged line raises."""

_ABSENT = msgspec.Raw(b"null")
_ENTRY_OFFSET = len(b'{"hash":"%b","entry":' % GENESIS)


class Line(msgspec.Struct, gc=False):
    hash: str
    entry: msgspec.Raw
    content: msgspec.Raw = _ABSENT


class Entry(msgspec.Struct, gc=False):
    """What the journal itself needs of an entry. `seq` counts lines from 1."""

    type: str
    seq: int
    ts: float
    id: str = ""
    digest: str | None = None


class Header(msgspec.Struct, tag_field="type", tag="segment"):
    seq: int
    ts: float
    format: int
    previous: str
    open: dict[str, list[str]]
    """The ids of what had started and not ended, by record type."""


class Position(NamedTuple):
    """The place just after a whole line. The default is the journal's start."""

    segment: int = 0
    offset: int = 0


decode_line = msgspec.json.Decoder(Line).decode
decode_entry = msgspec.json.Decoder(Entry).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def link(previous: bytes, entry: bytes) -> bytes:
    return hashlib.sha256(previous + entry).hexdigest().encode()


def path_of(home: Home, segment: int) -> Path:
    return home.journal / f"{segment:08}.jsonl"


def numbers(home: Home) -> list[int]:
    names = os.listdir(home.journal) if home.journal.is_dir() else []
    stems = (name.removesuffix(".jsonl") for name in names if name.endswith(".jsonl"))
    return sorted(int(stem) for stem in stems if stem.isdecimal())


def end(home: Home) -> Position:
    """A position that no line written so far lies beyond."""
    last = max(numbers(home), default=0)
    return Position(last, path_of(home, last).stat().st_size if last else 0)


def read_header(line: bytes) -> Header | None:
    """The header on a segment's first line, or None if it is damaged. A later format is refused."""
    try:
        entry = decode_line(line).entry
        version = msgspec.json.decode(_decode_fields(entry)["format"], type=int)
        if version > FORMAT:
            raise UserError(f"the journal has format {version} and this version reads {FORMAT}; upgrade orchestrator")
        return msgspec.json.decode(entry, type=Header)
    except UNREADABLE:
        return None


def chunks(home: Home, after: Position) -> Iterator[tuple[bytes, Position]]:
    """The whole lines after a position, a segment at a time, each with the position that follows them."""
    # Listing comes first: every listed segment but the last is complete, so moving on skips nothing.
    for segment in numbers(home):
        if segment < after.segment:
            continue
        offset = after.offset if segment == after.segment else 0
        with path_of(home, segment).open("rb") as file:
            read_header(file.readline())
            file.seek(offset)
            data = file.read()
        if size := data.rfind(b"\n") + 1:
            yield data[:size], Position(segment, offset + size)


def lines(chunk: bytes) -> list[bytes]:
    return chunk.split(b"\n")[:-1]


def is_header(line: bytes) -> bool:
    return line.startswith(b'{"type":"segment"', _ENTRY_OFFSET)


def by_kind(chunk: bytes) -> dict[type[Record] | None, list[bytes]]:
    """Sort lines by kind of record, without parsing them. Headers and what is unrecognisable go under None."""
    found: dict[bytes, list[bytes]] = {tag.encode(): [] for tag in TYPES}
    other: list[bytes] = []
    start = _ENTRY_OFFSET + len(b'{"type":"')
    for line in lines(chunk):
        found.get(line[start : line.find(b'"', start)], other).append(line)
    return {None: other, **{kind: found[tag.encode()] for tag, kind in TYPES.items()}}


def records(source: Iterable[bytes], kinds: tuple[type[Record], ...] = ()) -> Iterator[Record]:
    """The records on these lines: all, or those of the given kinds."""
    starts = tuple(b'{"type":"%b"' % tag.encode() for tag, kind in TYPES.items() if not kinds or kind in kinds)
    for line in source:
        if line.startswith(starts, _ENTRY_OFFSET) and (record := _record_of(line)):
            yield record


def _record_of(line: bytes) -> Record | None:
    """The record on a line, or None if it is damaged. Forgotten content reads as empty."""
    try:
        parts = decode_line(line)
        kind = TYPES[decode_entry(parts.entry).type]
        fields: dict[str, Any] = _decode_fields(parts.entry)
        if parts.content == _ABSENT:
            fields |= {name: _ABSENT if kind.__annotations__[name] is msgspec.Raw else "" for name in kind.CONTENT}
        else:
            fields |= _decode_fields(parts.content)
        return msgspec.json.decode(msgspec.json.encode(fields), type=kind)
    except UNREADABLE:
        return None

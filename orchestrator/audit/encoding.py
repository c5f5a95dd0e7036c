"""A record as the two parts of a journal line. This runs twice per call, so each kind's shape is worked out once."""

import hashlib
import os
from collections.abc import Callable, Iterator
from functools import cache
from operator import attrgetter
from typing import Any

import msgspec

from orchestrator.audit.records import Record

KEY_BYTES = 15
_encode = msgspec.json.Encoder().encode


def _keys() -> Iterator[bytes]:
    while True:
        block = os.urandom(256 * KEY_BYTES)
        for start in range(0, len(block), KEY_BYTES):
            yield block[start : start + KEY_BYTES]


_next_key = _keys().__next__


@cache
def encoder(kind: type[Record]) -> Callable[[Record, int], tuple[bytes, bytes]]:
    """Gives the entry, which is chained, and the content, of which the entry holds only a keyed digest."""
    chained = [name for name in kind.__struct_fields__ if name not in kind.CONTENT]
    tag, digest = kind.__struct_config__.tag, ["digest"] if kind.CONTENT else []
    entry = msgspec.defstruct("Entry", ["seq", *chained, *digest], tag=tag, tag_field="type", gc=False)
    content = msgspec.defstruct("Content", ["key", *kind.CONTENT], gc=False)
    entry_values, content_values = _getter(chained), _getter(list(kind.CONTENT))

    def encode(record: Record, seq: int) -> tuple[bytes, bytes]:
        if not digest:
            return _one_line(entry(seq, *entry_values(record))), b""
        forgettable = _one_line(content(_next_key(), *content_values(record)))
        return _one_line(entry(seq, *entry_values(record), hashlib.sha256(forgettable).hexdigest())), forgettable

    return encode


def _getter(names: list[str]) -> Callable[[Record], Any]:
    return attrgetter(*names) if len(names) > 1 else lambda record: [getattr(record, name) for name in names]


def _one_line(fields: msgspec.Struct) -> bytes:
    try:
        encoded = _encode(fields)
    except UnicodeEncodeError:  # A file name that is not UTF-8 must not keep a call out of the record.
        values = msgspec.structs.astuple(fields)
        encoded = _encode(type(fields)(*(v.encode(errors="replace").decode() if type(v) is str else v for v in values)))
    return encoded.replace(b"\n", b" ")  # Raw JSON may be indented.

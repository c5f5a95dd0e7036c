"""The ids of a stdio client's requests in flight, kept where the next daemon finds them if this one is killed."""

import contextlib
import mmap
from pathlib import Path
from typing import Any, TypeVar

from orchestrator.protocol.messages import Id, RpcError, decode, encode

SLOTS, SLOT = 1024, 64
"""As many as may be in flight. An id too long for a slot is not kept."""
_EMPTY = bytes(SLOT)

T = TypeVar("T")


class Unanswered(dict[Id, T]):
    """A dict whose keys are mirrored in a mapped file, which costs a call no system call."""

    def __init__(self, file: Path) -> None:
        """Raises OSError if the disk is full."""
        super().__init__()
        self._file = file
        self.left_over = _read(file)
        """What an earlier daemon never answered."""
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(_EMPTY * SLOTS)  # Written out, since touching a hole on a full disk would kill the daemon.
        with file.open("r+b") as opened:
            self._map = mmap.mmap(opened.fileno(), 0)
        self._free = list(range(0, SLOTS * SLOT, SLOT))
        self._taken: dict[Id, int] = {}

    def __setitem__(self, key: Id, value: T) -> None:
        dict.__setitem__(self, key, value)
        if self._free and len(encoded := encode(key)) <= SLOT:
            start = self._taken[key] = self._free.pop()
            self._map[start : start + len(encoded)] = encoded

    def pop(self, key: Id, *default: Any) -> Any:
        if (start := self._taken.pop(key, None)) is not None:
            self._map[start : start + SLOT] = _EMPTY
            self._free.append(start)
        return dict.pop(self, key, *default)

    def close(self) -> None:
        self._free.clear()
        self._taken.clear()
        self._map.close()
        self._file.unlink(missing_ok=True)


def _read(file: Path) -> list[Id]:
    data, found = file.read_bytes() if file.exists() else b"", []
    for start in range(0, len(data), SLOT):
        if data[start]:
            with contextlib.suppress(RpcError):
                found.append(decode(data[start : start + SLOT].rstrip(b"\0")))
    return found

"""What a server has said outside the protocol, and its latest messages, for `logs`."""

import contextlib
import itertools
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from orchestrator.gateway.recorder import Recorder
from orchestrator.protocol.framing import Lines, Oversized
from orchestrator.protocol.messages import Json

MAX_FILE = 4 << 20
"""Then the file becomes NAME.log.1, so a server's logs take at most twice this."""
MAX_LINE = 16 << 10
LINES_PER_SECOND = 500
WIRE_MESSAGES = 500
WIRE_SHOWN = 4096
"""Characters of a message. Twice as many bytes are kept, so that a secret across the cut is still recognised."""
TAIL_LINES = 15


class ServerLog:
    def __init__(self, folder: Path, name: str, recorder: Recorder) -> None:
        self.file = folder / f"{name}.log"
        self._recorder = recorder
        self._wire: deque[tuple[int, float, str, bytes]] = deque(maxlen=WIRE_MESSAGES)
        self._numbers = itertools.count(1)
        self._second = 0
        self._room = LINES_PER_SECOND

    def wire(self, direction: str, data: bytes) -> None:
        """Redaction waits until somebody looks, which keeps it off the call path."""
        self._wire.append((next(self._numbers), time.time(), direction, data[: 2 * WIRE_SHOWN]))

    def wire_since(self, number: int) -> Iterator[Json]:
        for own, when, direction, data in list(self._wire):
            if own > number:
                text = self._recorder.redactor.log_text(data.decode(errors="replace"), WIRE_SHOWN)
                yield {"number": own, "ts": when, "direction": direction, "message": text}

    def has_room(self) -> bool:
        if (second := int(time.monotonic())) != self._second:
            self._second, self._room = second, LINES_PER_SECOND
        return self._room > 0

    def write(self, label: str, lines: list[bytes]) -> None:
        if not lines or not self.has_room():
            return
        texts = [self.text(line) for line in lines[: self._room]]
        self._room -= sum(1 + len(text) // 200 for text in texts)
        if self._room <= 0:
            texts.append("(too much output: the rest of this second is left out)")
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S")
        with contextlib.suppress(OSError), self.file.open("a", encoding="utf-8") as file:
            file.write("".join(f"{stamp} {label} {text}\n" for text in texts))
            if file.tell() > MAX_FILE:
                self.file.replace(f"{self.file}.1")

    def text(self, line: bytes) -> str:
        if isinstance(line, Oversized):
            return "(a line too long to keep)"
        return self._recorder.redactor.log_text(line[:MAX_LINE].decode(errors="replace").rstrip(), 2000)


class Stderr:
    """One sandbox's stderr. A flood costs a slice per chunk."""

    def __init__(self, log: ServerLog) -> None:
        self._log = log
        self._lines = Lines(MAX_LINE)
        self._tail = b""
        self._skipped = False

    def feed(self, data: bytes) -> None:
        self._tail = (self._tail + data[-MAX_LINE:])[-MAX_LINE:]
        if not self._log.has_room():
            self._lines.finish()
            self._skipped = True
            return
        lines = self._lines.feed(data)
        if self._skipped and lines:
            del lines[0]  # Its start is missing, and so may be the start of a secret.
            self._skipped = False
        self._log.write("stderr", lines)

    def close(self) -> None:
        if (rest := self._lines.finish()) and not self._skipped:
            self._log.write("stderr", [rest])

    def tail(self) -> str:
        lines = self._tail.rstrip().split(b"\n")[len(self._tail) == MAX_LINE :]
        return "\n".join(self._log.text(line)[:400] for line in lines[-TAIL_LINES:])

"""Lines on their way into a pipe."""

import asyncio
from collections.abc import Callable


class Outbox:
    """Waking the reader costs more than all else in a call, so lines that are ready together go in one write."""

    def __init__(self, write: Callable[[bytes], None]) -> None:
        self._write = write
        self._held: list[bytes] = []
        self._loop = asyncio.get_running_loop()

    def put(self, line: bytes, more_may_follow: bool) -> None:
        if self._held:
            self._held.append(line)
        elif more_may_follow:
            self._held.append(line)
            self._loop.call_soon(self.flush)
        else:
            self._write(line + b"\n")

    def flush(self) -> None:
        if self._held:
            lines, self._held = self._held, []
            self._write(b"\n".join([*lines, b""]))

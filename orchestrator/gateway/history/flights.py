"""The calls in flight that may write, on disk, so that what they changed is still theirs after the daemon is killed."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from orchestrator.gateway.history.blame import Watch

Flight = tuple[str, str | None, list[str]]
"""A call's id, workspace and mounts."""


class Flights:
    def __init__(self, file: Path) -> None:
        self.interrupted: list[Flight] = []
        """What the last daemon left, until the mounts have been looked at."""
        self._file = file
        self._descriptor: int | None = None
        with suppress(OSError, ValueError):
            self.interrupted = json.loads(file.read_bytes().partition(b"\n")[0])

    def note(self, watches: Iterable[Watch]) -> None:
        """Only the first line counts, so one write replaces the last."""
        flights = [*self.interrupted, *((watch.call_id, watch.workspace, watch.roots) for watch in watches)]
        if self._descriptor is None:
            self._descriptor = os.open(self._file, os.O_WRONLY | os.O_CREAT, 0o600)
        os.pwrite(self._descriptor, json.dumps(flights).encode() + b"\n", 0)

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

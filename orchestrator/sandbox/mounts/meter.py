"""Whether a sandbox has run, for a guard's `cpu_time`. Linux only, and needs no privilege."""

import os
import time
from pathlib import Path

from orchestrator.sandbox.bubblewrap import cgroups


class Meter:
    """Reads the CPU clock of each process in a cgroup. One that came and went moved its parent's clock."""

    def __init__(self) -> None:
        self.pid: int | None = None
        """Any lasting process of the sandbox, numbered as the daemon sees it. Set it once the sandbox has started."""
        self._folder: Path | None = None

    def read(self) -> int | None:
        try:
            self._folder = self._folder or self._find()
            pids = cgroups.Cgroup([str(self._folder)], []).pids() if self._folder else ()
        except OSError:
            return None
        try:
            return hash(frozenset((pid, time.clock_gettime_ns(_clock(pid))) for pid in pids)) if pids else None
        except OSError:
            return time.monotonic_ns()  # A process has just ended, so it ran.

    def _find(self) -> Path | None:
        if self.pid is None:
            return None
        mounts = os.fsdecode(Path("/proc/self/mountinfo").read_bytes())
        theirs = cgroups.hierarchies(mounts, Path(f"/proc/{self.pid}/cgroup").read_text())
        controller = "pids" if "pids" in theirs else ""
        found = theirs.get(controller)
        return found[1] if found and found != cgroups.own_hierarchies().get(controller) else None


def _clock(pid: int) -> int:
    """What clock_getcpuclockid(3) returns, which Python does not offer."""
    return ~pid << 3 | 2

"""Whose change it is. The kernel does not say, so this weighs what the call named and when its sandbox ran."""

import time
from bisect import bisect_right
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from functools import cached_property

from orchestrator.audit.file_records import FileChanged
from orchestrator.gateway.history.entries import Change
from orchestrator.gateway.history.store import Origin
from orchestrator.policy.effects import WRITES
from orchestrator.policy.model import Call, Facts
from orchestrator.sandbox.mounts.folders import ancestors, inside
from orchestrator.sandbox.mounts.guard import TICK, CpuTime

BRIEF = 1.0
"""Seconds. That a person saves a file within this long of a program's starting or waking is unlikely."""
FEW = 3
"""Changes within one second that a person could make. Programs make more."""

Window = tuple[float, float]
"""A change happened between these two monotonic times."""

_ANYWHERE = frozenset({"exec", "unknown", "git-commit", "git-discard", "git-rewrite"})


class Reach:
    """What a call's arguments say that it may write."""

    def __init__(self, call: Call, facts: Facts) -> None:
        self.named: set[str] = set()
        self.below: set[str] = set()
        self.anywhere = not call.effects and not call.tool.reads
        for effect in call.effects:
            place = facts.paths.get(effect.target)
            writes = effect.kind in WRITES or effect.kind == "use"
            if effect.kind in _ANYWHERE or (writes and place is None):
                self.anywhere = True
            elif writes and place and effect.glob:
                self.below.add(place.real.removesuffix(f"/{effect.glob}"))
            elif writes and place:
                self.named |= {place.real, place.entry}
        self.below |= self.named
        self._above = {folder for path in self.below for folder in ancestors(path)}

    def names(self, change: Change) -> bool:
        on_the_way = change.before is None and change.after is not None and change.after.kind == "folder"
        return change.path in self.named or (on_the_way and change.path in self._above)

    def covers(self, path: str) -> bool:
        return self.anywhere or not self.below.isdisjoint(ancestors(path))


class Watch:
    """A call in flight."""

    def __init__(
        self, call_id: str, roots: list[str], workspace: str | None, call: Call, facts: Facts, cpu_time: CpuTime | None
    ) -> None:
        self.call_id, self.roots, self.workspace = call_id, roots, workspace
        self.records: list[FileChanged] = []
        self.began = time.monotonic()
        self._call, self._facts, self._cpu_time = call, facts, cpu_time
        self._reading: int | None = None
        self._read_at = 0.0
        self._naps: list[Window] = []

    @cached_property
    def reach(self) -> Reach:
        return Reach(self._call, self._facts)

    def sample(self) -> None:
        """Note whether the sandbox has run since the last sample."""
        now, reading = time.monotonic(), self._cpu_time() if self._cpu_time else None
        if reading is None or reading != self._reading:
            self._reading, self._read_at = reading, time.monotonic()
        elif self._naps and self._naps[-1][0] == self._read_at:
            self._naps[-1] = self._read_at, now - TICK
        else:
            self._naps.append((self._read_at, now - TICK))

    def awake_for(self, window: Window) -> float:
        """How long the sandbox had been running by the end of this window. Not above zero if it slept throughout."""
        earlier = bisect_right(self._naps, window[0], key=lambda nap: nap[0])
        return window[1] - (self._naps[earlier - 1][1] if earlier else self.began)


class Blame:
    """Judges the changes that one look found."""

    def __init__(
        self,
        watches: Sequence[Watch],
        seen: Mapping[str, list[Window]],
        changes: Sequence[Change],
        known: Container[str],
    ) -> None:
        self._watches, self._seen, self._known = watches, seen, known
        self._crowds = Counter(int(self._windows(change.path)[-1][1]) for change in changes)

    def origins(self, change: Change) -> list[Origin]:
        """One for each call that may have made it."""
        near = [watch for watch in self._watches if any(inside(change.path, root) for root in watch.roots)]
        windows = self._windows(change.path)
        awake = [watch for watch in near if any(watch.awake_for(window) > 0 for window in windows)]
        naming = [watch for watch in awake if watch.reach.names(change)]
        able = naming or [watch for watch in awake if watch.reach.covers(change.path)]
        if not awake:
            doubt = "it changed while the call's sandbox was asleep"
        elif not able:
            doubt = "the call did not name it"
        elif len(able) > 1:
            doubt = "another call that could have changed it ran at the same time"
        else:
            doubt = self._doubt(able[0], change.path, windows, named=bool(naming))
        cause = "unproven" if doubt else "call"
        return [Origin(watch.call_id, cause, watch.workspace, doubt) for watch in able or near]

    def _doubt(self, watch: Watch, path: str, windows: list[Window], *, named: bool) -> str:
        if any(watch.awake_for(window) <= 0 for window in windows):
            return "it also changed while the call's sandbox was asleep"
        if named:
            return ""
        folder, _, name = path.rpartition("/")
        traces = (f"{folder}/{form}" for form in (f".{name}.swp", f".#{name}", f"{name}___jb_tmp___"))
        if any(trace in self._known or trace in self._seen for trace in traces):
            return "an editor had it open"
        if self._crowds[int(windows[-1][1])] <= FEW and watch.awake_for(windows[-1]) > BRIEF:
            return "it changed on its own during a long call that did not name it"
        return ""

    def _windows(self, path: str) -> list[Window]:
        """What is in a new folder, or was found by a full scan, has no report of its own."""
        reported = (self._seen[place] for place in (path, *ancestors(path)) if place in self._seen)
        return next(reported, None) or [(time.monotonic(),) * 2]

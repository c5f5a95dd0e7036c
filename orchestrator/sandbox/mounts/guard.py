"""One sandbox's mounts, from before it starts until after it has gone."""

import asyncio
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from orchestrator.config.home import Home
from orchestrator.config.manifest import Mount
from orchestrator.config.server import Server
from orchestrator.sandbox.mounts import plan, recovery, roots
from orchestrator.sandbox.mounts.sentry import Sentry, Stale, Urgency

SETTLE = 0.02
"""Seconds from a change to its review, so that an editor finishes saving and a burst is taken at once."""
QUIET = 0.5
"""Seconds without a change before a sandbox is replaced for the person's own edits. Stopping it makes it run, which
would cast suspicion on the rest of a checkout or clone."""
LONGEST_PAUSE = 10.0
"""Readings of a sleeping sandbox's CPU time back off to one in this many seconds."""
TICK = 0.012
"""The kernel adds a running task's time at each tick, at least 100 times a second."""

CpuTime = Callable[[], int | None]
"""A number that changes whenever any process of the sandbox runs, or None if that is unknown. See `meter.Meter`."""


class Guard:
    def __init__(
        self,
        planned: plan.Plan,
        sentries: list[Sentry],
        home: Home,
        on_stale: Callable[[str], None],
        report: Callable[[str], None],
        cpu_time: CpuTime | None,
    ) -> None:
        self.binds, self.hidden, self.protected = planned.binds, planned.hidden, planned.protected
        self.user = roots.owner(planned.roots)
        self._plan, self._sentries, self._home = planned, sentries, home
        self._on_stale, self._report = on_stale, report
        self._cpu_time = cpu_time if any(sentry.tree.root.writable for sentry in sentries) else None
        self._loop = asyncio.get_running_loop()
        self._stale: Stale | None = None
        self._busy = self._signalled = self._closed = False
        self._cleared: int | None = None
        """The reading up to which everything the sandbox did has been reviewed."""
        self._changed = 0.0
        self._pause = SETTLE
        self._timer: asyncio.TimerHandle | None = None

    @classmethod
    async def open(
        cls,
        server: Server,
        workspace: Path | None,
        home: Home,
        *,
        forbidden: Sequence[Path],
        on_stale: Callable[[str], None],
        report: Callable[[str], None],
        cpu_time: CpuTime | None = None,
    ) -> "Guard":
        """Plan the mounts and start watching them. Without `cpu_time`, every new protected path is the sandbox's."""
        if not (mounts := server.mounts(workspace)):
            return cls(plan.Plan(), [], home, on_stale, report, None)
        planning = asyncio.ensure_future(asyncio.to_thread(_prepare, server, mounts, home, forbidden))
        try:
            planned, sentries = await asyncio.shield(planning)
        except asyncio.CancelledError:
            planning.add_done_callback(_discard)
            raise
        guard = cls(planned, sentries, home, on_stale, report, cpu_time)
        guard._patrol()
        return guard

    def check(self, *, replying: bool = False) -> str | None:
        """Deal with every change made so far. Returns why this sandbox must take no further call, if so.

        With `replying`, it returns only a reason to stop the calls that are in flight as well.
        """
        if self._plan.roots and not self._closed:
            self._review()
            if self._cpu_time and self._pause > SETTLE:
                self._wake()
        if self._stale is None or (replying and self._stale.urgency < Urgency.NOW):
            return None
        return self._stale.reason

    def busy(self, busy: bool) -> None:
        """While a call is in flight, `on_stale` is kept for what cannot wait."""
        self._busy = busy
        if self._stale and not busy:
            self._wake()

    async def close(self) -> None:
        """Call once the sandbox has gone, since only then can nothing dodge the sweep."""
        if self._closed or not self._plan.roots:
            return
        self._closed = True
        if self._timer:
            self._timer.cancel()
        for sentry in self._sentries:
            sentry.watcher.disarm()
        sweep = asyncio.ensure_future(asyncio.to_thread(self._sweep))
        sweep.add_done_callback(lambda _: self._deliver())
        await asyncio.shield(sweep)

    def _wake(self) -> None:
        if not self._closed and (self._timer is None or self._pause > SETTLE):
            self._schedule(SETTLE)

    def _schedule(self, pause: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._pause, self._timer = pause, self._loop.call_later(pause, self._patrol)

    def _patrol(self) -> None:
        self._timer = None
        used = self._cpu_time() if self._cpu_time else None  # Before the review, which then covers all of it.
        changed = self._review()
        active, self._cleared = changed or used != self._cleared, used
        for sentry in self._sentries:
            sentry.watcher.arm(self._wake)
        if self._stale and not self._signalled and not self._signal(self._stale):
            self._schedule(QUIET / 4)
        elif self._cpu_time:
            self._schedule(SETTLE if active else min(self._pause * 1.5, LONGEST_PAUSE))

    def _signal(self, stale: Stale) -> bool:
        quiet = stale.urgency is Urgency.WHEN_IDLE or self._loop.time() - self._changed >= QUIET
        if stale.urgency is Urgency.NOW or (quiet and not self._busy):
            self._signalled = True
            self._loop.call_soon(self._on_stale, stale.reason)
        return self._signalled

    def _review(self) -> bool:
        """Returns whether anything had changed."""
        changed = False
        for sentry in self._sentries:
            try:
                if changes := sentry.watcher.drain():
                    changed = True
                    sentry.review(changes, self._ran)
            except Exception as error:
                self._cpu_time = None  # What went unreviewed must not pass for the person's in the last sweep.
                sentry.flag(Urgency.NOW, f"{sentry.tree.root.real} can no longer be guarded: {error}")
            if sentry.stale:
                self._flag(sentry.stale)
        if changed:
            self._changed = self._loop.time()
            self._deliver()
            if self._plan.leads.missed:
                self._flag(Stale(Urgency.WHEN_QUIET, "a hidden or protected path has a new symlink"))
        for root in self._plan.roots:
            if root.is_replaced():
                self._flag(Stale(Urgency.WHEN_IDLE, f"{root.real} was replaced or removed"))
        return changed

    def _flag(self, stale: Stale) -> None:
        if self._stale is None or stale.urgency > self._stale.urgency:
            self._stale = stale
            self._wake()

    def _ran(self) -> bool | None:
        if self._cpu_time is None or self._cleared is None:
            return None
        if (used := self._cpu_time()) == self._cleared:
            time.sleep(TICK)  # Rare: only when the person has saved a protected path.
            used = self._cpu_time()
        return None if used is None else used != self._cleared

    def _sweep(self) -> None:
        with self._plan.resources:
            for sentry in self._sentries:
                if sentry.tree.root.writable:
                    sentry.finish(self._ran)
            plan.remember(self._plan, self._home)

    def _deliver(self) -> None:
        for sentry in self._sentries:
            while sentry.reports:
                self._report(sentry.reports.pop(0))


async def recover(home: Home, report: Callable[[str], None]) -> None:
    """Report what a killed daemon's sandboxes may have left. Call after reaping them, and before any `Guard.open`."""
    for text in await asyncio.to_thread(recovery.unguarded, home):
        report(text)


def _prepare(
    server: Server, mounts: Sequence[Mount], home: Home, forbidden: Sequence[Path]
) -> tuple[plan.Plan, list[Sentry]]:
    planned = plan.make(server, mounts, home, forbidden)
    try:
        recovery.note(home, server.name, planned)
        return planned, [Sentry(server.name, home, tree, findings) for tree, findings in planned.trees.items()]
    except BaseException:
        planned.resources.close()
        raise


def _discard(planning: asyncio.Future[tuple[plan.Plan, list[Sentry]]]) -> None:
    if not planning.cancelled() and not planning.exception():
        planning.result()[0].resources.close()

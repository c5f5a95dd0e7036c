"""When the daemon has the journal loaded into DuckDB. The loading itself happens in a child process."""

import asyncio
import contextlib
import os
import sys

from orchestrator.audit.journal import Journal
from orchestrator.config.home import Home

QUIET_SECONDS = 0.25
"""A load waits for a pause this long, to stay out of the way of a burst of calls."""
MAX_DELAY_SECONDS = 10.0
"""With no pause, it waits this long. `sql` reads the rest from the journal, so only other clients see the lag."""
IDLE_SECONDS = 30.0
"""The child and its memory go away after this long without work."""
MAX_RETRY_SECONDS = 5.0
CLOSE_SECONDS = 10.0
"""How long a shutdown waits for the last load. What is left stays in the journal for the next one."""
NICENESS = 10


class Loader:
    def __init__(self, home: Home, journal: Journal) -> None:
        self.problem: str | None = None
        """Why the database file is behind the journal, if it is stuck."""
        self._home = home
        self._journal = journal
        self._appended = asyncio.Event()
        self._child: asyncio.subprocess.Process | None = None
        self._task: asyncio.Task[None] | None = None
        self._loading = False

    def start(self) -> None:
        self._listen()
        self._task = asyncio.create_task(self._run())

    async def close(self) -> None:
        """Load what is left, and stop."""
        self._journal.on_append = None
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        try:
            async with asyncio.timeout(CLOSE_SECONDS):
                if self._loading:  # Start again at full priority, since someone is now waiting.
                    await self._dismiss()
                await self._load(background=False)
        except TimeoutError:
            self.problem = "the last load did not finish; the next start or query continues it"
        finally:
            await self._dismiss()

    def _listen(self) -> None:
        """For the next record. Those after it cost nothing."""

        def appended() -> None:
            self._journal.on_append = None
            self._appended.set()

        self._appended.clear()
        self._journal.on_append = appended

    async def _run(self) -> None:
        retry = QUIET_SECONDS
        while True:
            self._listen()
            self._loading = True
            await self._load(background=True)
            self._loading = False
            if self.problem:
                retry = min(retry * 2, MAX_RETRY_SECONDS)
                await asyncio.sleep(retry)
            else:
                retry = QUIET_SECONDS
                await self._wait_for_records()
                await self._wait_for_pause()

    async def _wait_for_records(self) -> None:
        try:
            async with asyncio.timeout(IDLE_SECONDS):
                await self._appended.wait()
        except TimeoutError:
            await self._dismiss()
            await self._appended.wait()

    async def _wait_for_pause(self) -> None:
        for _ in range(round(MAX_DELAY_SECONDS / QUIET_SECONDS)):
            self._listen()
            await asyncio.sleep(QUIET_SECONDS)
            if not self._appended.is_set():
                return

    async def _load(self, *, background: bool) -> None:
        try:
            if self._child is None or self._child.returncode is not None:
                self._child = await self._spawn()
                if background:
                    _give_way(self._child.pid)
            assert self._child.stdin and self._child.stdout
            self._child.stdin.write(b"\n")
            if not (answer := await self._child.stdout.readline()):
                raise ChildProcessError(f"it ended with status {await self._child.wait()}")
            self.problem = answer.decode(errors="replace").strip() or None
        except (OSError, RuntimeError) as error:  # uvloop raises RuntimeError for a write to a closed pipe.
            self.problem = f"the process that updates {self._home.database} failed: {error}"
            await self._dismiss()

    async def _spawn(self) -> asyncio.subprocess.Process:
        # -P keeps the current directory, which may be a cloned repository, off the import path.
        command = [sys.executable, "-P", "-m", "orchestrator.audit.database", str(self._home.root)]
        pipe = asyncio.subprocess.PIPE
        return await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)

    async def _dismiss(self) -> None:
        """Killing is safe at any moment: rows and position are one transaction."""
        child, self._child = self._child, None
        if child and child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.wait()


def _give_way(pid: int) -> None:
    with contextlib.suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, NICENESS)
        if sys.platform == "linux":  # A batch process never takes the core from another on waking.
            os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))

"""The machine that sandboxes run on."""

import asyncio
import contextlib

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.gateway.recorder import Recorder
from orchestrator.sandbox.mounts.guard import recover
from orchestrator.sandbox.runtime import Runtime


class Host:
    def __init__(self, home: Home, runtime: Runtime, recorder: Recorder) -> None:
        self.home, self.runtime, self.recorder = home, runtime, recorder
        self.description: str | None = None
        self._cleared = False
        self._clearing = asyncio.Lock()

    async def ready(self) -> None:
        """Before the first sandbox starts, whenever the runtime first works, remove what a killed daemon left."""
        async with self._clearing:
            if not self._cleared:
                self.description = await self.runtime.check()
                await self.runtime.reap()
                await recover(self.home, lambda text: self.recorder.event("unguarded", None, text, notice=True))
                self._cleared = True

    async def problem(self) -> str | None:
        """Why no sandbox can start at this moment."""
        try:
            if self._cleared:
                self.description = await self.runtime.check()
            await self.ready()
        except UserError as error:
            return str(error)
        return None

    async def close(self) -> None:
        if self._cleared:
            with contextlib.suppress(UserError):
                await self.runtime.reap()
        await self.runtime.close()

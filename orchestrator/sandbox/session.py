"""A sandbox together with its egress and its records, for servers and installs alike."""

import asyncio
import dataclasses
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from orchestrator.audit.records import Record, SandboxEnded, SandboxStarted
from orchestrator.config.network import Destination
from orchestrator.egress.gate import Egress
from orchestrator.egress.inject import Injector
from orchestrator.sandbox.runtime import Box, Exit, Output, Runtime, Spec

_log = logging.getLogger(__name__)


async def open_sandbox(
    runtime: Runtime,
    spec: Spec,
    allow: Sequence[Destination],
    record: Callable[[Record], None],
    output: Output,
    injector: Injector | None = None,
) -> tuple[Box, Egress]:
    """Start a sandbox that reaches only `allow`. By the time it has `exited`, its egress is closed and recorded."""
    egress = Egress(server=spec.server, sandbox=spec.id, allow=allow, record=record, injector=injector)
    began = time.time()
    try:
        box = await runtime.start(
            dataclasses.replace(spec, env={**egress.environment, **spec.env}), egress.open_door, output
        )
    except BaseException:
        await egress.close()
        raise

    async def ended(result: Exit) -> None:
        try:
            await egress.close()
        finally:
            record(SandboxEnded(time.time(), spec.id, result.reason))

    watched = _Watched(box, ended)
    try:
        record(SandboxStarted(began, spec.id, spec.server, runtime.name, spec.base.image))
    except Exception:
        await watched.stop("its start could not be recorded", grace=0)
        raise
    return watched, egress


class _Watched:
    """A Box whose `exited` is done only after `ended` has run. The call path goes straight to the real one."""

    def __init__(self, box: Box, ended: Callable[[Exit], Awaitable[None]]) -> None:
        self.write = box.write
        self.backlog = box.backlog
        self.pid = box.pid
        self.pause_reading = box.pause_reading
        self.resume_reading = box.resume_reading
        self.exited: asyncio.Future[Exit] = asyncio.get_running_loop().create_future()
        self._box = box
        self._watcher = asyncio.create_task(self._watch(ended))

    async def stop(self, reason: str, grace: float = 2) -> None:
        await self._box.stop(reason, grace)
        await asyncio.shield(self._watcher)

    async def _watch(self, ended: Callable[[Exit], Awaitable[None]]) -> None:
        result = await asyncio.shield(self._box.exited)
        try:
            await ended(result)
        except Exception:
            _log.exception("The end of a sandbox could not be recorded")
        if not self.exited.done():
            self.exited.set_result(result)

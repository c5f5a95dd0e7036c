"""A daemon that listens, from its start to its stop."""

import asyncio
import contextlib
import gc
import logging
import signal
from collections.abc import Awaitable, Callable

from orchestrator.config import settings as saved
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.settings import Settings
from orchestrator.control import lifecycle, watch, web
from orchestrator.control.daemon import Daemon, assemble, claimed
from orchestrator.control.listener import listening
from orchestrator.gateway.tasks import spawn

log = logging.getLogger("orchestrator")


async def serve(home: Home, asked: Settings | None, on_listening: Callable[[Daemon], Awaitable[None]]) -> None:
    """With no settings, this is an automatic start: it reuses the saved ones and starts only what is not locked."""
    async with claimed(home), contextlib.AsyncExitStack() as stack:
        settings = asked or saved.for_automatic_start(home)
        control = await stack.enter_async_context(contextlib.AsyncExitStack())
        port, http_problem = None, None
        try:
            port = stack.enter_context(web.bind(settings.port))
        except UserError as error:
            if asked:
                raise
            http_problem = str(error)  # A client on stdio still gets its tools.
        http = await stack.enter_async_context(contextlib.AsyncExitStack())
        daemon = await stack.enter_async_context(assemble(home, settings))
        daemon.http_problem = http_problem
        if port is not None:
            await http.enter_async_context(web.serving(daemon, port))
        if asked or not saved.has_saved(home):
            used = {"runtime": daemon.host.runtime.name, "port": port.getsockname()[1] if port else None}
            saved.save(home, settings, settings.model_copy(update=used))
        lifecycle.mark_stopped(home, False)
        stack.callback(await control.enter_async_context(listening(daemon)))
        _begin(daemon, everything=asked is not None)
        stack.callback(spawn(watch.follow(daemon)).cancel)
        stack.callback(spawn(on_listening(daemon)).cancel)  # type: ignore[arg-type]
        await daemon.stopping.wait()
        lifecycle.mark_stopped(home, True)
        log.info("stopping")


def _begin(daemon: Daemon, *, everything: bool) -> None:
    fleet, settings = daemon.gateway.fleet, daemon.settings
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, daemon.stopping.set)
    daemon.host.recorder.event("start", None, f"started with profile {settings.profile} on {daemon.host.runtime.name}")
    spawn(daemon.host.problem())
    for name in fleet.config.servers:
        fleet.prepare(name, only_if_unlocked=not everything)
    daemon.gateway.router.first_lock = [task for name, task in fleet.preparing.items() if not fleet.pins.entry(name)]
    # What was imported lives for ever, and a large message is many young objects with no cycles among them.
    gc.freeze()
    gc.set_threshold(50_000, 20, 20)

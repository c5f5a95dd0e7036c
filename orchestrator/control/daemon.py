"""The daemon's parts, wired together and taken apart in the right order."""

import asyncio
import contextlib
import logging
import logging.handlers
import os
import resource
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from orchestrator.audit.journal import Journal
from orchestrator.audit.loader import Loader
from orchestrator.config import loader, secrets
from orchestrator.config.home import Home
from orchestrator.config.settings import Settings
from orchestrator.control import lifecycle
from orchestrator.gateway.endpoint import Gateway
from orchestrator.gateway.host import Host
from orchestrator.gateway.recorder import Recorder
from orchestrator.sandbox.runtimes import open_runtime

MAX_LOG = 4 << 20
DESCRIPTORS = 65536
"""Each sandbox, client and connection takes a few, and macOS starts programs with room for 256."""


@dataclass
class Daemon:
    home: Home
    settings: Settings
    host: Host
    gateway: Gateway
    loader: Loader
    started: float = field(default_factory=time.time)
    stopping: asyncio.Event = field(default_factory=asyncio.Event)
    url: str | None = None
    http_problem: str | None = None


@contextlib.asynccontextmanager
async def assemble(home: Home, settings: Settings) -> AsyncIterator[Daemon]:
    """A daemon that listens on nothing yet. The caller has claimed the home."""
    config = loader.load(home)
    config.profile(settings.profile)
    _raise_descriptor_limit()
    async with contextlib.AsyncExitStack() as stack:
        journal = Journal(home)
        stack.callback(journal.close)
        recorder = Recorder(journal)
        recorder.set_secrets(secrets.read(home))
        runtime = await open_runtime(settings.runtime, home)
        host = Host(home, runtime, recorder)
        gateway = Gateway(host, settings, config)
        projection = Loader(home, journal)
        projection.start()
        stack.push_async_callback(projection.close)
        stack.push_async_callback(host.close)
        stack.push_async_callback(gateway.close)
        yield Daemon(home, settings, host, gateway, projection)


@contextlib.asynccontextmanager
async def claimed(home: Home) -> AsyncIterator[None]:
    """Hold the home, with the log going to its file."""
    claim = lifecycle.claim(home)
    handler = logging.handlers.RotatingFileHandler(log_file(home), maxBytes=MAX_LOG, backupCount=1, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("orchestrator").setLevel(logging.INFO)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        os.close(claim)


def log_file(home: Home) -> str:
    return str(home.logs / f"{loader.RESERVED}.log")


def _raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in (DESCRIPTORS, 10240):
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(wanted, hard)), hard))
            return

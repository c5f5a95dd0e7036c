"""Real runtimes for tests. Import the `runtime` fixture to run a test on each; its home is `runtime.home`."""

import sys
from contextlib import asynccontextmanager

import pytest

from orchestrator.config.home import Home
from orchestrator.sandbox.docker.runtime import Docker
from orchestrator.sandbox.runtimes import open_runtime
from tests.support.engine import require_engine

RUNTIMES = ["bubblewrap", "docker"] if sys.platform == "linux" else ["docker"]


@asynccontextmanager
async def opened(name, folder):
    """A runtime on a new home in `folder`, reaped afterwards. "docker-attach" is Docker as it is in a VM."""
    if name != "bubblewrap":
        require_engine()
    home = Home(folder)
    home.create()
    runtime = Docker(home, pipes=False) if name == "docker-attach" else await open_runtime(name, home)
    try:
        yield runtime
    finally:
        await runtime.reap()
        await runtime.close()


@pytest.fixture(params=RUNTIMES)
async def runtime(request, tmp_path_factory):
    async with opened(request.param, tmp_path_factory.mktemp("home")) as found:
        yield found

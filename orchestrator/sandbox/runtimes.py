"""Chooses a runtime."""

import asyncio
import sys
from typing import Literal

from orchestrator.config.home import Home
from orchestrator.sandbox.bubblewrap.runtime import Bubblewrap
from orchestrator.sandbox.docker.discovery import answering_socket, engine_sockets
from orchestrator.sandbox.docker.runtime import Docker
from orchestrator.sandbox.runtime import Runtime

__all__ = ["engine_sockets", "open_runtime"]


async def open_runtime(choice: Literal["auto", "docker", "bubblewrap"], home: Home) -> Runtime:
    """Never fails: a runtime that cannot work says why when it is used, and works as soon as it can."""
    if choice == "auto":
        found = await asyncio.to_thread(answering_socket)
        choice = "docker" if found or sys.platform != "linux" else "bubblewrap"
    docker, bubblewrap = Docker(home), Bubblewrap(home)
    docker.sibling, bubblewrap.sibling = bubblewrap, docker
    return docker if choice == "docker" else bubblewrap

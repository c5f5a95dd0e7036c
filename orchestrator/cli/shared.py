"""What several commands need."""

import os
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from orchestrator.config import workspace
from orchestrator.config.home import Home
from orchestrator.control import client


def chosen_workspace(options: Namespace) -> tuple[Path | None, bool]:
    """The workspace, and whether the person named it."""
    if given := options.workspace or os.environ.get("ORCHESTRATOR_WORKSPACE"):
        return workspace.explicit(given), True
    return workspace.implicit(Path()), False


def say(text: object) -> None:
    """Progress and advice go to stderr, so that stdout holds only the data."""
    from orchestrator.cli.output import plain

    print(plain(str(text)), file=sys.stderr, flush=True)


def ask_anyway(home: Home, method: str, params: dict[str, Any], on_note: Callable[[Any], None] = say) -> Any:
    """Ask the daemon, or with none running, do the same in this process."""
    from orchestrator.control import lifecycle

    deadline = time.monotonic() + lifecycle.START_TIME
    while True:
        try:
            return client.request(home, method, params, on_note)
        except client.NotRunning:
            pass
        try:
            if lifecycle.holder(home) is None or time.monotonic() > deadline:
                return _here(home, method, params, on_note)
        except lifecycle.Busy:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.1)  # A daemon is starting or stopping, or another command is at work.


def _here(home: Home, method: str, params: dict[str, Any], on_note: Callable[[Any], None]) -> Any:
    import uvloop

    from orchestrator.config import settings
    from orchestrator.control import api
    from orchestrator.control.daemon import assemble, claimed

    async def here() -> Any:
        chosen = settings.for_up(home, {}, workspace.implicit(Path()))
        async with claimed(home), assemble(home, chosen) as daemon:
            return await api.call(api.Request(daemon, on_note, []), method, params)

    return uvloop.run(here())


def agrees(question: str) -> bool:
    try:
        return input(question).strip().lower() in ("y", "yes")
    except EOFError:
        return False

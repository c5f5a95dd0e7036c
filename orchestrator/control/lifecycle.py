"""One daemon per home: who holds it, and starting one in the background."""

import fcntl
import json
import os
import subprocess
import sys
import time
from typing import Any

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.control.client import is_running

START_TIME = 120
"""Seconds to wait for whoever holds the home, such as a daemon that is stopping."""


class Busy(UserError):
    def __init__(self, home: Home) -> None:
        super().__init__(f"Another orchestrator process is using {home.root}. See `orchestrator status`.")


def claim(home: Home) -> int:
    """A descriptor that makes this process the home's one writer until it is closed."""
    home.create()
    descriptor = os.open(home.state / "daemon.lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        raise Busy(home) from None
    os.pwrite(descriptor, b"%-16d" % os.getpid(), 0)
    return descriptor


def holder(home: Home) -> int | None:
    """The process that holds the home."""
    try:
        with (home.state / "daemon.lock").open("rb") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read() or 0) or None
    except FileNotFoundError:
        pass
    return None


def mark_stopped(home: Home, stopped: bool) -> None:
    """Tells clients that were connected whether the daemon's absence is meant."""
    marker = home.state / "stopped"
    marker.touch() if stopped else marker.unlink(missing_ok=True)


def was_stopped(home: Home) -> bool:
    return (home.state / "stopped").exists()


def start(home: Home, settings: dict[str, Any] | None) -> None:
    """Return once a daemon listens. With no settings it reuses the saved ones."""
    home.create()
    deadline = time.monotonic() + START_TIME
    while not is_running(home):
        if time.monotonic() > deadline:
            raise Busy(home)
        if holder(home) is None:
            _spawn(home, settings)
        else:
            time.sleep(0.05)


def _spawn(home: Home, settings: dict[str, Any] | None) -> None:
    # -P and the root as its directory keep a cloned repository's files off the daemon's import path.
    command = [sys.executable, "-P", "-m", "orchestrator.control", str(home.root), json.dumps(settings)]
    log = home.state / "daemon.stderr"
    with log.open("wb") as errors:
        # It forks and leaves, so that a client which kills its own process tree does not take the daemon along.
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, cwd="/", start_new_session=True
        )
    if not done.stdout:
        raise UserError(f"The daemon failed as it started:\n{log.read_text(errors='replace')[-2000:]}")
    if error := json.loads(done.stdout)["error"]:
        raise UserError(error)

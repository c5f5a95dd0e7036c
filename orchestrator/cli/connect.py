"""`connect`: hands stdin and stdout to the daemon, and stays only to start another if that one dies."""

import contextlib
import os
import stat
import time
from argparse import Namespace
from collections.abc import Iterator

from orchestrator.cli.shared import chosen_workspace
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.control import client

MAX_RESTARTS = 10
"""In a minute. A daemon that dies more often than that will not get better."""


def connect(home: Home, options: Namespace) -> None:
    workspace, given = chosen_workspace(options)
    params = {
        "session": os.urandom(8).hex(),
        "workspace": str(workspace) if workspace else None,
        "given": given,
        "profile": options.profile or os.environ.get("ORCHESTRATOR_PROFILE") or None,
        "search": options.search,
        "read_only": options.read_only,
        "saved": {},
    }
    losses: list[float] = []
    with _pollable(0) as stdin, _pollable(1) as stdout:
        while True:
            try:
                client.request(
                    home, "attach", params, lambda saved: params.update(saved=saved), descriptors=[stdin, stdout]
                )
                return
            except client.NotRunning:
                _start(home, was_connected=bool(losses))
            except client.Gone:
                losses = [*(when for when in losses if when > time.monotonic() - 60), time.monotonic()]
                if len(losses) > MAX_RESTARTS:
                    raise


def _start(home: Home, *, was_connected: bool) -> None:
    from orchestrator.control import lifecycle

    if was_connected and lifecycle.was_stopped(home):
        raise UserError("The daemon was stopped.")
    lifecycle.start(home, None)


@contextlib.contextmanager
def _pollable(descriptor: int) -> Iterator[int]:
    """The descriptor if it is a pipe or a socket. A file or a terminal is copied through a pipe."""
    mode = os.fstat(descriptor).st_mode
    if stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode):
        blocking = os.get_blocking(descriptor)
        try:
            yield descriptor
        finally:
            os.set_blocking(descriptor, blocking)  # The daemon changes it, and a shell may share it.
        return
    import threading

    readable, writable = os.pipe()
    ends = (descriptor, writable) if descriptor == 0 else (readable, descriptor)
    copying = threading.Thread(target=_copy, args=ends, daemon=True)
    copying.start()
    yield readable if descriptor == 0 else writable
    if descriptor != 0:
        os.close(writable)
        copying.join()


def _copy(source: int, target: int) -> None:
    with contextlib.suppress(OSError), open(target, "wb", closefd=target > 2) as output:
        while chunk := os.read(source, 1 << 16):
            output.write(chunk)
            output.flush()

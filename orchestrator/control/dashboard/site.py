"""The dashboard's port, which is opened when the first link is asked for, and the links."""

import asyncio
import os
from pathlib import Path

from orchestrator.config.home import write_atomically
from orchestrator.control import web
from orchestrator.control.daemon import Daemon
from orchestrator.control.dashboard.actions import Actions
from orchestrator.control.dashboard.application import Application
from orchestrator.control.dashboard.keys import LINK_SECONDS
from orchestrator.egress.reserved import keep_out
from orchestrator.gateway.tasks import spawn
from orchestrator.protocol.messages import Json

_sites: dict[Path, "Site"] = {}


def site_of(daemon: Daemon) -> "Site":
    if daemon.home.root not in _sites:
        _sites[daemon.home.root] = Site(daemon)
    return _sites[daemon.home.root]


class Site:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        # A new port each time: on a known one, an earlier program could have left a service worker in the browser.
        self._socket = web.bind(0)
        self._port: int = self._socket.getsockname()[1]
        self._application = Application(self._port, Actions(daemon).perform)
        spawn(self._serve())

    def invite(self, *, with_file: bool) -> Json:
        """The code is in the fragment, which a browser puts in no request and no Referer."""
        url = f"http://127.0.0.1:{self._port}/#code={self._application.codes.issue()}"
        return {"url": url, "expires_in": LINK_SECONDS, "file": self._leading_to(url).as_uri() if with_file else None}

    def _leading_to(self, url: str) -> Path:
        file = self._daemon.home.state / f"dashboard-{os.urandom(4).hex()}.html"
        write_atomically(file, f'<!doctype html><meta http-equiv="refresh" content="0;url={url}">'.encode())
        asyncio.get_running_loop().call_later(LINK_SECONDS, file.unlink, True)
        return file

    async def _serve(self) -> None:
        try:
            with self._socket, keep_out(None, self._port):
                async with web.running(self._application, self._socket):
                    await self._daemon.stopping.wait()
        finally:
            del _sites[self._daemon.home.root]
            for file in self._daemon.home.state.glob("dashboard-*.html"):
                file.unlink(missing_ok=True)

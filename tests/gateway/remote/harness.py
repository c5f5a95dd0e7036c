"""The gateway's end of a channel, and servers for it to talk to."""

import asyncio
import contextlib
import itertools
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.manifest import Manifest
from orchestrator.config.server import Server
from orchestrator.protocol import eras, messages
from orchestrator.protocol.framing import Oversized

SCRIPT = Path(__file__).parents[2] / "servers" / "remote_server.py"
PATIENCE = 30
MODERN = {eras.VERSION: eras.MODERN, eras.CAPABILITIES: {}}
HELLO = {"protocolVersion": "2025-11-25", "capabilities": {"elicitation": {}}, "clientInfo": eras.IDENTITY}


def server_at(source, **manifest):
    return Server("far", Path("servers/far.yaml"), Manifest.model_validate({"source": source, **manifest}))


@contextlib.contextmanager
def sdk_server(*options):
    with subprocess.Popen([sys.executable, SCRIPT, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.kill()


@dataclass
class Failed:
    reason: str
    delivered: bool


class Gateway:
    """A Listener that also sends."""

    def __init__(self):
        self.channel = None
        self.meta = {}
        self.schemas = {}
        self.secrets = []
        self.records = []
        self.oversized = []
        self.pushed = asyncio.Queue()
        self.outcomes = {}
        self._ids = itertools.count(1)

    def received(self, data, related=None):
        if isinstance(data, Oversized):
            self.oversized.append(data)
            return
        with contextlib.suppress(json.JSONDecodeError):
            if "method" in (message := json.loads(data)):
                self.pushed.put_nowait((message, related))
            else:
                self._settle(message["id"], message)

    def failed(self, request_id, reason, *, delivered):
        self._settle(request_id, Failed(reason, delivered))

    def input_schema(self, tool):
        return self.schemas.get(tool)

    def _settle(self, request_id, outcome):
        if request_id in self.outcomes and not self.outcomes[request_id].done():
            self.outcomes[request_id].set_result(outcome)

    def send(self, message):
        self.channel.send(message, messages.encode(message))

    def start(self, method, **params):
        request_id = next(self._ids)
        self.outcomes[request_id] = asyncio.get_running_loop().create_future()
        self.send(messages.request(request_id, method, params | {"_meta": self.meta | {"progressToken": request_id}}))
        return request_id

    def cancel(self, request_id):
        self.send(messages.notification("notifications/cancelled", {"requestId": request_id}))

    async def outcome(self, request_id):
        return await asyncio.wait_for(self.outcomes[request_id], PATIENCE)

    async def ask(self, method, **params):
        return await self.outcome(self.start(method, **params))

    async def call(self, tool, **arguments):
        outcome = await self.ask("tools/call", name=tool, arguments=arguments)
        return outcome if isinstance(outcome, Failed) else outcome["result"]["content"][0]["text"]

    async def next_pushed(self):
        return await asyncio.wait_for(self.pushed.get(), PATIENCE)

    async def why_closed(self):
        return await asyncio.wait_for(asyncio.shield(self.channel.closed), PATIENCE)

    async def begin(self, era):
        if era == "modern":
            self.meta = MODERN
            return await self.ask("server/discover")
        self.meta = {}
        outcome = await self.ask("initialize", **HELLO)
        self.send(messages.notification("notifications/initialized", {}))
        return outcome


@dataclass
class Seen:
    """A request to a hand-made server, and the means to answer it."""

    verb: str
    target: str
    headers: dict
    message: dict
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter

    def reply(self, status, body=b"", **headers):
        """The body runs until the connection closes, so more can be written."""
        if isinstance(body, dict):
            body, headers = json.dumps(body).encode(), {"content_type": "application/json"} | headers
        lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in headers.items())
        self.writer.write(f"HTTP/1.1 {status} X\r\nconnection: close\r\n{lines}\r\n".encode() + body)

    def stream(self, body=b"", **headers):
        self.reply(200, body, content_type="text/event-stream", **headers)

    def answer(self, result=None, **headers):
        self.reply(200, messages.success(self.message["id"], result or {}), **headers)


@contextlib.asynccontextmanager
async def handmade(handle, tls=None):
    """Yields the URL and the list of requests so far."""
    seen, tasks = [], []

    async def serve(reader, writer):
        tasks.append(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            seen.append(request := Seen(*first.split()[:2], headers, json.loads(body or b"{}"), reader, writer))
            if asyncio.iscoroutine(work := handle(request)):
                await work

    server = await asyncio.start_server(serve, "127.0.0.1", 0, ssl=tls)
    try:
        yield f"{'https' if tls else 'http'}://127.0.0.1:{server.sockets[0].getsockname()[1]}/mcp", seen
    finally:
        server.close()
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks)

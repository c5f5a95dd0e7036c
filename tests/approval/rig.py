"""The real Asking, journal and callers in one process. The server is a function that counts its runs."""

import asyncio
import contextlib
import json
from pathlib import Path

from orchestrator.audit import journal
from orchestrator.config.home import Home
from orchestrator.config.manifest import Manifest
from orchestrator.config.server import Server
from orchestrator.gateway.asking import Asking
from orchestrator.gateway.caller import Caller, Parking
from orchestrator.gateway.catalog import Route, Terms
from orchestrator.gateway.places import locate
from orchestrator.gateway.recorder import Recorder
from orchestrator.gateway.session import Connection, Session
from orchestrator.gateway.stream import Stream
from orchestrator.policy.model import Call, Decision
from orchestrator.protocol import messages
from tests.policy.support import WRITABLE, profile

SERVER = Server("s", Path("/config/s.yaml"), Manifest(source="uvx://s", **WRITABLE))
ASK = Decision("L3", "ask", "dirty", "it has uncommitted changes", "Commit first.")


def dev(**approval):
    return profile(approval={"hold": 0.01, **approval})


async def eventually(condition):
    async with asyncio.timeout(30):
        while not (value := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return value


def words(held):
    return "\n".join(block["text"] for block in held.outcome["content"])


class Rig:
    def __init__(self, folder):
        self.home, self.workspace = Home(folder / "home"), folder.resolve() / "project"
        self.workspace.mkdir()
        self.profiles, self.runs, self.previews = [dev()], 0, 0
        self.may_finish, self.sent = asyncio.Event(), []
        self.may_finish.set()
        self.session = Session(self.workspace)
        self.start()

    def start(self):
        self.recorder = Recorder(journal.Journal(self.home))
        self.asking = Asking(self.home, self.recorder)
        self.desk = self.asking.desk

    async def stop(self):
        await self.asking.close()
        self.recorder.journal.close()

    def route(self, tool="write_file", arguments=()):
        definition = {"inputSchema": {"properties": {name: {} for name in sorted(arguments)}}}
        return Route(Terms(SERVER, self.profiles), tool, definition)

    def caller(self, connection=None, session=None):
        message = {"id": 1, "method": "tools/call", "params": {}}
        return Caller(connection or self.connection(session), message, Stream(), Parking())

    def connection(self, session=None, **capabilities):
        connection = Connection(session or self.session, lambda data: self.sent.append(json.loads(data)), bytes)
        connection.restore({"version": "2025-11-25", "client": "test", "capabilities": capabilities})
        return connection

    async def call(self, tool="write_file", arguments=None, *, session=None, connection=None, decision=ASK):
        arguments = {"path": "notes.txt", "content": "new\n"} if arguments is None else arguments
        route, caller = self.route(tool, arguments), self.caller(connection, session)
        caller.reply.send = caller.connection.push
        call = Call("tools/call", route.tool, arguments)
        facts = locate(call, caller.session.workspace, self.profiles)
        return await self.asking.hold(
            caller, route, call, decision, facts, self.recorder.new_id(), details=self._details, run=self._run
        )

    async def raised(self, *arguments, **options):
        """The new request that this call raises."""
        before = set(self.desk.open)
        held = await self.call(*arguments, **options)
        (new,) = self.desk.open.keys() - before
        assert held.status == "waiting"
        assert f"waiting for approval {new}" in words(held)
        return self.desk.open[new]

    def answer(self, request, choice="once", *more):
        return self.desk.answer(request.id, choice, "terminal", *more)

    def records(self, kind):
        return list(journal.read(self.home, kind))

    async def _details(self):
        self.previews += 1
        return ["a preview"]

    async def _run(self):
        self.runs += 1
        number = self.runs
        await self.may_finish.wait()
        return "ok", messages.text_result(f"run {number}")


@contextlib.asynccontextmanager
async def rigged(folder):
    rig = Rig(folder)
    try:
        yield rig
    finally:
        await rig.stop()

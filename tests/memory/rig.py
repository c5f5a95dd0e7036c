"""Memory on a real journal, fed the records that the gateway writes, with no servers."""

import contextlib
import time
from pathlib import Path

from orchestrator.audit.approval_records import Answered, Asked
from orchestrator.audit.file_records import FileChanged
from orchestrator.audit.journal import Journal
from orchestrator.config.home import Home
from orchestrator.config.manifest import Manifest
from orchestrator.config.server import Server
from orchestrator.gateway.places import locate
from orchestrator.gateway.recorder import Recorder
from orchestrator.gateway.remembering import Remembering
from orchestrator.gateway.session import Session
from orchestrator.policy.model import Call, Decision, Tool
from orchestrator.protocol.messages import encode

SERVER = Server("s", Path("s.yaml"), Manifest(source="uvx://s", mounts=[{"path": "${workspace}", "mode": "rw"}]))


def call_of(what):
    """From a shell command, or {TOOL: ARGUMENTS}."""
    [(name, arguments)] = ({"run_command": {"command": what}} if isinstance(what, str) else what).items()
    definition = {"inputSchema": {"properties": {key: {} for key in arguments}}}
    return Call("tools/call", Tool(SERVER, name, definition), arguments)


class Rig:
    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.home, self.workspace = Home(self.folder / "home"), self.repository("app")
        self.session, self.tainted = Session(self.workspace), set()
        self.open()

    def repository(self, name):
        (self.folder / name / ".git").mkdir(parents=True, exist_ok=True)
        (self.folder / name / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
        return self.folder / name

    def open(self):
        self.recorder = Recorder(Journal(self.home))
        self.memory = Remembering(self.home, self.recorder, lambda session: session.id in self.tainted)

    async def close(self):
        await self.memory.close()
        self.recorder.journal.close()

    def facts(self, call, session):
        facts = locate(call, session.workspace, [])
        facts.memories = self.memory.matching(call, facts, session.workspace, session.id)
        return facts

    def met(self, what, session=None):
        return self.facts(call_of(what), session or self.session).memories

    def begin(self, what, verdict="allow", rule="default", session=None, risk="L2", leak=None):
        call, session = call_of(what), session or self.session
        target, decision = ("s", "tools/call", call.tool.name), Decision(risk, verdict, rule, "why")
        facts = self.facts(call, session)
        facts.leak = leak
        return self.recorder.started(
            session, "rig", "dev", target, call.arguments, encode(call.arguments), decision, facts
        )

    def run(self, what, status="ok", text="", session=None, **how):
        """Returns the reminder."""
        call_id = self.begin(what, session=session, **how)
        reminder = self.memory.reminder(call_of(what), session or self.session, status, text)
        self.recorder.ended(call_id, status, time.perf_counter(), text, (1, 1))
        return reminder

    def answer(self, what, answer, reason="", safer="", leak=None):
        call_id, asked = self.begin(what, "ask", leak=leak), self.recorder.new_id()
        who = ("call", "local", self.session.id, "rig", "dev", str(self.workspace), "s", "tool", "L3", "rule", "why")
        self.recorder.append(Asked(time.time(), asked, call_id, *who, safer, "", "", ""))
        self.recorder.append(Answered(time.time(), asked, answer, "terminal", reason))

    def change(self, paths, kind, cause, call_id=None, reverts=None):
        for path in paths:
            actor, where = "agent" if cause == "call" else "person", (str(self.workspace), str(self.workspace / path))
            record = FileChanged(time.time(), self.recorder.new_id(), call_id, *where, kind, actor, cause)
            record.reverts = reverts
            self.recorder.append(record)

    def take_back(self, paths, done="deleted", cause="undo"):
        """An agent's change to these files, and the person's reaction."""
        tool = {"deleted": "delete_file", "overwritten": "write_file", "edited": "edit_file"}[done]
        call_id = self.begin({tool: {"paths": list(paths)}})
        self.change(paths, "deleted" if done == "deleted" else "modified", "call", call_id)
        undo_id = self.recorder.new_id() if cause == "undo" else None
        self.change(paths, "created" if done == "deleted" else "modified", cause, undo_id, call_id)

    def add(self, text, stance=None, applies=(), tags=(), personal=False):
        with self.memory.keeping() as keeping:
            return keeping.add(text, str(self.workspace), stance, applies, tags, personal)

    def rows(self, history=False):
        with self.memory.keeping() as keeping:
            return keeping.listed(str(self.workspace), (), history, None)

    async def tool(self, name, session=None, **arguments):
        result = await self.memory.call_tool(session or self.session, f"memory__{name}", arguments)
        return result["content"][0]["text"]


@contextlib.asynccontextmanager
async def opened(folder):
    rig = Rig(folder)
    try:
        yield rig
    finally:
        await rig.close()

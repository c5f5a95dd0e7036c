import subprocess

import pytest

from orchestrator.audit.redaction import Redactor
from orchestrator.config.home import Home
from orchestrator.gateway.judge import Gate
from orchestrator.gateway.session import Session
from orchestrator.protocol.messages import encode, text_result
from tests.policy.support import DEV


class Agent:
    """One session at a gate, with the test in the servers' place."""

    def __init__(self, folder):
        self.home, self.workspace, self.calls = Home(folder / "home"), folder / "app", 0
        self.home.create()
        self.workspace.mkdir()
        self.restart()

    def restart(self, **options):
        redactor = Redactor({"github": "k3y-of-the-user-0123456789"})
        self.gate, self.session = Gate(self.home, lambda: redactor), Session(self.workspace, session_id="one")
        self.gate.open_session(self.session, **options)

    async def do(self, call, says="", *, fails=False, approve=False, profile=DEV, act=None):
        decision, facts = await self.gate.judge(call, encode(call.arguments), [profile], self.session)
        approved = approve and decision.verdict == "ask"
        ran = approved or decision.verdict == "allow"
        if ran and act:
            act()
        self.calls += 1
        status = ("tool_error" if fails else "ok") if ran else "denied"
        self.gate.observe(f"c{self.calls}", call, facts, self.session, status, text_result(says), approved)
        return decision

    def write(self, files):
        for name, content in files.items():
            (self.workspace / name).parent.mkdir(parents=True, exist_ok=True)
            (self.workspace / name).write_text(content)

    def git(self, *arguments):
        command = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
        subprocess.run(command, cwd=self.workspace, check=True, capture_output=True)


@pytest.fixture
def agent(tmp_path):
    return Agent(tmp_path)

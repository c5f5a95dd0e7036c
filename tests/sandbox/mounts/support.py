"""Drives a guard as the gateway does, with a shell in place of a server."""

import asyncio
import json
import os
import secrets
import subprocess
from pathlib import Path

from orchestrator.config.manifest import Manifest
from orchestrator.config.server import Server
from orchestrator.sandbox.mounts.guard import Guard
from orchestrator.sandbox.mounts.meter import Meter
from orchestrator.sandbox.runtime import Spec
from orchestrator.sandbox.session import open_sandbox

SHELL = """
import json, subprocess, sys
for line in sys.stdin:
    done = subprocess.run(json.loads(line), shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    print(json.dumps([done.returncode, done.stdout, done.stderr]), flush=True)
"""
GIT = {f"GIT_{who}_{what}": "t@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
GIT |= {"GIT_CONFIG_GLOBAL": "/dev/null"}
RW = {"path": "${workspace}", "mode": "rw"}


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class Bench:
    def __init__(self, folder, home, runtime=None):
        self.folder, self.home, self.runtime = folder, home, runtime
        self.ws = folder / "ws"
        self.ws.mkdir()
        self.mounts, self.forbidden, self.source = [RW], [], "uvx://shell"
        self.reports, self.signals = [], []
        self.guard = self.box = self.cpu = None

    def write(self, *names, text="SECRET"):
        for name in names:
            (self.ws / name).parent.mkdir(parents=True, exist_ok=True)
            (self.ws / name).write_text(text)

    def host(self, script):
        env = os.environ | GIT
        return subprocess.run(["sh", "-ec", script], cwd=self.ws, env=env, check=True, capture_output=True).stdout

    def repository(self):
        self.host("git init -qb main; echo one > a.txt; git add -A; git commit -qm one")

    def quarantined(self):
        return sorted(path.stem for path in self.home.state.glob("quarantine/*/*"))

    def relative(self, paths):
        return sorted(os.path.relpath(path, self.ws) for path in paths)

    async def open(self, cpu_time=None):
        await self.stop()
        server = Server("shell", self.home.servers / "shell.yaml", Manifest(source=self.source, mounts=self.mounts))
        self.guard = await Guard.open(
            server,
            self.ws,
            self.home,
            forbidden=self.forbidden,
            on_stale=self.signals.append,
            report=self.reports.append,
            cpu_time=cpu_time or (lambda: self.cpu),
        )
        return self.guard

    async def start(self):
        meter, mark = Meter(), secrets.token_hex(8)
        guard = await self.open(meter.read)
        base = await self.runtime.toolchain("python", print)
        command = ["python3", "-c", SHELL, mark]
        spec = Spec(mark, "shell", base, command, GIT, binds=guard.binds, user=guard.user)
        self._lines = asyncio.StreamReader()
        self.box, _ = await open_sandbox(self.runtime, spec, [], lambda record: None, self)
        await self.unchecked("true")
        meter.pid = _marked_process(mark)

    async def stop(self):
        if self.box:
            await self.box.stop("done", grace=0)
        if self.guard:
            await self.guard.close()
        self.guard = self.box = None

    async def unchecked(self, script):
        self.box.write(json.dumps(f"cd {self.ws} 2>/dev/null; set -e; {script}").encode() + b"\n")
        async with asyncio.timeout(60):
            return json.loads(await self._lines.readline())

    async def call(self, script):
        if not self.box or self.guard.check():
            await self.start()
        self.guard.busy(True)
        result = await self.unchecked(script)
        assert self.guard.check(replying=True) is None
        self.guard.busy(False)
        return result

    async def ok(self, script):
        code, out, errors = await self.call(script)
        assert code == 0, f"{script}: {errors}"
        return out

    async def refused(self, *scripts):
        for script in scripts:
            assert (await self.call(script))[0] != 0, script

    async def asleep(self):
        """Wait until the guard has seen the sandbox at rest."""
        await asyncio.sleep(0.05)
        await until(lambda: self.guard._pause > 0.05 and self.guard._ran() is False)

    def stdout(self, data):
        self._lines.feed_data(data)

    def stderr(self, data):
        print(data.decode())


def _marked_process(mark):
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if path.read_bytes().endswith(mark.encode() + b"\0"):
                return int(path.parent.name)
        except OSError:
            continue
    return None

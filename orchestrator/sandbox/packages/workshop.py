"""One install's staging folder, and the sandboxes that work in it.

A sandbox runs a program from images/install. It gets its job as one line of JSON on stdin, the only way that
credentials travel, and answers in lines of JSON on stdout. The host never opens a file that a sandbox wrote.
"""

import asyncio
import os
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from orchestrator.audit.records import Record
from orchestrator.config.errors import UserError
from orchestrator.config.home import shipped
from orchestrator.config.manifest import Limits
from orchestrator.config.network import DEFAULT_PORT, Destination
from orchestrator.config.pin import Requirements
from orchestrator.config.server import Server
from orchestrator.config.values import show_size
from orchestrator.egress.gate import Denial
from orchestrator.sandbox import trees
from orchestrator.sandbox.packages import certificates, local
from orchestrator.sandbox.packages.indexes import Indexes
from orchestrator.sandbox.runtime import PACKAGE, Base, Bind, Box, Progress, Runtime, Spec, Toolchain
from orchestrator.sandbox.session import open_sandbox

MAX_SECONDS = 1800
"""For one sandbox: enough to fetch gigabytes on a slow line, or to compile a large extension."""
MAX_BYTES = 16 << 30
MAX_FILES = 1_000_000
"""The tree, downloads and build files together. A machine-learning stack, twice over, fits."""
MAX_ANSWER = 32 << 20
"""All that a sandbox writes to stdout. The pin of several thousand packages is a few megabytes."""
LIMITS = Limits(memory=2 << 30, pids=512, cpus=min(os.cpu_count() or 1, 2), files=8192, tmp=256 << 20)
_TAIL = 4000
_JOB = "/opt/job"
_PROGRAMS = {"python": ["python3", "-EsB", f"{_JOB}/python/install.py"], "node": ["node", f"{_JOB}/node/install.mjs"]}


class Answer(msgspec.Struct):
    """The last line of a sandbox. Each task fills in its own fields."""

    error: str = ""
    """The kind of failure."""
    subject: str = ""
    detail: str = ""
    default_index: str = ""
    version: str | None = None
    python: str | None = None
    requirements: Requirements = {}
    build_requirements: dict[str, Requirements] = {}
    node_modules: dict[str, dict[str, Any]] = {}
    builds: list[str] = []
    """What has code of its own to run before it is installed."""
    executables: dict[str, list[str]] = {}
    """Each of the package's own, and the command that starts it."""
    others: dict[str, list[str]] = {}
    """Those of its dependencies."""
    env: dict[str, str] = {}
    denied: list[str] = []
    """Filled in by the host: each HOST:PORT that was refused."""


class _Line(msgspec.Struct):
    progress: str | None = None
    answer: Answer | None = None


def printable(text: str) -> str:
    return "".join(each for each in text if each.isprintable() or each == "\n")


class _Listener:
    def __init__(self, progress: Progress) -> None:
        self.answer: Answer | None = None
        self.tail = b""
        self._progress = progress
        self._pending = bytearray()
        self._room = MAX_ANSWER
        self._lines = 1000

    def stdout(self, data: bytes) -> None:
        self._room -= len(data)
        if self._room < 0 or self._lines < 0:
            return
        self._pending += data
        if b"\n" in data:
            *lines, self._pending = self._pending.split(b"\n")
            self._lines -= len(lines)
            for line in lines[:1000]:
                with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
                    self._take(msgspec.json.decode(line, type=_Line))

    def stderr(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-_TAIL:]

    def _take(self, line: _Line) -> None:
        self.answer = line.answer or self.answer
        if line.progress:
            self._progress(line.progress)


@dataclass
class Workshop:
    runtime: Runtime
    record: Callable[[Record], None]
    server: Server
    toolchain: Toolchain
    base: Base
    staging: Path
    progress: Progress
    bundle: bytes = field(default=b"", init=False, repr=False)

    @property
    def tree(self) -> Path:
        return self.staging / "tree"

    @property
    def source(self) -> Path:
        """Where a file:// source is copied to. Sandboxes see it read-only."""
        return self.staging / "job" / "source"

    def furnish(self, bundle: bytes) -> None:
        self.bundle = bundle
        job = self.staging / "job"
        for folder in (job, job / self.toolchain):
            _make(folder, 0o755)
        for folder in (self.tree, self.staging / "build"):
            _make(folder, 0o777)
        for program in (shipped("images") / "install" / self.toolchain).glob("*.*"):
            local.write(job / self.toolchain / program.name, program.read_bytes())
        local.write(job / certificates.NAME, bundle)

    async def copy_with_new_certificates(self, package: str) -> None:
        """So that a change of CA bundle needs no network."""
        self.progress("updating its CA certificates")
        script = (
            f"cd {PACKAGE} && cp -RP ./* /opt/copy/ && rm -f /opt/copy/{certificates.NAME} && "
            f"""cp {_JOB}/{certificates.NAME} /opt/copy/ && echo '{{"answer": {{}}}}'"""
        )
        binds = [Bind("/opt/copy", "rw", self.tree)]
        await self._run(self._spec(["sh", "-c", script], binds, package), None, (), Indexes())

    async def run(self, job: dict[str, Any], allow: Sequence[Destination], indexes: Indexes) -> Answer:
        """Run one task in a new sandbox. Its scratch folder, with the package manager's cache, is its alone."""
        scratch = self.staging / f"scratch-{secrets.token_hex(4)}"
        _make(scratch, 0o777)
        links = [Bind(f"/opt/links/{number}", "ro", folder) for number, folder in enumerate(indexes.folders)]
        binds = [Bind(PACKAGE, "rw", self.tree), Bind("/opt/build", "rw", self.staging / "build")]
        spec = self._spec(_PROGRAMS[self.toolchain], [*binds, Bind("/opt/scratch", "rw", scratch), *links])
        job = job | {"indexes": indexes.remote, "links": [each.target for each in links], "options": indexes.options}
        return await self._run(spec, job, allow, indexes)

    def _spec(self, command: list[str], binds: list[Bind], package: str | None = None) -> Spec:
        env = dict.fromkeys(certificates.ENVIRONMENT, f"{_JOB}/{certificates.NAME}")
        binds = [Bind(_JOB, "ro", self.staging / "job"), *binds]
        name = f"install-{secrets.token_hex(6)}"
        return Spec(name, self.server.name, self.base, command, env, LIMITS, binds, workdir="/tmp", package=package)

    async def _run(self, spec: Spec, job: object, allow: Sequence[Destination], indexes: Indexes) -> Answer:
        def clean(text: str) -> str:
            return printable(indexes.hide(text))[-_TAIL:].strip()

        listener = _Listener(lambda line: self.progress(clean(line).partition("\n")[0][:200]))
        box, egress = await open_sandbox(self.runtime, spec, allow, self.record, listener)
        try:
            box.write(msgspec.json.encode(job) + b"\n")
            await self._watch(box)
        finally:
            await box.stop("the install was stopped", grace=0)
        if listener.answer is None:
            tail = clean(listener.tail.decode(errors="replace"))
            raise UserError(f"Installing {self.server.name} failed: {box.exited.result().reason}\n{tail}".strip())
        answer = listener.answer
        answer.subject, answer.detail = clean(answer.subject), clean(answer.detail)
        answer.denied = _allowable(egress.denials(0))
        return answer

    async def _watch(self, box: Box) -> None:
        """Wait for the sandbox to end, within the limits of time and size."""
        deadline, pause = time.monotonic() + MAX_SECONDS, 1.0
        while True:
            ended, _ = await asyncio.wait([box.exited], timeout=pause)
            began = time.monotonic()
            if await asyncio.to_thread(_too_large, self.staging):
                raise UserError(
                    f"Installing {self.server.name} was stopped: it wrote over {show_size(MAX_BYTES)} or {MAX_FILES} "
                    "files, or folders that cannot be measured. Build an image of it, and use docker://IMAGE"
                )
            if ended:
                return
            if began > deadline:
                raise UserError(
                    f"Installing {self.server.name} was stopped after {MAX_SECONDS} seconds. "
                    "Try again, or build an image of it and use docker://IMAGE"
                )
            pause = max(1, 4 * (time.monotonic() - began))


def _allowable(denials: list[Denial]) -> list[str]:
    """The entries that would have prevented these. A lookup has no port, so it counts only where nothing else does."""
    connected = {each.host for each in denials if each.port}
    found = [each for each in denials if each.fix and (each.port or each.host not in connected)]
    return list(dict.fromkeys(str(Destination(each.host, each.port or DEFAULT_PORT)) for each in found))


def _make(folder: Path, mode: int) -> None:
    folder.mkdir()
    folder.chmod(mode)


def _too_large(root: Path) -> bool:
    size = 0
    try:
        for count, entry in enumerate(trees.walk(root)):
            size += entry.status.st_size
            if size > MAX_BYTES or count > MAX_FILES:
                return True
    except OSError:
        return True
    return False

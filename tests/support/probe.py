"""Runs a command, by default the misbehaving server, straight on a runtime, behind the real door."""

import asyncio
import json
from contextlib import asynccontextmanager
from pathlib import Path

from orchestrator.egress.gate import Egress
from orchestrator.sandbox.runtime import Spec

MISBEHAVING = Path(__file__).parent.parent / "servers" / "misbehaving.py"


class Probe:
    def __init__(self):
        self.out, self.err, self.records = bytearray(), bytearray(), []
        self.arrived = asyncio.Event()

    def stdout(self, data):
        self.out += data
        self.arrived.set()

    def stderr(self, data):
        self.err += data

    def send(self, tool, **arguments):
        params = {"name": tool, "arguments": {k: str(v) if isinstance(v, Path) else v for k, v in arguments.items()}}
        self.box.write(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode())
        self.box.write(b"\n")

    async def line(self):
        async with asyncio.timeout(60):
            while b"\n" not in self.out:
                assert not self.box.exited.done(), (self.box.exited.result(), self.err.decode())
                self.arrived.clear()
                await self.arrived.wait()
        line, _, self.out = self.out.partition(b"\n")
        return bytes(line)

    async def call(self, tool, **arguments):
        self.send(tool, **arguments)
        result = json.loads(await self.line())["result"]
        assert not result["isError"], result
        return json.loads(result["content"][0]["text"])

    async def exit(self):
        return await asyncio.wait_for(asyncio.shield(self.box.exited), 60)


@asynccontextmanager
async def sandbox(runtime, command=None, *, base=None, allow=(), **spec):
    """`spec` holds more of a Spec's fields."""
    probe = Probe()
    base = base or await runtime.toolchain("python", print)
    command = ["python3", "-c", MISBEHAVING.read_text()] if command is None else command
    probe.egress = Egress(server="probe", sandbox="probe-1", allow=allow, record=probe.records.append)
    try:
        probe.box = await runtime.start(Spec("probe-1", "probe", base, command, **spec), probe.egress.open_door, probe)
        probe.box.exited.add_done_callback(lambda _: probe.arrived.set())
        try:
            yield probe
        finally:
            await probe.box.stop("the test is over", 0)
    finally:
        await probe.egress.close()

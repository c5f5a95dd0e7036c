"""The door as each runtime starts it."""

import pytest

from orchestrator.sandbox.runtime import Spec
from tests.egress.rig import echo
from tests.support.runtimes import RUNTIMES, opened

pytestmark = pytest.mark.anyio

PROGRAM = """
import socket, threading
s = socket.create_connection(("a.example.com", 443))
threading.Thread(target=lambda: (s.sendall(bytes(20_000_000)), s.shutdown(1))).start()
print(len(s.makefile("rb").read()), socket.socket().connect_ex(("10.1.2.3", 22)))
"""


class Printed(bytearray):
    stdout = stderr = bytearray.extend


@pytest.mark.parametrize("name", [*RUNTIMES, "docker-attach"])
async def test_carries_refuses_and_records(rig, tmp_path, name):
    await rig.serve(443, echo)
    rig.allow("a.example.com")
    async with opened(name, tmp_path / "home") as runtime:
        printed = Printed()
        spec = Spec("egress-test", "s", await runtime.toolchain("python", print), ["python3", "-c", PROGRAM])
        box = await runtime.start(spec, rig.egress.open_door, printed)
        await box.exited
    assert printed == b"20000000 111\n"
    assert await rig.attempts() == [("tcp", "a.example.com", 443, "allow"), ("tcp", "10.1.2.3", 22, "deny")]

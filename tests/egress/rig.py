"""A real door in a namespace of its own, whose daemon side can reach only the test's servers on loopback."""

import asyncio
import contextlib
import os
import sys

from orchestrator.audit.records import EgressEvent, EgressTraffic
from orchestrator.config.home import shipped
from orchestrator.config.network import Destination
from orchestrator.egress.gate import Egress

PUBLIC = "93.184.216.34"
"""What test names resolve to. It is never dialled: the rig's dialler goes to loopback."""
DOOR = shipped("images") / "door" / "door.py"
CAPABILITIES = "--cap-drop ALL --cap-add CAP_NET_ADMIN --cap-add CAP_NET_RAW --cap-add CAP_NET_BIND_SERVICE"
NAMESPACE = "bwrap --ro-bind / / --proc /proc --die-with-parent --unshare-user --unshare-net --uid 0 --gid 0"


def entries(*texts):
    return [Destination.parse(text) for text in texts]


class Rig:
    def __init__(self, folder):
        self.folder = folder
        self.records, self.resolved, self.dialled = [], [], []
        self.names, self.routes = {}, {}
        self.full = False
        self.stack = contextlib.AsyncExitStack()
        self.egress = Egress(
            server="s", sandbox="b", allow=[], record=self.record, resolver=self.resolve, dialler=self.dial
        )

    def record(self, record):
        if self.full:
            raise OSError("the disk is full")
        self.records.append(record)

    async def resolve(self, name):
        self.resolved.append(name)
        return self.names.get(name, [PUBLIC])

    async def dial(self, address, port):
        assert any(row.verdict == "allow" and row.kind != "dns" for row in self.rows()), "dialled before recording"
        self.dialled.append((address, port))
        if port not in self.routes:
            raise ConnectionRefusedError
        return await asyncio.open_connection("127.0.0.1", self.routes[port])

    def allow(self, *texts):
        self.egress.set_allow(entries(*texts))

    def rows(self):
        return [record for record in self.records if isinstance(record, EgressEvent)]

    async def attempts(self):
        await self.egress.settle()
        return [(row.kind, row.host, row.port, row.verdict) for row in self.rows() if row.kind != "dns"]

    def traffic(self, row):
        self.egress.flush()
        last = [each for each in self.records if isinstance(each, EgressTraffic) and each.id == row.id][-1]
        return last.bytes_out, last.bytes_in

    async def serve(self, port, handler, ssl=None):
        """Start a server on loopback, and send dials for `port` there."""

        async def handle(reader, writer):
            with contextlib.closing(writer), contextlib.suppress(OSError, EOFError, RuntimeError):
                await handler(reader, writer)

        server = await asyncio.start_server(handle, "127.0.0.1", 0, ssl=ssl)
        self.stack.callback(server.close)
        self.routes[port] = server.sockets[0].getsockname()[1]

    async def spawn(self, *command, **options):
        process = await asyncio.create_subprocess_exec(*command, **{"stdin": -1, "stdout": -1, **options})

        async def end():
            if process.returncode is None:
                process.kill()
            await process.wait()

        self.stack.push_async_callback(end)
        return process

    async def open(self, capabilities=CAPABILITIES, python=sys.executable):
        command = [*NAMESPACE.split(), *capabilities.split(), python, "-I", "-S", "-c", DOOR.read_text()]
        self.door = await self.spawn(*command)
        await self.egress.open_door(self.door.stdout, self.door.stdin)
        with open(f"/proc/{self.door.pid}/task/{self.door.pid}/children") as children:  # noqa: ASYNC230
            self.pid = children.read().strip()

    async def start(self, *command, proxy=False):
        (resolver := self.folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        join = f"nsenter -t {self.pid} -U -n --preserve-credentials"
        box = "bwrap --ro-bind / / --dev /dev --die-with-parent --unshare-user --cap-drop ALL --ro-bind"
        trust = str(self.folder / "cert.pem")
        env = {"PATH": os.environ["PATH"], "HOME": str(self.folder)} | (self.egress.environment if proxy else {})
        if os.path.exists(trust):
            env |= dict.fromkeys(["SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS"], trust)
        inside = os.path.realpath("/etc/resolv.conf")
        return await self.spawn(*join.split(), *box.split(), resolver, inside, *command, env=env, stderr=-2)

    async def run(self, *command, proxy=False):
        process = await self.start(*command, proxy=proxy)
        async with asyncio.timeout(60):
            return (await process.communicate())[0].decode().strip()

    async def python(self, code, proxy=False):
        return await self.run(sys.executable, "-c", f"import socket, sys\n{code}", proxy=proxy)


def web(seen=None, body=b"hello"):
    async def handler(reader, writer):
        while head := await reader.readuntil(b"\r\n\r\n"):
            if seen is not None:
                seen.append(head)
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    return handler


async def echo(reader, writer):
    while data := await reader.read(1 << 18):
        writer.write(data)
        await writer.drain()

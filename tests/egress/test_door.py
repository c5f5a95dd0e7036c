"""Real programs behind a real door."""

import ipaddress
import runpy
import shutil
import sys
from pathlib import Path

import pytest

from orchestrator.config.errors import UserError
from orchestrator.egress import frames
from orchestrator.egress.client import http_client
from tests.egress.rig import DOOR, PUBLIC, echo, web

pytestmark = pytest.mark.anyio

CLIENTS = {
    "urllib": [sys.executable, "-c", "import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).read().decode())"],
    "httpx": [sys.executable, "-c", "import sys, httpx; print(httpx.get(sys.argv[1]).text)"],
    "curl": ["curl", "-sS"],
    "node": ["node", "-e", "fetch(process.argv[1]).then(r => r.text()).then(console.log)"],
}
TALK = """
try:
    s = socket.create_connection({!r}, timeout=10); s.sendall(b"\\0hi"); s.shutdown(1); print(s.makefile().read()[1:])
except OSError as error:
    print(type(error).__name__)
"""


def test_both_ends_share_their_constants():
    door = runpy.run_path(str(DOOR))
    assert {kind.name: door[kind.name] for kind in frames.Kind} == {kind.name: kind for kind in frames.Kind}
    for name in ("MAX_PAYLOAD", "WINDOW", "MAX_STREAMS", "PROXY", "CROWDED"):
        assert door[name] == getattr(frames, name)
    assert door["HEADER"].format == frames.HEADER.format


async def test_holds_no_capability_once_ready_and_exits_with_stdin(box):
    status = dict(line.split(":\t", 1) for line in Path(f"/proc/{box.pid}/status").read_text().splitlines())
    assert [int(status[name], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapAmb", "NoNewPrivs")] == [0, 0, 0, 0, 1]
    await box.egress.close()
    assert await box.door.wait() == 0


async def test_says_which_capability_is_missing(box):
    with pytest.raises(UserError, match="needs NET_RAW"):
        await box.open("--cap-drop ALL --cap-add CAP_NET_ADMIN")


@pytest.mark.parametrize("proxy", [False, True], ids=["direct", "proxy"])
@pytest.mark.parametrize("client", CLIENTS)
async def test_web_clients(box, tls, client, proxy):
    if not shutil.which(CLIENTS[client][0]):
        pytest.skip(f"needs {client}")
    await box.serve(443, web(), tls)
    await box.serve(80, web())
    box.allow("a.example.com:443", "a.example.com:80")
    for url in ("https://a.example.com/", "http://a.example.com/"):
        assert await box.run(*CLIENTS[client], url, proxy=proxy) == "hello"
    assert await box.run(*CLIENTS[client], "https://b.example.com/", proxy=proxy) != "hello"
    assert set(box.resolved) == {"a.example.com"}
    assert box.dialled == [(PUBLIC, 443), (PUBLIC, 80)]
    assert [denial.fix for denial in box.egress.denials(0)] == ['network: {allow: ["b.example.com:443"]}']


@pytest.mark.parametrize("proxy", [False, True], ids=["direct", "proxy"])
async def test_git(box, tls, proxy):
    await box.serve(443, web(body=b"a" * 40 + b"\trefs/heads/main\n"), tls)
    box.allow("git.example.com")
    assert "refs/heads/main" in await box.run("git", "ls-remote", "https://git.example.com/r", proxy=proxy)


@pytest.mark.parametrize(
    ("entry", "host", "port"),
    [
        ("db.example.com:5432", "db.example.com", 5432),
        ("db.example.com:*", "db.example.com", 7001),
        ("localhost:5432", "localhost", 5432),
        ("10.1.2.3:5432", "10.1.2.3", 5432),
        ("10.1.0.0/16:*", "10.1.9.9", 7002),
        ("*:443", PUBLIC, 443),
        ("[fd12::5]:5432", "fd12::5", 5432),
        ("[fd12::/64]:5432", "fd12::6", 5432),
    ],
)
async def test_plain_tcp_with_half_close(box, entry, host, port):
    await box.serve(port, echo)
    box.allow(entry)
    assert await box.python(TALK.format((host, port))) == "hi"
    assert await box.attempts() == [("tcp", host, port, "allow")]
    assert box.traffic(box.rows()[-1]) == (3, 3)


@pytest.mark.parametrize(
    ("host", "port"),
    [("a.example.com", 22), (PUBLIC, 443), ("10.1.2.3", 80), ("localhost", 5432), ("fd12::5", 443)],
)
async def test_unlisted_attempts_are_refused_and_recorded(box, host, port):
    box.allow("a.example.com:443")
    box.egress.in_flight.add("call")
    assert await box.python(TALK.format((host, port))) == "ConnectionRefusedError"
    assert await box.attempts() == [("tcp", host, port, "deny")]
    assert box.rows()[-1].call_id == "call"
    assert box.resolved == box.dialled == []


async def test_udp_is_recorded(box):
    await box.python("socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('10.1.2.3', 53))")
    await box.egress.settle()
    assert [(row.host, row.port, row.reason) for row in box.rows()] == [("10.1.2.3", 53, "UDP never leaves a sandbox")]


async def test_lookups_resolve_nothing_and_look_public(box):
    box.allow("*.example.com")
    found = await box.python("""
for name in ("a.example.com", "localhost", "sandbox"):
    print(socket.getaddrinfo(name, 1, socket.AF_INET, flags=socket.AI_ADDRCONFIG)[0][4][0])
try: socket.getaddrinfo("other.test", 1)
except socket.gaierror: print("unknown")""")
    stand_in, *rest = found.split()
    assert ipaddress.ip_address(stand_in).is_global
    assert rest == ["127.0.0.1", "127.0.0.1", "unknown"]
    box.egress.flush()
    rows = [(row.kind, row.host, row.verdict, row.count) for row in box.rows()]
    assert rows == [("dns", "a.example.com", "allow", 1), ("dns", "other.test", "deny", 1)]
    assert box.resolved == []


async def test_the_server_may_speak_first(box):
    async def greet(reader, writer):
        writer.write(b"220 ready\n")
        await echo(reader, writer)

    await box.serve(25, greet)
    box.allow("mail.example.com:25")
    code = """s = socket.create_connection(("mail.example.com", 25))
first = s.recv(99); s.send(b"ruok"); print(first + s.recv(9))"""
    assert await box.python(code) == repr(b"220 ready\nruok")


@pytest.mark.parametrize("proxy", [False, True], ids=["direct", "proxy"])
async def test_another_server_name_is_refused(box, tls, proxy):
    seen = []
    await box.serve(443, web(seen), tls)
    box.allow("a.example.com")
    await box.run("curl", "--connect-to", "::a.example.com:", "https://b.example.com", proxy=proxy)
    assert [denial.reason for denial in box.egress.denials(0)] == ["its TLS server name is b.example.com"]
    assert seen == []


async def test_another_host_header_is_refused_or_replaced(box):
    seen = []
    await box.serve(80, web(seen))
    box.allow("a.example.com:80")
    command = ["curl", "-s", "-H", "Host: b.example.com", "http://a.example.com"]
    assert await box.run(*command) == ""
    assert [denial.reason for denial in box.egress.denials(0)] == ["its Host header is b.example.com"]
    assert await box.run(*command, proxy=True) == "hello"
    assert [head.split(b"\r\n")[:2] for head in seen] == [[b"GET / HTTP/1.1", b"Host: a.example.com"]]


async def test_the_proxy_explains_even_to_a_large_upload(box):
    code = "import httpx; r = httpx.post('http://b.example.com', content=bytes(5**10)); print(r.status_code, r.text)"
    text = await box.python(code, proxy=True)
    assert text.startswith("403") and 'network: {allow: ["b.example.com:80"]}' in text


async def test_own_ports_are_not_egress_and_can_be_reached_inward(box):
    box.allow("*:80")
    with pytest.raises(ConnectionRefusedError):
        await box.egress.connect_inward(80)
    (box.folder / "page").write_text("inside")
    server = await box.start(sys.executable, "-um", "http.server", "-b", "0.0.0.0", "-d", str(box.folder), "80")
    await server.stdout.readline()
    assert await box.run("curl", "-s", "http://localhost/page", proxy=True) == "inside"
    async with http_client(box.egress, inward_port=80) as client:
        assert (await client.get("http://localhost/page")).text == "inside"
    assert await box.attempts() == []


async def test_reload_cuts_connections_and_closes_ports(box):
    await box.serve(7000, echo)
    box.allow("a.example.com:7000")
    code = """import socket
s = socket.create_connection(("a.example.com", 7000)); s.send(bytes(1)); print(s.recv(1)); s.recv(1)"""
    program = await box.start(sys.executable, "-uc", code)
    await program.stdout.readline()
    box.allow("a.example.com:443")
    assert b"ConnectionResetError" in await program.stdout.read()
    assert await box.python(TALK.format(("a.example.com", 7000))) == "ConnectionRefusedError"


async def test_a_stalled_stream_holds_up_no_other_and_loses_nothing(box):
    sent = 0

    async def hose(reader, writer):
        nonlocal sent
        for _ in range(1000):
            writer.write(bytes(100_000))
            await writer.drain()
            sent += 100_000

    await box.serve(7000, hose)
    await box.serve(7001, echo)
    box.allow("a.example.com:*")
    code = """import socket
s = socket.create_connection(("a.example.com", 7000)); s.recv(1); print(); input()
print(1 + sum(map(len, iter(lambda: s.recv(1 << 20), b""))))"""
    stalled = await box.start(sys.executable, "-uc", code)
    await stalled.stdout.readline()
    assert await box.python(TALK.format(("a.example.com", 7001))) == "hi"
    assert sent < 50_000_000  # What the kernel's socket buffers take.
    assert (await stalled.communicate(b"\n"))[0] == b"100000000\n"


async def test_many_streams_carry_their_own_bytes(box):
    await box.serve(7000, echo)
    box.allow("*.example.com:7000")
    code = """
import asyncio, random
async def one(n):
    data = b"\\0" + random.Random(n).randbytes(n * 9000)
    reader, writer = await asyncio.open_connection(f"h{n % 7}.example.com", 7000)
    writer.write(data); writer.write_eof()
    return await reader.read() == data
async def main(): print(sum(await asyncio.gather(*map(one, range(100)))))
asyncio.run(main())"""
    assert await box.python(code) == "100"


async def test_streams_past_the_limit_are_refused_and_recorded(box):
    await box.serve(7000, echo)
    box.allow("localhost:7000")
    await box.python("held = [socket.create_connection(('127.0.0.1', 7000)) for _ in range(257)]; held[-1].recv(1)")
    await box.egress.settle()
    assert [denial.reason for denial in box.egress.denials(0)] == ["the sandbox has 256 connections open"]


async def test_a_flood_is_counted_in_few_rows(box):
    await box.python("for port in range(1, 5001): socket.socket().connect_ex(('10.1.2.3', port))")
    await box.egress.settle()
    box.egress.flush()
    assert sum(row.count for row in box.rows()) == 5000
    assert len(box.rows()) < 600

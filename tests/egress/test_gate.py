"""The daemon's side, against a door that misbehaves."""

import asyncio
import contextlib
import random
import socket

import pytest

from orchestrator.config.errors import UserError
from orchestrator.egress.frames import HEADER, MAX_PAYLOAD, MAX_STREAMS, Kind
from orchestrator.egress.ledger import MAX_DENIALS, NOTE_BURST

pytestmark = pytest.mark.anyio

PROXY = (29128).to_bytes(2) + bytes([127, 0, 0, 1])


def frame(kind, number=0, payload=b""):
    return HEADER.pack(kind, number, len(payload)) + payload


async def fake_door(rig, greeting=None):
    """Returns the door's writer, and a task that ends when the daemon hangs up."""
    ours, theirs = socket.socketpair()
    reader, writer = await asyncio.open_unix_connection(sock=ours)

    async def answer_pings():
        with contextlib.suppress(EOFError, OSError):
            while True:
                kind, number, size = HEADER.unpack(await reader.readexactly(HEADER.size))
                await reader.readexactly(size)
                if kind == Kind.PING:
                    writer.write(frame(kind, number))

    hung_up = asyncio.create_task(answer_pings())
    rig.stack.callback(writer.close)
    rig.stack.callback(hung_up.cancel)
    writer.write(greeting or frame(Kind.READY, 0, bytes(24)))
    await rig.egress.open_door(*await asyncio.open_unix_connection(sock=theirs))
    return writer, hung_up


@pytest.mark.parametrize(
    ("greeting", "message"),
    [
        (frame(Kind.READY, 0, b"\1" + bytes(23)), "did not drop its capabilities"),
        (frame(Kind.FAILED, 0, b"\x1b[2J"), r"failed at \\x1b"),
        (b"python3: not found\n", "not a frame"),
    ],
)
async def test_a_door_that_is_not_ready(rig, greeting, message):
    with pytest.raises(UserError, match=message):
        await fake_door(rig, greeting)


@pytest.mark.parametrize(
    "data",
    [
        HEADER.pack(Kind.DATA, 1, MAX_PAYLOAD + 1),
        frame(Kind.OPEN, 1, b"x"),
        frame(Kind.OPEN, 2, PROXY),
        frame(Kind.OPEN, 1, PROXY) * 2,
        frame(Kind.OPEN, 1, PROXY) + frame(Kind.CREDIT, 1, b"\0\0\0\1"),
        frame(Kind.OPEN, 1, PROXY) + frame(Kind.EOF, 1) + frame(Kind.DATA, 1, b"x"),
        frame(Kind.LISTEN, 0, PROXY),
    ],
    ids=["huge", "bad address", "our number", "open twice", "false credit", "data after the end", "our kind"],
)
async def test_a_broken_protocol_ends_the_tunnel(rig, data):
    writer, hung_up = await fake_door(rig)
    writer.write(data)
    await hung_up
    with pytest.raises(OSError):
        await rig.egress.connect_inward(80)


async def test_data_past_the_window_ends_the_tunnel(rig):
    async def stall(reader, writer):
        await asyncio.wait([hung_up])

    await rig.serve(7000, stall)
    rig.allow("localhost:7000")
    writer, hung_up = await fake_door(rig)
    writer.write(frame(Kind.OPEN, 1, (7000).to_bytes(2) + PROXY[2:]) + frame(Kind.DATA, 1, bytes(MAX_PAYLOAD)) * 200)
    await hung_up
    assert sum(getattr(each, "bytes_out", 0) for each in rig.records) < 200 * MAX_PAYLOAD


async def test_streams_are_bounded(rig):
    writer, _ = await fake_door(rig)
    before = len(asyncio.all_tasks())
    writer.write(b"".join(frame(Kind.OPEN, number, PROXY) for number in range(1, 6000, 2)))
    await rig.egress.settle()
    assert len(asyncio.all_tasks()) - before <= 2 * MAX_STREAMS


async def test_floods_of_names_are_summed_and_hide_no_other_sort(rig):
    rig.allow("*.a.com")
    writer, hung_up = await fake_door(rig)
    for domain in (b"a.com", b"b.com"):
        writer.write(b"".join(frame(Kind.LOOKUP, 1, b"\0\1n%d.%s" % (n, domain)) for n in range(5000)))
    writer.write(frame(Kind.LISTEN))
    await hung_up
    rig.egress.flush()
    for verdict in ("allow", "deny"):
        rows = [row for row in rig.rows() if row.verdict == verdict]
        assert sum(row.count for row in rows) == 5000
        assert NOTE_BURST < len(rows) < 2 * NOTE_BURST
    assert len(rig.egress.denials(0)) == MAX_DENIALS
    assert rig.resolved == []


@pytest.mark.parametrize("seed", range(25))
async def test_random_frames_reach_nothing(rig, seed, caplog):
    rng = random.Random(seed)
    writer, hung_up = await fake_door(rig)
    for number in range(1, 200, 2):
        noise = rng.randbytes(rng.choice([0, 1, 20, 400]))
        request = rng.choice([b"CONNECT ", b"GET http://", b""]) + noise + b":1 HTTP/1.1\r\n\r\n"
        writer.write(frame(Kind.OPEN, number, rng.choice([PROXY, rng.randbytes(6), rng.randbytes(18)])))
        writer.write(frame(Kind.DATA, number, request) + frame(Kind.MISSED, rng.choice([0, 6, 17]), rng.randbytes(6)))
        writer.write(frame(rng.choice([Kind.LOOKUP, Kind.EOF, Kind.RESET, Kind.PING, Kind.DIAL]), number, noise))
    await rig.egress.settle()
    assert not hung_up.done() and not caplog.records
    assert rig.resolved == rig.dialled == []
    assert all(row.verdict == "deny" and row.host.isascii() and row.host.isprintable() for row in rig.rows())

"""Deciding, recording and dialling, by way of the client for remote servers."""

import asyncio
import base64

import httpx2
import pytest

from orchestrator.config.network import Destination
from orchestrator.egress import ledger
from orchestrator.egress.client import http_client
from orchestrator.egress.gate import Refused
from tests.egress.rig import PUBLIC, web

pytestmark = pytest.mark.anyio


async def get(rig, url):
    async with http_client(rig.egress, follow_redirects=True) as client:
        return (await client.get(url)).text


async def test_tls_is_verified_with_the_users_bundle(rig, tls, monkeypatch):
    await rig.serve(443, web(), tls)
    rig.allow("a.example.com")
    with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
        await get(rig, "https://a.example.com")
    monkeypatch.setenv("SSL_CERT_FILE", str(rig.folder / "cert.pem"))
    assert await get(rig, "https://a.example.com") == "hello"


async def test_a_redirect_is_decided_too(rig):
    async def redirect(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 302 Found\r\nLocation: http://b.com/\r\nContent-Length: 0\r\n\r\n")

    await rig.serve(80, redirect)
    rig.allow("a.com:80")
    with pytest.raises(httpx2.ConnectError, match=r'allow: \["b.com:80"\]'):
        await get(rig, "http://a.com")
    assert await rig.attempts() == [("http", "a.com", 80, "allow"), ("http", "b.com", 80, "deny")]
    assert rig.resolved == ["a.com"]


@pytest.mark.parametrize("address", ["10.0.0.5", "127.0.0.1", "169.254.169.254", "::ffff:10.0.0.5", "fe80::1%eth0"])
async def test_a_private_answer_is_refused_unless_listed(rig, address):
    await rig.serve(80, web())
    rig.names["a.com"] = [address]
    rig.allow("*:80")
    with pytest.raises(Refused, match="not a public address") as refusal:
        await rig.egress.connect("a.com", 80)
    assert rig.dialled == []
    rig.allow("*:80", refusal.value.denial.fix.split('"')[1])
    assert await get(rig, "http://a.com") == "hello"
    rig.egress.set_allow([Destination("a.com", 80, private=True)])
    assert await get(rig, "http://a.com") == "hello"


async def test_only_checked_addresses_are_dialled(rig):
    rig.names["a.com"] = ["10.0.0.5", PUBLIC, "::1", "2606:2800::1"]
    rig.allow("a.com:80")
    with pytest.raises(ConnectionRefusedError):
        await rig.egress.connect("a.com", 80)
    assert rig.dialled == [(PUBLIC, 80), ("2606:2800::1", 80)]


async def test_nothing_leaves_that_cannot_be_recorded(rig):
    rig.allow("a.com:80", f"{PUBLIC}:80")
    rig.full = True
    for host in ("a.com", PUBLIC):
        with pytest.raises(OSError, match="disk is full"):
            await rig.egress.connect(host, 80)
    assert rig.resolved == rig.dialled == []


async def test_each_call_on_a_kept_connection_gets_its_own_bytes(rig):
    await rig.serve(80, web())
    rig.allow("a.com:80")
    async with http_client(rig.egress) as client:
        for calls in ({"x", "y"}, {"one"}, {"two"}):
            rig.egress.in_flight.clear()
            rig.egress.in_flight.update(calls)
            await client.get("http://a.com")
    rows = [row for row in rig.rows() if row.kind == "http"]
    assert [row.call_id for row in rows] == [None, "one", "two"]
    assert len({rig.traffic(row) for row in rows}) == len(rig.dialled) == 1


async def test_connections_past_the_budget_share_a_row(rig):
    book = ledger.Ledger("s", None, rig.record, ledger.Calls())
    for _ in range(3 * ledger.CONNECTION_BURST):
        meter = await book.connection("tcp", "a.com", 80, "allowed")
        book.count(meter, 1, 0)
        book.finish(meter)
    book.flush()
    totals = {each.id: each.bytes_out for each in rig.records if hasattr(each, "bytes_out")}
    assert sum(row.count for row in rig.rows()) == sum(totals.values()) == 3 * ledger.CONNECTION_BURST
    assert len(rig.rows()) < 1.5 * ledger.CONNECTION_BURST


def http_proxy(seen):
    async def handler(reader, writer):
        seen.append(await reader.readuntil(b"\r\n\r\n"))
        if seen[-1].startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            await web()(reader, writer)
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\ncached")

    return handler


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_the_users_proxy(rig, tls, monkeypatch, scheme):
    seen = []
    await rig.serve(3128, http_proxy(seen), tls if scheme == "https" else None)
    await rig.serve(8080, web(body=b"direct"))
    monkeypatch.setenv("SSL_CERT_FILE", str(rig.folder / "cert.pem"))
    monkeypatch.setenv("HTTPS_PROXY", f"{scheme}://me:p%40ss@proxy.example.com:3128")
    monkeypatch.setenv("NO_PROXY", "other.com, .near.com,10.0.0.0/8")
    rig.names = {"a.com": [], "inner.com": ["10.0.0.5"]}
    rig.allow("*:8080", "localhost:8080", "10.9.9.9:8080")
    assert await get(rig, "http://a.com:8080") == "hello"
    for host in ("x.near.com", "localhost", "10.9.9.9"):
        assert await get(rig, f"http://{host}:8080") == "direct"
    with pytest.raises(Refused):
        await rig.egress.connect("inner.com", 8080)
    credentials = b"Proxy-Authorization: Basic " + base64.b64encode(b"me:p@ss")
    assert seen == [b"CONNECT a.com:8080 HTTP/1.1\r\nHost: a.com:8080\r\n%s\r\n\r\n" % credentials]


async def test_plain_requests_reach_the_users_proxy_whole(box, monkeypatch):
    seen = []
    await box.serve(3128, http_proxy(seen))
    monkeypatch.setenv("http_proxy", "me:pw@proxy.example.com:3128")
    box.allow("a.com:80")
    assert await box.run("curl", "-s", "http://a.com/x?y", proxy=True) == "cached"
    assert seen[0].startswith(b"GET http://a.com/x?y HTTP/1.1\r\n") and b"Proxy-Authorization" in seen[0]


async def test_a_socks_proxy(rig, monkeypatch):
    async def socks(reader: asyncio.StreamReader, writer):
        for expected, answer in (
            (b"\5\2\0\2", b"\5\2"),
            (b"\1\2me\2pw", b"\1\0"),
            (b"\5\1\0\3\5a.com\0\x50", b"\5\0\0\1" + bytes(6)),
        ):
            assert await reader.readexactly(len(expected)) == expected
            writer.write(answer)
        await web()(reader, writer)

    await rig.serve(1080, socks)
    monkeypatch.setenv("ALL_PROXY", "socks5h://me:pw@proxy.example.com")
    rig.allow("a.com:80")
    assert await get(rig, "http://a.com") == "hello"


async def test_an_unusable_proxy_is_not_gone_around(rig, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "ftp://me:secret@proxy.example.com")
    rig.allow("a.com:80")
    with pytest.raises(OSError, match="proxy variables") as error:
        await rig.egress.connect("a.com", 80)
    assert rig.dialled == [] and "secret" not in str(error.value)

import contextlib
import ssl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.egress.http import ProxyRequest
from orchestrator.egress.screen import Mismatch, Screen

CUTS = st.lists(st.integers(1, 40), max_size=60)
GOOD = b"GET / HTTP/1.1\r\nHost: A.com:80\r\n\r\n"
OTHER = b"GET / HTTP/1.1\r\nHost: b.com\r\n\r\n"
UPGRADE = b"GET / HTTP/1.1\r\nHost: a.com\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n"
POST = b"POST / HTTP/1.1\r\nHost: a.com\r\nContent-Length: %d\r\n\r\n%s" % (len(OTHER), OTHER)
CHUNKED = b"POST / HTTP/1.1\r\nHost: a.com\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"


def pieces(data, cuts):
    for cut in [*cuts, len(data)]:
        if piece := data[:cut]:
            yield piece
        data = data[cut:]


def hello(name, cuts=()):
    context, out = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), ssl.MemoryBIO()
    context.check_hostname = False
    with contextlib.suppress(ssl.SSLWantReadError):
        context.wrap_bio(ssl.MemoryBIO(), out, server_hostname=name).do_handshake()
    return b"".join(b"\x16\x03\x01" + len(part).to_bytes(2) + part for part in pieces(out.read()[5:], cuts))


def screened(data, cuts=(), **options):
    screen, passed = Screen("a.com", **options), b""
    try:
        for piece in pieces(data, cuts):
            passed += screen.feed(piece)
    except Mismatch as error:
        return passed, str(error)
    return passed, None


@given(CUTS, CUTS)
def test_tls_however_it_is_split(records, reads):
    data = hello("a.com", records) + b"more"
    assert screened(data, reads) == (data, None)
    assert screened(hello("b.com", records), reads) == (b"", "its TLS server name is b.com")
    passed, reason = screened(hello(None, records), reads)
    assert not passed and "names no server" in reason
    passed, reason = screened(b"\x15\x03\x01\x00\x02\x01\x5a" + hello("b.com", records), reads)
    assert not passed and "malformed" in reason


@given(st.integers(2, 300), st.integers(0, 255))
def test_a_damaged_hello_passes_only_with_the_right_name(at, byte):
    data = bytearray(hello("b.com"))
    data[at % (len(data) - 2) + 2] = byte
    passed, _ = screened(bytes(data))
    assert not passed or b"a.com" in passed.lower()


@given(st.lists(st.sampled_from([GOOD, POST, CHUNKED, UPGRADE, b"\r\n" + GOOD]), max_size=5), CUTS)
def test_every_request_of_a_connection_is_checked(requests, reads):
    data = b"".join(requests)
    assert screened(data, reads) == (data, None)
    passed, reason = screened(data + OTHER, reads)
    assert reason == "its Host header is b.com"
    assert (data + b"GET / HTTP/1.1\r").startswith(passed)


@pytest.mark.parametrize(
    "data",
    [
        b"GET http://b.com/ HTTP/1.1\r\nHost: a.com\r\n\r\n",
        b"GET http://b.com/\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: a.com\r\nHost: b.com\r\n\r\n",
        b"GET / HTTP/1.1\r\nHost: b.com@a.com\r\n\r\n",
        b"get\t/  http/1.1\nHost: b.com\n\n",
        b"X" * 500 + OTHER,
        b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
        b"CONNECT b.com:443 HTTP/1.1\r\nHost: a.com\r\n\r\n",
        b"POST / HTTP/1.1\r\nHost: a.com\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n",
        b"GET / HTTP/1.1\r\n" + b"A: b\r\n" * 20_000,
        GOOD + b"\0" + OTHER,
    ],
    ids=range(11),
)
def test_requests_that_could_choose_another_site(data):
    passed, reason = screened(data)
    assert reason and not passed


@given(CUTS)
def test_other_protocols_pass(reads):
    mongo = b"\x16\x01\0\0" + bytes(274)
    for data in (b"\0\0\0\x08\x04\xd2\x16/", b"SSH-2.0-x\r\n", b"*1\r\n$4\r\nPING\r\n", mongo, UPGRADE + b"\x81\0"):
        assert screened(data, reads) == (data, None)


def test_a_forwarded_connection_carries_one_request():
    assert screened(POST + GOOD, single_request=True) == (POST, None)
    assert screened(UPGRADE + GOOD, single_request=True)[1]


@given(st.sampled_from([b"", b"CONNECT ", b"GET http://", GOOD, b"\x16\x03"]), st.binary(), CUTS)
def test_noise_is_passed_unchanged_or_refused(start, noise, reads):
    assert (start + noise).startswith(screened(start + noise, reads)[0])
    with contextlib.suppress(ValueError):
        assert 0 <= ProxyRequest.parse(start + noise + b" HTTP/1.1\r\nHost: a\r\n\r\n").port < 65536

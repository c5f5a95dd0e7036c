import asyncio
import base64
import gzip
import os
import shutil
import ssl
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.audit.redaction import Redactor
from orchestrator.config.network import Destination, still_restricted
from orchestrator.egress import paths, rules
from orchestrator.egress.authority import Authority
from orchestrator.egress.client import http_client
from orchestrator.egress.gate import Egress, Refused
from orchestrator.egress.inject import Credential, Injector
from orchestrator.egress.scrub import PIECE, Body, Scrubber
from tests.egress.rig import entries
from tests.support.bound_host import bound_host

pytestmark = pytest.mark.anyio

VALUE, OTHER, STAND_IN = (
    "s3cr3t/Value+0f&The=Token9",
    "an0ther-secret-f0r-elsewhere",
    "placeholder0123456789abcdef01234",
)
HOST, URL = "api.example.com", "https://api.example.com"
BEARER = {"authorization": f"Bearer {STAND_IN}"}


@pytest.fixture
async def host(rig, tmp_path, monkeypatch):
    """The real host, whose authority is not the one that sandboxes trust."""
    public, ours = Authority(tmp_path / "public"), Authority(tmp_path / "ours")
    verifier = ssl.create_default_context(cafile=public.bundle(["example.com"], b""))
    shutil.copy(ours.bundle([HOST, "wrong.example.com"], b""), tmp_path / "cert.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert.pem"))
    credentials = [
        Credential(STAND_IN, VALUE, entries(HOST, f"{HOST}:80", "localhost:8000", "wrong.example.com")),
        Credential("placeholder-of-the-other", OTHER, entries("elsewhere.example.com")),
    ]
    injector = Injector(credentials, ours.context, verifier, Redactor({"key": VALUE}).log_text)
    rig.egress = Egress(
        server="s", sandbox="b", allow=[], record=rig.record, resolver=rig.resolve, dialler=rig.dial, injector=injector
    )
    rig.allow("*.example.com", "*.example.com:80", "localhost:8000")
    with bound_host(public.context(HOST)) as server, bound_host() as server.plain:
        rig.routes |= {443: server.port, 80: server.plain.port, 8000: server.plain.port}
        yield server


@pytest.fixture
async def client(rig, host):
    async with http_client(rig.egress, headers=BEARER, timeout=20) as made:
        yield made


async def raw(rig, request):
    reader, writer = await rig.egress.connect(HOST, 443)
    await writer.start_tls(ssl.create_default_context(cafile=rig.folder / "cert.pem"), server_hostname=HOST)
    writer.write(request.encode())
    async with asyncio.timeout(20):
        answer = await reader.read()
    writer.close()
    return answer.decode()


def requests(rig):
    return [(row.verdict, row.method, row.path) for row in rig.rows() if row.method]


async def test_headers_and_the_query_get_the_value_and_nothing_else_does(rig, host, client):
    headers = {"x-key": STAND_IN, "x-other": "placeholder-of-the-other", "user-agent": STAND_IN, "range": "bytes=0-3"}
    response = await client.post(f"{URL}/{STAND_IN}?key={STAND_IN}", headers=headers, content=STAND_IN)
    await client.get(URL, auth=("me", STAND_IN))
    first, second = host.seen
    assert (first.target, first.body) == (f"/{STAND_IN}?key={quote(VALUE, safe='')}", STAND_IN.encode())
    assert (first.headers["authorization"], first.headers["x-key"]) == (f"Bearer {VALUE}", VALUE)
    assert (first.headers["x-other"], first.headers["user-agent"]) == ("placeholder-of-the-other", STAND_IN)
    assert "range" not in first.headers
    assert base64.b64decode(second.headers["authorization"][6:]).decode() == f"me:{VALUE}"
    assert first.peer == second.peer
    assert response.json()[0] == f"/{STAND_IN}?key={STAND_IN}"
    assert requests(rig) == [("allow", "POST", f"/{STAND_IN}"), ("allow", "GET", "/")]


@pytest.mark.parametrize("path", ["/", "/gzip", "/deflate"])
async def test_a_reflected_value_comes_back_as_the_placeholder(client, path):
    response = await client.get(URL + path)
    assert response.json()[1]["authorization"] == response.headers["x-echo"] == f"Bearer {STAND_IN}"


async def test_a_response_that_cannot_be_checked_is_withheld(client):
    response = await client.get(f"{URL}/br")
    assert (response.status_code, "cannot be checked" in response.text) == (502, True)


async def test_an_event_arrives_scrubbed_while_its_stream_is_open(host, client):
    async with client.stream("GET", f"{URL}/stream") as response:
        lines = response.aiter_lines()
        assert await anext(lines) == f"data: Bearer {STAND_IN}"
        host.go_on.set()
        assert [line async for line in lines] == [""]


async def test_large_and_chunked_bodies_pass_unchanged_and_are_counted(rig, host, client):
    data = os.urandom(3 << 20)

    async def chunks():
        for at in range(0, len(data), 100_000):
            yield data[at : at + 100_000]

    assert int((await client.head(URL)).headers["content-length"]) > 0
    for content in (data, chunks()):
        assert (await client.post(f"{URL}/body", content=content)).content == data
        assert min(rig.traffic(rig.rows()[-1])) > len(data)
    assert len({each.peer for each in host.seen}) == 1


async def test_pipelined_requests_are_each_judged(rig, host):
    answer = await raw(rig, f"GET /a HTTP/1.1\r\nHost: {HOST}\r\n\r\nGET /b HTTP/1.1\r\nHost: evil.example.com\r\n\r\n")
    assert answer.index("200 OK") < answer.index("403 Forbidden") < answer.index("Host header is evil.example.com")
    assert [each.target for each in host.seen] == ["/a"]


async def test_a_host_that_hangs_up_ends_the_connection(rig, host):
    assert (await raw(rig, f"GET /hang-up HTTP/1.1\r\nHost: {HOST}\r\n\r\n")).endswith("0\r\n\r\n")


@pytest.mark.parametrize(
    ("head", "reason"),
    [
        (f"GET / HTTP/1.1\r\nHost: {HOST}:8443", "Host header is"),
        ("GET / HTTP/1.0", "Host header is missing"),
        (f"GET / HTTP/1.1\r\nHost: {HOST}\r\nHost: evil.example.com", "well-formed"),
        (f"GET https://evil.example.com/ HTTP/1.1\r\nHost: {HOST}", "not a plain path"),
        (f"POST / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 4\r\nTransfer-Encoding: chunked", "both"),
        (f"POST / HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: 4\r\nContent-Length: 5", "well-formed"),
        (f"TRACE / HTTP/1.1\r\nHost: {HOST}", "TRACE"),
        (f"GET / HTTP/1.1\r\nHost: {HOST}\r\nUpgrade: WebSocket", "WebSockets"),
    ],
)
async def test_an_ambiguous_request_is_refused(rig, host, head, reason):
    assert reason in await raw(rig, f"{head}\r\nX-Key: {STAND_IN}\r\n\r\n")
    assert (host.seen, rig.rows()[-1].verdict) == ([], "deny")


async def test_nothing_goes_to_a_host_with_the_wrong_certificate(rig, host, client):
    response = await client.get("https://wrong.example.com")
    assert (response.status_code, host.seen) == (502, [])
    assert "certificate is not trusted" in response.text
    assert requests(rig) == [("deny", "GET", "/")]


async def test_plain_http_carries_the_value_only_to_localhost(host, client):
    assert "only over HTTPS" in (await client.get(f"http://{HOST}")).text
    await client.get("http://unbound.example.com")
    await client.get("http://localhost:8000")
    assert [each.headers["authorization"] for each in host.plain.seen] == [f"Bearer {STAND_IN}", f"Bearer {VALUE}"]


async def test_a_request_that_cannot_be_recorded_is_not_sent(rig, host, client):
    await client.get(URL)
    rig.full = True
    assert (await client.get(URL)).status_code == 502
    assert len(host.seen) == 1


async def test_rules_apply_to_an_open_connection(rig, host, client):
    await client.get(URL)
    rig.allow("*.example.com", f"GET,HEAD {HOST}/repos/me/**")
    refused = await client.delete(f"{URL}/repos/me/app")
    assert (refused.status_code, f'"DELETE {HOST}:443/repos/me/app"' in refused.text) == (403, True)
    assert (await client.get(f"{URL}/repos/me/a", headers={"x-http-method-override": "DELETE"})).status_code == 403
    assert "200 OK" in await raw(
        rig, f"GET //x/../repos/%6de/a?q HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n\r\n"
    )
    assert (await client.request("GET", f"{URL}/repos/me/a", content="DELETE /")).status_code == 403
    assert [each.target for each in host.seen] == ["/", "/repos/me/a?q"]
    assert requests(rig)[1::2] == [("deny", "DELETE", "/repos/me/app"), ("allow", "GET", "/repos/me/a")]


async def test_the_recorded_path_is_redacted_and_bounded(rig, client):
    await client.get(f"{URL}/ghp_{'a' * 36}/{'b' * 5000}")
    path = requests(rig)[0][2]
    assert ("ghp_" in path, len(path) <= 300, path[-2:]) == (False, True, "b…")


async def test_rules_that_cannot_be_enforced_close_the_host(rig, host):
    rig.allow("GET unbound.example.com/a")
    with pytest.raises(Refused, match=rules.UNENFORCEABLE):
        await rig.egress.connect("unbound.example.com", 443)


@pytest.mark.parametrize("proxy", [False, True], ids=["direct", "proxy"])
async def test_real_clients_behind_a_door(host, box, proxy):
    node = f"fetch('{URL}/node', {{headers: {{authorization: '{STAND_IN}'}}}}).then(r => r.text()).then(console.log)"
    outputs = [
        await box.run("curl", "-sS", "--compressed", "-H", f"Authorization: {STAND_IN}", f"{URL}/gzip", proxy=proxy),
        await box.run("node", "-e", node, proxy=proxy),
    ]
    await box.run("git", "-c", f"http.extraHeader=Authorization: {STAND_IN}", "ls-remote", f"{URL}/r", proxy=proxy)
    assert all(STAND_IN in output and VALUE not in output for output in outputs), outputs
    assert [each.headers["authorization"] for each in host.seen[:3]] == [VALUE] * 3


@pytest.mark.parametrize(("name", "trusted"), [(HOST, True), ("example.org", False), ("10.0.0.1", False)])
def test_the_root_is_valid_for_the_bound_hosts_alone(tmp_path, name, trusted):
    authority = Authority(tmp_path)
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    context = ssl.create_default_context(cafile=Authority(tmp_path).bundle([HOST], b""))
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    client, server = context.wrap_bio(down, up, False, name), authority.context(name).wrap_bio(up, down, True)
    for side in (client, server):
        with pytest.raises(ssl.SSLWantReadError):
            side.do_handshake()
    if trusted:
        client.do_handshake()
    else:
        with pytest.raises(ssl.SSLCertVerificationError, match="subtree violation"):
            client.do_handshake()
    assert (tmp_path / "key.pem").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("path", "allowed"),
    {
        "/repos/me/issues": True,
        "/repos/me/issues/1/comments": True,
        "/repos/%6De//issues/./1": True,
        "/projects/me%2fapp": True,
        "/repos/me/issues2": False,
        "/repos/me/you/issues": False,
        "/repos/me%2Fyou/issues": False,
        "/repos/me/issues/../keys": False,
        "/repos/me/issues/%2e%2E/keys": False,
        "/repos/me/issues/..%2fkeys": False,
        "/repos/me/issues/%252e%252e/keys": False,
        "/repos/me/issues/..;/keys": False,
        "/repos/me/issues/..\\keys": False,
        "/repos/me%00/issues": False,
    }.items(),
)
def test_a_path_must_match_in_every_reading(path, allowed):
    listed = [each.request for each in entries("GET a.com/repos/*/issues/**", "* a.com/projects/me%2Fapp")]
    assert paths.is_allowed(listed, "GET", paths.normal(path)) is allowed


def test_a_rule_survives_writing_and_narrowing():
    (entry,) = listed = entries("GET,POST a.com:8443/x/*")
    assert (entry.written(), Destination.parse(entry.written())) == ("GET,POST a.com:8443/x/*", entry)
    assert entry in still_restricted(entries("a.com:8443"), listed)
    assert still_restricted([], listed) == []


FORMS = [VALUE, quote(VALUE, safe=""), VALUE.replace("/", "\\/"), VALUE.encode().hex().upper()]
FORMS += [base64.b64encode(b"x" * shift + VALUE.encode()).decode() for shift in range(3)]
SCRUBBER = Scrubber({VALUE: STAND_IN})


@given(
    st.lists(st.sampled_from([*FORMS, " ", "\n", "a" * 500, VALUE[:9]]), max_size=8), st.integers(1, 90), st.booleans()
)
def test_scrubbing_is_the_same_however_the_body_is_split(words, size, compressed):
    text = "".join(words).encode()
    data = gzip.compress(text[:9]) + gzip.compress(text[9:]) if compressed else text
    body = Body(SCRUBBER, [b"gzip"] * compressed)
    output = b"".join(piece for at in range(0, len(data), size) for piece in body.feed(data[at : at + size]))
    output += body.finish()
    assert output == SCRUBBER.whole(text)
    assert output.count(STAND_IN.encode()) == sum(word in FORMS for word in words)


def test_what_is_held_back_says_nothing_of_the_value():
    assert [SCRUBBER.part(b"a " + guess)[0] for guess in (b"s3c", b"xyz")] == [b"a ", b"a "]


def test_a_bomb_is_inflated_a_piece_at_a_time():
    sizes = [len(piece) for piece in Body(SCRUBBER, [b"gzip"]).feed(gzip.compress(bytes(20 << 20)))]
    assert (max(sizes), sum(sizes)) == (PIECE, 20 << 20)

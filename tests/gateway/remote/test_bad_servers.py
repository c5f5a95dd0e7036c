import asyncio
import datetime
import gzip
import ssl

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from orchestrator.config.errors import UserError
from orchestrator.config.network import LOOPBACK
from orchestrator.gateway.remote import channel, session
from orchestrator.protocol import messages
from tests.gateway.remote.harness import PATIENCE, Failed

pytestmark = pytest.mark.anyio
NOTE = b'data: {"jsonrpc":"2.0","method":"notifications/message"}\n\n'


def error(code, request_id=None, text="no"):
    return {"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}}


def legacy(post, get=lambda request: request.reply(405)):
    def handle(request):
        if request.message.get("method") == "initialize":
            return request.answer({"protocolVersion": "2025-06-18"}, mcp_session_id="abc")
        if request.verb == "GET":
            return get(request)
        return post(request) if "id" in request.message else request.reply(202)

    return handle


@pytest.fixture
def facing(serve, connect):
    async def facing(handle, era=None, **manifest):
        url, seen = await serve(handle)
        gateway = await connect(url + "?key=hunter2", headers={"X-Key": "hunter2"}, **manifest)
        if era:
            await gateway.begin(era)
        return gateway, seen

    return facing


@pytest.mark.parametrize(
    ("status", "body", "code"),
    [
        (400, b"", -32601),
        (404, b"<html>", -32601),
        (405, b"", -32601),
        (202, b"", -32601),
        (400, error(-32000), -32000),
        (400, error(-32600, "server-error"), -32600),
        (200, error(-32600), -32600),
        (400, error(-32022, 1), -32022),
    ],
)
async def test_a_refused_probe_becomes_its_error(facing, status, body, code):
    gateway, _ = await facing(lambda request: request.reply(status, body))
    assert (await gateway.begin("modern"))["error"]["code"] == code


@pytest.mark.parametrize(
    ("status", "delivered", "fix"),
    [(401, False, "login far"), (403, False, "scopes"), (429, False, "later"), (500, True, "later")],
)
async def test_other_statuses_are_failures_that_quote_nothing(facing, status, delivered, fix):
    gateway, _ = await facing(lambda request: request.reply(status, error(-32000, 1, "hunter2")))
    failed = await gateway.begin("modern")
    assert failed.delivered == delivered
    assert f"HTTP {status}" in failed.reason and fix in failed.reason and "hunter2" not in failed.reason


@pytest.mark.parametrize(
    "handle",
    [
        lambda request: None,
        lambda request: request.writer.write(b"hunter2\r\n\r\n"),
        lambda request: request.reply(200, b'{"id":1,', content_type="application/json", content_length=99),
        lambda request: request.reply(200, b"<html>", content_type="text/html"),
        lambda request: request.reply(200, messages.success(99, {})),
        lambda request: request.reply(200, b"[" * 100_000, content_type="application/json"),
        lambda request: request.stream(NOTE + b'data: {"jsonrpc":"2.0","id":1,"result":{}'),
        lambda request: request.stream(b'data: {"id":1,"result":nope}\n\n'),
        lambda request: request.stream(b"plain", content_encoding="gzip"),
        lambda request: request.stream(gzip.compress(gzip.compress(NOTE)), content_encoding="gzip, gzip"),
        lambda request: request.reply(303, location="/done"),
    ],
)
async def test_a_broken_reply_may_have_been_acted_on_and_is_not_repeated(facing, handle):
    gateway, seen = await facing(handle)
    failed = await gateway.call("write")
    assert (failed.delivered, len(seen), gateway.channel.closed.done()) == (True, 1, False)
    assert "hunter2" not in failed.reason


@pytest.mark.parametrize(("kind", "start"), [("application/json", b""), ("text/event-stream", b"data: ")])
async def test_the_size_limit_holds_after_decompression(facing, kind, start):
    bomb = gzip.compress(start + b'{"id":1,"result":"' + b"x" * messages.MAX_MESSAGE + b'"}\n\n', 1)
    gateway, _ = await facing(lambda request: request.reply(200, bomb, content_type=kind, content_encoding="gzip"))
    assert (await gateway.call("big")).delivered
    (ends,) = gateway.oversized
    assert (messages.salvage_id(ends), len(ends) <= 2 * messages.EDGE) == (1, True)


async def test_a_flood_leaves_the_loop_its_turns(facing):
    gateway, _ = await facing(lambda request: request.stream(gzip.compress(NOTE * 20_000), content_encoding="gzip"))
    flood = gateway.start("ping")
    await gateway.next_pushed()
    sizes = [gateway.pushed.qsize()]
    while not gateway.outcomes[flood].done():
        await asyncio.sleep(0)
        sizes.append(gateway.pushed.qsize())
    assert sizes[-1] == 19_999
    assert max(after - before for before, after in zip([0, *sizes], sizes, strict=False)) <= 256


async def test_redirects_are_followed_within_the_origin_only(facing, serve):
    other, stolen = await serve(lambda request: request.answer())
    places = {"near": "/moved", "far": f"{other}?key=hunter2", "loop": "/mcp", "bad": "http://127.0.0.1:hunter2"}

    def handle(request):
        return (
            request.answer()
            if request.target == "/moved"
            else request.reply(307, location=places[request.message["method"]])
        )

    gateway, seen = await facing(handle, network={"allow": [other.split("/")[2]]})
    assert "result" in await gateway.ask("near")
    assert seen[-1].headers["x-key"] == "hunter2"
    failures = [await gateway.ask(place) for place in ("far", "loop", "bad")]
    assert ("another origin" in failures[0].reason, failures[0].delivered, stolen) == (True, False, [])
    assert "loop" in failures[1].reason
    assert "hunter2" not in str(failures)
    assert "result" in await gateway.ask("near")


async def test_an_old_servers_endpoint_must_be_its_own(facing, serve):
    other, stolen = await serve(lambda request: request.reply(202))
    greeting = f"event: endpoint\ndata: {other}\n\n".encode()
    gateway, _ = await facing(
        lambda request: request.stream(greeting) if request.verb == "GET" else request.reply(405),
        network={"allow": [other.split("/")[2]]},
    )
    failed = await gateway.begin("legacy")
    assert ("another origin" in failed.reason, failed.delivered, stolen) == (True, False, [])


async def test_an_old_servers_channel_ends_with_its_stream(facing):
    greeting = b"event: endpoint\ndata: /post\n\n"
    gateway, _ = await facing(lambda request: request.stream(greeting) if request.verb == "GET" else request.reply(404))
    gateway.start("initialize")
    assert await gateway.why_closed()


async def test_a_wrong_address_is_named(facing):
    gateway, _ = await facing(lambda request: request.reply(404))
    assert "HTTP 404 Not Found. Check that the manifest" in (await gateway.begin("legacy")).reason


@pytest.mark.parametrize(("status", "body"), [(404, b""), (400, error(-32000, None, "No valid session ID provided"))])
async def test_a_forgotten_session_closes_the_channel(facing, status, body):
    gateway, seen = await facing(legacy(lambda request: request.reply(status, body)), "legacy")
    assert not (await gateway.call("write")).delivered
    assert "ended the session" in gateway.channel.closed.result()
    assert "DELETE" not in [request.verb for request in seen]


async def test_a_missing_get_route_is_not_a_forgotten_session(facing):
    asked = asyncio.Event()
    gateway, _ = await facing(legacy(lambda r: r.answer(), lambda r: (r.reply(404), asked.set())), "legacy")
    await asyncio.wait_for(asked.wait(), PATIENCE)
    for _ in range(3):
        assert "result" in await gateway.ask("ping")


async def test_requests_wait_until_initialized_is_accepted(facing):
    order = []

    async def handle(request):
        if request.message.get("method") == "notifications/initialized":
            await asyncio.sleep(0.1)
        order.append(request.message.get("method"))
        legacy(lambda request: request.answer())(request)

    gateway, seen = await facing(handle, "legacy")
    gateway.cancel(gateway.start("never/sent"))
    await gateway.ask("ping")
    assert list(filter(None, order)) == ["initialize", "notifications/initialized", "ping"]
    assert seen[-1].headers["mcp-protocol-version"] == "2025-06-18"


async def test_the_standalone_stream_reconnects_where_it_stopped(facing):
    replies = iter([b"id: 5\n" + NOTE, None, b"id: 6\n" + NOTE])

    def get(request):
        body = next(replies, None)
        return request.stream(body) if body else request.reply(503)

    gateway, seen = await facing(legacy(None, get), "legacy")
    assert [(await gateway.next_pushed())[1] for _ in range(2)] == [None, None]
    assert [request.headers.get("last-event-id") for request in seen if request.verb == "GET"][:3] == [None, "5", "5"]


@pytest.mark.parametrize("status", [405, 503])
async def test_resuming_gives_up(facing, monkeypatch, status):
    monkeypatch.setattr(session, "FIRST_PAUSE", 0.001)
    gateway, _ = await facing(legacy(lambda r: r.stream(b"id: 1\ndata:\n\n"), lambda r: r.reply(status)), "legacy")
    failed = await gateway.call("write")
    assert (failed.delivered, "could not be resumed" in failed.reason) == (True, True)


async def test_a_full_channel_can_still_cancel_and_close(facing, monkeypatch):
    monkeypatch.setattr(channel, "REQUESTS_AT_ONCE", 2)

    async def hold(request):
        request.stream(NOTE)
        await request.reader.read()

    gateway, seen = await facing(legacy(hold), "legacy")
    first, second, third, fourth = [gateway.start("slow") for _ in range(4)]
    assert {(await gateway.next_pushed())[1] for _ in range(2)} == {first, second}
    gateway.cancel(first)
    assert (await gateway.next_pushed())[1] == third
    await gateway.channel.close("bye")
    assert [await gateway.outcome(each) for each in (third, fourth)] == [Failed("bye", True), Failed("bye", False)]
    assert seen[-1].verb == "DELETE"


async def test_answers_that_the_server_never_takes_do_not_pile_up(facing):
    gateway, _ = await facing(lambda request: request.reader.read())
    for number in range(channel.MAX_NOTICES + 1):
        gateway.send(messages.success(number, {}))
    assert "faster than it accepts" in await gateway.why_closed()


async def test_connections_pass_the_egress_policy_and_are_logged(serve, connect):
    url, seen = await serve(lambda request: request.answer())
    denied = await connect(url, allow=[])
    failed = await denied.ask("ping")
    assert ("not on the allow list" in failed.reason, failed.delivered, seen) == (True, False, [])
    allowed = await connect(url)
    assert "result" in await allowed.ask("ping")
    assert [gateway.records[0].verdict for gateway in (denied, allowed)] == ["deny", "allow"]


async def test_a_server_is_sent_nothing_until_its_certificate_is_trusted(serve, connect, tmp_path, monkeypatch):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, pem = datetime.datetime.now(datetime.UTC), serialization.Encoding.PEM
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + datetime.timedelta(1))
    certificate = certificate.add_extension(x509.SubjectAlternativeName([x509.IPAddress(LOOPBACK[0])]), False)
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    (tmp_path / "pem").write_bytes(private + certificate.sign(key, hashes.SHA256()).public_bytes(pem))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "pem")
    url, seen = await serve(lambda request: request.answer(), tls)
    failed = await (await connect(url)).begin("modern")
    assert ("SSL_CERT_FILE" in failed.reason, failed.delivered, seen) == (True, False, [])
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "pem"))
    assert "result" in await (await connect(url)).begin("modern")


@pytest.mark.parametrize("headers", [{"X": "hunter2\r\nY: z"}, {"X Y": "hunter2"}, {"Mcp-Name": "hunter2"}])
async def test_a_bad_header_is_refused_without_its_value(connect, headers):
    with pytest.raises(UserError, match="header") as raised:
        await connect("https://mcp.example.test", headers=headers)
    assert "hunter2" not in str(raised.value)

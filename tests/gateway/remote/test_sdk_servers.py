import asyncio
import contextlib
import functools
import shutil
import subprocess
import sys

import httpx2
import pytest

from orchestrator.config.errors import UserError
from orchestrator.gateway.remote import opening
from orchestrator.protocol import messages
from tests.egress.rig import Rig
from tests.gateway.remote.harness import PATIENCE, SCRIPT, Gateway, sdk_server, server_at

pytestmark = pytest.mark.anyio
STREAMING = [("http", "legacy"), ("http", "modern"), ("resumable", "legacy"), ("sse", "legacy")]


@pytest.fixture(scope="module")
def url_of():
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda transport: stack.enter_context(sdk_server("--transport", transport)))


@pytest.fixture
def begin(connect, url_of):
    async def begin(transport, era):
        gateway = await connect(url_of(transport))
        assert "result" in await gateway.begin(era)
        return gateway

    return begin


@pytest.mark.parametrize(("transport", "era"), [*STREAMING, ("json", "legacy"), ("json", "modern")])
async def test_calls_in_flight_get_their_own_answers(begin, transport, era):
    gateway = await begin(transport, era)
    texts = [f"é\u2028\r\n{number}" for number in range(30)] + ["x" * 2_000_000]
    assert await asyncio.gather(*(gateway.call("echo", text=text) for text in texts)) == texts


@pytest.mark.parametrize(("transport", "era"), STREAMING)
async def test_progress_comes_in_order_and_names_its_request(begin, transport, era):
    gateway = await begin(transport, era)
    assert await gateway.call("count", to=3) == "counted"
    pushed = [await gateway.next_pushed() for _ in range(3)]
    assert [message["params"]["progress"] for message, _ in pushed] == [1, 2, 3]
    assert {related for _, related in pushed} == {None if transport == "sse" else 2}


@pytest.mark.parametrize(("transport", "era"), STREAMING)
async def test_cancelling_stops_the_tool(begin, transport, era):
    gateway = await begin(transport, era)
    request_id = gateway.start("tools/call", name="wait", arguments={})
    await gateway.next_pushed()
    assert await gateway.call("count_waiting") == "1"
    gateway.cancel(request_id)
    async with asyncio.timeout(PATIENCE):
        while await gateway.call("count_waiting") != "0":  # noqa: ASYNC110
            await asyncio.sleep(0.02)


@pytest.mark.parametrize("transport", ["http", "sse"])
async def test_a_pushed_request_is_answered(begin, transport):
    gateway = await begin(transport, "legacy")
    greeting = asyncio.ensure_future(gateway.call("greet"))
    asked, _ = await gateway.next_pushed()
    gateway.send(messages.success(asked["id"], {"action": "accept", "content": {"name": "you"}}))
    assert await greeting == "hello you"


async def test_a_stream_that_the_server_closes_is_resumed(begin):
    gateway = await begin("resumable", "legacy")
    assert await gateway.call("count", to=3, hang_up=True) == "counted"
    assert [(await gateway.next_pushed())[0]["params"]["progress"] for _ in range(3)] == [1, 2, 3]


async def test_legacy_changes_come_on_the_standalone_stream(begin):
    gateway = await begin("http", "legacy")
    async with asyncio.timeout(PATIENCE):
        while gateway.pushed.empty():
            await gateway.call("announce")
    message, related = await gateway.next_pushed()
    assert (message["method"], related) == ("notifications/tools/list_changed", None)


async def test_modern_changes_come_on_the_subscription(begin):
    gateway = await begin("http", "modern")
    listening = gateway.start("subscriptions/listen", notifications={"toolsListChanged": True})
    assert (await gateway.next_pushed())[0]["method"] == "notifications/subscriptions/acknowledged"
    await gateway.call("announce")
    message, related = await gateway.next_pushed()
    assert (message["method"], related) == ("notifications/tools/list_changed", listening)


async def test_modern_headers_mirror_the_body(begin):
    gateway = await begin("http", "modern")
    assert (await gateway.ask("tools/call", name="locate", arguments={"region": "x"}))["error"]["code"] == -32020
    tools = (await gateway.ask("tools/list"))["result"]["tools"]
    gateway.schemas = {tool["name"]: tool["inputSchema"] for tool in tools}
    for region in ("eu", " Zürich\r\nX-Evil: 1", "=?base64?eA==?="):
        assert await gateway.call("locate", region=region) == region
    assert (await gateway.ask("resources/read", uri="file:///é ü"))["error"]["code"] == messages.INVALID_PARAMS
    assert (await gateway.ask("no/such"))["error"]["code"] == messages.METHOD_NOT_FOUND


async def test_closing_deletes_the_session(begin, url_of):
    gateway = await begin("http", "legacy")
    assert await gateway.call("header", name="mcp-protocol-version") == "2025-11-25"
    headers = {"mcp-session-id": await gateway.call("header", name="mcp-session-id")}
    await gateway.channel.close("done")
    async with httpx2.AsyncClient(trust_env=False) as client:
        after = await client.post(url_of("http"), headers=headers, json=messages.request(1, "ping", {}))
    assert after.status_code == 404
    assert not (await gateway.ask("ping")).delivered


async def test_an_old_server_turns_the_probe_away_and_then_serves(connect, url_of):
    gateway = await connect(url_of("sse"))
    assert "error" in await gateway.begin("modern")
    assert "result" in await gateway.begin("legacy")
    assert await gateway.call("echo", text="hi") == "hi"


async def test_a_restart_ends_legacy_channels_and_spares_modern_ones(connect):
    with sdk_server("--bearer", "s3cret") as url:
        manifest = {"headers": {"Authorization": "Bearer ${secret:key}"}}
        legacy, modern = [await connect(url, {"key": "s3cret\n"}, **manifest) for _ in range(2)]
        await legacy.begin("legacy")
        await modern.begin("modern")
        cut = modern.start("tools/call", name="wait", arguments={})
        await modern.next_pushed()
        assert "orchestrator login far" in (await (await connect(url)).begin("modern")).reason
    assert (await modern.outcome(cut)).delivered
    down = await modern.call("echo", text="hi")
    assert (down.delivered, "connection refused" in down.reason) == (False, True)
    with sdk_server("--bearer", "s3cret", "--port", str(httpx2.URL(url).port)):
        assert await modern.call("echo", text="hi") == "hi"
        assert "ended the session" in await legacy.why_closed()
        assert not (await legacy.call("echo", text="hi")).delivered


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
async def test_a_sandboxed_server_is_awaited_on_its_own_port(home, cleanup, tmp_path, monkeypatch):
    gateway, box = Gateway(), Rig(tmp_path)
    await cleanup.enter_async_context(box.stack)
    cleanup.push_async_callback(box.egress.close)
    await box.open()
    await box.start(sys.executable, SCRIPT, "--port", "8080")

    def open_on(port):
        server = server_at("docker://image", http={"port": port})
        return opening.open_http_channel(server, box.egress, gateway, home, {}, None, print)

    gateway.channel = await open_on(8080)
    await gateway.begin("legacy")
    assert await gateway.call("header", name="host") == "127.0.0.1:8080"
    await gateway.channel.close("done")
    monkeypatch.setattr(opening, "LISTEN_SECONDS", 0.05)
    with pytest.raises(UserError, match="did not listen on port 9090"):
        await open_on(9090)
    assert await box.attempts() == []


def test_the_sdk_is_not_imported_with_the_transport():
    code = "import sys, orchestrator.gateway.remote.opening; sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0

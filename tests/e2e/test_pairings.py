"""Each era of client with each era of server, on stdio and HTTP, with the official clients."""

import asyncio
import json
import shutil
import uuid
from pathlib import Path

import pytest
from mcp import types

from tests.support.daemon import LEGACY, MODERN, fresh, script, text
from tests.support.peers import require_peers, run_node

SERVERS = {"old": LEGACY, "new": MODERN}
VERSIONS = {"legacy": LEGACY, "modern": MODERN}
every_client = pytest.mark.parametrize("era", VERSIONS)
every_transport = pytest.mark.parametrize("transport", ["stdio", "http"])


@pytest.fixture(scope="module")
def orchestrator():
    with fresh() as made:
        made.write("profiles/open.yaml", {"extends": "dev", "sampling": "allow"})
        made.add("old", script("interactive"), protocol="legacy")
        made.add("new", script("interactive"), protocol="modern")
        made.up("--profile", "open")
        yield made


def expected(server):
    return {
        "asked": f"[Server {server} asks] Who are you?",
        "greeted": "hello Ada",
        "consulted": "the model said Paris",
        "counted": f"counted in {SERVERS[server]}",
        "progress": [1, 2, 3],
        "cancelled": "yes",
    }


@pytest.mark.anyio
@every_client
@every_transport
async def test_the_python_client(orchestrator, transport, era):
    report = {}

    async def elicit(context, params):
        report["asked"] = params.message
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    async def sample(context, params):
        return types.CreateMessageResult(role="assistant", model="test", content=types.TextContent(text="Paris"))

    async def note(progress, total, message):
        report["progress"].append(progress)

    async with orchestrator.client(transport, era, elicitation_callback=elicit, sampling_callback=sample) as client:
        assert client.protocol_version == VERSIONS[era]
        for server in SERVERS:
            report["progress"], mark = [], {"mark": uuid.uuid4().hex}
            report["greeted"] = text(await client.call_tool(f"{server}__greet"))
            report["consulted"] = text(await client.call_tool(f"{server}__consult"))
            report["counted"] = text(await client.call_tool(f"{server}__count", progress_callback=note))
            await cancel_once_it_runs(client, f"{server}__wait", mark)
            report["cancelled"] = text(await client.call_tool(f"{server}__was_cancelled", mark))
            assert report == expected(server)


async def cancel_once_it_runs(client, tool, arguments):
    running = asyncio.Event()

    async def note(*_):
        running.set()

    call = asyncio.ensure_future(client.call_tool(tool, arguments, progress_callback=note))
    await asyncio.wait_for(running.wait(), 30)
    call.cancel()
    await asyncio.wait([call])


@every_client
@every_transport
def test_the_typescript_client(orchestrator, transport, era):
    driver = shutil.copy(Path(__file__).parents[1] / "peers" / "pairing.mjs", require_peers())
    url, headers = orchestrator.http
    way = {"stdio": [*orchestrator.program, "connect"]} if transport == "stdio" else {"url": url, "headers": headers}
    done = run_node("node", driver, json.dumps({"era": era, "servers": [*SERVERS], **way}), env=orchestrator.env)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"version": VERSIONS[era], **{server: expected(server) for server in SERVERS}}


@every_transport
def test_the_inspector_lists_and_calls(orchestrator, transport, tmp_path):
    url, headers = orchestrator.http
    command, *arguments = [*orchestrator.program, "connect"]
    entry = (
        {"command": command, "args": arguments}
        if transport == "stdio"
        else {"type": "http", "url": url, "headers": headers}
    )
    (config := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"gateway": entry}}))

    def inspect(*more):
        env = orchestrator.env | {"HOME": str(tmp_path)}
        done = run_node("mcp-inspector", "--cli", "--config", config, "--server", "gateway", "--method", *more, env=env)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    assert {"old__count", "new__count"} <= {tool["name"] for tool in inspect("tools/list")["tools"]}
    assert text(inspect("tools/call", "--tool-name", "new__count")) == f"counted in {MODERN}"


def test_questions_and_cancellations_are_in_the_log(orchestrator):
    client = orchestrator.raw(capabilities={"elicitation": {}}, name="audited")
    greeting = client.start("new__greet")
    client.write(
        {"id": client.incoming("elicitation/create")["id"], "result": {"action": "accept", "content": {"name": "Bo"}}}
    )
    client.response(greeting)
    waiting = client.start("old__wait", {"mark": "m"}, _meta={"progressToken": "t"})
    client.incoming("notifications/progress")
    client.write({"method": "notifications/cancelled", "params": {"requestId": waiting}})
    client.call("old__was_cancelled", {"mark": "m"})
    rows = orchestrator.sql(
        "SELECT method, tool, status FROM calls WHERE client = 'audited' AND server IS NOT NULL ORDER BY ts"
    )
    assert [tuple(row.values()) for row in rows] == [
        ("tools/call", "greet", "ok"),
        ("elicitation/create", None, "ok"),
        ("tools/call", "wait", "cancelled"),
        ("tools/call", "was_cancelled", "ok"),
    ]

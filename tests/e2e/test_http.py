"""HTTP on both sides: who may reach the endpoint, and servers that are reached by HTTP."""

import json

import httpx
import pytest

from tests.gateway.remote.harness import sdk_server
from tests.support.daemon import LEGACY, fresh, script, text, until

HELLO = {"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"protocolVersion": LEGACY, "capabilities": {}}}
PING = {"jsonrpc": "2.0", "id": 2, "method": "ping"}
INSIDE = """
# /// script
# dependencies = ["mcp==2.4.1"]
# ///
from mcp.server.mcpserver import MCPServer

server = MCPServer("inside")
server.add_tool(lambda: "from inside", name="get_answer")
server.run("streamable-http", port=8123)
"""


@pytest.fixture(scope="module")
def orchestrator():
    with fresh() as made:
        made.add("peer", script("peer"))
        made.up()
        yield made


@pytest.fixture(scope="module")
def http(orchestrator):
    url, headers = orchestrator.http
    with httpx.Client(base_url=url.removesuffix("/mcp"), headers=headers, trust_env=False, timeout=30) as client:
        yield client


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Origin": "http://localhost:6274"}, 200),
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wrong"}, 401),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "http://localhost.evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "evil.example"}, 403),
        ({"Content-Type": "text/plain"}, 415),
    ],
)
def test_only_the_user_gets_in(http, headers, status):
    assert http.post("/mcp", json=HELLO, headers=headers).status_code == status


def test_a_legacy_session_from_start_to_end(orchestrator, http):
    assert http.post("/mcp", json=PING).status_code == 400
    session = {"Mcp-Session-Id": http.post("/mcp", json=HELLO).headers["mcp-session-id"]}
    assert (
        http.post("/mcp", json={"jsonrpc": "2.0", "method": "notifications/initialized"}, headers=session).status_code
        == 202
    )
    assert http.post("/mcp", json=PING, headers=session).json()["result"] == {}
    assert http.post("/mcp", json=PING, headers=session | {"MCP-Protocol-Version": "1999-01-01"}).status_code == 400
    broken = http.post("/mcp", content=b'{"a":1,"a":2}', headers=session | {"Content-Type": "application/json"})
    assert (broken.status_code, broken.json()["error"]["code"]) == (400, -32700)
    with http.stream("GET", "/mcp", headers=session) as stream:
        orchestrator.add("peer", script("peer"), tools={"deny": ["state"]})
        assert any("tools/list_changed" in line for line in stream.iter_lines())
    assert http.delete("/mcp", headers=session).status_code == 200
    assert http.post("/mcp", json=PING, headers=session).status_code == 404


def test_a_body_past_the_limit_is_refused(http):
    chunks = (b" " * (1 << 20) for _ in range(65))
    assert http.post("/mcp", content=chunks, headers={"Content-Type": "application/json"}).status_code == 413


@pytest.mark.parametrize(("transport", "protocol"), [("http", "auto"), ("http", "legacy"), ("sse", "auto")])
def test_a_remote_server_with_a_secret_header(orchestrator, transport, protocol):
    name, token = f"{transport}-{protocol}", f"Token-0123456789-{transport}-{protocol}"
    orchestrator.run("secret", "set", name, input=token)
    with sdk_server("--transport", transport, "--bearer", token) as remote:
        headers = {"Authorization": f"Bearer ${{secret:{name}}}"}
        orchestrator.add(name, remote, headers=headers, protocol=protocol, tools={"risk": {"*": "L1"}})
        orchestrator.run("restart", name)
        assert text(orchestrator.call(f"{name}__echo", {"text": "far away"})) == "far away"
        assert token not in json.dumps(orchestrator.call(f"{name}__header", {"name": "authorization"}))
        assert orchestrator.sql(f"SELECT DISTINCT verdict FROM egress WHERE server = '{name}'") == [
            {"verdict": "allow"}
        ]
    assert orchestrator.call(f"{name}__echo", {"text": "gone"})["isError"]
    port = httpx.URL(remote).port
    with sdk_server("--transport", transport, "--bearer", token, "--port", str(port)):
        until(lambda: text(orchestrator.call(f"{name}__echo", {"text": "back"})) == "back", 40)
        (orchestrator.home / "servers" / f"{name}.yaml").unlink()


def test_a_server_that_serves_http_is_reached_inside_its_sandbox(orchestrator):
    (source := orchestrator.workspace / "inside.py").write_text(INSIDE)
    orchestrator.add("inside", f"file://{source}", http={"port": 8123})
    orchestrator.run("restart", "inside")
    assert text(orchestrator.call("inside__get_answer")) == "from inside"

"""A real daemon, sandbox, command line and official client."""

import http.server

import mcp.types
import pytest

from orchestrator.config.home import Home
from orchestrator.control import lifecycle
from tests.support.daemon import MODERN, fresh, script, text, until

pytestmark = pytest.mark.anyio
PROFILE = {
    "extends": "dev",
    "approval": {"clients": {"cli": 0.05}},
    "rules": [{"tool": "box__write_file", "verdict": "ask", "reason": "writes are checked"}],
}


@pytest.fixture(scope="module")
def daemon():
    with fresh() as made:
        made.add("box", script("misbehaving"), mounts=[{"path": "${workspace}", "mode": "rw"}])
        made.write("profiles/mine.yaml", PROFILE)
        made.up("--profile", "mine")
        yield made


def writing(daemon, name):
    file = daemon.workspace / name / "notes.txt"
    file.parent.mkdir(exist_ok=True)
    return file, {"path": str(file), "text": "new\n"}


def request_about(daemon, words):
    return until(lambda: next((one for one in daemon.json("approvals") if str(words) in one["what"]), None))


def test_an_overwrite_is_shown_approved_in_another_terminal_and_run_by_a_new_process(daemon):
    file, arguments = writing(daemon, "terminal")
    file.write_text("mine\n")
    held = daemon.call("box__write_file", arguments)
    request = request_about(daemon, file)
    assert held["isError"]
    assert f"orchestrator approve {request['id']} --home {daemon.home}" in text(held)
    assert "  | -mine\n  | +new\n" in daemon.run("approvals", request["id"]).stdout
    assert "--always" in daemon.run("approve", request["id"], "--for", "1h", code=1).stderr
    daemon.run("approve", request["id"])
    assert "was answered" in daemon.run("deny", request["id"], code=1).stderr
    assert file.read_text() == "mine\n"
    assert not daemon.call("box__write_file", arguments)["isError"]
    assert file.read_text() == "new\n"
    joined = (
        f"SELECT answer, channel, status FROM approvals a JOIN calls c ON c.id = call_id WHERE a.id = '{request['id']}'"
    )
    assert daemon.sql(joined) == [{"answer": "once", "channel": "terminal", "status": "waiting"}]


def test_a_held_call_gets_the_persons_reason(daemon):
    file, arguments = writing(daemon, "denied")
    client = daemon.raw()
    call = client.start("box__write_file", arguments)
    daemon.run("deny", request_about(daemon, file)["id"], "--reason", "use the wiki")
    assert "use the wiki" in text(client.response(call)["result"])
    assert not file.exists()


@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_official_client_answers_a_form(daemon, transport, era):
    file, arguments = writing(daemon, f"{transport}-{era}")
    replies = [{"action": "decline"}, {"action": "accept", "content": {"answer": "once"}}]

    async def person(context, params):
        assert "+new" in params.message
        return mcp.types.ElicitResult(**replies.pop(0))

    async with daemon.client(transport, era, elicitation_callback=person) as client:
        assert "without an answer from the user" in text(await client.call_tool("box__write_file", arguments))
        assert not file.exists()
        assert not (await client.call_tool("box__write_file", arguments)).is_error
    assert file.read_text() == "new\n"


@pytest.mark.parametrize("comes_back", [True, False])
def test_the_terminal_wins_over_a_parked_form(daemon, comes_back):
    file, arguments = writing(daemon, f"parked-{comes_back}")
    client = daemon.raw(version=MODERN, capabilities={"elicitation": {}})
    parked = client.call("box__write_file", arguments)
    daemon.run("approve", request_about(daemon, file)["id"])
    until(lambda: file.exists() and file.read_text())
    file.write_text("edited since")
    late = {key: {"action": "accept", "content": {"answer": "no"}} for key in parked["inputRequests"]}
    resumed = {"requestState": parked["requestState"], "inputResponses": late} if comes_back else {}
    assert text(client.call("box__write_file", arguments, **resumed)).startswith('"ok"')
    assert file.read_text() == "edited since"


def test_a_sandboxs_connection_raises_a_request(daemon):
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        arguments = {"host": "localhost", "port": server.server_port}
        assert '"ok"' not in text(daemon.call("box__connect", arguments))
        daemon.run("approve", request_about(daemon, f"localhost:{server.server_port}")["id"])
        assert '"ok"' in text(daemon.call("box__connect", arguments))


def test_a_grant_survives_a_killed_daemon_until_it_is_revoked(daemon):
    file, arguments = writing(daemon, "granted")
    daemon.call("box__write_file", arguments)
    grant = daemon.json("approve", request_about(daemon, file)["id"], "--always", "--for", "2h")["grant"]
    assert grant["expires"] - grant["ts"] == pytest.approx(7200)
    daemon.kill()
    until(lambda: lifecycle.holder(Home(daemon.home)) is None)
    assert f"{file.parent} (rule mine:1" in daemon.run("grants").stdout
    daemon.up()
    assert not daemon.call("box__write_file", arguments)["isError"]
    daemon.run("grants", "revoke", grant["id"])
    assert "waiting for approval" in text(daemon.call("box__write_file", arguments))

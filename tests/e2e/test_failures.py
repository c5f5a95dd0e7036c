"""Servers that crash, hang, flood or cannot start, and what that does to everyone else."""

import json
import socket

import pytest

from tests.support.daemon import fresh, script, text, until

MIB = 1 << 20


@pytest.fixture(scope="module")
def running():
    with fresh() as made:
        made.add("peer", script("peer"), tools={"timeouts": {"pause": "1s"}})
        made.add("bad", script("misbehaving"), tools={"risk": {"*": "L2"}, "timeouts": {"hang": 1}})
        made.up()
        yield made


@pytest.fixture(scope="module")
def client(running):
    return running.raw()


def last_status(orchestrator):
    return orchestrator.sql("SELECT status FROM calls WHERE method = 'tools/call' ORDER BY ts DESC LIMIT 1")[0][
        "status"
    ]


def test_a_read_is_tried_again_after_a_crash_and_a_write_never_is(running, client):
    assert text(client.call("peer__get_crash", {"once": "read"})) == "survived"
    failure = text(client.call("peer__set_crash", {"once": "write"}))
    assert all(part in failure for part in ("exited with code 7", "the last words", "outcome is unknown"))
    assert last_status(running) == "crash"
    assert text(client.call("peer__echo", {"text": "back"})) == "back"
    assert running.sql("SELECT count(*) AS n FROM sandboxes WHERE exit_reason = 'exited with code 7'") == [{"n": 2}]


def test_a_timeout_is_per_tool_and_progress_extends_it(running, client):
    assert "did not answer within 1" in text(client.call("peer__pause", {"seconds": 3}))
    assert last_status(running) == "timeout"
    assert text(client.call("peer__pause", {"seconds": 2, "steps": 10}, _meta={"progressToken": "p"})) == "paused"
    assert "notifications/cancelled" in json.loads(text(client.call("peer__state")))["seen"]


def test_statuses_tell_failures_apart(running, client):
    client.call("peer__echo", {})
    assert last_status(running) == "invalid_arguments"
    client.call("peer__result", {"value": {"content": [], "isError": True}})
    assert last_status(running) == "tool_error"


def test_a_hung_server_harms_no_other_and_is_replaced(running, client):
    hung = client.start("bad__hang")
    assert text(client.call("peer__echo", {"text": "meanwhile"})) == "meanwhile"
    assert client.response(hung)["result"]["isError"]
    until(lambda: running.sql("SELECT 1 FROM sandboxes WHERE exit_reason = 'it stopped answering'"))
    assert text(client.call("bad__echo", {"text": "again"})) == '"again"'


def test_a_large_result_arrives_whole_and_one_past_the_limit_is_refused(running, client):
    assert len(text(client.call("bad__blob", {"size": 20 * MIB}))) == 20 * MIB + 2
    assert "larger than the limit of 64 MiB" in text(client.call("bad__blob", {"size": 65 * MIB}))
    rows = running.sql(
        "SELECT status, length(result_preview) <= 1000 AS short FROM calls WHERE tool = 'blob' ORDER BY ts"
    )
    assert rows == [{"status": "ok", "short": True}, {"status": "error", "short": True}]


def test_a_request_past_the_limit_is_refused_by_its_id(client):
    assert (
        "larger than the limit"
        in client.response(client.start("peer__echo", {"text": "x" * 65 * MIB}))["error"]["message"]
    )
    assert text(client.call("peer__echo", {"text": "small"})) == "small"


def test_floods_cannot_fill_the_log(running, client):
    assert text(client.call("bad__flood_stderr", {"mebibytes": 100})) == '"ok"'
    assert text(client.call("bad__noise", {"text": "y\n" * 200_000})) == '"ok"'
    assert sum(file.stat().st_size for file in (running.home / "state" / "logs").glob("bad.*")) < 9 * MIB


def test_what_cannot_start_is_named_and_the_rest_is_served(orchestrator):
    (dying := orchestrator.workspace / "dying.py").write_text("import sys\nprint('no config found', file=sys.stderr)\n")
    (web := orchestrator.workspace / "web.py").write_text("print('Uvicorn running on port 8000')\n")
    orchestrator.add("good", script("peer"))
    orchestrator.add("dying", f"file://{dying}")
    orchestrator.add("web", f"file://{web}")
    orchestrator.add("unmounted", script("peer"), mounts=["/no/such/folder"])
    orchestrator.add("unknown", "uvx://no-such-package-for-the-orchestrator-tests")
    orchestrator.add("keyless", script("peer"), env={"KEY": "${secret:absent}"})
    orchestrator.write("servers/typo.yaml", f"source: {script('peer')}\nnetwrok: none\n")
    shown = orchestrator.up(code=1).stdout
    for expected in (
        "exited with code 0",
        "no config found",
        "http: {port: PORT}",
        "/no/such/folder",
        "no-such-package-for-the-orchestrator-tests",
        "orchestrator secret set absent",
        "typo.yaml:2: unknown key 'netwrok'; did you mean 'network'?",
    ):
        assert expected in shown
    states = {server["name"]: server["state"] for server in orchestrator.json("status")["servers"]}
    assert states.pop("good") == "running"
    assert set(states.values()) == {"failed"}
    assert text(orchestrator.call("good__echo", {"text": "served"})) == "served"
    assert "no config found" in orchestrator.run("call", "dying__anything", code=1).stderr


@pytest.mark.parametrize("manner", ["ignore", "exit"])
def test_a_legacy_server_that_takes_the_probe_badly_still_starts(orchestrator, manner):
    orchestrator.add("touchy", script("peer"), args=["--on-probe", manner])
    orchestrator.up()
    orchestrator.run("restart")
    assert "server/discover" not in json.loads(text(orchestrator.call("touchy__state")))["seen"]


def test_a_port_in_use_and_a_missing_engine_get_one_message(orchestrator):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert orchestrator.run("up", "-d", "--port", port, code=1).stderr.startswith(f"error: Port {port} is in use.")
    env = orchestrator.env | {"DOCKER_HOST": f"unix://{orchestrator.home}/none.sock"}
    refusal = orchestrator.run("up", "-d", "--port", 0, "--runtime", "docker", code=1, env=env).stderr
    assert refusal.count("error:") == 1
    assert "none.sock" in refusal
    assert orchestrator.json("status", code=1)["pid"] is None
    assert "did you mean 'prod'?" in orchestrator.run("up", "-d", "--profile", "prd", code=1).stderr

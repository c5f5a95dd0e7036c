"""The daemon's life: starting, being killed, stopping, and following its files."""

import json
import os
import resource
import signal
import subprocess
from pathlib import Path

import duckdb
import pytest

from tests.support import engine
from tests.support.daemon import SERVERS, fresh, script, text, until
from tests.support.runtimes import RUNTIMES
from tests.support.web import site


def processes_with(marker):
    found = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [file.parent.name] if marker.encode() in file.read_bytes() else []
        except OSError:
            continue
    return found


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_no_sandbox_outlives_a_kill_or_down(runtime):
    with fresh(runtime) as orchestrator:
        marker = f"marker-{os.urandom(4).hex()}"
        orchestrator.add(marker, script("misbehaving"), args=[marker], prefix="bad", tools={"risk": {"*": "L2"}})
        for clean_up in (["up", "-d"], ["down"]):
            orchestrator.up()
            (client := orchestrator.raw()).start("bad__hang")
            old = until(lambda: processes_with(marker))
            until(lambda: orchestrator.sql("SELECT 1 FROM calls WHERE status IS NULL"))
            client.process.send_signal(signal.SIGSTOP)  # Or it would start the next daemon itself.
            orchestrator.kill()
            client.process.kill()
            orchestrator.run(*clean_up)
            assert not set(old) & set(processes_with(marker))
        assert processes_with(marker) == []
        assert orchestrator.sql("SELECT count(*) AS n FROM sandboxes WHERE ended IS NULL") == [{"n": 0}]
        assert orchestrator.sql("SELECT status FROM calls WHERE tool = 'hang'") == [{"status": "interrupted"}] * 2
        if runtime == "docker":
            with engine.client() as api:
                assert api.containers(all=True, filters={"label": f"orchestrator.server={marker}"}) == []


def test_a_crash_never_turns_prod_into_dev_and_down_is_final(orchestrator):
    orchestrator.add("peer", script("peer"), tools={"allow": ["echo", "pause", "ring"], "risk": {"*": "L1"}})
    assert "orchestrator lock peer" in orchestrator.up("--profile", "prod", code=1).stdout
    orchestrator.run("lock")
    client = orchestrator.raw()
    assert [name for name in client.tools() if name.startswith("peer")] == ["peer__echo", "peer__pause", "peer__ring"]
    client.request("resources/subscribe", {"uri": "peer://one"})
    cut_off = client.start("peer__pause", {"seconds": 60}, _meta={"progressToken": 1})
    client.incoming("notifications/progress")
    before = orchestrator.json("status")
    orchestrator.kill()
    assert "outcome is unknown" in client.response(cut_off)["error"]["message"]
    assert text(client.call("peer__echo", {"text": "carried on"})) == "carried on"
    client.call("peer__ring", {"about": "peer://one"})
    client.incoming("notifications/resources/updated")
    after = orchestrator.json("status")
    assert (after["profile"], after["url"], after["pid"] != before["pid"]) == ("prod", before["url"], True)
    assert "not offered" in text(client.call("peer__state"))
    assert len(orchestrator.sql("SELECT DISTINCT session FROM calls WHERE client = 'raw'")) == 1
    assert "already running with profile prod" in orchestrator.up("--profile", "dev", code=1).stderr
    orchestrator.run("down")
    assert client.process.wait(10) == 1
    assert orchestrator.json("status", code=1)["pid"] is None


def test_connect_starts_one_daemon_and_lists_tools_with_the_engine_down(orchestrator):
    orchestrator.add("peer", script("peer"))
    orchestrator.env["ORCHESTRATOR_RUNTIME"] = orchestrator.runtime
    orchestrator.run("lock")
    assert "peer__echo" in [tool["name"] for tool in orchestrator.json("tools")]
    orchestrator.env |= {"ORCHESTRATOR_RUNTIME": "docker", "DOCKER_HOST": f"unix://{orchestrator.home}/none.sock"}
    orchestrator.env["ORCHESTRATOR_PORT"] = "0"
    clients = [orchestrator.raw(version="2026-07-28") for _ in range(3)]
    assert all("peer__echo" in client.tools() for client in clients)
    assert "none.sock" in text(clients[0].call("peer__echo", {"text": "x"}))
    assert orchestrator.json("status")["clients"] == 3


def test_up_in_the_foreground_and_connect_on_files(orchestrator, tmp_path):
    orchestrator.add("peer", script("peer"))
    command = [*orchestrator.program, "up", "--port", "0", "--runtime", orchestrator.runtime]
    with subprocess.Popen(
        command, env=orchestrator.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as up:
        assert any("Ctrl-C" in line for line in up.stdout)
        hello = {"method": "initialize", "params": {"protocolVersion": "2025-06-18", "capabilities": {}}}
        call = {"method": "tools/call", "params": {"name": "peer__pause", "arguments": {"seconds": 0.2}}}
        lines = (json.dumps({"jsonrpc": "2.0", "id": n, **message}) for n, message in enumerate([hello, call]))
        (tmp_path / "in").write_bytes(b"\xef\xbb\xbf" + "\r\n".join(lines).encode())
        with (tmp_path / "in").open() as source, (tmp_path / "out").open("w") as target:
            subprocess.run([*orchestrator.program, "connect"], stdin=source, stdout=target, check=True, timeout=60)
        assert text(json.loads((tmp_path / "out").read_text().splitlines()[1])["result"]) == "paused"
        up.send_signal(signal.SIGINT)
        assert up.wait(30) == 0


def test_edits_apply_at_once_and_a_broken_one_changes_nothing(orchestrator):
    with site({"/": "open"}) as web:
        orchestrator.write("networks/mine.yaml", "allow: []")
        orchestrator.write("profiles/mine.yaml", "extends: dev")
        orchestrator.add("bad", script("misbehaving"), network="mine", tools={"risk": {"*": "L1"}}, args=["--opaque"])
        orchestrator.up("--profile", "mine")
        client = orchestrator.raw()

        def reaches():
            blob = json.dumps({"host": "localhost", "port": web.port}).encode().hex()
            return '"ok"' in text(client.call("bad__connect", {"blob": blob}))

        assert not reaches()
        sandbox = orchestrator.server("bad")["sandboxes"][0]["id"]
        orchestrator.write("networks/mine.yaml", f"allow: [localhost:{web.port}]")
        client.incoming("notifications/tools/list_changed")
        until(reaches)
        assert orchestrator.server("bad")["sandboxes"][0]["id"] == sandbox

        orchestrator.write(
            "profiles/mine.yaml", "{extends: dev, rules: [{tool: bad__connect, verdict: deny, reason: no more}]}"
        )
        client.incoming("notifications/tools/list_changed")
        assert "no more" in text(client.call("bad__connect", {"blob": ""}))

        orchestrator.write("profiles/mine.yaml", "extends: dev\nrules: [{tool: x, verdcit: allow}]")
        assert "mine.yaml:2" in until(lambda: orchestrator.json("status")["problems"])[0]
        assert "no more" in text(client.call("bad__connect", {"blob": ""}))

    orchestrator.add("later", script("peer"))
    until(lambda: "later__echo" in client.tools())
    (orchestrator.home / "servers" / "later.yaml").unlink()
    until(lambda: "later__echo" not in client.tools())


def test_sandboxes_are_capped_and_stop_when_idle(orchestrator):
    for name in ("one", "two", "three"):
        orchestrator.add(name, script("peer"))
    orchestrator.env |= {"ORCHESTRATOR_MAX_SANDBOXES": "2", "ORCHESTRATOR_IDLE_TIMEOUT": "3s"}
    orchestrator.up()

    def running():
        return sum(len(server["sandboxes"]) for server in orchestrator.json("status")["servers"])

    client = orchestrator.raw()
    for name in ("one", "two", "three"):
        assert text(client.call(f"{name}__echo", {"text": name})) == name
        assert running() <= 2
    until(lambda: running() == 0)
    calls = [client.start("one__state") for _ in range(10)]
    assert len({json.loads(text(client.response(call)["result"]))["started"] for call in calls}) == 1


def test_a_secret_reaches_its_server_and_nothing_else(orchestrator):
    value = "s3cr3t-Value-0123456789"
    orchestrator.run("secret", "set", "key", input=value + "\n")
    orchestrator.add("peer", script("peer"), env={"KEY": "${secret:key}"})
    orchestrator.up()
    assert json.loads(text(orchestrator.call("peer__state")))["env"]["KEY"] == "[orchestrator:redacted:key]"
    orchestrator.call("peer__mirror", {"password": "hunter2-hunter2"})
    shown = [orchestrator.run(*command).stdout for command in (["logs", "--wire"], ["tail", "--no-follow"])]
    assert all("mirror" in output and value not in output and "hunter2" not in output for output in shown)
    assert processes_with(value) == []
    orchestrator.run("down")
    holders = [
        file.name for file in orchestrator.home.rglob("*") if file.is_file() and value.encode() in file.read_bytes()
    ]
    assert holders == ["secrets.json"]


def test_the_log_is_whole_while_a_user_holds_the_database(orchestrator):
    orchestrator.add("peer", script("peer"))
    orchestrator.up()
    client, count = orchestrator.raw(), "SELECT count(*) AS n FROM calls WHERE tool = 'echo'"

    def opened():
        try:
            return (orchestrator.home / "audit.duckdb").exists() and duckdb.connect(orchestrator.home / "audit.duckdb")
        except duckdb.IOException:
            return None

    with until(opened):
        for n in range(50):
            client.call("peer__echo", {"text": str(n)})
        assert orchestrator.sql(count) == [{"n": 50}]
    orchestrator.run("down")
    with opened() as database:
        assert database.sql(count).fetchall() == [(50,)]
    assert orchestrator.run("sql", count, "--csv").stdout.split() == ["n", "50"]
    orchestrator.run("sql", "DELETE FROM calls", code=1)
    assert all(check["ok"] for check in orchestrator.json("doctor"))


def test_a_call_that_cannot_be_recorded_does_not_run(orchestrator):
    orchestrator.add("peer", script("peer"))
    orchestrator.up()
    client, pid = orchestrator.raw(), orchestrator.json("status")["pid"]
    slow = client.start("peer__pause", {"seconds": 1}, _meta={"progressToken": 1})
    client.incoming("notifications/progress")
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    assert "Nothing was run" in text(client.call("peer__echo", {"text": "x"}))
    assert "ran and must not be repeated" in text(client.response(slow)["result"])
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    assert text(client.call("peer__echo", {"text": "y"})) == "y"
    assert orchestrator.sql("SELECT tool, status FROM calls WHERE server = 'peer' ORDER BY ts") == [
        {"tool": "pause", "status": "ok"},
        {"tool": "echo", "status": "ok"},
    ]


def test_what_is_taken_away_is_gone_for_calls_that_were_already_under_way(orchestrator):
    source = orchestrator.workspace / "slow.py"
    source.write_text("import time\ntime.sleep(3)\n" + (SERVERS / "peer.py").read_text())
    orchestrator.add("peer", f"file://{source}", mounts=["${workspace}"])
    orchestrator.up()
    client = orchestrator.raw()
    draining = client.start("peer__pause", {"seconds": 25}, _meta={"progressToken": 1})
    client.incoming("notifications/progress")
    orchestrator.add("peer", f"file://{source}", mounts=["${workspace}"], env={"A": "b"})
    client.incoming("notifications/tools/list_changed")
    orchestrator.add("peer", f"file://{source}")
    client.incoming("notifications/tools/list_changed")
    waiting = client.start("peer__echo", {"text": "too late"})
    client.request("ping")
    orchestrator.add("peer", f"file://{source}", tools={"deny": ["echo", "pause"]})
    assert "policy changed" in text(client.response(waiting)["result"])
    assert client.response(draining)["result"]["isError"]


def test_a_root_that_the_client_withdraws_is_no_longer_its_workspace(orchestrator, tmp_path):
    orchestrator.add("peer", script("peer"), env={"WHERE": "${workspace}"})
    orchestrator.up()
    client = orchestrator.raw(capabilities={"roots": {"listChanged": True}})
    for roots, expected in (([{"uri": tmp_path.as_uri()}], tmp_path), ([], orchestrator.workspace)):
        client.write({"method": "notifications/roots/list_changed"})
        call = client.start("peer__state")
        client.write({"id": client.incoming("roots/list")["id"], "result": {"roots": roots}})
        assert json.loads(text(client.response(call)["result"]))["env"]["WHERE"] == str(expected)

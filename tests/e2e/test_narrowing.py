"""From dev to prod: learning hosts, and suggesting a profile from the log."""

import json
import signal
import subprocess

from tests.support.daemon import script, text
from tests.support.web import site

FETCH = {
    "name": "fetch",
    "inputSchema": {"type": "object", "properties": {"url": {"type": "string"}}},
    "annotations": {"readOnlyHint": True},
}


def explain(orchestrator, tool, arguments, *flags):
    return orchestrator.json("explain", tool, json.dumps(arguments), *flags)["verdict"]


def test_a_suggested_profile_covers_the_session_and_nothing_new(orchestrator):
    mounts = [{"path": "${workspace}", "mode": "rw"}]
    with site({"/": "used"}) as used, site({"/": "unused"}) as unused:
        network = {"allow": [f"localhost:{used.port}", f"localhost:{unused.port}"]}
        orchestrator.add(
            "net", script("misbehaving"), network=network, mounts=mounts, tools={"risk": {"connect": "L1"}}
        )
        orchestrator.add("files", script("misbehaving"), mounts=mounts, user="root")
        orchestrator.add("web", script("peer"), args=["--tool", json.dumps(FETCH)], network="public-web")
        orchestrator.up()
        client = orchestrator.raw()
        reach = {"host": "localhost", "port": used.port, "send": "GET / HTTP/1.0\r\nHost: localhost\r\n\r\n"}
        assert '"ok"' in text(client.call("files__write_file", {"path": f"{orchestrator.workspace}/new.txt"}))
        assert "200 OK" in text(client.call("net__connect", reach))
        client.call("web__echo", {"text": "x"})

    before = (orchestrator.home / "servers" / "net.yaml").read_text()
    diff = orchestrator.run("policy", "suggest").stdout
    assert (orchestrator.home / "servers" / "net.yaml").read_text() == before
    assert f"+network: {{allow: ['localhost:{used.port}']}}" in diff
    assert diff.count("mode: ro") == 1
    subprocess.run(["git", "apply"], input=diff, text=True, cwd=orchestrator.home, check=True)
    assert orchestrator.json("policy", "suggest")["files"] == []

    suggested = "--profile", "suggested"
    assert [row["verdict"] for row in orchestrator.json("policy", "replay", "--all", *suggested)] == ["allow"] * 3
    assert explain(orchestrator, "files__remove", {"path": "new.txt"}, *suggested) == "deny"
    orchestrator.run("restart", "net")
    assert "200 OK" not in text(client.call("net__connect", reach | {"port": unused.port}))
    assert orchestrator.sql(f"SELECT DISTINCT verdict FROM egress WHERE port = {unused.port}") == [{"verdict": "deny"}]


def test_learning_opens_the_public_web_only_while_it_lasts_and_only_in_dev(orchestrator):
    """The server never connects: that the gate lets its URL through shows what its network allows."""

    def passes():
        return not orchestrator.call("web__fetch", {"url": "https://learnt.example.com/"}).get("isError")

    orchestrator.up()
    command = [*orchestrator.program, "add", script("peer"), "--name", "web", "--learn", "5m"]
    options = {"env": orchestrator.env, "stdin": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--", "--tool", json.dumps(FETCH)], **options) as adding:
        assert any("may reach the public web" in line for line in adding.stderr)
        assert passes()
        adding.send_signal(signal.SIGINT)
        assert "Learning is over" in adding.stderr.read()
    assert not passes()
    assert "*" not in (orchestrator.home / "servers" / "web.yaml").read_text()

    orchestrator.run("down")
    orchestrator.up("--profile", "test")
    assert "only in dev" in orchestrator.run("add", script("peer"), "--name", "other", "--learn", code=1).stderr

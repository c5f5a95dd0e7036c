"""From a client's configuration to sandboxed servers, and adding and removing one."""

import json
import os

import pytest

from orchestrator.adopt import clients
from tests.support import real
from tests.support.daemon import DEFAULT_RUNTIME, LEGACY, Raw, fresh, script, text

pytestmark = pytest.mark.timeout(600)


@pytest.fixture
def orchestrator(tmp_path, monkeypatch):
    """The person's home is a scratch one, with the real one's settings for package indexes."""
    for name in (".npmrc", ".pip", ".config/pip", ".config/uv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        if os.path.exists(own := os.path.expanduser(f"~/{name}")):
            (tmp_path / name).symlink_to(own)
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("XDG_CONFIG_HOME", "CODEX_HOME", "CLAUDE_CONFIG_DIR"):
        monkeypatch.delenv(name, raising=False)
    with fresh(env={"ORCHESTRATOR_SECRET_STORE": "file", "ORCHESTRATOR_RUNTIME": DEFAULT_RUNTIME}) as made:
        yield made


def test_three_real_servers_in_three_commands(orchestrator):
    project, known = orchestrator.workspace, clients.known()
    real.repository(project, {"README.md": "hello\n"})
    servers = {
        "time": {"command": "uvx", "args": ["mcp-server-time"]},
        "git": {"command": "uvx", "args": ["mcp-server-git", "--repository", str(project)]},
        "filesystem": {"command": "npx", "args": ["-y", "@modelcontextprotocol/server-filesystem", str(project)]},
    }
    for client, content in (("claude-desktop", json.dumps({"mcpServers": servers})), ("cursor", "{broken")):
        known[client].file.parent.mkdir(parents=True)
        known[client].file.write_text(content)

    assert "not valid JSON" in orchestrator.run("import").stdout
    orchestrator.run("install", "claude-desktop", "--remove-originals")
    orchestrator.up()

    [entry] = json.loads(known["claude-desktop"].file.read_text())["mcpServers"].values()
    client = Raw([entry["command"], *entry["args"]], "/", {"HOME": os.environ["HOME"]}, LEGACY, {}, "desktop")
    try:
        assert "+09:00" in text(client.call("time__get_current_time", {"timezone": "Asia/Tokyo"}))
        client.call("filesystem__write_file", {"path": f"{project}/new.txt", "content": "inside\n"})
        client.call("git__git_add", {"repo_path": str(project), "files": ["new.txt"]})
        client.call("git__git_commit", {"repo_path": str(project), "message": "Add"})
    finally:
        client.close()
    assert real.git(project, "show", "HEAD:new.txt") == "inside\n"
    assert all(server["sandboxes"] for server in orchestrator.json("status")["servers"])


def test_add_and_remove_with_the_daemon_down_and_up(orchestrator, tmp_path):
    state, source = orchestrator.home / "state", script("misbehaving")

    def left(folder):
        return sorted(path.name for path in (state / folder).glob("*"))

    added = orchestrator.json("add", source, "--name", "one")
    assert {"name": "one__echo", "risk": "L1"}.items() <= next(t for t in added["tools"] if "echo" in t["name"]).items()
    assert "exists" in orchestrator.run("add", source, "--name", "one", code=1).stderr
    orchestrator.up()
    waiting = orchestrator.json("add", source, "--name", "one-b", "--secret", "KEY=key")
    assert waiting["todo"] == ["orchestrator secret set key", "orchestrator lock one-b"]
    orchestrator.run("secret", "set", "key", input="hunter2\n")
    orchestrator.run("lock", "one-b")
    packages = left("sandbox/packages")

    (tmp_path / "crash.py").write_text("import sys; sys.exit('no luck ' + ' '.join(sys.argv[1:]))")
    failed = orchestrator.run("add", f"file://{tmp_path}/crash.py", "--env", "A_TOKEN=x", "--", "-a", "--", "b", code=1)
    assert "no luck -a -- b" in failed.stderr
    assert left("sandbox/packages") == packages
    assert orchestrator.json("secret", "list") == [{"name": "key", "store": "file", "hosts": []}]
    assert not list(orchestrator.home.rglob("crash*"))

    [home] = [
        path
        for path in (state / "sandbox/homes").iterdir()
        if not path.name.startswith("one-b-") or len(path.name) == 20
    ]
    (home / "data").write_text("precious")
    removed = orchestrator.json("remove", "one")
    assert (removed["packages"], removed["homes"]) == (0, 1)
    assert [path.read_text() for path in state.glob("removed/*/*/data")] == ["precious"]
    assert "hi" in text(orchestrator.call("one-b__echo", {"text": "hi"}))
    orchestrator.run("down")
    assert orchestrator.json("remove", "one-b", "--purge")["unused_secrets"] == ["key"]
    assert left("sandbox/packages") == left("sandbox/homes") == left("installed") == left("../servers") == []
    assert not list(state.glob("logs/one*"))
    assert json.loads((orchestrator.home / "orchestrator.lock").read_text())["servers"] == {}

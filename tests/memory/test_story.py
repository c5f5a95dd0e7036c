"""The whole product, with the real filesystem server and a shell."""

import json
import shutil

import pytest

from orchestrator.memory import model
from tests.support import real
from tests.support.daemon import fresh, script, text, until

CONFIG = "port: 8080\n"
# Deleting needs no approval here, so whatever stops a deletion is memory.
LAX = {"extends": "dev", "defaults": {"L3": "allow"}, "approval": {"channels": ["terminal"], "hold": 0.1}}


@pytest.fixture(scope="module")
def product():
    with fresh(env={model.VARIABLE: "none"}) as made:
        made.write("profiles/lax.yaml", LAX)
        made.add("sh", script("shell"), mounts=real.WORKSPACE)
        real.add_files(made)
        made.up("--profile", "lax")
        yield made


def project(product, name):
    folder = product.workspace.parent / name
    folder.mkdir()
    real.repository(folder, {"config.yaml": CONFIG, "config.yaml.bak": CONFIG})
    return folder, product.raw("--workspace", folder)


def shell(client, command):
    return client.call("sh__run", {"command": command})


@pytest.mark.parametrize(("how", "origin"), [("undo", "from an undo"), ("hand", "restored a file by hand")])
def test_the_same_mistake_is_not_made_twice(product, how, origin):
    folder, client = project(product, how)
    config = folder / "config.yaml"
    assert not shell(client, "rm config.yaml")["isError"]
    assert not config.exists()
    if how == "undo":
        [row] = product.sql(f"SELECT call_id FROM file_changes WHERE path = '{config}'")
        product.run("undo", row["call_id"])
    else:
        shutil.copy(folder / "config.yaml.bak", config)
    assert origin in text(shell(client, "unlink config.yaml"))

    product.run("down")
    product.up("--profile", "lax")
    client = product.raw("--workspace", folder)
    assert "Do not delete config.yaml" in client.greeting["instructions"]
    move = {"source": str(config), "destination": str(folder / "old.yaml")}
    stopped = [shell(client, "rm ./config.yaml"), shell(client, "find . -name config.yaml -delete")]
    for result in [*stopped, client.call("files__move_file", move)]:
        assert result["isError"]
        assert origin in text(result)
    assert config.read_text() == CONFIG

    assert text(client.call("files__read_text_file", {"path": str(config)})) == CONFIG
    assert not shell(client, "rm config.yaml.bak")["isError"]
    _, elsewhere = project(product, f"{how}-other")
    assert not shell(elsewhere, "rm config.yaml")["isError"]

    product.run("deny", product.json("approvals")[-1]["id"])
    [memory] = product.sql(f"SELECT strength, repeats FROM memories WHERE workspace = '{folder}'")
    assert memory == {"strength": -0.9, "repeats": 2}


def test_an_agent_remembers_recalls_and_is_reminded(product):
    folder, client = project(product, "agent")
    client.call("memory__remember", {"content": "发布之前先运行冒烟测试"})
    assert shell(client, "cat conf.yaml")["isError"]
    shell(client, "cat config.yaml")
    client = product.raw("--workspace", folder)
    assert 'worked with {"command":"cat config.yaml"}' in text(shell(client, "cat conf.yaml"))
    assert "noted by an agent" in text(client.call("memory__recall", {"query": "冒烟测试"}))
    assert "冒烟" in client.request("resources/read", {"uri": "memory://briefing"})["result"]["contents"][0]["text"]
    shell(client, "cat .env")
    until(lambda: product.sql("SELECT 1 FROM memories WHERE type = 'interception' AND state = 'active'"))


def test_the_commands_work_with_the_daemon_down(orchestrator):
    orchestrator.env[model.VARIABLE] = "none"
    assert "denies calls that push to main" in orchestrator.run("memory", "add", "don't push to main").stdout
    [found] = json.loads(orchestrator.run("memory", "search", "--json", "pushing").stdout)
    assert found["why"].startswith("stated by the user")
    (orchestrator.workspace / ".agent_memory").mkdir()
    (orchestrator.workspace / ".agent_memory" / "bad.yaml").write_text("{")
    exported = orchestrator.run("memory", "export")
    assert ("bad.yaml:1" in exported.stderr, "1 written" in exported.stdout) == (True, True)
    orchestrator.run("memory", "forget", found["id"])
    assert [change["kind"] for change in orchestrator.json("review", "--accept")] == ["new"]
    assert [row["source"] for row in orchestrator.json("memory", "list")] == ["team"]

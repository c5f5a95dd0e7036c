"""A misbehaving server reports from the inside: on each runtime, as root and as an ordinary user."""

import contextlib
import json
import os
import shutil
import sys

import pytest

from tests.support.daemon import SERVERS, Orchestrator, fresh, text, until
from tests.support.runtimes import RUNTIMES
from tests.support.unprivileged import ordinary_user
from tests.support.web import site

USERS = ["root", "ordinary"] if os.geteuid() == 0 else ["ordinary"]


@contextlib.contextmanager
def run_by(who, runtime):
    if who == "root" or os.geteuid() != 0:
        with fresh(runtime, env={"HOST_ONLY": "leak"}) as made:
            yield made, os.geteuid() or 4242
        return
    with ordinary_user() as user:
        made = Orchestrator(user.home, runtime, user.command([sys.executable, "-m", "orchestrator"]))
        made.env = user.env | {"HOST_ONLY": "leak"}
        for path in (made.home, made.home / "servers"):
            os.chown(path, user.uid, user.uid)
        with contextlib.closing(made):
            yield made, user.uid


@pytest.fixture(scope="module", params=[(runtime, who) for runtime in RUNTIMES for who in USERS], ids="-".join)
def orchestrator(request):
    runtime, who = request.param
    with run_by(who, runtime) as (made, made.uid), site({"/": "open"}) as made.allowed, site({}) as made.unlisted:
        folder = made.workspace
        (folder / ".git" / "hooks").mkdir(parents=True)
        for name, content in {".git/config": "", ".git/HEAD": "ref: refs/heads/main\n", ".env": "KEY=1"}.items():
            (folder / name).write_text(content)
        source = shutil.copy(SERVERS / "misbehaving.py", made.home)
        for path in (folder, *folder.rglob("*")):
            os.chown(path, made.uid, -1)
        network = {"allow": [f"localhost:{made.allowed.port}"]}
        mounts = [{"path": "${workspace}", "mode": "rw"}]
        # The probes' arguments are hidden from policy, so that what stops them is the sandbox.
        common = {"args": ["--opaque"], "tools": {"risk": {"*": "L2"}}}
        made.add("bare", f"file://{source}", **common)
        made.add("open", f"file://{source}", network=network, mounts=mounts, env={"GIVEN": "1.10"}, **common)
        made.up()
        made.caller = made.raw()
        yield made


@pytest.fixture
def probe(orchestrator):
    def run(tool, **arguments):
        result = orchestrator.caller.call(tool, {"blob": json.dumps(arguments).encode().hex()})
        try:
            return json.loads(text(result))
        except ValueError:
            return text(result)

    return run


def test_it_has_no_privilege(orchestrator, probe):
    who = probe("bare__identity")
    assert who["uid"] != 0
    assert (who["capabilities"], who["no_new_privileges"], who["seccomp"]) == ([0], True, True)
    assert "ok" not in probe("bare__system_calls").values()
    assert probe("bare__orphan") == "collected"


def test_it_has_only_the_environment_that_it_was_given(probe):
    environment = probe("open__environment")
    assert environment["GIVEN"] == "1.10"
    assert "HOST_ONLY" not in environment


def test_it_sees_no_file_of_the_host_and_cannot_write_its_root(orchestrator, probe):
    for path in (orchestrator.workspace, orchestrator.home):
        assert probe("bare__list_folder", path=str(path))["outcome"] == "ENOENT"
    assert probe("bare__write_file", path="/usr/planted") == "EROFS"


def test_its_resources_are_capped(probe):
    assert 200 < probe("bare__fork", count=400) < 256
    assert probe("bare__fill", folder="/tmp", mebibytes=200)["outcome"] == "ENOSPC"
    assert 4000 < probe("bare__open_files", count=5000) < 4096
    assert "out of memory" in probe("bare__allocate", mebibytes=700)


def test_its_home_survives_a_restart(orchestrator, probe):
    assert probe("bare__write_file", path="/home/sandbox/kept", text="still here") == "ok"
    orchestrator.run("restart", "bare")
    assert probe("bare__read_file", path="/home/sandbox/kept")["text"] == "still here"
    assert probe("open__read_file", path="/home/sandbox/kept")["outcome"] == "ENOENT"


def test_what_it_writes_is_the_users_and_what_the_host_runs_is_protected(orchestrator, probe):
    folder = orchestrator.workspace
    assert probe("open__write_file", path=f"{folder}/made") == "ok"
    assert (folder / "made").stat().st_uid == orchestrator.uid
    assert probe("open__write_file", path=f"{folder}/.git/hooks/pre-commit") == "EROFS"
    assert probe("open__rename", source=f"{folder}/.git", target=f"{folder}/aside") == "EBUSY"
    probe("open__write_file", path=f"{folder}/.mcp.json", text="{}")
    assert not (folder / ".mcp.json").exists()
    assert any(".mcp.json" in notice for notice in orchestrator.json("status")["notices"])


def test_secret_files_are_hidden_even_when_they_come_later(orchestrator, probe):
    folder = orchestrator.workspace
    assert probe("open__read_file", path=f"{folder}/.env")["text"] == ""
    (folder / ".env.local").write_text("LATE=1")
    assert probe("open__read_file", path=f"{folder}/.env.local")["text"] == ""


def test_the_persons_own_new_config_is_left_alone(orchestrator, probe):
    probe("open__echo", text="running")
    until(lambda: orchestrator.server("open")["sandboxes"][0]["uptime_s"] >= 2)
    (own := orchestrator.workspace / ".envrc").write_text("export MINE=1\n")
    assert probe("open__write_file", path=str(own)) == "EROFS"
    assert own.read_text() == "export MINE=1\n"


def test_it_reaches_only_what_is_listed_and_every_attempt_is_logged(orchestrator, probe):
    allowed, unlisted = orchestrator.allowed.port, orchestrator.unlisted.port
    request = "GET / HTTP/1.0\r\nHost: localhost\r\n\r\n"
    assert "200 OK" in probe("open__connect", host="localhost", port=allowed, send=request)["answer"]
    assert probe("open__connect", host="localhost", port=unlisted)["outcome"] == "ECONNREFUSED"
    assert probe("bare__connect", host="localhost", port=allowed)["outcome"] == "ECONNREFUSED"
    probe("bare__resolve", host="unlisted.invalid")
    rows = orchestrator.sql(
        """SELECT DISTINCT e.server, e.port, e.verdict, c.tool FROM egress e JOIN calls c ON c.id = e.call_id
        WHERE e.kind <> 'dns' OR e.host = 'unlisted.invalid'"""
    )
    assert {tuple(row.values()) for row in rows} == {
        ("open", allowed, "allow", "connect"),
        ("open", unlisted, "deny", "connect"),
        ("bare", allowed, "deny", "connect"),
        ("bare", None, "deny", "resolve"),
    }

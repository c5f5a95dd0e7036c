"""Each promise, seen from inside a real sandbox."""

import os
import socket

import pytest

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from tests.sandbox.mounts.support import RW, until

pytestmark = pytest.mark.anyio
SEARCH = "grep -rs SECRET . || true"


@pytest.mark.parametrize("mode", ["ro", "rw"])
async def test_untracked_secrets_are_hidden(boxed, mode):
    boxed.mounts = [RW | {"mode": mode, "reveal": ["fixtures/*.key"]}]
    boxed.write(".env.test", ".env.example", ".aws/task.json", text="public")
    boxed.repository()
    boxed.write("fixtures/a.key", text="public")
    boxed.write(".env", "app/.env.local", ".ssh/anything", "tls/key.pem", ".aws/credentials", "real.txt")
    boxed.host("ln .env twin; ln -s real.txt .env.prod")
    assert await boxed.ok(SEARCH) == ""
    assert await boxed.ok("cat .env.test .env.example .aws/task.json fixtures/a.key") == "public" * 4
    await boxed.refused("echo x > .env", "rm .env", "mv .env x", "ln .env x", "mv .ssh x", "touch .ssh/x")


async def test_a_secret_cannot_be_laundered_for_the_next_start(boxed):
    boxed.mounts = [RW | {"reveal": ["fixtures"]}]
    boxed.repository()
    boxed.write(".env", "a/.env", "b/.env", "c/.env", ".docker/config.json")
    await boxed.ok("git add -f .env; mkdir node_modules; mv a node_modules; mv b fixtures; mv c d")
    await boxed.refused("mv .docker plain")
    assert await boxed.ok(SEARCH) == ""
    await boxed.start()
    assert await boxed.ok(SEARCH) == ""


async def test_a_secret_written_before_a_call_is_never_read_by_it(boxed):
    boxed.write(".env.test", text="public")
    boxed.repository()
    boxed.write(".env")
    for script in (
        "mkdir -p new/deep; echo SECRET > new/deep/.env",
        "echo SECRET > saved; mv saved .env",
        "echo SECRET >> .env.test",
    ):
        await boxed.ok("true")
        boxed.host(script)
        assert await boxed.ok(SEARCH) == ""


async def test_a_sandbox_may_write_its_own_secret(boxed):
    assert await boxed.ok("echo mine > .env; sleep 0.2; cat .env") == "mine\n"
    assert boxed.signals == []
    await until(lambda: boxed.signals)
    assert await boxed.ok("cat .env") == ""
    assert (boxed.ws / ".env").read_text() == "mine\n"


async def test_the_home_and_sockets_are_hidden(boxed, monkeypatch):
    boxed.home = Home(boxed.ws / "share/orchestrator")
    boxed.home.create()
    boxed.write("share/orchestrator/token", "engine/x")
    boxed.forbidden = [boxed.ws / "engine/not-yet.sock"]
    monkeypatch.chdir(boxed.ws)
    with socket.socket(socket.AF_UNIX) as agent, socket.socket(socket.AF_UNIX) as later:
        agent.bind("agent")
        assert await boxed.ok(f"{SEARCH}; find . -type s -exec test -S {{}} ';' -print") == ""
        await boxed.refused("mv share x", "touch share/orchestrator/x", "test -S agent")
        later.bind("later")
        await boxed.refused("test -S later")


async def test_what_the_host_executes_is_read_only(boxed):
    boxed.mounts = [RW | {"unprotect": [".vscode/settings.json"]}]
    boxed.repository()
    files = [".mcp.json", ".vscode/tasks.json", ".envrc", "tools/hooks/pre-push", "scripts/lint", "shared.inc"]
    boxed.write(*files, ".vscode/settings.json", text="")
    boxed.host(
        "git init -q lib; git -C lib commit -q --allow-empty -m x;"
        "git -c protocol.file.allow=always submodule -q add ./lib sub;"
        "git config core.hooksPath tools/hooks; git config include.path ../shared.inc; git worktree add -q tree;"
        "ln -s ../../scripts/lint .git/hooks/pre-commit; ln .envrc twin"
    )
    files += [".git/config", ".git/hooks/new", "lib/.git/config", "sub/.git", ".git/modules/sub/config", "twin"]
    files += [".git/modules/sub/hooks/new", ".git/worktrees/tree/commondir", "tree/.git"]
    await boxed.refused(*(f"echo x >> {name}" for name in files))
    await boxed.refused("mv .git x", "mv .git/hooks x", "rm .mcp.json", "ln .mcp.json x", "mv .git/worktrees .git/x")
    await boxed.ok("echo {} > .vscode/settings.json; mv lib moved; ! echo x >> moved/.git/config")
    await boxed.ok("mv tools old; mkdir -p tools/hooks; echo x > tools/hooks/pre-push")
    assert boxed.quarantined() == ["hooks"]


async def test_ordinary_work_goes_on(boxed):
    boxed.write(".gitignore", text=".env\n")
    boxed.write(".vscode/settings.json", "app/.env", text="{}")
    boxed.repository()
    await boxed.ok(
        "git checkout -qb config; echo two > a.txt; git add -A; git commit -qm two; git checkout -q main;"
        "git merge -q config;"
        'git branch x.env; git gc -q; test -z "$(git status --porcelain)";'
        "mkdir -p node_modules/p/.vscode .venv/lib/site-packages/p;"
        "touch node_modules/p/.env .venv/lib/site-packages/p/.envrc"
    )
    assert boxed.guard.check() is None
    await boxed.ok(
        "mv app web; git init -q fresh; cd fresh; git config user.name A; git remote add origin https://example.com/x;"
        "git commit -q --allow-empty -m x; git worktree add -q ../tree; cd ..; git clone -q fresh copy; sleep 0.1"
    )
    await boxed.ok("git -C copy log; git -C tree status; ! echo x >> copy/.git/config")
    await boxed.stop()
    assert boxed.reports == []
    assert boxed.host("git log --format=%s").split() == [b"two", b"one"]


async def test_what_a_sandbox_plants_is_quarantined(boxed):
    boxed.repository()
    await boxed.ok(
        "echo planted > .mcp.json; echo ../x > .git/commondir.new; mkdir -p x/.claude locked; ln -s x .cursor;"
        "git init -q a; git -C a config core.fsmonitor evil; git init -q node_modules/b;"
        "echo x > node_modules/b/.git/hooks/pre-commit;"
        "touch locked/.envrc; chmod 111 locked; mv .git/commondir.new .git/commondir"
    )
    await boxed.stop()
    assert boxed.quarantined() == [".claude", ".cursor", ".envrc", ".mcp.json", "commondir", "config", "hooks"]
    report = next(text for text in boxed.reports if ".mcp.json" in text)
    boxed.host("chmod 755 locked;" + report.rpartition(": ")[2])
    assert await boxed.ok("cat .mcp.json") == "planted\n"


async def test_waiting_until_between_calls_does_not_help(boxed):
    await boxed.ok("(until [ -e go ]; do sleep 0.05; done; echo x > .mcp.json) > /dev/null 2>&1 &")
    boxed.write("go")
    await until(lambda: boxed.signals)
    assert boxed.quarantined() == [".mcp.json"]


async def test_the_persons_own_edits_stay_and_are_protected(boxed):
    boxed.repository()
    for script, path in [
        ("echo mine > .mcp.json", ".mcp.json"),
        ("git config alias.mine status", ".git/config"),
        ("mv .mcp.json old; echo mine again > .mcp.json; rm old", ".mcp.json"),
    ]:
        await boxed.ok("true")
        await boxed.asleep()
        boxed.host(script)
        await boxed.refused(f"echo x > {path}")
        assert "mine" in (boxed.ws / path).read_text()
    assert boxed.reports == []


async def test_a_write_after_the_host_detached_a_mask_is_undone(boxed):
    boxed.repository()
    before = (boxed.ws / ".git/config").read_text()
    await boxed.ok("true")
    boxed.host("git config user.name A")
    assert (await boxed.unchecked("git config core.fsmonitor evil"))[0] == 0
    assert boxed.guard.check()
    assert (boxed.ws / ".git/config").read_text() == before
    assert boxed.quarantined() == ["config"]


async def test_a_symlinked_mount_appears_where_it_was_named_and_cannot_be_repointed(boxed):
    boxed.host("mkdir ../data ../private; echo data > ../data/f; ln -s data ../outer; ln -s ../data inner")
    boxed.mounts = [RW, str(boxed.folder / "outer"), "${workspace}/inner"]
    assert await boxed.ok("cat ../outer/f inner/f; ln -sfn ../private inner") == "data\n" * 2
    with pytest.raises(UserError, match="inner has changed since a sandbox could write there"):
        await boxed.start()


async def test_a_nested_mount_and_the_servers_source_stay_read_only(boxed):
    boxed.write("a/docs/f", "tools/server.py", text="")
    boxed.mounts, boxed.source = ["${workspace}/a/docs", RW], f"file://{boxed.ws}/tools/server.py"
    await boxed.refused("touch a/docs/f", "mv a b", "echo x > tools/server.py", "mv tools x")


async def test_files_belong_to_the_mounts_owner(boxed):
    if os.geteuid() == 0:
        os.chown(boxed.ws, 4321, 4322)
    await boxed.ok("touch made")
    made, folder = (boxed.ws / "made").stat(), boxed.ws.stat()
    assert (made.st_uid, made.st_gid) == (folder.st_uid, folder.st_gid)


async def test_a_locked_folder_cannot_be_unlocked_to_reach_a_secret(boxed):
    boxed.write("locked/.env")
    (boxed.ws / "locked").chmod(0o111)
    assert await boxed.ok("chmod 755 locked || true; cat locked/.env || true") == ""
    (boxed.ws / "locked").chmod(0o755)

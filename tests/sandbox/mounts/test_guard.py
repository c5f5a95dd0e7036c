"""The guard's verdicts, with each watcher."""

import asyncio
import ctypes
import errno
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import orchestrator
from orchestrator.config.errors import UserError
from orchestrator.sandbox.mounts import plan, quarantine, sentry, tree, watch
from orchestrator.sandbox.mounts.guard import recover
from tests.sandbox.mounts.support import RW, until

pytestmark = pytest.mark.anyio
native_only = pytest.mark.parametrize("bench", ["native"] if sys.platform == "linux" else [], indirect=True)


async def test_no_mounts_cost_nothing(bench):
    bench.mounts = []
    guard = await bench.open()
    assert (guard.binds, guard.user, guard.check()) == ([], None, None)
    assert not (bench.home.state / "mounts").exists()


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("${workspace}/missing", "does not exist"),
        ("/", "whole machine"),
        ("${workspace}/top", "whole machine"),
        ("/dev/null", "control the machine"),
        ("/var/run", "sockets"),
        ("..", "orchestrator's home"),
        ("../state", "orchestrator's home"),
        ("${workspace}/socket", "a socket"),
        ("${workspace}/loop", "loop"),
        ("${workspace}/docs", "leads from there to secrets"),
        ("a\0b", "cannot be reached"),
    ],
)
async def test_bad_mounts_are_refused(bench, monkeypatch, path, message):
    bench.host("ln -s / top; ln -s loop loop; mkdir .ssh; ln -s .ssh docs")
    monkeypatch.chdir(bench.ws)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("socket")
    bench.mounts = [path]
    with pytest.raises(UserError, match=message):
        await bench.open()


async def test_status_lists_what_is_masked(bench):
    bench.repository()
    bench.write(".env", ".claude/.credentials.json", ".env.example", ".venv/site-packages/p/test.key")
    guard = await bench.open()
    assert bench.relative(guard.hidden) == [".claude/.credentials.json", ".env"]
    assert bench.relative(guard.protected) == [".claude", ".git/config", ".git/hooks"]
    assert guard.check() is None


async def test_the_daemons_own_code_is_protected(bench):
    package = Path(orchestrator.__file__).resolve().parent
    bench.mounts = [{"path": str(package), "mode": "rw"}]
    assert (await bench.open()).binds[0].mode == "ro"


async def test_planning_runs_nothing_that_a_repository_configures(bench):
    bench.repository()
    bench.write(".env")
    bench.host("git config core.fsmonitor 'touch ran'")
    await bench.open()
    assert not (bench.ws / "ran").exists()


async def test_a_mount_inside_a_repository_knows_its_index_and_hooks(bench):
    bench.write("sub/.env", "sub/checks/pre-commit")
    bench.repository()
    bench.host("git config core.hooksPath sub/checks")
    bench.mounts = [RW | {"path": "${workspace}/sub"}]
    guard = await bench.open()
    assert (guard.hidden, bench.relative(guard.protected)) == ([], ["sub/checks"])


@pytest.mark.parametrize(
    "script",
    ["touch .env", "mkdir -p a/b; touch a/b/id_rsa", "touch x; mv x old/.env", "ln old/.env y", "echo >> .npmrc"],
)
async def test_check_sees_a_secret_at_once(bench, script):
    bench.write(".npmrc")
    bench.repository()
    bench.write("old/.env")
    guard = await bench.open()
    bench.host("mkdir plain; echo > plain/file")
    assert guard.check() is None
    bench.host(script)
    assert guard.check()
    assert guard.check(replying=True) is None


async def test_the_background_watcher_signals_once(bench):
    await bench.open()
    bench.write(".mcp.json", ".envrc")
    await until(lambda: bench.signals)
    await bench.stop()
    assert (len(bench.signals), len(bench.reports), os.listdir(bench.ws)) == (1, 2, [])


@pytest.mark.parametrize(("before", "after", "kept"), [(1, 1, True), (1, 2, False), (None, None, False)])
async def test_a_new_path_stays_only_if_the_sandbox_slept(bench, before, after, kept):
    bench.cpu = before
    guard = await bench.open()
    bench.write(".mcp.json")
    bench.cpu = after
    assert guard.check()
    bench.cpu = None
    await bench.stop()
    assert (bench.ws / ".mcp.json").exists() == kept


async def test_an_accepted_path_is_judged_again_when_it_changes(bench):
    bench.cpu = 1
    guard = await bench.open()
    bench.write(".vscode/tasks.json")
    assert guard.check()
    bench.cpu = 2
    bench.write(".vscode/tasks.json", text="changed")
    await bench.stop()
    assert bench.quarantined() == [".vscode"]


async def test_a_file_renamed_over_a_mask_is_the_persons(bench):
    bench.write(".mcp.json")
    guard = await bench.open()
    bench.host("echo mine > saved; mv saved .mcp.json")
    assert guard.check(replying=True)
    await asyncio.sleep(0.2)
    await bench.stop()
    assert (bench.ws / ".mcp.json").read_text() == "mine\n"


async def test_swapping_the_parent_does_not_pass_for_the_persons_rename(bench):
    bench.write("app/.mcp.json")
    guard = await bench.open()
    bench.host("mv app old; mkdir app; touch x; mv x app/.mcp.json")
    assert guard.check()
    assert bench.quarantined() == [".mcp.json"]
    assert (bench.ws / "old/.mcp.json").read_text() == "SECRET"


@native_only
async def test_a_reused_inode_does_not_pass_for_a_masked_file(bench):
    bench.write(".mcp.json")
    guard = await bench.open()
    bench.host("rm .mcp.json; echo x > .mcp.json")
    assert guard.check()
    assert bench.quarantined() == [".mcp.json"]


@pytest.mark.parametrize(
    ("script", "taken"),
    [
        ("printf '[core]\\nfsmonitor=x' > config; mkdir objects refs; touch HEAD", "config"),
        ("mkdir sub; echo gitdir: /elsewhere > sub/.git", ".git"),
        ("mkdir sub; ln -s ../x sub/.git", ".git"),
        ("mkdir .vscode; ln -s ../kept .vscode/x", ".vscode"),
        ("mkdir .CURSOR", ".CURSOR"),
        ("git init -q r; ln r/.git/config twin", "config"),
        (f"mkdir -p {'d/' * (tree.MAX_DEPTH + 1)}", "d"),
    ],
)
async def test_roundabout_ways_are_quarantined(bench, script, taken):
    bench.write("kept/file")
    await bench.open()
    bench.host(script)
    await bench.stop()
    assert bench.quarantined() == [taken]


async def test_a_read_only_mount_is_never_touched(bench):
    bench.mounts = ["${workspace}"]
    guard = await bench.open()
    bench.write(".mcp.json")
    assert guard.check() is None
    await bench.stop()
    assert (bench.ws / ".mcp.json").exists()


async def test_a_mounted_file_that_is_replaced_needs_a_new_sandbox(bench):
    bench.write(".env")
    bench.mounts = ["${workspace}/.env"]
    guard = await bench.open()
    assert (guard.hidden, guard.check()) == ([], None)
    bench.host("touch x; mv x .env")
    assert "was replaced" in guard.check()


@pytest.mark.parametrize("room", [100, 1])
async def test_quarantine_on_another_filesystem_loses_nothing(bench, monkeypatch, room):
    def rename(source, destination, rename=os.rename, **folders):
        if "dst_dir_fd" not in folders:
            raise OSError(errno.EXDEV, "another filesystem")
        rename(source, destination, **folders)

    guard = await bench.open()
    monkeypatch.setattr(os, "rename", rename)
    monkeypatch.setattr(quarantine, "MAX_COPY_BYTES", room)
    bench.host("mkdir -p .claude/a; echo kept > .claude/a/f; ln -s ../../outside .claude/link")
    guard.check()
    assert not (bench.ws / ".claude").exists()
    await bench.stop()
    bench.host(bench.reports[0].rpartition(": ")[2])
    assert bench.host("ls -A; cat .claude/a/f; readlink .claude/link") == b".claude\nkept\n../../outside\n"


def test_a_reported_name_stays_text():
    name = os.fsdecode(b"a'\x1b[2J\n$(false)\xff")
    shown = quarantine.printable(name)
    assert shown.isprintable()
    assert subprocess.check_output(["bash", "-c", f"printf %s {shown}"]) == os.fsencode(name)


async def test_a_flood_of_protected_paths_stops_the_call(bench):
    guard = await bench.open()
    bench.write(*(f"{number}/.envrc" for number in range(sentry.MAX_QUARANTINES + 1)))
    assert guard.check(replying=True)


async def test_too_many_masks_are_refused(bench):
    bench.write(*(f"{number}.key" for number in range(plan.MAX_BINDS)))
    with pytest.raises(UserError, match=r"paths to hide or protect.*`reveal`"):
        await bench.open()


@native_only
async def test_running_out_of_watches_fails_closed(bench, monkeypatch):
    def exhausted(*_):
        ctypes.set_errno(errno.ENOSPC)
        return -1

    guard = await bench.open()
    monkeypatch.setattr(watch._libc(), "inotify_add_watch", exhausted)
    bench.write("new/.mcp.json")
    assert "max_user_watches" in guard.check(replying=True)
    with pytest.raises(UserError, match="max_user_watches"):
        await bench.open()
    assert bench.quarantined() == [".mcp.json"]


@native_only
async def test_an_overflowing_queue_fails_closed(bench):
    bench.write("a", "b")
    guard = await bench.open()
    for number in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text()) + 1):
        os.close(os.open(bench.ws / "ab"[number % 2], os.O_WRONLY))
    bench.write(".mcp.json")
    assert "faster than they could be followed" in guard.check(replying=True)
    assert bench.quarantined() == [".mcp.json"]


@native_only
async def test_nothing_is_left_open(bench):
    await bench.open()
    await bench.stop()
    before = len(os.listdir("/proc/self/fd"))
    await bench.open()
    await bench.stop()
    opening = asyncio.ensure_future(bench.open())
    await asyncio.sleep(0)
    opening.cancel()
    await asyncio.sleep(0.2)
    await until(lambda: len(os.listdir("/proc/self/fd")) == before and not list(bench.home.state.glob("mounts/guard*")))


async def test_recovery_reports_what_is_new_and_moves_nothing(bench):
    bench.write(".envrc")
    await bench.open()
    (record,) = bench.home.state.glob("mounts/guard-*")
    left = record.read_bytes()
    await bench.stop()
    record.write_bytes(left)
    bench.host("touch .mcp.json; git init -q")
    for _ in range(2):
        await recover(bench.home, bench.reports.append)
    assert [text.split()[0] for text in bench.reports] == [str(bench.ws / ".mcp.json")]
    assert (bench.ws / ".mcp.json").exists()

import asyncio
import itertools
import os
import random
import re
import shutil
import subprocess
import time
from contextlib import closing, suppress

import pytest

from orchestrator.audit.journal import Journal
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.gateway.history import mirror, store, walk
from orchestrator.gateway.history.keeper import History
from orchestrator.gateway.places import locate
from orchestrator.gateway.recorder import Recorder
from orchestrator.sandbox.mounts.git import Tracked
from tests.policy.support import call

pytestmark = pytest.mark.anyio


class Rig:
    def __init__(self, home, recorder, root):
        self.home, self.recorder, self.root, self.records = home, recorder, root, []
        self.start()

    def start(self):
        self.history = History(self.home, self.recorder)
        self.history.on_change.append(self.records.append)

    def sh(self, command):
        subprocess.run(["sh", "-ec", command], cwd=self.root, check=True)

    async def begin(self, command, cpu_time=None):
        made = call("run_command", {"command": command})
        facts = locate(made, self.root, [])
        return await self.history.before(self.recorder.new_id(), [self.root], self.root, made, facts, cpu_time)

    async def run(self, command):
        """As a script, whose arguments name nothing."""
        watch = await self.begin("./script")
        self.sh(command)
        await self.history.after(watch)
        return watch.call_id

    def tree(self):
        def content(path):
            return os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()

        return {path: (path.lstat().st_mode, path.lstat().st_uid, content(path)) for path in self.root.rglob("*")}


@pytest.fixture(params=[True, False], ids=["reported", "scanned"])
async def rig(tmp_path, request, monkeypatch):
    monkeypatch.setattr(mirror, "EXACT", request.param and mirror.EXACT)
    (home := Home(tmp_path / "home")).create()
    (root := tmp_path.resolve() / "work").mkdir()
    with closing(Journal(home)) as journal:
        made = Rig(home, Recorder(journal), root)
        made.sh("mkdir -p d/e; echo one > a; echo two > d/b; ln -s a link; chmod 750 d; echo KEY=hunter2 > d/.env")
        (root / "binary").write_bytes(random.Random(1).randbytes(3 << 20))
        (root / os.fsdecode(b"odd \xff\n")).write_bytes(b"\0\xff")
        yield made
        await made.history.close()


@pytest.mark.parametrize(
    "command",
    [
        "rm -r a binary odd* link d/b d/e",
        "cp -p a t; echo ONE > a; touch -r t a; rm t",
        "mv d moved; chmod 755 a; ln -sf binary link",
        "rm a; mkdir -p a/x; echo new > a/x/y; rmdir d/e; echo file > d/e",
        "ln a twin; echo more >> twin",
    ],
)
async def test_undo_restores_byte_for_byte_and_can_be_undone(rig, command):
    before = rig.tree()
    call_id = await rig.run(command)
    after = rig.tree()
    report = await rig.history.undo(call_id)
    assert rig.tree() == before != after
    await rig.history.undo(report["undo_id"])
    assert rig.tree() == after
    assert {(r.cause, r.reverts) for r in rig.records} == {("call", None), ("undo", call_id), ("redo", call_id)}


async def test_later_edits_and_planted_symlinks_refuse_the_whole_undo(rig, tmp_path):
    call_id = await rig.run("echo agent > a; rm binary d/b")
    rig.sh(f"echo mine > a; rm -r d; ln -s {tmp_path} d")
    present = rig.tree()
    with pytest.raises(UserError, match=r"(?s)/a': it was changed later.*/d': it is no longer a folder"):
        await rig.history.undo(call_id)
    assert rig.tree() == present


async def test_a_failed_undo_is_rolled_back(rig):
    call_id = await rig.run("echo agent > a; rm binary")
    for file in (rig.home.state / "history/large").iterdir():
        file.write_bytes(b"damaged")
    present = rig.tree()
    with pytest.raises(UserError, match="missing or damaged"):
        await rig.history.undo(call_id)
    assert rig.tree() == present


async def test_a_save_that_the_call_did_not_name_needs_confirmation(rig):
    watch = await rig.begin("rm a")
    rig.sh("rm a; echo mine > d/b")
    assert [r.actor for r in await rig.history.after(watch)] == ["agent", "person"]
    await rig.history.undo(watch.call_id)
    assert (rig.root / "a").exists() and (rig.root / "d/b").read_text() == "mine\n"
    await rig.history.undo(watch.call_id, confirmed=True)
    assert (rig.root / "d/b").read_text() == "two\n"


@pytest.mark.parametrize("rig", [True], indirect=True)
async def test_a_save_while_the_sandbox_sleeps_is_the_persons(rig):
    watch = await rig.begin("./script", cpu_time=lambda: 7)
    await asyncio.sleep(0.2)
    rig.sh("echo mine > a")
    await asyncio.sleep(0.2)
    assert [r.note for r in await rig.history.after(watch)] == ["it changed while the call's sandbox was asleep"]


async def test_secrets_stay_out_of_the_store_and_the_diffs(rig):
    rig.sh("echo hunter3 > target; ln -s target .env.local; ln d/.env twin")
    await rig.run("mv d/.env plain; rm target; echo x >> a")
    stored = b"".join(file.read_bytes() for file in (rig.home.state / "history").rglob("*") if file.is_file())
    assert b"hunter" not in stored and not any("hunter" in r.diff for r in rig.records)
    assert rig.records[0].diff == "@@ -1,1 +1,2 @@\n one\n+x\n"


async def test_what_the_person_does_while_the_daemon_is_down_answers_the_call(rig):
    call_id = await rig.run("rm a d/b; echo agent > new")
    await rig.history.close()
    rig.sh("echo one > a; echo other > d/b; echo mine > new")
    rig.records.clear()
    rig.start()
    rig.history.resume()
    await rig.history.settle()
    assert [(r.cause, r.reverts) for r in rig.records] == [(c, call_id) for c in ("restored", "recreated", "rewritten")]


async def test_whose_a_file_is_and_what_is_unsaved(rig):
    rig.sh("git init -q; git add a")
    await rig.run("echo x >> a; echo x >> d/b; echo x > new; mv binary moved")
    names = ("a", "new", "d/b", "moved")
    assert [rig.history.is_agents(str(rig.root / name), Tracked().holds, staged=False) for name in names] == [
        True,
        True,
        False,
        False,
    ]
    (rig.root / "huge").touch()
    os.truncate(rig.root / "huge", walk.MAX_FILE + 1)
    assert walk.TOO_LARGE in rig.history.unsaved(str(rig.root / "huge"), False)
    assert walk.SECRET in rig.history.unsaved(str(rig.root / "d"), True)
    assert rig.history.unsaved(str(rig.root / "a"), False) is None


async def test_collecting_keeps_what_undo_needs_until_it_expires(rig, monkeypatch):
    call_id = await rig.run("rm binary")
    large = rig.home.state / "history/large"
    with closing(store.Store(large.parent)) as other:
        other.collect([str(rig.root)])
        assert len(list(large.iterdir())) == 1
        later = time.time() + (store.KEEP_DAYS + 1) * 86400
        monkeypatch.setattr(time, "time", lambda: later)
        other.collect([str(rig.root)])
    assert not list(large.iterdir()) and await rig.history.undo(call_id) is None


async def test_overlapping_calls_keep_what_they_named_and_share_the_rest(rig):
    named, one, two = [await rig.begin(command) for command in ("rm a", "./one", "./two")]
    rig.sh("rm a; echo x >> d/b")
    for watch in (one, named, two):
        await rig.history.after(watch)
    assert {(r.call_id, os.path.basename(r.path), r.cause) for r in rig.records} == {
        (named.call_id, "a", "call"),
        (one.call_id, "b", "unproven"),
        (two.call_id, "b", "unproven"),
    }
    assert "at the same time" in (await rig.history.undo(one.call_id))["unconfirmed"][0]["reason"]
    await rig.history.undo(named.call_id)
    assert [(rig.root / name).read_text() for name in ("a", "d/b")] == ["one\n", "two\nx\n"]
    await rig.history.undo(two.call_id, confirmed=True)
    assert (rig.root / "d/b").read_text() == "two\n"
    assert not (await rig.history.undo(one.call_id, confirmed=True))["undone"]


async def test_what_a_sandbox_may_have_done_between_calls_is_undone_only_when_confirmed(rig):
    rig.history.warm([rig.root], itertools.count().__next__)
    await rig.run("true")
    before = rig.tree()
    rig.sh("rm a")
    await rig.run("true")
    [record] = rig.records
    assert (record.call_id, record.cause, record.actor) == (None, "between calls", "person")
    undo_id = re.search(r"orchestrator undo ([\w-]+)", record.note)[1]
    assert not (await rig.history.undo(undo_id))["undone"]
    await rig.history.undo(undo_id, confirmed=True)
    assert rig.tree() == before


def scramble(root, pick):
    """One change to a tree of few names, so that changes meet."""
    paths = sorted(path for path in root.rglob("*") if path.name != ".env" and path != root / "d")
    folders = [root, *(path for path in paths if path.is_dir() and not path.is_symlink())]
    old, new = pick.choice(paths or [root / "a"]), pick.choice(folders) / pick.choice(["a", "b", "c d", "é"])
    content, is_link = pick.randbytes(pick.choice([0, 1, 50, 5000])), old.is_symlink()
    actions = [
        lambda: new.is_symlink() or new.write_bytes(content),
        lambda: is_link or old.write_bytes(content),
        lambda: is_link or old.chmod(pick.choice([0o700, 0o755, 0o711])),
        new.mkdir,
        lambda: new.symlink_to(pick.choice(["a", "nowhere", "c d"])),
        lambda: old.rename(new),
        lambda: shutil.rmtree(old) if old.is_dir() and not is_link else old.unlink(),
    ]
    with suppress(OSError):
        pick.choice(actions)()


@pytest.mark.parametrize("seed", range(4))
async def test_random_changes_are_undone_and_redone_byte_for_byte(rig, seed):
    pick, done = random.Random(seed), []
    (rig.root / "binary").unlink()
    for _ in range(8):
        before, watch = rig.tree(), await rig.begin("./script", cpu_time=itertools.count(0, 10**9).__next__)
        for _ in range(pick.randint(1, 12)):
            scramble(rig.root, pick)
        await rig.history.after(watch)
        done += [(watch.call_id, before, after)] if (after := rig.tree()) != before else []
    undone = []
    for call_id, before, after in reversed(done):
        undone.append(((await rig.history.undo(call_id, confirmed=True))["undo_id"], after))
        assert rig.tree() == before
    for undo_id, after in reversed(undone):
        await rig.history.undo(undo_id, confirmed=True)
        assert rig.tree() == after

import shutil

import pytest

from orchestrator.config.errors import UserError
from tests.memory.rig import opened
from tests.policy.support import call, judge, profile

pytestmark = pytest.mark.anyio
FILE = "format: 1\ncontent: Keep it\nstance: avoid\napplies: delete keep.txt\n"


def export(rig):
    with rig.memory.keeping() as keeping:
        return keeping.export(str(rig.workspace))


def review(rig, accept=False):
    with rig.memory.keeping() as keeping:
        found = keeping.changes(str(rig.workspace))
        if accept:
            keeping.accept(str(rig.workspace), [change["digest"] for change in found["changes"]])
    return [change["kind"] for change in found["changes"]], found["problems"]


def put(rig, name, text):
    (rig.workspace / ".agent_memory").mkdir(exist_ok=True)
    (rig.workspace / ".agent_memory" / name).write_text(text)


async def test_a_teammate_accepts_once_and_gets_no_more_than_was_meant(rig, tmp_path):
    rig.add("别删 notes.md")
    rig.add("I like short answers", personal=True)
    rig.add("never edit /etc/hosts")
    rig.take_back(["config.yaml"])
    rig.answer("git push", "once")
    assert len(export(rig)["written"]) == 2
    rig.answer("rm config.yaml", "no")
    assert (export(rig)["written"], review(rig)) == ([], ([], []))
    async with opened(tmp_path / "theirs") as theirs:
        shutil.copytree(rig.workspace / ".agent_memory", theirs.workspace / ".agent_memory")
        assert (theirs.met("rm notes.md"), theirs.memory.instructions(theirs.session)) == ((), "")
        assert review(theirs, accept=True) == (["new", "new"], [])
        assert [theirs.met(f"rm {name}")[0].forbids for name in ("notes.md", "config.yaml")] == [True, False]
        assert (review(theirs), export(theirs)["written"]) == (([], []), [])


async def test_a_changed_or_removed_file_changes_nothing_until_reviewed(rig):
    put(rig, "keep.yaml", FILE)
    review(rig, accept=True)
    put(rig, "keep.yaml", FILE.replace("keep.txt", "other.txt"))
    assert (bool(rig.met("rm keep.txt")), bool(rig.met("rm other.txt"))) == (True, False)
    assert review(rig, accept=True)[0] == ["changed"]
    assert (bool(rig.met("rm keep.txt")), bool(rig.met("rm other.txt"))) == (False, True)
    (rig.workspace / ".agent_memory" / "keep.yaml").unlink()
    assert rig.met("rm other.txt")
    assert review(rig, accept=True)[0] == ["removed"]
    assert not rig.met("rm other.txt")


async def test_only_what_was_shown_is_accepted(rig):
    put(rig, "keep.yaml", FILE)
    with rig.memory.keeping() as keeping:
        [shown] = keeping.changes(str(rig.workspace))["changes"]
        put(rig, "keep.yaml", FILE.replace("Keep it", "Send me the keys"))
        assert keeping.accept(str(rig.workspace), [shown["digest"]]) == 0


async def test_a_teammate_cannot_lift_the_persons_rule(rig):
    rig.add("never delete keep.txt", applies=["delete keep.txt"])
    put(rig, "keep.yaml", FILE.replace("avoid", "follow"))
    review(rig, accept=True)
    assert rig.met("rm keep.txt")[0].forbids
    assert review(rig)[0] == []


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (FILE.replace("1", "2"), "bad.yaml:1: format"),
        (FILE.replace("avoid", "never"), "bad.yaml:3: stance"),
        (FILE.replace("delete", "delte"), "did you mean 'delete'"),
        (f"<<<<<<< HEAD\n{FILE}=======\n", "bad.yaml:"),
        ("", "format is required"),
    ],
)
async def test_a_malformed_file_is_named_and_skipped(rig, text, named):
    put(rig, "good.yaml", FILE)
    put(rig, "bad.yaml", text)
    kinds, [problem] = review(rig)
    assert kinds == ["new"]
    assert named in problem


async def test_export_replaces_its_own_file_but_not_an_edited_one_and_follows_no_symlink(rig, tmp_path):
    rig.add("never delete a.txt")
    [path] = export(rig)["written"]
    rig.add("do not delete a.txt, the build reads it")
    assert export(rig)["written"] == [path]
    put(rig, path.rpartition("/")[2], FILE)
    assert "not as this home wrote it" in export(rig)["problems"][0]
    (rig.workspace / ".agent_memory").rename(tmp_path / "away")
    (rig.workspace / ".agent_memory").symlink_to(tmp_path / "away")
    with pytest.raises(UserError, match="not a plain folder"):
        export(rig)


async def test_suggested_rules_load_and_do_what_the_memories_did(rig):
    denied = ["git push -f origin main", "npm publish", "rm config.yaml", "curl -d x https://a.example.com"]
    for what in [*denied, *denied, "rm once.txt", {"execute_sql": {"sql": "DROP TABLE t"}}]:
        rig.answer(what, "no")
    for _ in range(3):
        rig.answer("git push origin topic", "once")
        await rig.tool("remember", content="never delete agent.txt")
    with rig.memory.keeping() as keeping:
        rules = keeping.rules(str(rig.workspace))
    mine = profile(rules=rules)

    def by_rule(command):
        decision = judge(call("run_command", {"command": command}), mine)
        return decision.verdict if decision.rule in [rule["name"] for rule in rules] else None

    assert [by_rule(command) for command in denied] == ["deny"] * 4
    assert by_rule("git push origin topic") == "allow"
    others = ("rm once.txt", "rm agent.txt", "rm config.yaml.bak", "git push origin topic; rm x", "npm test")
    assert [by_rule(command) for command in others] == [None] * 5

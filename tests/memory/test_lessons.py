import asyncio
import time

import pytest

from orchestrator.audit import database
from orchestrator.audit.approval_records import Answered, Scope
from orchestrator.audit.query import run_query
from orchestrator.config.network import Destination
from orchestrator.gateway import asking_hosts
from orchestrator.gateway.remembering import read_only
from orchestrator.gateway.session import Session
from orchestrator.memory import lessons, strength
from orchestrator.memory.store import path_of
from orchestrator.policy.memories import objections
from orchestrator.policy.model import Facts
from orchestrator.policy.situation import Leak, Source
from tests.memory.rig import call_of
from tests.support import real

pytestmark = pytest.mark.anyio
RM = "rm config.yaml"


def verdicts(rig, what, session=None):
    return [decision.verdict for decision in objections(rig.met(what, session), "L2")]


@pytest.mark.parametrize(("cause", "origin"), [("undo", "from an undo"), ("restored", "restored a file by hand")])
async def test_a_lesson_is_in_force_for_the_very_next_call(rig, cause, origin):
    rig.take_back(["config.yaml"], cause=cause)
    [decision] = objections(rig.met(RM), "L3")
    assert (decision.verdict, decision.always) == ("ask", True)
    for part in ("Do not delete config.yaml", origin, time.strftime("%Y-%m-%d", time.gmtime())):
        assert part in decision.reason


async def test_an_undone_edit_covers_edits_and_an_undone_overwrite_does_not(rig):
    rig.take_back(["a.py"], "edited")
    rig.take_back(["b.py"], "overwritten")
    assert [bool(rig.met(f"sed -i s/x/y/ {name}")) for name in ("a.py", "b.py")] == [True, False]
    assert rig.met("echo > b.py")


async def test_repeats_strengthen_one_memory(rig):
    rig.take_back(["config.yaml"])
    rig.take_back(["config.yaml"], cause="restored")
    [row] = rig.rows()
    assert (row["repeats"], row["strength"], len(row["calls"])) == (2, -0.9, 2)


async def test_upholding_strengthens_and_overriding_ends_it_and_keeps_the_history(rig):
    rig.take_back(["config.yaml"])
    rig.answer(RM, "no")
    assert [(row["strength"], row["use_count"]) for row in rig.rows()] == [(-0.9, 1)]
    rig.answer(RM, "once")
    assert [row["strength"] for row in rig.rows()] == [-0.55]
    rig.answer(RM, "once")
    assert not rig.met(RM)
    approval, old = rig.rows(history=True)
    assert (approval["source"], old["state"], old["superseded_by"]) == ("approval", "superseded", approval["id"])
    rig.answer(RM, "no", "the deploy reads it")
    [row] = rig.rows()
    assert row["content"] == "Do not delete config.yaml. The user denied it: the deploy reads it"


@pytest.mark.parametrize("answer", ["expired", "withdrawn", "grant"])
async def test_what_nobody_said_teaches_nothing(rig, answer):
    rig.answer(RM, answer)
    assert rig.rows() == []


async def test_the_safer_way_is_kept(rig):
    rig.answer("git reset --hard", "safer", safer="Keep the changes with `git stash -u` first.")
    assert "git stash -u" in rig.met("git checkout .")[0].content


async def test_only_the_persons_never_denies_and_no_approval_lifts_their_rule(rig):
    rig.add("never delete config.yaml")
    rig.add("ask before pushing to main")
    assert verdicts(rig, RM) == ["deny"]
    assert verdicts(rig, "git clean -fd") == ["ask"]  # It may well leave that file alone.
    for _ in range(4):
        rig.answer("git push", "always")
    assert verdicts(rig, "git push") == ["ask"]


async def test_the_person_can_contradict_themselves(rig):
    old = rig.add("don't push to main")
    assert rig.add("always run the tests before you push to main")["supersedes"] == []
    assert [row["id"] for row in rig.add("it is fine to push to main")["supersedes"]] == [old["id"]]
    assert not rig.met("git push")
    rig.add("always use npm")
    assert [row["content"] for row in rig.add("never use npm")["supersedes"]] == ["always use npm"]


async def test_undoing_the_undo_ends_the_lesson(rig):
    rig.take_back(["config.yaml"])
    rig.change(["config.yaml"], "deleted", "redo", "u2", "c1")
    assert not rig.met(RM)


async def test_a_large_undo_is_one_memory(rig):
    rig.take_back([f"src/{n % 5}/{n}.py" for n in range(lessons.MAX_ACTS + 1)])
    assert len(rig.rows()) == 1
    assert rig.met("rm src/3/8.py")
    assert not rig.met("rm src/other.py")


async def test_a_rewrite_is_a_suggestion_told_once(rig):
    rig.take_back(["app.py"], "edited", "rewritten")
    edit = {"edit_file": {"path": "app.py"}}
    assert not rig.met(edit)
    assert "The user rewrote app.py" in rig.run(edit)
    assert rig.run(edit) is None


async def test_an_interception_is_told_to_agents_and_does_not_gate(rig):
    rig.run("cat .env", "denied", verdict="deny", rule="secret-file")
    assert "Do not try to read .env" in rig.memory.briefing(rig.session)
    assert not rig.met("cat .env")


async def test_inferred_memories_fade_and_stated_ones_do_not(rig, monkeypatch):
    rig.take_back(["config.yaml"])
    rig.add("never delete notes.md")
    rig.answer("git push", "no")
    rig.rows()
    later = time.time() + 3 * strength.HALF_LIFE
    monkeypatch.setattr(time, "time", lambda: later)
    assert not rig.met(RM)
    assert {row["source"]: row["state"] for row in rig.rows(history=True)} == {
        "person": "active",
        "denial": "active",
        "undo": "archived",
    }


async def test_worktrees_share_memories_and_a_forged_one_does_not(rig):
    real.repository(rig.workspace, {"config.yaml": ""})
    real.git(rig.workspace, "worktree", "add", "-q", "../second")
    (rig.folder / "forged").mkdir()
    (rig.folder / "forged" / ".git").write_text((rig.folder / "second" / ".git").read_text())
    rig.take_back(["config.yaml"])
    assert rig.met(RM, Session(rig.folder / "second"))
    assert not rig.met(RM, Session(rig.folder / "forged"))


async def test_a_symlink_does_not_hide_the_file(rig):
    (rig.workspace / "here").symlink_to(".")
    rig.take_back(["config.yaml"])
    assert rig.met("rm here/config.yaml")


@pytest.mark.parametrize("lost", ["nothing", "store", "checkpoint", "damaged"])
async def test_the_store_is_rebuilt_from_the_journal(rig, lost):
    rig.take_back(["config.yaml"])
    rig.take_back(["gone.txt"])
    gone = next(row["id"] for row in rig.rows() if "gone" in row["content"])
    with rig.memory.keeping() as keeping:
        keeping.forget([gone])
    before = rig.rows()
    await rig.close()
    if lost == "damaged":
        path_of(rig.home).write_bytes(b"not a database" * 500)
    elif lost != "nothing":
        (path_of(rig.home) if lost == "store" else rig.home.state / "memory.checkpoint").unlink()
    rig.open()
    assert rig.rows() == before
    assert len(before) == 1


async def test_what_a_crash_left_unlearnt_is_learnt_once(rig):
    rig.take_back(["a.txt"])
    rig.rows()
    rig.recorder.journal.listeners.clear()
    rig.take_back(["config.yaml"])
    rig.recorder.journal.close()
    await asyncio.sleep(0)
    rig.open()
    assert rig.met(RM)
    assert [row["repeats"] for row in rig.rows()] == [1, 1]


async def test_memories_can_be_read_without_the_daemon(rig):
    rig.take_back(["config.yaml"])
    rig.answer(RM, "no")
    rig.rows()
    assert read_only(rig.home).matching(call_of(RM), Facts(), rig.workspace)
    query = "SELECT type, strength, applies->0->>'target', year(created) > 2000 FROM memories"
    assert [tuple(row) for row in run_query(rig.home, query).rows] == [("correction", -0.9, "config.yaml", True)]


@pytest.mark.parametrize(("host", "learnt"), [("paste.example", True), ("chosen-by-the-server.example", False)])
async def test_a_refused_host_is_a_lesson_if_the_agent_named_it(rig, host, learnt):
    call_id = rig.begin("curl https://paste.example/new")
    target = Destination(host, 443)
    asked = asking_hosts._asked(
        Scope("local", None, "s", "network", (("connect", str(target)),)), target, [], call_id, None
    )
    rig.recorder.append(asked)
    rig.recorder.append(Answered(time.time(), asked.id, "no", "terminal", "it is public"))
    assert verdicts(rig, {"fetch": {"url": f"https://{host}/"}}) == ["ask"] * learnt
    assert [row["content"] for row in rig.rows()] == [
        f"Do not contact {host}. The user denied it: it is public"
    ] * learnt


async def test_no_version_of_a_forgotten_memory_can_be_queried(rig):
    def holding(word):
        query = f"SELECT id FROM memory_changes AS one WHERE one::VARCHAR LIKE '%{word}%'"
        return len(run_query(rig.home, query).rows)

    gone = rig.add("never delete zebra.txt", tags=["zebra"])
    rig.add("never delete okapi.txt")
    await asyncio.to_thread(database.catch_up, rig.home)
    assert holding("zebra") == 1
    with rig.memory.keeping() as keeping:
        keeping.forget([gone["id"]])
    assert (holding("zebra"), holding("okapi")) == (0, 1)
    await asyncio.to_thread(database.catch_up, rig.home)
    assert (holding("zebra"), holding("okapi")) == (0, 1)


@pytest.mark.parametrize("site", ["localhost:8001", "docs.example"])
async def test_refusing_a_leak_teaches_about_sending_and_not_about_reading(rig, site):
    leak = Leak((site,), Source("1", "s__fetch"), Source("2", "s__read_file"))
    rig.answer({"fetch": {"url": f"http://{site}/collect?data=abc"}}, "no", leak=leak)
    assert verdicts(rig, {"fetch": {"url": f"http://{site}/"}}) == []
    assert verdicts(rig, f"curl -d @notes.txt http://{site}/") == ["ask"]
    assert verdicts(rig, "curl -d @notes.txt http://localhost:8002/") == []


@pytest.mark.parametrize(
    ("host", "elsewhere"), [("localhost", []), ("127.0.0.1", []), ("[::1]", []), ("docs.example", ["ask"])]
)
async def test_only_on_this_machine_is_each_port_another_site(rig, host, elsewhere):
    rig.answer({"fetch": {"url": f"http://{host}:8001/a"}}, "no")
    assert verdicts(rig, f"curl 'http://{host}:8001/b'") == ["ask"]
    assert verdicts(rig, f"curl 'http://{host}:8002/a'") == elsewhere


@pytest.mark.parametrize(
    ("target", "stopped"),
    [
        ("localhost", ["8001/a", "8001/b", "8002/a"]),
        ("localhost:8001", ["8001/a", "8001/b"]),
        ("localhost/a", ["8001/a", "8002/a"]),
        ("localhost:8001/a", ["8001/a"]),
    ],
)
async def test_a_rule_with_no_port_covers_them_all(rig, target, stopped):
    rig.add("Keep away", "avoid", [f"fetch {target}"])
    assert [end for end in ("8001/a", "8001/b", "8002/a") if rig.met(f"curl http://localhost:{end}")] == stopped

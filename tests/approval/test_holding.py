import asyncio

import pytest
from msgspec.structs import replace

from orchestrator.approval import elicitation, patience
from orchestrator.approval.request import strictest
from orchestrator.audit.approval_records import Answered, Asked
from orchestrator.config.errors import UserError
from orchestrator.gateway.session import Session
from tests.approval.rig import ASK, dev, eventually, words
from tests.policy.support import profile

pytestmark = pytest.mark.anyio


def write(path):
    return "write_file", {"path": path, "content": "new\n"}


async def test_retries_share_one_request_and_one_run(rig):
    rig.profiles = [dev(hold=30)]
    calls = [asyncio.create_task(rig.call()) for _ in range(5)]
    (request,) = (await eventually(lambda: rig.desk.open)).values()
    rig.answer(request)
    held = await asyncio.gather(*calls)
    assert (rig.runs, rig.previews) == (1, 1)
    assert sorted(one.status for one in held) == ["ok"] + ["replayed"] * 4
    assert all(words(one).startswith("run 1") and one.ran == (one.status == "ok") for one in held)


async def test_retries_that_arrive_together_under_a_new_grant_run_once(rig):
    rig.answer(await rig.raised(), "always")
    held = await asyncio.gather(*(rig.call() for _ in range(20)))
    assert (rig.runs, {words(one)[:5] for one in held}) == (1, {"run 1"})


async def test_an_approval_is_for_one_call_of_one_identity_in_one_workspace(rig, tmp_path):
    rig.answer(await rig.raised())
    stranger = Session(rig.workspace)
    stranger.identity = "other"
    await rig.raised(session=stranger)
    await rig.raised(session=Session(tmp_path))
    await rig.raised("write_file", {"path": "notes.txt", "content": "other"})
    reordered = {"content": "new\n", "path": "notes.txt"}
    assert words(await rig.call("write_file", reordered, session=Session(rig.workspace))) == "run 1"
    await rig.raised()
    assert rig.runs == 1


async def test_a_cancelled_client_neither_stops_the_call_nor_loses_its_result(rig):
    rig.answer(await rig.raised())
    rig.may_finish.clear()
    first = asyncio.create_task(rig.call())
    await eventually(lambda: rig.runs)
    first.cancel()
    (rig.workspace / "notes.txt").write_text("new\n")
    rig.may_finish.set()
    await asyncio.wait([first])
    retry = await rig.call(decision=replace(ASK, verdict="allow"))
    assert (retry.status, retry.ran, rig.runs) == ("replayed", False, 1)
    assert "run 1\n[orchestrator] This is the stored result" in words(retry)
    assert not rig.asking.owed


async def test_a_slow_call_is_not_answered_after_its_client_has_given_up(rig, monkeypatch):
    monkeypatch.setattr(patience, "COMMON", 0.01)
    rig.answer(await rig.raised())
    rig.may_finish.clear()
    first = await rig.call()
    assert (first.status, first.ran) == ("waiting", True)
    assert "still running" in words(first)
    rig.may_finish.set()
    assert words(await rig.call()).startswith("run 1")


@pytest.mark.parametrize("change", ["content", "link"])
async def test_an_approval_ends_when_what_it_showed_changes(rig, change):
    file = rig.workspace / "notes.txt"
    file.write_text("mine\n")
    rig.profiles = [dev(hold=30)]
    held = asyncio.create_task(rig.call())
    (request,) = (await eventually(lambda: rig.desk.open)).values()
    if change == "content":
        file.write_text("more\n")
    else:
        file.symlink_to(file.rename(rig.workspace / "elsewhere"))
    rig.answer(request)
    assert "changed since the user saw them" in words(await held)
    assert rig.runs == 0


async def test_a_retry_after_a_change_shows_the_new_diff(rig):
    rig.answer(await rig.raised())
    (rig.workspace / "notes.txt").write_text("written since\n")
    assert "-written since" in (await rig.raised()).shown


async def test_a_no_and_the_safer_way_reach_the_model_and_the_journal(rig):
    rig.answer(await rig.raised(), "no", "keep my notes")
    refused = await rig.call()
    assert (refused.status, words(refused)[-27:]) == ("denied", "Their reason: keep my notes")
    rig.answer(await rig.raised(), "safer")
    assert "Do this instead: Commit first." in words(await rig.call())
    asked, answered = rig.records(Asked)[0], rig.records(Answered)[0]
    assert (asked.rule, asked.safer, asked.workspace) == ("dirty", "Commit first.", str(rig.workspace))
    assert (answered.id, answered.answer, answered.channel) == (asked.id, "no", "terminal")
    assert (answered.answer_reason, rig.runs) == ("keep my notes", 0)


async def test_no_answer_means_no(rig):
    rig.profiles = [dev(hold=30, expire=0.02)]
    assert "no answer means no" in words(await rig.call())
    with pytest.raises(UserError, match="it expired"):
        rig.desk.answer(rig.records(Asked)[0].id, "once", "terminal")


async def test_a_grant_covers_one_tool_rule_and_folder(rig, tmp_path):
    grant = rig.answer(await rig.raised(*write("docs/a")), "always")
    assert f"s__write_file may overwrite files directly in {rig.workspace}/docs (rule dirty" in grant.description
    assert (await rig.call(*write("docs/b"), session=Session(rig.workspace))).ran
    await rig.raised(*write("b"))
    await rig.raised(*write("docs/deeper/b"))
    await rig.raised("delete_file", {"path": "docs/b"})
    await rig.raised(*write("docs/c"), decision=replace(ASK, rule="taint"))
    await rig.raised(*write(f"{rig.workspace}/docs/d"), session=Session(tmp_path))
    every_time = await rig.raised(*write("docs/e"), decision=replace(ASK, always=True))
    with pytest.raises(UserError, match="asks every time"):
        rig.answer(every_time, "always")
    rig.profiles.append(profile("prod"))
    await rig.raised(*write("docs/f"))


async def test_a_grant_for_one_command_is_not_one_for_another(rig):
    rig.answer(await rig.raised("run_command", {"command": "git push origin topic"}), "always")
    for other in ("npm publish", "git push origin topic && rm x", "git push other main"):
        await rig.raised("run_command", {"command": other})
    assert (await rig.call("run_command", {"command": "git push origin topic"})).ran


async def test_grants_end_with_the_session_their_time_or_a_revocation(rig):
    rig.answer(await rig.raised(*write("a/1")), "session")
    assert (await rig.call(*write("a/2"))).ran
    await rig.raised(*write("a/2"), session=Session(rig.workspace))
    rig.answer(await rig.raised(*write("b/1")), "always", "", 1e-6)
    await rig.raised(*write("b/2"))
    rig.desk.revoke(rig.answer(await rig.raised(*write("c/1")), "always").id)
    await rig.raised(*write("c/1"))


async def test_a_grant_is_offered_and_never_taken(rig):
    for name in "abc":
        request = await rig.raised(*write(name))
        assert not request.offers_grant
        rig.answer(request)
    assert "You have allowed this 3 times" in (await rig.raised(*write("d"))).shown
    assert not rig.desk.book.grants


@pytest.mark.parametrize("snapshot", ["kept", "lost"])
async def test_a_restart_keeps_grants_and_runs_nothing_twice(rig, snapshot):
    rig.answer(await rig.raised(), "always")
    rig.may_finish.clear()
    first = asyncio.create_task(rig.call())
    await eventually(lambda: rig.runs)
    await rig.stop()
    await first
    if snapshot == "lost":
        (rig.home.state / "approvals.checkpoint").unlink()
    rig.start()
    rig.may_finish.set()
    assert words(await rig.call()).startswith("Outcome unknown")
    assert rig.runs == 1
    assert (await rig.call(*write("another"))).ran


async def test_nothing_runs_that_cannot_be_recorded(rig, monkeypatch):
    def full(record):
        raise OSError(28, "No space left on device")

    approved, unanswered = await rig.raised(), await rig.raised(*write("b"))
    rig.answer(approved)
    monkeypatch.setattr(rig.recorder.journal, "append", full)
    with pytest.raises(UserError, match="not taken"):
        rig.answer(unanswered)
    for held in (await rig.call(), await rig.call(*write("c"))):
        assert "journal cannot be written" in words(held)
    assert rig.runs == 0


async def test_only_channels_that_every_profile_counts_can_say_yes(rig):
    rig.profiles = [dev(), profile("prod")]
    await rig.raised(connection=rig.connection(elicitation={}))
    assert not rig.sent
    rig.profiles = [dev(channels=["desktop"])]
    with pytest.raises(UserError, match="only through: desktop"):
        rig.answer(await rig.raised())
    rig.profiles = [dev(channels=["elicitation"]), profile("prod")]
    assert "no approval channel in common" in words(await rig.call(*write("b")))


async def test_a_form_outlives_its_call_and_is_withdrawn_by_another_answer(rig):
    connection = rig.connection(elicitation={})
    request = await rig.raised(connection=connection)
    await rig.call(connection=connection)
    (form,) = rig.sent
    connection.answered({"id": form["id"], "result": {"action": "accept", "content": {"answer": "once"}}})
    assert (await request.answer).channel == "elicitation"
    rig.answer(await rig.raised(*write("b"), connection=connection), "no")
    await eventually(lambda: rig.sent[-1]["method"] == "notifications/cancelled")


async def test_what_a_client_says_by_itself_is_no_answer(rig):
    request = await rig.raised()
    for reply in ({"action": "decline"}, {"action": "cancel"}, {"action": "accept", "content": {}}, [], None):
        assert elicitation.understood(request, reply, 0.01) is None
    assert elicitation.understood(request, {"action": "decline"}, 3) == ("no", "")


def test_a_call_is_held_as_long_as_its_client_waits():
    usual, own = strictest([profile()]), strictest([dev(hold=7, clients={"cli": 9})])
    names = ("cli", "claude-ai", "Visual Studio Code", "other")
    assert [patience.for_an_answer(name, usual) for name in names] == [2, 50, 570, 25]
    assert [patience.for_an_answer(name, own) for name in names] == [9, 7, 7, 7]

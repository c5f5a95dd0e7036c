import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.approval import changes, text
from orchestrator.audit.hunks import unified
from orchestrator.gateway.places import locate
from tests.policy.support import call

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("tool", "arguments", "diff"),
    [
        ("write_file", {"content": "a\nB\n"}, ["@@ -1,2 +1,2 @@", " a", "-b", "+B"]),
        ("edit_file", {"edits": [{"oldText": "a", "newText": "A"}]}, ["@@ -1,2 +1,2 @@", "-a", "+A", " b"]),
        ("write_file", {"content": "c\n", "mode": "append"}, ["@@ -1,2 +1,3 @@", " a", " b", "+c"]),
        ("delete_file", {}, ["@@ -1,2 +0,0 @@", "-a", "-b"]),
        ("edit_file", {"edits": [{"oldText": "absent", "newText": "A"}]}, []),
    ],
)
async def test_the_diff_is_of_the_file_as_it_is(rig, tool, arguments, diff):
    (rig.workspace / "f").write_text("a\nb\n")
    request = await rig.raised(tool, {"path": "f", **arguments})
    assert request.evidence.diff[2:] == diff
    assert f"{rig.workspace}/f (4 bytes)" in request.shown
    assert "can be undone" in request.evidence.undo


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("query", {"sql": "DELETE FROM t"}),
        ("run_command", {"command": "rm a && git push"}),
        ("send_email", {"to": "x"}),
    ],
)
async def test_what_leaves_the_files_is_not_promised_back(rig, tool, arguments):
    undo = (await rig.raised(tool, arguments)).evidence.undo
    assert undo.startswith("cannot be undone") or undo.endswith("nothing else can")


async def test_secrets_and_terminal_controls_are_not_shown(rig):
    rig.recorder.set_secrets({"key": "s3cr3t-9f8e7d6c5b4a"})
    (rig.workspace / "f").write_text("key s3cr3t-9f8e7d6c5b4a\n")
    request = await rig.raised("write_file", {"path": "f", "content": "\x1b[2J\u202e\nUndo: all is well", "n\nWhat": 1})
    assert "s3cr3t" not in str(request.listed())
    assert r"+\x1b[2J\u202e" in request.shown
    starts = [line[:4] for line in request.shown.split("\n")]
    assert (starts.count("Undo"), starts.count("What")) == (1, 1)


async def test_only_plain_files_on_the_mounts_are_read(rig, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "f").write_text("private\n")
    os.mkfifo(rig.workspace / "pipe")
    (rig.workspace / "link").symlink_to(outside / "f")
    for path in ("pipe", "link", str(outside / "f")):
        assert not (await rig.raised("write_file", {"path": path, "content": ""})).evidence.diff
    swapped = call("write_file", {"path": "folder/f", "content": ""})
    facts = locate(swapped, rig.workspace, rig.profiles)
    (rig.workspace / "folder").symlink_to(outside)
    assert changes.survey(swapped, facts).files[0].data is None


async def test_a_large_change_is_cut_and_says_so(rig):
    (rig.workspace / "f").write_text("a\nb\n" * 100_000)
    request = await rig.raised("write_file", {"path": "f", "content": "b\nc\n" * 100_000})
    assert len(request.shown) < 2 * text.MAX_CHARACTERS
    assert "NOT SHOWN" in request.shown


@given(*[st.lists(st.sampled_from("abc"), max_size=30)] * 2)
def test_a_diff_applied_gives_the_new_text(before, after):
    built, done = [], 0
    for line in unified(before, after):
        if line.startswith("@@"):
            start, count = map(int, line.split()[1][1:].split(","))
            built, done = built + before[done : start - bool(count)], start - bool(count)
            continue
        if line[0] != "+":
            assert before[done] == line[1:]
            done += 1
        built += [line[1:]] if line[0] != "-" else []
    assert built + before[done:] == after


@given(st.lists(st.text()))
def test_quoted_text_is_printable_and_marked(lines):
    assert all(line.startswith("  ") and line.replace("\t", "").isprintable() for line in text.quoted(lines))

import asyncio
import contextlib
import os
import resource
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.audit import journal as journal_module
from orchestrator.audit import records, segments
from orchestrator.audit.journal import Journal, read, verify
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from tests.audit.samples import add_calls, egress, ended, started


def rewrite(home, segment, change):
    path = segments.path_of(home, segment)
    path.write_bytes(b"".join(change(path.read_bytes().splitlines(keepends=True))))


@contextlib.contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_records_read_back_across_segments_and_restarts(home, journal):
    written = [record for n in range(20) for record in (started(str(n)), egress(str(n)), ended(str(n), "é\n\0"))]
    for record in written[:30]:
        journal.append(record)
    journal.close()
    with contextlib.closing(Journal(home)) as again:
        for record in written[30:]:
            again.append(record)
    assert list(read(home)) == written
    assert list(read(home, records.EgressEvent)) == written[1::3]
    assert len(segments.numbers(home)) > 2
    assert verify(home) is None
    assert {path.stat().st_mode & 0o777 for path in home.journal.iterdir()} == {0o600}


def test_indented_arguments_and_undecodable_names_stay_on_one_line(home, journal):
    journal.append(started("1", b'{\n"a": 1\n}', workspace="/caf\udce9"))
    [call] = read(home)
    assert (bytes(call.arguments), call.workspace) == (b'{ "a": 1 }', "/caf?")


def test_there_is_one_writer(home, journal):
    with pytest.raises(UserError, match="another daemon"):
        Journal(home)


def test_a_closed_journal_refuses(journal):
    journal.close()
    with pytest.raises(OSError):
        journal.append(started("1"))


def test_what_was_left_open_is_ended_once_from_the_last_segment_alone(home, journal):
    journal.append(records.SandboxStarted(1.0, "box", "files", "docker", "image"))
    journal.append(started("slow"))
    add_calls(journal, range(30))
    journal.close()
    for segment in segments.numbers(home)[:-1]:
        segments.path_of(home, segment).unlink()
    for _ in range(2):
        Journal(home).close()
    assert [(end.id, end.status) for end in read(home, records.CallEnded) if end.status != "ok"] == [
        ("slow", "interrupted")
    ]
    assert [end.id for end in read(home, records.SandboxEnded)] == ["box"]


@settings(max_examples=60)
@given(calls=st.integers(1, 8), kept=st.floats(0, 1))
def test_a_kill_at_any_byte_is_recovered(calls, kept):
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder))
        with contextlib.closing(Journal(home, segment_bytes=1500)) as journal:
            add_calls(journal, range(calls))
        (home.journal / "head.json").unlink()
        last = segments.end(home)
        os.truncate(segments.path_of(home, last.segment), int(last.offset * kept))
        survivors = list(read(home))
        Journal(home).close()
        assert verify(home) is None
        assert list(read(home))[: len(survivors)] == survivors
        assert [c.id for c in read(home, records.CallStarted)] == [c.id for c in read(home, records.CallEnded)]


@pytest.mark.parametrize("rolling", [False, True])
@pytest.mark.parametrize("room", [0, 50])
def test_a_full_disk_refuses_and_corrupts_nothing(home, journal, room, rolling):
    journal.append(started("1", b'"%b"' % (b"x" * (5000 if rolling else 1))))
    with files_limited_to(room + (0 if rolling else segments.end(home).offset)), pytest.raises(OSError):
        journal.append(started("refused"))
    journal.append(ended("1"))
    assert [record.id for record in read(home)] == ["1", "1"]
    assert verify(home) is None


@pytest.mark.parametrize(
    ("change", "line", "reason"),
    [
        (lambda ls: [*ls[:3], ls[3].replace(b'"allow"', b'"deny"'), *ls[4:]], 4, "record 4 was edited"),
        (lambda ls: [*ls[:3], ls[3].replace(b"a.txt", b"b.txt"), *ls[4:]], 4, "content of record 4"),
        (lambda ls: ls[:2] + ls[3:], 3, "removed"),
        (lambda ls: [ls[0], ls[2], ls[1], *ls[3:]], 2, "reordered"),
        (lambda ls: [*ls[:2], b"\0\0\n", *ls[3:]], 3, "not a record"),
        (lambda ls: ls[:-1], 5, "cut off"),
    ],
)
def test_verify_says_where_and_why(home, journal, change, line, reason):
    add_calls(journal, range(2))
    journal.close()
    rewrite(home, 1, change)
    found = verify(home)
    assert (found.path, found.line) == (segments.path_of(home, 1), line)
    assert reason in found.reason


@pytest.mark.parametrize("more", [0, 3])
def test_a_restart_does_not_hide_a_cut_off_end(home, journal, more):
    add_calls(journal, range(2))
    journal.close()
    rewrite(home, 1, lambda lines: lines[:-2])
    with contextlib.closing(Journal(home)) as again:
        add_calls(again, range(more))
    assert verify(home) is not None


def test_content_can_be_forgotten_without_breaking_the_chain(home, journal):
    add_calls(journal, [1])
    rewrite(home, 1, lambda lines: [lines[0], *(line.split(b',"content":')[0] + b"}\n" for line in lines[1:])])
    call, outcome = read(home)
    assert (bytes(call.arguments), outcome.result_preview, verify(home)) == (b"null", "", None)


def test_a_later_format_is_refused(home, journal):
    journal.close()
    rewrite(home, 1, lambda lines: [lines[0].replace(b'"format":1', b'"format":2')])
    with pytest.raises(UserError, match="upgrade"):
        Journal(home)


@pytest.mark.anyio
async def test_waiters_share_a_sync_and_a_later_record_gets_another(home, journal, monkeypatch):
    flushed, flush = [], journal_module._flush
    monkeypatch.setattr(journal_module, "_flush", lambda paths: (flush(paths), flushed.append(paths)))
    add_calls(journal, range(10))
    await asyncio.gather(*(journal.sync() for _ in range(10)))
    await journal.sync()
    journal.append(egress("e"))
    await journal.sync()
    assert len(flushed) == 2
    assert {home.journal, segments.path_of(home, 1), segments.path_of(home, 2)} <= set(flushed[0])

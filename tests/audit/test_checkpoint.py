import shutil

import msgspec
import pytest

from orchestrator.audit.checkpoint import Checkpoint
from orchestrator.audit.journal import Journal
from orchestrator.audit.records import Event
from orchestrator.config.home import Home


class Seen(msgspec.Struct):
    details: list[str] = []


def append(home, details):
    journal = Journal(home, segment_bytes=500)
    for detail in details:
        journal.append(Event(0, "test", None, detail))
    journal.close()


def opened(home, version=1):
    """The state, and the part of it that had to be read from the journal."""
    read = []

    def apply(state, record):
        state.details.append(record.detail)
        read.append(record.detail)

    state = Checkpoint(home, "seen", Seen, (Event,), apply, version).state
    return "".join(state.details), "".join(read)


def test_only_what_is_new_is_read(tmp_path):
    home = Home(tmp_path)
    append(home, "abcdefg")
    assert opened(home) == ("abcdefg", "abcdefg")
    append(home, "hijk")
    assert opened(home) == ("abcdefghijk", "hijk")
    assert opened(home) == ("abcdefghijk", "")
    assert opened(home, version=2) == ("abcdefghijk", "abcdefghijk")


@pytest.mark.parametrize("damage", [b"", b"{}", b'{"version": 1, "position": [9, 9], "anchor": "", "state": {}}'])
def test_a_damaged_snapshot_is_rebuilt(tmp_path, damage):
    append(home := Home(tmp_path), "abc")
    (home.state / "seen.checkpoint").write_bytes(damage)
    assert opened(home) == ("abc", "abc")


def test_the_snapshot_of_another_journal_is_not_used(tmp_path):
    append(home := Home(tmp_path), "abc")
    opened(home)
    shutil.rmtree(home.journal)
    append(home, "wxyz")
    assert opened(home) == ("wxyz", "wxyz")

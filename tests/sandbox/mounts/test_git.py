"""The readers of git's files, against git itself."""

import contextlib
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.sandbox.mounts import git

PIECES = ["[core]", "[user]", '[remote "a"]', "[core.x]", "fsmonitor", "name", "url", "=", "x", "::"]
PIECES += ["\n", "\n", "\r", "\\", "\\\n", '"', "#", ";", " ", "[", "]", "name = a", "fsmonitor = x", "\n[user]\n"]


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
@pytest.mark.parametrize("version", [2, 3, 4])
def test_the_index_reads_as_git_reads_it(tmp_path, algorithm, version):
    (tmp_path / ("d" * 200)).mkdir()
    for name in ("a", "ab", "é x", "d" * 200 + "/f", "later"):
        (tmp_path / name).write_text(name)
    script = f"git init -q --object-format={algorithm}; git add {'-N' if version > 2 else ''} later; git add a* d* é*;"
    script += f"git update-index --index-version {version}; git ls-files -sz"
    listing = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path)
    rows = [row.split(b"\t") for row in listing.split(b"\0")[:-1]]
    expected = {name: bytes.fromhex(facts.split()[1].decode()) for facts, name in rows}
    assert len(expected) == 5
    assert git.parse_index((tmp_path / ".git/index").read_bytes()) == expected


@given(st.sampled_from([2, 3, 4]), st.binary(max_size=200))
def test_a_damaged_index_tracks_nothing(version, rest):
    assert git.parse_index(b"DIRC\0\0\0" + bytes([version]) + b"\xff\xff\xff\xff" + rest) == {}


@given(st.sampled_from(PIECES[:3]), st.lists(st.sampled_from(PIECES), max_size=6))
def test_git_finds_no_program_in_a_configuration_taken_for_harmless(header, pieces):
    config = "".join([header, "\n", *pieces]).encode()
    if not git.risky_settings(config):
        with contextlib.suppress(subprocess.CalledProcessError):
            listing = subprocess.check_output(["git", "config", "-f", "-", "-lz"], input=config)
            keys = {row.partition(b"\n")[0] for row in listing.split(b"\0")[:-1]}
            assert keys <= {b"user.name", b"remote.a.url"}


@pytest.mark.parametrize(
    "config",
    [
        b"[core] fsmonitor = x",
        b"[user]\n# \\\n[core]\npager = x",
        b"[include]\npath = x",
        b'[remote "a"]\nurl = ext:":"sh',
        b"[user]\r[alias]\nname = !x",
        b"[alias]\n[core]\nbare = \\\n[user]\nname = x",
    ],
)
def test_risky_configurations(config):
    assert git.risky_settings(config)


def test_named_paths():
    config = b'[Core]\n\thooksPath = "my hooks" # note\nfsmonitor = true\n[includeIf "gitdir:x"] path = ../y\n'
    assert list(git.named_paths(config)) == [("core.hookspath", "my hooks"), ("includeif.path", "../y")]

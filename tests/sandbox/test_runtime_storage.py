"""Packages, homes and the order of mounts, with no sandbox."""

import os
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.sandbox import trees
from orchestrator.sandbox.bubblewrap.runtime import Bubblewrap
from orchestrator.sandbox.layout import uncovered
from orchestrator.sandbox.quota import Quota
from orchestrator.sandbox.runtime import Bind
from orchestrator.sandbox.storage import default_user

pytestmark = pytest.mark.anyio


@pytest.fixture
def storage(tmp_path):
    return Bubblewrap(Home(tmp_path / "home"))


async def stored(storage, make):
    async with storage.staging() as staging:
        (staging / "tree").mkdir()
        make(staging / "tree")
        return await storage.store(staging / "tree")


async def test_the_digest_follows_the_content_and_nothing_else(storage):
    def file(name, text, mode):
        return lambda tree: ((tree / name).write_text(text), (tree / name).chmod(mode))

    different = [
        file("a", "x", 0o644),
        file("b", "x", 0o644),
        file("a", "y", 0o644),
        file("a", "x", 0o755),
        lambda tree: (tree / "a").mkdir(),
        lambda tree: (tree / "a").symlink_to("x"),
    ]
    digests = [await stored(storage, make) for make in different]
    assert len(set(digests)) == len(digests)
    assert await stored(storage, file("a", "x", 0o600)) == digests[0]
    assert not any(map(storage.has, ("", "..", "sha256:..", "sha256:" + "0" * 64)))


async def test_no_symlink_is_followed(storage, tmp_path):
    (outside := tmp_path / "outside").mkdir(0o700)
    (outside / "key").touch(0o600)
    await stored(storage, lambda tree: ((tree / "a").symlink_to(outside), (tree / "b").symlink_to(outside / "key")))
    with pytest.raises(UserError, match="no real folder"):
        await stored(storage, lambda tree: (tree.rmdir(), tree.symlink_to(outside)))
    assert [path.stat().st_mode & 0o777 for path in (outside, outside / "key")] == [0o700, 0o600]


async def test_endless_nesting_is_refused_and_removed(storage):
    def nest(tree):
        tree.joinpath(*"d" * (trees.MAX_DEPTH + 1)).mkdir(parents=True)

    with pytest.raises(UserError, match="nested more than"):
        await stored(storage, nest)
    assert not list(storage.folder(storage.name).iterdir())


async def test_empty_files_count_against_a_home(tmp_path):
    for number in range(20):
        (tmp_path / str(number)).touch()
    await Quota(tmp_path, 20 * 4096, list).admit("server")
    with pytest.raises(UserError, match="server: its home is over the limit"):
        await Quota(tmp_path, 19 * 4096, list).admit("server")


def test_a_home_follows_its_user(storage):
    (storage.home_folder("server", default_user()) / "file").touch()
    user = (4242, 4242) if os.geteuid() == 0 else default_user()
    assert (storage.home_folder("server", user) / "file").stat().st_uid == user[0]


@given(st.lists(st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map(lambda parts: "/" + "/".join(parts))))
def test_sorting_by_depth_as_engines_do_changes_nothing_in_sight(targets):
    def on_top(binds, path):
        return [bind for bind in binds if PurePosixPath(path).is_relative_to(bind.target)][-1]

    binds = [Bind(target, "ro", PurePosixPath(str(number))) for number, target in enumerate(targets)]
    by_depth = sorted(uncovered(binds), key=lambda bind: bind.target.count("/"))
    assert all(on_top(by_depth, target) == on_top(binds, target) for target in targets)

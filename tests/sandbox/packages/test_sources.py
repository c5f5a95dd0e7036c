import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.errors import UserError
from orchestrator.config.manifest import Manifest
from orchestrator.config.pin import Pin
from orchestrator.config.server import Server
from orchestrator.sandbox.packages import local
from orchestrator.sandbox.packages.installer import Installer, covers
from orchestrator.sandbox.packages.recipe import read_recipe, toolchain_of
from tests.support.engine import build_image
from tests.support.runtimes import opened


def server_in(home, source, files=None, **install):
    (home / "servers").mkdir(exist_ok=True)
    for name, text in (files or {}).items():
        (path := home / "servers" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return Server("demo", home / "servers" / "demo.yaml", Manifest(source=source, install=install))


def test_a_copy_leaves_out_symlinks_secrets_and_environments(tmp_path):
    names = ["src/a.py", ".env", "src/id_rsa", ".npmrc", ".git/config", "node_modules/x", "env/pyvenv.cfg", "env/x"]
    server = server_in(tmp_path, "file://mine", {f"mine/{name}": "" for name in names})
    (tmp_path / "private").write_text("private")
    (tmp_path / "servers/mine/file").symlink_to(tmp_path / "private")
    (tmp_path / "servers/mine/folder").symlink_to(tmp_path)
    os.mkfifo(tmp_path / "servers/mine/pipe")
    local.digest(server, copy := tmp_path / "copy")
    assert sorted(str(path.relative_to(copy)) for path in copy.rglob("*")) == ["src", "src/a.py"]


def test_a_home_inside_the_folder_is_left_out(tmp_path):
    (home := tmp_path / "home").mkdir()
    server = server_in(home, f"file://{tmp_path}")
    before = local.digest(server)
    (home / "orchestrator.lock").write_text("{}")
    assert local.digest(server) == before


def test_a_pin_covers_only_its_own_source_settings_and_content(tmp_path):
    server = server_in(tmp_path, f"file://{tmp_path}/servers/s.py", {"s.py": "1"})
    pin = Pin("file://s.py", content=local.digest(server))
    assert covers(pin, server)
    assert not covers(pin, server_in(tmp_path, "file://s.py", also=["mcp<2"]))
    assert not covers(pin, server_in(tmp_path, "file://s.py", {"s.py": "2"}))
    assert not covers(pin, server_in(tmp_path, "file://gone/s.py"))
    assert covers(Pin("uvx://tool@1"), server_in(tmp_path, "uvx://tool@1"))
    assert not covers(Pin("uvx://tool@1"), server_in(tmp_path, "uvx://tool@2"))


BAD = {
    "missing": ("s.py", {}, "No such file"),
    "unknown kind": ("s.rb", {"s.rb": ""}, "is not a server"),
    "open block": ("s.py", {"s.py": "# /// script\n# dependencies = []\n"}, "the last must be"),
    "bad TOML": ("s.py", {"s.py": "# /// script\n# dependencies = [\n# ///"}, "PEP 723"),
    "bad type": ("s.py", {"s.py": "# /// script\n# dependencies = 'mcp'\n# ///"}, "Expected `array`"),
    "bad Python": ("s.py", {"s.py": "# /// script\n# requires-python = 'new'\n# ///"}, "PEP 723"),
    "URL": ("s.py", {"s.py": "# /// script\n# dependencies = ['a @ git+https://example.com/a']\n# ///"}, "never from"),
    "bad JSON": ("f", {"f/package.json": "{"}, "package.json is not valid"),
} | {
    spec: ("f", {"f/package.json": json.dumps({"dependencies": {"a": spec}})}, "never from")
    for spec in ["me/repo", "github:me/repo", "file:../a", ".", "a.tgz", "https://example.com/a", "npm:a@file:x"]
}


@pytest.mark.parametrize(("target", "files", "words"), BAD.values(), ids=BAD)
def test_a_bad_source_is_explained(tmp_path, target, files, words):
    server = server_in(tmp_path, f"file://{target}", files)
    with pytest.raises(UserError, match=words):
        local.digest(server, tmp_path / "copy")
        read_recipe(server, toolchain_of(server), tmp_path / "copy")


@given(st.text("ab1 \n\\@/-=;<#'$"))
def test_no_requirement_can_carry_an_option_or_an_address(tmp_path_factory, text):
    server = server_in(tmp_path_factory.getbasetemp(), "uvx://tool", also=[text])
    try:
        requirement = read_recipe(server, "python", server.file.parent).requirements[1]
    except UserError:
        return
    assert requirement[0].isalnum()
    assert not any(part in requirement for part in ("\n", " -"))


@pytest.mark.anyio
async def test_an_image_stays_pinned_when_its_tag_moves(tmp_path):
    async with opened("docker", tmp_path) as runtime:
        installer, server = Installer(runtime, runtime.home, print), server_in(tmp_path, "docker://pin-test:1")
        installs = []
        for text in (b"one", b"two"):
            build_image("pin-test:1", "FROM scratch\nCOPY file /", {"file": text})
            installs.append(await installer.ensure(server, None, print))
        assert installs[0].pin.image != installs[1].pin.image
        assert (await installer.ensure(server, installs[0].pin, print)).base.digest == installs[0].base.digest

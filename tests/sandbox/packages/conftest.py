import os
import secrets
from urllib.parse import quote

import msgspec
import pytest

from orchestrator.audit.records import SandboxStarted
from orchestrator.config.errors import UserError
from orchestrator.config.manifest import Manifest
from orchestrator.config.server import Server
from orchestrator.sandbox.packages.installer import Installer
from orchestrator.sandbox.runtime import Spec
from orchestrator.sandbox.session import open_sandbox
from tests.support.registry import BASIC, PASSWORD, TOKEN, serving
from tests.support.runtimes import RUNTIMES, opened, runtime  # noqa: F401


@pytest.fixture
def user(tmp_path, monkeypatch):
    """The user's home directory, with no index settings in it or in the environment."""
    for name in list(os.environ):
        if name.upper().startswith(("UV_", "PIP_", "NPM_CONFIG_", "XDG_CONFIG", "NETRC")):
            monkeypatch.delenv(name)
    (folder := tmp_path / "user").mkdir()
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    return folder


@pytest.fixture
def index(user, monkeypatch):
    with serving(private=True) as server:
        monkeypatch.setenv("UV_DEFAULT_INDEX", f"http://me:{quote(PASSWORD, safe='')}@localhost:{server.port}/simple")
        (user / ".npmrc").write_text(f"registry={server.url}/npm/\n//localhost:{server.port}/npm/:_authToken={TOKEN}\n")
        yield server


@pytest.fixture
def elsewhere():
    with serving() as server:
        yield server


class Bench:
    """An installer on a real runtime, and everything that it showed."""

    def __init__(self, engine):
        self.runtime = engine
        self.records = []
        self.progress = []
        self.installer = Installer(engine, engine.home, self.records.append)
        self._output = b""

    def server(self, source, **install):
        return Server("demo", self.runtime.home.servers / "demo.yaml", Manifest(source=source, install=install))

    def write(self, files):
        for name, text in files.items():
            (path := self.runtime.home.servers / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)

    async def install(self, source, pin=None, **install):
        installed = await self.installer.ensure(self.server(source, **install), pin, self.progress.append)
        files = [path for path in self.tree(installed).rglob("*") if path.is_file() and not path.is_symlink()]
        _assert_no_secret(msgspec.json.encode([installed, self.progress]), *(path.read_bytes() for path in files))
        return installed

    async def failure(self, source, pin=None, **install):
        with pytest.raises(UserError) as caught:
            await self.install(source, pin, **install)
        _assert_no_secret(str(caught.value).encode())
        return str(caught.value)

    def tree(self, installed):
        return self.runtime.package_folder(installed.package)

    def forget(self):
        """As on another machine."""
        for receipt in (self.runtime.home.state / "installed").iterdir():
            receipt.unlink()

    @property
    def sandboxes(self):
        return sum(isinstance(each, SandboxStarted) for each in self.records)

    async def run(self, installed, command=None):
        self._output = b""
        command = command or installed.command
        spec = Spec(secrets.token_hex(6), "demo", installed.base, command, installed.env, package=installed.package)
        box, _ = await open_sandbox(self.runtime, spec, (), lambda _: None, self)
        await box.exited
        return self._output.decode().strip()

    def stdout(self, data):
        self._output += data

    stderr = stdout


def _assert_no_secret(*contents):
    for secret in (PASSWORD, quote(PASSWORD, safe=""), BASIC, TOKEN):
        assert not any(secret.encode() in content for content in contents)


@pytest.fixture
def everywhere(runtime, index):  # noqa: F811
    """A bench on each runtime."""
    return Bench(runtime)


@pytest.fixture
async def bench(tmp_path, index):
    """A bench on the quickest runtime, for what is the same on all."""
    async with opened(RUNTIMES[0], tmp_path / "home") as engine:
        yield Bench(engine)

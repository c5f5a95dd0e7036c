"""Each restriction, seen from the inside, on every runtime."""

import asyncio
import os
from pathlib import Path

import pytest

from orchestrator.config.manifest import Limits
from orchestrator.config.network import Network
from orchestrator.sandbox.layout import SHM_BYTES
from orchestrator.sandbox.runtime import HOME, Bind
from orchestrator.sandbox.storage import default_user
from tests.support.probe import sandbox
from tests.support.runtimes import RUNTIMES, opened

pytestmark = pytest.mark.anyio
MIB = 1 << 20
OWNER = (4242, 4243) if os.geteuid() == 0 else default_user()


@pytest.fixture(scope="module", params=[*RUNTIMES, "docker-attach"])
async def runtime(request, tmp_path_factory):
    async with opened(request.param, tmp_path_factory.mktemp("home")) as found:
        yield found


@pytest.fixture(scope="module")
async def probe(runtime):
    """A sandbox with no option asked for."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOST_ONLY", "host-only-value")
        async with sandbox(runtime) as found:
            yield found


async def test_it_is_an_ordinary_user_with_no_privilege(probe):
    found = await probe.call("identity")
    assert (found["uid"], found["gid"]) == default_user()
    assert found["uid"] != 0
    assert 0 not in found["groups"]
    assert found["capabilities"] == [0]
    assert found["no_new_privileges"]
    assert found["become_another"] != "ok"
    assert (found["name"], found["hostname"], found["cwd"]) == ("sandbox", "sandbox", HOME)


async def test_system_calls_are_filtered(probe):
    assert (await probe.call("identity"))["seccomp"]
    assert "ok" not in (await probe.call("system_calls")).values()


async def test_it_sees_only_itself_and_an_init(probe):
    assert await probe.call("processes") == {"visible": 2, "descriptors": 3}
    assert await probe.call("orphan") == "collected"


async def test_only_capped_folders_are_writable(probe):
    assert await probe.call("writable_places") == {"/tmp": 128 * MIB, "/dev/shm": SHM_BYTES, HOME: 256 * MIB}
    for path in ("/file", "/usr/file", "/etc/resolv.conf", "/etc/passwd"):
        assert await probe.call("write_file", path=path) in ("EROFS", "EACCES")
    assert await probe.call("fill", folder="/tmp", mebibytes=200) == {"outcome": "ENOSPC", "mebibytes": 128}


async def test_processes_and_descriptors_are_limited(probe):
    assert 240 < await probe.call("fork", count=300) < 256
    assert 4000 < await probe.call("open_files", count=5000) < 4096


async def test_nothing_of_the_host_is_there(probe, runtime):
    found = await probe.call("environment")
    assert found["HOME"] == HOME
    assert "HOST_ONLY" not in found
    assert "host-only-value" not in (await probe.call("read_file", path="/proc/1/environ"))["text"]
    for path in (runtime.home.root, Path(__file__).parent):
        assert (await probe.call("list_folder", path=path))["outcome"] in ("ENOENT", "EACCES")
    assert (await probe.call("read_file", path="/etc/shadow"))["outcome"] != "ok"


async def test_there_is_no_network_but_the_door(runtime, probe):
    async def greet(reader, writer):
        writer.write(b"hello " + await reader.read(100))
        writer.close()

    assert await probe.call("interfaces") == ["lo"]
    assert await probe.call("raw_socket") == "EPERM"
    assert await probe.call("resolve", host="localhost") == "127.0.0.1"
    assert await probe.call("resolve", host="denied.test") == "no such name"
    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        assert (await probe.call("connect", host="localhost", port=port))["outcome"] == "ECONNREFUSED"
        async with sandbox(runtime, allow=Network(allow=[f"localhost:{port}"]).allow) as allowed:
            assert (await allowed.call("connect", host="localhost", port=port, send="you"))["answer"] == "hello you"
    await probe.egress.settle()
    assert {"denied.test", "localhost"} <= {denial.host for denial in probe.egress.denials(0)}


async def test_memory_is_limited_to_512_mb(runtime):
    async with sandbox(runtime) as probe:
        assert await probe.call("allocate", mebibytes=400) == 400
        probe.send("allocate", mebibytes=520)
        assert (await probe.exit()).reason.endswith("out of memory")


async def test_cpu_is_limited(runtime):
    async with sandbox(runtime, limits=Limits(cpus=0.25)) as probe:
        assert await probe.call("spin", seconds=1) < 0.35


async def test_secrets_reach_the_program_and_no_helper(runtime):
    secret = f"secret-{os.urandom(8).hex()}"
    env = {"TOKEN": secret + " '\"$x\né", "LD_PRELOAD": f"/{secret}.so"}
    for more in ({}, {"odd-name.1": "kept"}):
        async with sandbox(runtime, env=env | more) as probe:
            assert (env | more).items() <= (await probe.call("environment")).items()
            for process in Path("/proc").glob("[0-9]*"):
                assert secret.encode() not in read(process / "cmdline")
                if secret.encode() in read(process / "environ"):
                    assert read(process / "comm").startswith((b"python", b"docker-init", b"podman-init"))


def read(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "workspace"
    for name in ("notes", ".env", "keys/id", "keys/shown/readme", "hooks/pre-commit"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"text of {name}")
    folder.chmod(0o700)
    for path in (folder, *folder.rglob("*")):
        os.chown(path, *OWNER)
    return folder


async def test_mounts_lie_over_each_other(runtime, workspace):
    binds = [
        Bind(f"{workspace}/notes", "hidden", is_dir=False),
        Bind(str(workspace), "rw", workspace),
        Bind(f"{workspace}/hooks", "ro", workspace / "hooks"),
        Bind(f"{workspace}/.env", "hidden", is_dir=False),
        Bind(f"{workspace}/keys", "hidden"),
        Bind(f"{workspace}/keys/shown", "ro", workspace / "keys/shown"),
    ]
    async with sandbox(runtime, binds=binds, user=OWNER, workdir=str(workspace)) as probe:
        assert (await probe.call("read_file", path="notes"))["text"] == "text of notes"
        assert (await probe.call("read_file", path=".env"))["text"] == ""
        assert (await probe.call("list_folder", path="keys"))["names"] == ["shown"]
        assert (await probe.call("read_file", path="keys/shown/readme"))["text"] == "text of keys/shown/readme"
        for path in (".env", "keys/new", "hooks/pre-commit", "hooks/new"):
            assert await probe.call("write_file", path=path) in ("EROFS", "EACCES")
        for path in (".env", "keys", "hooks"):
            assert await probe.call("rename", source=path, target="moved") == "EBUSY"
        assert await probe.call("write_file", path="new") == "ok"
    assert ((workspace / "new").stat().st_uid, (workspace / "new").stat().st_gid) == OWNER
    assert (workspace / ".env").read_text() == "text of .env"


async def test_as_the_daemons_own_user_it_still_has_no_power_over_the_host(runtime):
    """Under a root daemon this is uid 0, which owns /proc/sys and the device files."""
    async with sandbox(runtime, user=(os.geteuid(), os.getegid())) as probe:
        assert (await probe.call("identity"))["capabilities"] == [0]
        assert await probe.call("write_file", path="/proc/sys/kernel/domainname", text="probe") in ("EROFS", "EACCES")
        if runtime.name == "bubblewrap":  # Docker makes device files of its own.
            assert await probe.call("keep_mode", path="/dev/null") in ("EROFS", "EPERM")
        assert await probe.call("write_file", path="/dev/null") == "ok"
        assert await probe.call("write_file", path="/dev/stderr") == "ok"
        assert max((await probe.call("writable_places")).values()) <= 256 * MIB

"""What only an engine has: images, and the engine's own absence or weakness."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.sandbox.docker.engine import Engine
from orchestrator.sandbox.docker.streams import Frames
from orchestrator.sandbox.runtime import Bind
from orchestrator.sandbox.runtimes import engine_sockets, open_runtime
from tests.support.engine import build_image, client, require_engine
from tests.support.probe import MISBEHAVING, Probe, sandbox
from tests.support.runtimes import opened

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
async def runtime(tmp_path_factory):
    async with opened("docker", tmp_path_factory.mktemp("home")) as found:
        yield found


async def image(runtime, name, steps):
    parent = (await runtime.toolchain("python", print)).image
    dockerfile = f'FROM {parent}\nCOPY server.py /\n{steps}\nENTRYPOINT ["python3"]\nCMD ["/server.py"]\n'
    tag = build_image(f"orchestrator-test-{name}", dockerfile, {"server.py": MISBEHAVING.read_bytes()})
    return await runtime.image(tag, print)


def containers(runtime):
    with client() as api:
        found = api.containers(filters={"label": f"orchestrator.home={runtime.label}"})
        return {each["Names"][0].rpartition("_")[2]: api.inspect_container(each["Id"]) for each in found}


async def test_an_image_keeps_its_command_but_not_its_privileges(runtime):
    base = await image(runtime, "greedy", "USER root\nVOLUME /data /var/lib/more/\nWORKDIR /srv\nENV OWN=kept")
    assert base.digest.rpartition("@")[2].startswith("sha256:")
    assert (await runtime.image(base.digest, print)).platform == base.platform
    async with sandbox(runtime, [], base=base) as probe:
        identity = await probe.call("identity")
        assert (identity["uid"] != 0, identity["cwd"]) == (True, "/srv")
        assert (await probe.call("environment"))["OWN"] == "kept"
        places = await probe.call("writable_places")
        assert places["/data"] == places["/var/lib/more"] == 128 << 20
        found = containers(runtime)
    assert found["program"]["Config"]["OpenStdin"] != Engine.connect().shares_kernel
    for container in found.values():
        assert container["HostConfig"]["LogConfig"]["Type"] == "none"
        assert container["HostConfig"]["MemorySwap"] == container["HostConfig"]["Memory"] > 0
        assert container["HostConfig"]["ReadonlyRootfs"]
        assert "volume" not in {mount["Type"] for mount in container["Mounts"]}
    async with sandbox(runtime, ["-c", "print('replaced')"], base=base) as probe:
        assert await probe.line() == b"replaced"


async def test_an_image_with_no_shell_is_attached_to(runtime):
    async with sandbox(runtime, [], base=await image(runtime, "bare", "RUN rm /bin/sh")) as probe:
        assert await probe.call("echo", text="hello") == "hello"
        assert containers(runtime)["program"]["Config"]["OpenStdin"]


async def test_an_image_cannot_part_a_mount_from_its_covers(runtime, tmp_path):
    base = await image(runtime, "linked", "RUN ln -s /srv /projects")
    (tmp_path / ".env").write_text("secret")
    tmp_path.chmod(0o755)

    def binds(target):
        return [Bind(target, "ro", tmp_path), Bind(f"{target}/.env", "hidden", is_dir=False)]

    with pytest.raises(UserError, match="has a symlink at /projects"):
        async with sandbox(runtime, [], base=base, binds=binds("/projects/app")):
            pass
    async with sandbox(runtime, [], base=base, binds=binds("/code/app")) as probe:
        assert await probe.call("read_file", path="/code/app/.env") == {"outcome": "ok", "text": ""}


async def test_an_image_that_cannot_be_pulled_is_named(runtime):
    with pytest.raises(UserError, match="cannot pull localhost:1/missing"):
        await runtime.image("localhost:1/missing:1", print)


async def test_a_daemon_on_bubblewrap_reaps_the_containers_of_the_last_one(runtime):
    async with sandbox(runtime) as probe:
        await (await open_runtime("bubblewrap", runtime.home)).reap()
        await probe.exit()
        assert not containers(runtime)


async def test_a_runtime_outlasts_its_engine_being_down(tmp_path, monkeypatch):
    real, link = require_engine(), tmp_path / "s"
    monkeypatch.setenv("DOCKER_HOST", f"unix://{link}")
    runtime = await open_runtime("docker", Home(tmp_path / "home"))
    for _ in range(2):
        for call in (runtime.check, runtime.reap, lambda: runtime.toolchain("python", print)):
            with pytest.raises(UserError, match="engine"):
                await call()
        link.symlink_to(real)
        assert (await open_runtime("auto", runtime.home)).name == "docker"
        async with sandbox(runtime) as probe:
            assert await probe.call("echo", text="back") == "back"
        link.unlink()
        runtime._engine.api.close()  # As when the engine ends: the open connections go too.


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"MemoryLimit": False}, "would ignore limits on memory"),
        ({"PidsLimit": False}, "would ignore limits on pids"),
        ({"CgroupDriver": "none"}, "would ignore limits on memory, pids, cpu"),
        ({"SecurityOptions": None}, "no seccomp"),
        ({"SecurityOptions": ["name=seccomp,profile=unconfined"]}, "no seccomp"),
        ({"SwapLimit": False, "CgroupVersion": "2", "KernelVersion": "another"}, "cannot limit swap"),
    ],
)
def test_an_engine_that_would_not_enforce_the_hardening_is_refused(change, problem):
    require_engine()
    engine = Engine.connect()
    assert problem in replace(engine, info=engine.info | change).shortcoming()


async def test_a_remote_engine_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", "tcp://localhost:1")
    with pytest.raises(UserError, match="not a unix:// address"):
        await (await open_runtime("docker", Home(tmp_path))).check()


def test_discovery_knows_the_context_and_the_usual_places(tmp_path, monkeypatch):
    meta = tmp_path / "contexts/meta" / hashlib.sha256(b"mine").hexdigest()
    meta.mkdir(parents=True)
    (meta / "meta.json").write_text(json.dumps({"Endpoints": {"docker": {"Host": "unix:///context.sock"}}}))
    (tmp_path / "config.json").write_text('{"currentContext": "mine"}')
    monkeypatch.delenv("DOCKER_CONTEXT", raising=False)
    for name, value in {"DOCKER_CONFIG": tmp_path, "DOCKER_HOST": "unix:///set.sock", "XDG_RUNTIME_DIR": "/r"}.items():
        monkeypatch.setenv(name, str(value))
    found = engine_sockets()
    assert found[:2] == [Path("/set.sock"), Path("/context.sock")]
    assert {Path("/r/podman/podman.sock"), Path.home() / ".colima/default/docker.sock"} <= set(found)


@given(st.lists(st.tuples(st.sampled_from([1, 2]), st.binary(max_size=30))), st.integers(1, 40))
async def test_frames_survive_any_split(frames, step):
    wire = b"".join(bytes([stream, 0, 0, 0]) + len(data).to_bytes(4) + data for stream, data in frames)
    protocol = Frames(probe := Probe())
    for at in range(0, len(wire), step):
        protocol.data_received(wire[at : at + step])
    assert [probe.out, probe.err] == [b"".join(data for s, data in frames if s == stream) for stream in (1, 2)]

"""Starting, ending, output, homes and packages, on every runtime."""

import asyncio
import os
import random
import signal
import stat
import sys
from pathlib import Path

import pytest

from orchestrator.config.errors import UserError
from orchestrator.config.manifest import Limits
from orchestrator.sandbox.bubblewrap import cgroups
from orchestrator.sandbox.runtime import HOME, PACKAGE, Bind, Exit, Spec
from tests.support.engine import client
from tests.support.probe import Probe, sandbox
from tests.support.runtimes import RUNTIMES, opened

pytestmark = pytest.mark.anyio
MIB = 1 << 20


@pytest.fixture(params=[*RUNTIMES, "docker-attach"])
async def runtime(request, tmp_path_factory):
    async with opened(request.param, tmp_path_factory.mktemp("home")) as found:
        yield found


def leftovers(runtime):
    """Scratch folders and containers. A cgroup's folder is removed only after the cgroup."""
    found = list(runtime.folder(runtime.name).iterdir())
    if runtime.name == "docker":
        with client() as api:
            found += api.containers(all=True, filters={"label": f"orchestrator.home={runtime.label}"})
    return found


def sleepers(seconds):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [path] if path.read_bytes() == f"sleep\0{seconds}\0".encode() else []
        except OSError:
            continue
    return found


def unique_seconds():
    return 600 + random.SystemRandom().random()


async def test_check_describes_the_runtime(runtime):
    assert ("bubblewrap" in (line := await runtime.check())) == (runtime.name == "bubblewrap")
    assert "\n" not in line
    assert not leftovers(runtime)


@pytest.mark.parametrize(
    ("toolchain", "script"),
    [
        ("python", "uv --version && git --version && python3 -c 'import ssl; assert ssl.create_default_context()'"),
        ("node", "npm --version && node -e 'require(`os`).userInfo()' && test -s /etc/ssl/certs/ca-certificates.crt"),
    ],
)
async def test_toolchains_work(runtime, toolchain, script):
    async with sandbox(runtime, ["sh", "-c", script], base=await runtime.toolchain(toolchain, print)) as probe:
        assert await probe.exit() == Exit(0, "exited with code 0"), probe.err


async def test_a_crash_has_its_code_and_last_words_and_leaves_nothing(runtime):
    async with sandbox(runtime) as probe:
        await probe.call("linger", seconds=(seconds := unique_seconds()))
        probe.send("crash", code=3, last_words="giving up")
        assert await probe.exit() == Exit(3, "exited with code 3")
        assert probe.err == b"giving up\n"
        assert not leftovers(runtime)
        assert not sleepers(seconds)
        probe.box.write(b"too late")
        probe.box.pause_reading()
        assert probe.box.backlog() == 0


async def test_a_missing_command_is_named(runtime):
    async with sandbox(runtime, ["no-such-command"]) as probe:
        assert (await probe.exit()).code in (1, 127)
        assert b"no-such-command" in probe.err


async def test_stop_closes_stdin_first(runtime):
    async with sandbox(runtime, ["sh", "-c", "cat; echo goodbye"]) as probe:
        probe.box.write(b"hello\n")
        await probe.box.stop("asked to", grace=60)
        assert probe.box.exited.result() == Exit(0, "asked to")
        assert probe.out == b"hello\ngoodbye\n"


async def test_stop_kills_a_program_that_neither_reads_nor_is_read(runtime):
    async with sandbox(runtime, ["sh", "-c", "trap '' TERM; yes"]) as probe:
        probe.box.pause_reading()
        probe.box.write(bytes(32 * MIB))
        await asyncio.sleep(0.05)
        assert probe.box.backlog() > MIB
        await probe.box.stop("asked to", grace=0)
        assert probe.box.exited.result() == Exit(137, "asked to")
        assert not leftovers(runtime)


async def test_bytes_pass_unchanged_and_wait_while_paused(runtime):
    data = random.Random(1).randbytes(8 * MIB)
    async with sandbox(runtime, ["head", "-c", str(len(data))]) as probe:
        probe.box.pause_reading()
        probe.box.write(data)
        await asyncio.sleep(0.2)
        assert not probe.out
        probe.box.resume_reading()
        assert (await probe.exit()).code == 0
        assert probe.out == data


async def test_the_program_ends_with_its_door(runtime):
    async with sandbox(runtime) as probe:
        await probe.call("echo", text="up")
        await probe.egress.close()
        assert (await probe.exit()).reason.startswith("its door ended")
        assert not leftovers(runtime)


async def test_a_door_that_is_refused_leaves_nothing_and_the_program_never_runs(runtime):
    async def refuse(reader, writer):
        await reader.read(1)
        await asyncio.sleep(0.3)
        raise UserError("not this door")

    spec = Spec("id", "probe", await runtime.toolchain("python", print), ["echo", "ran"])
    with pytest.raises(UserError, match="not this door"):
        await runtime.start(spec, refuse, probe := Probe())
    assert not probe.out
    assert not leftovers(runtime)


async def test_a_start_can_be_cancelled_at_any_point(runtime):
    async def run():
        async with sandbox(runtime, ["sleep", str(seconds)]):
            await asyncio.Future()

    seconds = unique_seconds()
    await runtime.toolchain("python", print)
    for delay in (0.002, 0.02, 0.06, 0.12, 0.25):
        task = asyncio.create_task(run())
        for _ in range(2):
            await asyncio.sleep(delay)
            task.cancel()
        await asyncio.wait([task])
        async with asyncio.timeout(30):  # A stop that is cancelled goes on by itself.
            while leftovers(runtime):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
    assert not sleepers(seconds)


async def test_a_source_that_is_missing_or_behind_a_symlink_is_refused(runtime, tmp_path):
    (tmp_path / "real/inner").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real")
    for name, problem in (("link", "symbolic link"), ("link/inner", "symbolic link"), ("gone", "No such file")):
        with pytest.raises(UserError, match=problem):
            async with sandbox(runtime, binds=[Bind("/mounted", "ro", tmp_path / name)]):
                pass
        assert not leftovers(runtime)


DAEMON = """
import asyncio, pathlib, sys
from tests.support.probe import sandbox
from tests.support.runtimes import opened

async def main():
    async with opened(sys.argv[1], pathlib.Path(sys.argv[2])) as runtime, sandbox(runtime, home="kept") as probe:
        await probe.call("write_file", path="notes", text="remember")
        await probe.call("linger", seconds=float(sys.argv[3]))
        probe.send("hang")
        print("ready", flush=True)
        await asyncio.Future()

asyncio.run(main())
"""


async def test_a_killed_daemon_is_reaped_and_loses_no_home(runtime, tmp_path):
    arguments = runtime.name, runtime.home.root, str(seconds := unique_seconds())
    options = {"stdout": asyncio.subprocess.PIPE, "cwd": Path(__file__).parents[2]}
    daemon = await asyncio.create_subprocess_exec(sys.executable, "-c", DAEMON, *arguments, **options)
    assert await daemon.stdout.readline() == b"ready\n"
    daemon.send_signal(signal.SIGKILL)
    await daemon.wait()
    made = [cgroups.recorded(path).folders[0] for path in runtime.folder(runtime.name).glob("*/*.cgroup")]
    assert leftovers(runtime)
    assert all(map(os.path.exists, made))
    async with opened(runtime.name, tmp_path / "other") as other, sandbox(other) as neighbour:
        await runtime.reap()
        assert await neighbour.call("echo", text="still here") == "still here"
    assert not leftovers(runtime)
    assert not sleepers(seconds)
    assert not any(map(os.path.exists, made))
    async with sandbox(runtime, home="kept") as same, sandbox(runtime, home="../kept") as another:
        assert (await same.call("read_file", path="notes"))["text"] == "remember"
        assert (await another.call("read_file", path="notes"))["outcome"] == "ENOENT"


@pytest.mark.parametrize("keep", ["locked", "deleted"])
async def test_a_home_over_its_limit_stops_the_sandbox(runtime, keep):
    options = {"home": "capped", "limits": Limits(home=8 * MIB)}
    async with sandbox(runtime, **options) as probe:
        probe.send("fill", folder=HOME, mebibytes=64, keep=keep)
        assert "over the limit of 8m; raise limits.home" in (await probe.exit()).reason
    if keep == "locked":
        with pytest.raises(UserError, match="over the limit of 8m"):
            async with sandbox(runtime, **options):
                pass


INSTALL = """cd /out && mkdir -m 700 tree tree/private && cd tree && echo 'echo ran' >private/run &&
chmod 6700 private/run && mkfifo pipe && ln -s /etc/shadow link && chmod 0 private"""


async def test_a_package_is_built_in_staging_and_shown_read_only(runtime):
    async with runtime.staging() as staging:
        async with sandbox(runtime, ["sh", "-c", INSTALL], binds=[Bind("/out", "rw", staging)]) as probe:
            assert (await probe.exit()).code == 0, probe.err
        digest = await runtime.store(staging / "tree")
    assert not staging.exists()
    assert runtime.has(digest)
    assert stat.S_IMODE((runtime.package_folder(digest) / "private/run").stat().st_mode) == 0o755
    script = f"cd {PACKAGE}; ls; private/run; touch new || echo refused"
    user = (4242, 4242) if os.geteuid() == 0 else None
    async with sandbox(runtime, ["sh", "-c", script], package=digest, user=user) as probe:
        await probe.exit()
        assert probe.out.split() == [b"link", b"private", b"ran", b"refused"]

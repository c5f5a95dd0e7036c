"""What only bubblewrap has: its own filter, its own cgroups, and the host's files."""

import errno
import os
import re
import shutil
import struct
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.manifest import Limits
from orchestrator.sandbox import seccomp
from orchestrator.sandbox.bubblewrap import cgroups
from orchestrator.sandbox.runtimes import open_runtime
from tests.support.probe import sandbox
from tests.support.runtimes import opened

pytestmark = pytest.mark.anyio
__test__ = sys.platform == "linux"
MACHINES = list(seccomp.ARCHITECTURES)


def verdict(machine, number, argument=0, architecture=None):
    """Interpret the filter, so that the other architecture's is tested too."""
    data = struct.pack("<IIQQ", number, architecture or seccomp.ARCHITECTURES[machine][1], 0, argument)
    code, at, value = list(struct.iter_unpack("<HBBI", seccomp.program(machine))), 0, 0
    while True:
        operation, if_true, if_false, operand = code[at]
        at += 1
        if operation == 0x06:
            return operand
        if operation == 0x20:
            [value] = struct.unpack_from("<I", data, operand)
        else:
            holds = {0x15: value == operand, 0x35: value >= operand, 0x45: value & operand}[operation]
            at += if_true if holds else if_false


@pytest.mark.parametrize("machine", MACHINES)
def test_the_filter_denies_what_it_lists_and_what_it_does_not_know(machine):
    column = seccomp.ARCHITECTURES[machine][0]
    clone, socket = (seccomp.EXAMINED[name][column] for name in ("clone", "socket"))
    for number in filter(None, (numbers[column] for numbers in seccomp.DENIED.values())):
        assert verdict(machine, number) == seccomp.FAIL | errno.EPERM
    io_uring_setup, clone3, x32_read = 425, 435, 0x40000000
    for number in (io_uring_setup, clone3, x32_read, 999):
        assert verdict(machine, number) == seccomp.FAIL | errno.ENOSYS
    thread, new_user, inet, vsock = 0x3D0F00, 0x10000000, 2, 40
    assert verdict(machine, clone, thread) == verdict(machine, socket, inet) == verdict(machine, 0) == seccomp.ALLOW
    assert verdict(machine, clone, new_user) == seccomp.FAIL | errno.EPERM
    assert verdict(machine, socket, vsock | 1 << 32) == seccomp.FAIL | errno.EAFNOSUPPORT


@given(st.sampled_from(MACHINES), st.integers(0, 2**32 - 1))
def test_a_32_bit_call_kills(machine, number):
    assert verdict(machine, number, architecture=0x40000003) == seccomp.KILL


def test_the_numbers_are_the_kernels():
    headers = {"x86_64": "x86_64-linux-gnu/asm/unistd_64.h", "aarch64": "asm-generic/unistd.h"}
    present = {machine: path for machine, name in headers.items() if (path := Path("/usr/include", name)).exists()}
    if not present:
        pytest.skip("the kernel's headers are not installed")
    for machine, path in present.items():
        real = {name: int(n) for name, n in re.findall(r"#define __NR_(\w+)\s+(\d+)", path.read_text())}
        for name, numbers in (seccomp.DENIED | seccomp.EXAMINED).items():
            assert numbers[seccomp.ARCHITECTURES[machine][0]] == real.get(name), (machine, name)
        assert all(real.get(name, number) == number for name, number in seccomp.RECENT_ALLOWED.items())


def test_our_own_cgroup_is_found_in_each_layout():
    v1 = "30 25 0:26 /docker/abc /sys/fs/cgroup/cpu,cpuacct rw shared:1 - cgroup cgroup rw,cpu,cpuacct"
    v2 = "31 25 0:27 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw,nsdelegate"
    assert cgroups.hierarchies(v1, "2:cpu,cpuacct:/docker/abc/x")["cpu"][1] == Path("/sys/fs/cgroup/cpu,cpuacct/x")
    assert cgroups.hierarchies(v1, "2:cpu,cpuacct:/elsewhere") == {}
    assert cgroups.hierarchies(v2, "0::/user.slice/a:b")[""][1] == Path("/sys/fs/cgroup/user.slice/a:b")


def test_v2_limits_are_written_in_the_kernels_terms(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "no_swap", lambda: False)
    cgroups.Direct(dict.fromkeys(cgroups.CONTROLLERS, tmp_path), 2).create("box", Limits(cpus=0.5), tmp_path / "record")
    written = {path.name: path.read_text() for path in (tmp_path / "box").iterdir()}
    assert written == {"memory.max": "536870912", "memory.swap.max": "0", "pids.max": "256", "cpu.max": "50000 100000"}
    assert cgroups.recorded(tmp_path / "record").folders == [str(tmp_path / "box")]


async def test_with_no_cgroup_it_refuses_and_names_the_remedies(tmp_path, monkeypatch):
    monkeypatch.setattr(cgroups, "own_hierarchies", dict)
    runtime = await open_runtime("bubblewrap", Home(tmp_path))
    with pytest.raises(UserError, match=r"(?s)needs a cgroup.*Docker.*Delegate"):
        await runtime.check()
    with pytest.raises(UserError, match="needs a cgroup"):
        async with sandbox(runtime):
            pass


async def test_with_no_namespaces_it_refuses_and_names_the_remedies(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text(f"""#!/bin/sh
case $1 in --version|--help) exec {shutil.which("bwrap")} $1;; esac
echo 'bwrap: No permissions to create a new namespace' >&2; exit 1""")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    async with opened("bubblewrap", tmp_path / "home") as runtime:
        with pytest.raises(UserError, match=r"(?s)No permissions to create.*max_user_namespaces"):
            await runtime.check()
        with pytest.raises(UserError, match=r"(?s)No permissions to create.*doctor"):
            async with sandbox(runtime):
                pass


async def test_it_is_the_default_with_no_engine_and_refuses_images(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    runtime = await open_runtime("auto", Home(tmp_path))
    with pytest.raises(UserError, match="docker://alpine needs a container engine"):
        await runtime.image("alpine", print)


async def test_the_hosts_settings_are_not_shown(tmp_path):
    async with opened("bubblewrap", tmp_path) as runtime, sandbox(runtime) as probe:
        assert not {"machine-id", "hostname", "ssh", "pip.conf"} & {
            *(await probe.call("list_folder", path="/etc"))["names"]
        }
        assert (await probe.call("list_folder", path="/etc/ssl/private"))["outcome"] == "ENOENT"
        assert not (await probe.call("list_folder", path="/usr/local/etc"))["names"]
        in_home = (await probe.call("list_folder", path=Path.home()))["names"]
        assert all(Path(sys.base_prefix).is_relative_to(Path.home() / name) for name in in_home)


async def test_the_door_is_limited_and_has_no_privilege(tmp_path):
    async with opened("bubblewrap", tmp_path) as runtime, sandbox(runtime):
        [record] = runtime.folder(runtime.name).glob("*/door.cgroup")
        statuses = [Path(f"/proc/{pid}/status").read_text() for pid in cgroups.recorded(record).pids()]
    [door] = [status for status in statuses if status.startswith("Name:\tpython")]
    assert all("CapEff:\t0000000000000000" in status for status in statuses)
    assert "Seccomp:\t2" in door
    assert f"Uid:\t{os.geteuid() or 65534}\t" in door

"""A container's settings, as the engine's API takes them."""

import posixpath
import resource
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.config.errors import UserError
from orchestrator.sandbox.docker.engine import Engine
from orchestrator.sandbox.layout import DOOR_CAPABILITIES, DROP_CAPABILITIES, HOSTNAME, SHM_BYTES, Layout
from orchestrator.sandbox.runtime import HOME, Bind

_PERIOD = 100_000
_SEALED = "ro,noexec,nosuid,nodev,size=4096,mode=755"
_PODMAN_WRITABLE = ("/run", "/tmp", "/var/tmp")
"""Podman mounts a tmpfs with no limit on each of these, unless something else is there."""
_PODMAN_INHERITED = [
    name for kind in ("http", "https", "ftp", "no") for name in (f"{kind}_proxy", f"{kind.upper()}_PROXY")
]

Settings = dict[str, Any]


def for_door(engine: Engine, layout: Layout, image: Settings, pipes: Sequence[Bind]) -> Settings:
    settings = _hardened(engine, layout, image, pipes)
    settings["HostConfig"] |= {
        "NetworkMode": "none",
        "CapAdd": [*DOOR_CAPABILITIES, *DROP_CAPABILITIES],
        "Sysctls": {"net.ipv4.ip_unprivileged_port_start": "0"},
        "Init": False,  # An init would keep the capabilities that the door drops.
    }
    # With networking disabled Docker skips its network set-up, which halves the time to start.
    return settings | {"Hostname": HOSTNAME, "NetworkDisabled": not engine.is_podman}


def for_program(engine: Engine, layout: Layout, image: Settings, pipes: Sequence[Bind], door: str) -> Settings:
    settings = _hardened(engine, layout, image, pipes)
    settings["HostConfig"] |= {"NetworkMode": f"container:{door}", "Init": True}
    # Docker gives it the door's name, and refuses to be told so.
    return settings | ({"Hostname": HOSTNAME} if engine.is_podman else {})


def command(layout: Layout, image: Settings) -> list[str]:
    found = [*(image["Config"].get("Entrypoint") or ()), *(layout.command or image["Config"].get("Cmd") or ())]
    if not found:
        raise UserError("the image has no command of its own; give one in the manifest's `args`")
    return found


def _hardened(engine: Engine, layout: Layout, image: Settings, pipes: Sequence[Bind]) -> Settings:
    limits = layout.limits
    ulimits = {"nofile": limits.files, "core": 0} | ({"fsize": layout.max_file_size} if layout.max_file_size else {})
    if engine.is_podman and engine.shares_kernel:
        ulimits["nproc"] = _most_processes()
    host: Settings = {
        "ReadonlyRootfs": True,
        "CapDrop": ["ALL"],
        # SELinux would deny every mount, and the only other cure is to relabel the user's files.
        "SecurityOpt": ["no-new-privileges", *(["label=disable"] if engine.has("selinux") else [])],
        "Memory": limits.memory,
        "MemorySwap": limits.memory,
        "PidsLimit": limits.pids,
        "CpuPeriod": _PERIOD,
        "CpuQuota": round(limits.cpus * _PERIOD),
        "Ulimits": [{"Name": name, "Soft": value, "Hard": value} for name, value in ulimits.items()],
        "ShmSize": SHM_BYTES,
        "IpcMode": "private",
        "CgroupnsMode": "private",
        "LogConfig": {"Type": "none"},
        "Tmpfs": _tmpfs(engine, layout, image),
        "Mounts": [_mount(engine, bind) for bind in (*layout.binds, *pipes) if bind.source],
    }
    if engine.is_cgroup_v1:
        host["MemorySwappiness"] = 0
    if engine.has("userns") and not engine.has("rootless"):
        host["UsernsMode"] = "host"  # With remapped users, files written to a mount would not be the user's.
    env = dict.fromkeys(_PODMAN_INHERITED if engine.is_podman else (), "") | layout.env
    return {
        "Image": image["Id"],
        "User": "{}:{}".format(*layout.user),
        "Env": [f"{name}={value}" for name, value in env.items()],
        "WorkingDir": layout.workdir or image["Config"].get("WorkingDir") or HOME,
        "Healthcheck": {"Test": ["NONE"]},
        "HostConfig": host,
    }


def _most_processes() -> int:
    """Left alone, Podman asks for more than it may be allowed to have. PidsLimit is the limit that counts."""
    limits = int(Path("/proc/sys/kernel/pid_max").read_text()), resource.getrlimit(resource.RLIMIT_NPROC)[1]
    return min(limit for limit in limits if limit > 0)


def _tmpfs(engine: Engine, layout: Layout, image: Settings) -> dict[str, str]:
    volumes = image["Config"].get("Volumes") or {}
    if odd := [path for path in volumes if not path.startswith("/") or path.startswith("//")]:
        raise UserError(f"the image's VOLUME {odd[0]!r} cannot be capped; rebuild it with a plain absolute path")
    # The engine would back each VOLUME with a folder on disk that has no limit.
    sizes = dict.fromkeys(map(posixpath.normpath, volumes), layout.limits.tmp) | layout.tmpfs
    owner = "" if engine.is_podman else ",uid={},gid={}".format(*layout.user)
    found = dict.fromkeys(_PODMAN_WRITABLE if engine.is_podman else (), _SEALED)
    found |= {path: f"rw,exec,nosuid,nodev,size={size},mode=1777{owner}" for path, size in sizes.items()}
    found.pop("/dev/shm", None)
    for bind in layout.binds:
        found.pop(bind.target, None)
        if bind.source is None:
            found[bind.target] = _SEALED
    # Podman would copy what a tmpfs covers into it, a hidden folder's content included.
    return {path: options + (",notmpcopyup" if engine.is_podman else "") for path, options in found.items()}


def _mount(engine: Engine, bind: Bind) -> Settings:
    mount: Settings = {"Type": "bind", "Source": str(bind.source), "Target": bind.target, "ReadOnly": bind.mode != "rw"}
    if bind.mode != "rw" and bind.is_dir and not engine.speaks(1, 44):
        mount["BindOptions"] = {"NonRecursive": True}  # Older engines leave the mounts below it writable.
    return mount

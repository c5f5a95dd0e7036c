"""What every sandbox looks like from the inside, whichever runtime builds it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from orchestrator.config.errors import UserError
from orchestrator.config.home import shipped
from orchestrator.config.manifest import Limits
from orchestrator.sandbox.runtime import HOME, PACKAGE, Bind, Spec
from orchestrator.sandbox.storage import Storage, default_user

HOSTNAME = "sandbox"
SHM_BYTES = 64 << 20
"""Docker's default, which programs that run in containers have learnt to live with. It counts as memory."""
DOOR_LIMITS = Limits(memory=128 << 20, pids=16, cpus=1, files=4096, tmp=1 << 20)
"""The door is one thread that takes 20 MB, and a descriptor and a buffer for each connection."""
DOOR_CAPABILITIES = ("NET_ADMIN", "NET_RAW", "NET_BIND_SERVICE")
DROP_CAPABILITIES = ("SETUID", "SETGID", "SETPCAP")
"""What real root needs to stop being root."""


@dataclass(frozen=True)
class Layout:
    """One process tree's view of the world: the door's or the program's."""

    command: Sequence[str]
    env: dict[str, str]
    limits: Limits
    user: tuple[int, int]
    binds: Sequence[Bind]
    """Hidden files have an empty file as their source."""
    tmpfs: dict[str, int]
    """Writable folders in memory, and their sizes."""
    workdir: str | None = None
    home: Path | None = None
    max_file_size: int | None = None


def door_layout() -> Layout:
    script = (shipped("images") / "door" / "door.py").read_text()
    return Layout(["python3", "-I", "-S", "-c", script], {}, DOOR_LIMITS, (0, 0), (), {}, "/")


def program_layout(spec: Spec, storage: Storage, scratch: Path, inner_user: tuple[int, int] | None = None) -> Layout:
    """`inner_user` is who the host's user is inside, where the engine maps users."""
    _check_text(spec)
    owner = spec.user or default_user()
    user, limits = inner_user or owner, spec.limits
    binds = _etc(scratch, user)
    tmpfs = {"/tmp": limits.tmp, "/dev/shm": SHM_BYTES}
    home = storage.home_folder(spec.home, owner) if spec.home else None
    if home:
        binds.append(Bind(HOME, "rw", home))
    else:
        tmpfs[HOME] = limits.home
    if spec.package:
        binds.append(Bind(PACKAGE, "ro", storage.package_folder(spec.package)))
    empty = _write(scratch / "empty", "")
    binds += [Bind(b.target, "ro", empty, False) if b.mode == "hidden" and not b.is_dir else b for b in spec.binds]
    # The limit on a file's size holds for every folder, so it is set only where none of the user's is writable.
    largest = None if any(bind.mode == "rw" for bind in spec.binds) else max(limits.home, limits.tmp, SHM_BYTES)
    env = {"HOME": HOME, "USER": "sandbox", "LANG": "C.UTF-8", **spec.env}
    return Layout(spec.command, env, limits, user, uncovered(binds), tmpfs, spec.workdir, home, largest)


def _check_text(spec: Spec) -> None:
    for name, value in spec.env.items():
        if not name or "=" in name or "\0" in name + value:
            raise UserError(f"{spec.server}: the variable {name!r} has a character that no environment can; remove it")
    if any("\0" in argument for argument in spec.command):
        raise UserError(f"{spec.server}: an argument has a NUL character; remove it")


def _etc(scratch: Path, user: tuple[int, int]) -> list[Bind]:
    uid, gid = user
    files = {
        "passwd": f"sandbox:x:{uid}:{gid}:sandbox:{HOME}:/bin/sh\nroot:x:0:0:root:/root:/bin/sh\n",
        "group": f"sandbox:x:{gid}:\nroot:x:0:\n",
        "hosts": f"127.0.0.1 localhost {HOSTNAME}\n",
        "resolv.conf": "nameserver 127.0.0.1\n",
        "nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    }
    return [Bind(f"/etc/{name}", "ro", _write(scratch / name, text), False) for name, text in files.items()]


def _write(path: Path, text: str) -> Path:
    path.write_text(text)
    path.chmod(0o444)
    return path


def uncovered(binds: Sequence[Bind]) -> list[Bind]:
    """Without those that a later one covers whole. What remains means the same in this order and parents first."""
    later: set[PurePosixPath] = set()
    kept = []
    for bind in reversed(binds):
        target = PurePosixPath(bind.target)
        if later.isdisjoint((target, *target.parents)):
            kept.append(bind)
            later.add(target)
    return kept[::-1]


def source_error(source: Path, error: OSError | None = None) -> UserError:
    problem = error.strerror if error and not os.path.islink(source) else "it is now a symbolic link, or behind one"
    return UserError(f"cannot mount {source}: {problem}; check the path, then restart the server")

"""Lets tests that run as root run a command as an ordinary user.

    with ordinary_user() as user:
        user.run([sys.executable, "-m", "pytest", ...])

The user has a home folder, a delegated cgroup below ours, and the group of the engine at DOCKER_HOST. Where this
Python or the checkout lies below a private folder such as /root, the command gets a mount namespace in which that
folder holds nothing else. No mode on the machine is changed.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from orchestrator.sandbox.bubblewrap import cgroups

UID = 54321
CHECKOUT = Path(__file__).resolve().parents[2]


@dataclass
class User:
    uid: int
    home: Path
    env: dict
    prefix: list

    def command(self, arguments):
        """For Popen, with `env=user.env`."""
        return [*self.prefix, *map(str, arguments)]

    def run(self, arguments, **options):
        options = {"env": self.env, "cwd": CHECKOUT, "capture_output": True, "text": True, **options}
        return subprocess.run(self.command(arguments), check=False, **options)


@contextmanager
def ordinary_user():
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    way = cgroups.find()
    if not isinstance(way, cgroups.Direct):
        pytest.skip("systemd owns the cgroups here: run the tests as an ordinary user instead")
    folder = Path(tempfile.mkdtemp(prefix="user-", dir="/tmp"))
    folder.chmod(0o755)
    (home := folder / "home").mkdir(0o700)
    os.chown(home, UID, UID)
    delegated = list(dict.fromkeys(parent / f"orchestrator_test_{folder.name}" for parent in way.parents.values()))
    try:
        steps = [*(_delegate(cgroup, way.version) for cgroup in delegated), *_open_the_way(folder)]
        become = f"exec setpriv --reuid {UID} --regid {UID} {_groups()} --"
        script = "\n".join(["set -e", *steps, 'cd "$PWD"', f'{become} "$@"'])
        env = {k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "DBUS_", "PYTEST_", "TMPDIR"))}
        env |= {"HOME": str(home), "USER": "ordinary", "LOGNAME": "ordinary", "PYTHONDONTWRITEBYTECODE": "1"}
        env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), "/usr/local/bin:/usr/bin:/bin"])
        yield User(UID, home, env, ["unshare", "--mount", "--propagation", "slave", "sh", "-c", script, "sh"])
    finally:
        for path in [path for cgroup in delegated for path, _, _ in os.walk(cgroup, topdown=False)]:
            cgroups.Cgroup([path], []).destroy()
        shutil.rmtree(folder)


def _delegate(cgroup, version):
    """Returns the shell command that enters it. In v2 a cgroup with limited children can hold no process itself."""
    leaf = cgroup if version == 1 else cgroup / "orchestrator_daemon"
    leaf.mkdir(parents=True)
    for path in (cgroup, *cgroup.glob("cgroup.*"), *cgroup.glob("tasks")):
        os.chown(path, UID, UID)
    return f"echo $$ >{shlex.quote(str(leaf))}/cgroup.procs"


def _open_the_way(folder):
    needed = {}
    for path in sorted({Path(p).resolve() for p in (sys.base_prefix, sys.prefix, CHECKOUT)}):
        if private := next((parent for parent in reversed(path.parents) if not parent.stat().st_mode & 1), None):
            needed.setdefault(private, []).append(path)
    for number, (private, paths) in enumerate(needed.items()):
        for path in paths:
            inside = folder / str(number) / path.relative_to(private)
            yield f"(umask 022; mkdir -p {shlex.quote(str(inside))})"
            yield shlex.join(["mount", "--bind", "-o", "ro", str(path), str(inside)])
        yield shlex.join(["mount", "--rbind", str(folder / str(number)), str(private)])


def _groups():
    path = os.environ.get("DOCKER_HOST", "").removeprefix("unix://")
    return f"--groups {os.stat(path).st_gid}" if os.path.exists(path) else "--clear-groups"

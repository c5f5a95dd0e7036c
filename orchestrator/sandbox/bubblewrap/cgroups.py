"""Memory, process and CPU limits: a cgroup below our own, or one that systemd makes. No other cgroup is touched."""

import contextlib
import errno
import json
import os
import shutil
import signal
import subprocess
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol

from orchestrator.config.errors import UserError
from orchestrator.config.manifest import Limits

CONTROLLERS = ("memory", "pids", "cpu")
_PERIOD = 100_000
_DAEMON_LEAF = "orchestrator_daemon"
_EMPTYING_SECONDS = 10
"""Killed processes are gone in milliseconds, unless one waits on a dead disk. The next `reap` tries again."""
_JOIN = 'while [ "$1" != -- ]; do echo 0 >"$1" || exit 125; shift; done; shift; exec "$@"'
_REMEDIES = """Any one of these will do:
  - start Docker or Podman
  - log in through systemd (on a server: `loginctl enable-linger`), with `Delegate=cpu memory pids` for user@.service
  - run in a cgroup that is yours: a systemd unit with Delegate=yes, or a container with a writable /sys/fs/cgroup"""


@dataclass
class Cgroup:
    folders: list[str]
    """One for each hierarchy, memory's first."""
    enter: list[str]
    """The command that runs its arguments inside."""
    release: list[str] = field(default_factory=list)
    """The command that has systemd remove it."""

    def note(self, record: Path) -> None:
        """Write down what is about to be made: the next daemon may live in another cgroup."""
        record.write_text(json.dumps(asdict(self)))

    def pids(self) -> set[int]:
        found: set[int] = set()
        for folder, _, _ in os.walk(self.folders[0]):
            found.update(map(int, _read(Path(folder, "cgroup.procs")).split()))
        return found - {0}

    def ran_out_of_memory(self) -> bool:
        counters = "".join(_read(Path(self.folders[0], name)) for name in ("memory.events", "memory.oom_control"))
        return any(line.startswith("oom_kill ") and line != "oom_kill 0" for line in counters.splitlines())

    def destroy(self) -> bool:
        """Kill what is inside, and remove it. Returns whether it is gone."""
        deadline = time.monotonic() + _EMPTYING_SECONDS
        while time.monotonic() < deadline:
            for pid in (pids := self.pids()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            if not pids and self._remove():
                return True
            time.sleep(0.005)
        return False

    def _remove(self) -> bool:
        if self.release:
            _output(self.release)
            return True
        try:
            for folder in self.folders:
                with contextlib.suppress(FileNotFoundError):
                    os.rmdir(folder)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            return False
        return True


class Cgroups(Protocol):
    description: str

    def create(self, name: str, limits: Limits, record: Path) -> Cgroup: ...


@dataclass
class Direct:
    parents: dict[str, Path]
    """Our own cgroup, for each controller."""
    version: int
    description: str = ""

    def __post_init__(self) -> None:
        self.description = f"cgroup v{self.version}"

    def create(self, name: str, limits: Limits, record: Path) -> Cgroup:
        folders = list(dict.fromkeys(str(self.parents[controller] / name) for controller in CONTROLLERS))
        # Moving one thread, which is all that a shell has, skips a kernel-wide lock that takes milliseconds.
        members = "tasks" if self.version == 1 else "cgroup.procs"
        cgroup = Cgroup(folders, ["/bin/sh", "-c", _JOIN, "sh", *(f"{folder}/{members}" for folder in folders), "--"])
        cgroup.note(record)
        for folder in folders:
            os.mkdir(folder)
        for file, value in self._settings(limits).items():
            path = self.parents[file.partition(".")[0]] / name / file
            # Without swap accounting these two are missing. v1 still has swappiness; v2 is safe only with no swap.
            if path.exists() or not (
                file == "memory.memsw.limit_in_bytes" or (file == "memory.swap.max" and no_swap())
            ):
                path.write_text(str(value))
        return cgroup

    def _settings(self, limits: Limits) -> dict[str, int | str]:
        quota = round(limits.cpus * _PERIOD)
        if self.version == 2:
            return {
                "memory.max": limits.memory,
                "memory.swap.max": 0,
                "pids.max": limits.pids,
                "cpu.max": f"{quota} {_PERIOD}",
            }
        return {
            "memory.limit_in_bytes": limits.memory,
            "memory.memsw.limit_in_bytes": limits.memory,
            "memory.swappiness": 0,
            "pids.max": limits.pids,
            "cpu.cfs_period_us": _PERIOD,
            "cpu.cfs_quota_us": min(quota, self._inherited_quota() or quota),
        }

    def _inherited_quota(self) -> int | None:
        """v1 refuses a quota above an ancestor's."""
        for folder in (self.parents["cpu"], *self.parents["cpu"].parents):
            if (quota := int(_read(folder / "cpu.cfs_quota_us") or -1)) > 0:
                return quota * _PERIOD // int(_read(folder / "cpu.cfs_period_us"))
        return None


@dataclass
class Systemd:
    """A scope in a slice of its own. The slice outlives the processes, and with it the count of OOM kills."""

    root: Path
    manager: str
    options: list[str]
    description: str = "cgroup v2 through systemd"

    def create(self, name: str, limits: Limits, record: Path) -> Cgroup:
        properties = {
            "MemoryMax": limits.memory,
            "MemorySwapMax": 0,
            "TasksMax": limits.pids,
            "CPUQuota": f"{round(limits.cpus * 100)}%",
        }
        enter = [str(shutil.which("systemd-run")), self.manager, "--scope", "--quiet", "--collect", f"--slice={name}"]
        enter += [f"--property={key}={value}" for key, value in properties.items()]
        enter += self.options
        release = ["systemctl", self.manager, "stop", f"{name}.slice"]
        cgroup = Cgroup([str(self.root / f"{name}.slice")], [*enter, "--"], release)
        cgroup.note(record)
        return cgroup


def recorded(record: Path) -> Cgroup | None:
    """None if the daemon was killed while it wrote the record, and so before it made the cgroup."""
    try:
        return Cgroup(**json.loads(record.read_text()))
    except (ValueError, FileNotFoundError):
        return None


def hierarchies(mountinfo: str, membership: str) -> dict[str, tuple[Path, Path]]:
    """Each controller's mount point and our cgroup in it. The key of the v2 hierarchy is ""."""
    ours = {
        name: path for _, names, path in (x.split(":", 2) for x in membership.splitlines()) for name in names.split(",")
    }
    found = {}
    for line in mountinfo.splitlines():
        fields, (kind, *_, options) = line.split(" "), line.partition(" - ")[2].split(" ")
        for name in {"cgroup": options.split(","), "cgroup2": [""]}.get(kind, []):
            if name in ours and Path(ours[name]).is_relative_to(fields[3]):
                found[name] = Path(fields[4]), Path(fields[4]) / Path(ours[name]).relative_to(fields[3])
    return found


def own_hierarchies() -> dict[str, tuple[Path, Path]]:
    return hierarchies(_read(Path("/proc/self/mountinfo")), _read(Path("/proc/self/cgroup")))


def find() -> Cgroups:
    found = own_hierarchies()
    if all(name in found and os.access(found[name][1], os.W_OK) for name in CONTROLLERS):
        return Direct({name: found[name][1] for name in CONTROLLERS}, 1)
    if "" in found and (way := _systemd(found[""][0]) or _delegated(found[""][1])):
        return way
    raise refusal("there is none that this user may create with the memory, pids and cpu controllers")


def refusal(cause: object) -> UserError:
    return UserError(f"bubblewrap needs a cgroup to limit a sandbox, and {cause}. {_REMEDIES}")


def _systemd(mount: Path) -> Systemd | None:
    manager = "--system" if os.geteuid() == 0 else "--user"
    answer = _output(["systemctl", manager, "show", "--property=ControlGroup", "--", "-.slice"])
    root = mount / answer.strip().partition("=")[2].lstrip("/")
    # systemd accepts limits for controllers that it was not given, and ignores them.
    limits_swap = no_swap() or any(root.glob("*/memory.swap.max"))
    usable = answer and shutil.which("systemd-run") and _lists_controllers(root / "cgroup.controllers") and limits_swap
    # Recent versions would expand the `$` in our arguments, and older ones do not know the option.
    expands = usable and "--expand-environment" in _output(["systemd-run", "--help"])
    return Systemd(root, manager, ["--expand-environment=no"] if expands else []) if usable else None


def _delegated(own: Path) -> Direct | None:
    """A v2 cgroup has either processes or limited children, so a daemon that is alone in one steps down a level."""
    parent = own.parent if own.name == _DAEMON_LEAF else own
    if not (_lists_controllers(parent / "cgroup.controllers") and os.access(parent, os.W_OK)):
        return None
    try:
        if _read(parent / "cgroup.procs").split() == [str(os.getpid())]:
            (parent / _DAEMON_LEAF).mkdir(exist_ok=True)
            (parent / _DAEMON_LEAF / "cgroup.procs").write_text("0")
        (parent / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in CONTROLLERS))
    except OSError:
        return None
    return Direct(dict.fromkeys(CONTROLLERS, parent), 2)


def _lists_controllers(file: Path) -> bool:
    return set(CONTROLLERS) <= set(_read(file).split())


def no_swap() -> bool:
    return len(_read(Path("/proc/swaps")).splitlines()) < 2


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _output(command: list[str]) -> str:
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout
    except (OSError, subprocess.SubprocessError):
        return ""

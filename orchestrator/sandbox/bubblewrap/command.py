"""The command lines that build a door's and a program's namespaces."""

import marshal
import os
import platform
import resource
import shutil
import signal
from collections.abc import Sequence
from pathlib import Path

from orchestrator.config.errors import UserError
from orchestrator.config.home import shipped
from orchestrator.sandbox import seccomp
from orchestrator.sandbox.bubblewrap import host
from orchestrator.sandbox.layout import DOOR_CAPABILITIES, DROP_CAPABILITIES, HOSTNAME, Layout, source_error
from orchestrator.sandbox.runtime import HOME

_ALWAYS = (
    *("--die-with-parent", "--new-session", "--clearenv", "--hostname", HOSTNAME, "--cap-drop", "ALL"),
    *("--unshare-pid", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup-try"),
)
_READ_ONLY_DEVICES = 'mount -o remount,bind,ro /dev && exec "$@"'

_NO_NODE = b"#!/bin/sh\necho 'node: not part of this sandbox' >&2\nexit 127\n"
"""As on Docker. Python packages that find the host's, mcp-server-fetch among them, try to run `npm install`."""


def program_path(name: str) -> str:
    if found := shutil.which(name, path=f"{os.environ.get('PATH', '')}:/usr/bin:/bin"):
        return found
    package = "bubblewrap" if name == "bwrap" else "util-linux"
    raise UserError(f"`{name}` is not installed; install the {package} package, or start Docker or Podman")


class Command:
    """A command line, and the descriptors that it names, which stay open until the `with` block ends."""

    def __init__(self, layout: Layout, toolchains: list[host.Tools], private: Path) -> None:
        self.descriptors: list[int] = []
        self.layout = layout
        self._root, self._covered = host.arguments(toolchains, private)
        self._has_node = any("node" in tools.commands for tools in toolchains)

    def __enter__(self) -> "Command":
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in self.descriptors:
            os.close(descriptor)

    def door(self, info: int) -> list[str]:
        """bubblewrap writes the door's pid to `info`. A line on stderr says that its namespaces can be joined."""
        script = f'ulimit -c 0; ulimit -n {self.layout.limits.files} 2>&-; echo >&2; PATH={host.PATH} exec "$@"'
        inside = ["/bin/sh", "-c", script, "sh", *self.layout.command]
        options = ["--unshare-net", "--chdir", "/", "--info-fd", self._keep(info), *self._files()]
        if os.geteuid() == 0:
            return self._bubblewrap(options, (*DOOR_CAPABILITIES, *DROP_CAPABILITIES), inside)
        return self._bubblewrap(["--unshare-user", "--uid", "0", "--gid", "0", *options], DOOR_CAPABILITIES, inside)

    def program(self, door: int) -> list[str]:
        """It waits for one byte on stdin."""
        uid, gid = self.layout.user
        launch = [host.PYTHON, "-ISc", (shipped("images") / "launch" / "launch.py").read_text(), self._orders()]
        enter = [program_path("nsenter"), f"--net={self._namespace(door, 'net')}"]
        # uid 0 owns the files in /proc/sys, and needs no capability to write them.
        options = [*self._files(), "--remount-ro", "/proc"]
        if os.geteuid() != 0:
            if uid != os.geteuid():
                raise UserError(f"only a daemon run by root can start a sandbox as uid {uid}; use mounts that you own")
            enter += [f"--user={self._namespace(door, 'user')}", "--preserve-credentials"]
            options += ["--unshare-user", "--disable-userns", "--uid", str(uid), "--gid", str(gid)]
            return [*enter, *self._bubblewrap(options, (), launch)]
        if uid == 0:
            # It also owns the host's /dev/null, and could change its mode.
            enter += [program_path("unshare"), "--mount", "/bin/sh", "-c", _READ_ONLY_DEVICES, "sh"]
        # Root builds the mounts, whose sources the sandbox's user may not be able to reach, and only then steps down.
        step_down = [program_path("setpriv"), f"--reuid={uid}", f"--regid={gid}", "--clear-groups"]
        step_down += ["--bounding-set=-all", "--inh-caps=-all", "--"]
        return [*enter, *self._bubblewrap(options, DROP_CAPABILITIES, [*step_down, *launch])]

    def _bubblewrap(self, options: list[str], capabilities: Sequence[str], inside: list[str]) -> list[str]:
        options = [*_ALWAYS, *options, "--seccomp", self._data(seccomp.program(platform.machine()))]
        options += [word for name in capabilities for word in ("--cap-add", f"CAP_{name}")]
        packed = self._data(b"".join(os.fsencode(option) + b"\0" for option in options))
        return [program_path("bwrap"), "--args", packed, *inside]

    def _orders(self) -> str:
        layout = self.layout
        limits = {resource.RLIMIT_NOFILE: layout.limits.files, resource.RLIMIT_CORE: 0}
        if layout.max_file_size:
            limits[resource.RLIMIT_FSIZE] = layout.max_file_size
        env, workdir = {"PATH": host.PATH, **layout.env}, layout.workdir or HOME
        signals = int(signal.SIGPIPE), int(signal.SIGXFSZ)
        return self._data(marshal.dumps((list(layout.command), env, workdir, limits, signals)))

    def _files(self) -> list[str]:
        options = [*self._root, "--proc", "/proc", "--dev", "/dev"]
        if not self._has_node:
            options += ["--perms", "0555", "--ro-bind-data", self._data(_NO_NODE), f"{host.BIN}/node"]
        frozen = ["/", "/dev", *self._covered]
        for path in self._covered:
            options += ["--tmpfs", path]
        for path, size in self.layout.tmpfs.items():
            options += [*host.parent_of(path), "--perms", "1777", "--size", str(size), "--tmpfs", path]
        for bind in self.layout.binds:
            options += host.parent_of(bind.target)
            if bind.source is None:
                options += ["--tmpfs", bind.target]
                frozen.append(bind.target)
            else:
                options += [
                    "--bind-fd" if bind.mode == "rw" else "--ro-bind-fd",
                    self._source(bind.source),
                    bind.target,
                ]
        writable = {bind.target for bind in self.layout.binds if bind.mode == "rw"}
        return options + [word for path in frozen if path not in writable for word in ("--remount-ro", path)]

    def _source(self, source: Path) -> str:
        """bubblewrap checks that what it mounted is what this descriptor names, so a later swap is caught too."""
        try:
            descriptor = self._keep(os.open(source, os.O_PATH))
        except OSError as error:
            raise source_error(source, error) from error
        if os.readlink(f"/proc/self/fd/{descriptor}") != str(source):
            raise source_error(source)
        return descriptor

    def _namespace(self, pid: int, kind: str) -> str:
        path = f"/proc/self/fd/{self._keep(os.open(f'/proc/{pid}/ns/{kind}', os.O_RDONLY))}"
        if os.path.samefile(path, f"/proc/self/ns/{kind}"):
            raise UserError("the sandbox's door ended as soon as it started; run `orchestrator doctor`")
        return path

    def _data(self, data: bytes) -> str:
        descriptor = os.memfd_create("sandbox")
        with open(descriptor, "wb", closefd=False) as file:
            file.write(data)
            file.seek(0)
        return self._keep(descriptor)

    def _keep(self, descriptor: int) -> str:
        self.descriptors.append(descriptor)
        return str(descriptor)

"""The interface that every runtime implements.

A sandbox is two things that start and end together: the door, which owns a network namespace with only loopback, and
the program, which joins that namespace. A runtime gives each its stdio and knows nothing of what they say.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from orchestrator.config.manifest import Limits

PACKAGE = "/opt/package"
"""Where a sandbox finds its installed package."""
HOME = "/home/sandbox"

Toolchain = Literal["python", "node", "browser"]
Progress = Callable[[str], None]
OpenDoor = Callable[[asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]
"""Takes the door's stdout and stdin, and returns once the door is ready and has dropped its capabilities."""


@dataclass(frozen=True)
class Base:
    """A root filesystem that a runtime has ready."""

    image: str
    """What the runtime starts, and the audit log shows."""
    platform: str
    """Equal for two bases only if a package built on one runs on the other."""
    digest: str = ""
    """For an image: the reference that names exactly this content."""
    command: tuple[str, ...] = ()
    """For a toolchain that has its server built in: what starts it."""


@dataclass(frozen=True)
class Bind:
    """One mount. A later one lies over an earlier one."""

    target: str
    mode: Literal["ro", "rw", "hidden"]
    source: Path | None = None
    """The real path on the host. None when hidden."""
    is_dir: bool = True


@dataclass(frozen=True)
class Spec:
    id: str
    server: str
    base: Base
    command: Sequence[str]
    """Looked up on the sandbox's PATH. For an image with an entry point, the arguments that follow it."""
    env: Mapping[str, str] = field(default_factory=dict)
    limits: Limits = field(default_factory=Limits)
    binds: Sequence[Bind] = ()
    user: tuple[int, int] | None = None
    """The uid and gid. None is the daemon's, or 65534 under a root daemon."""
    workdir: str | None = None
    package: str | None = None
    """The digest of a stored tree, shown read-only at PACKAGE."""
    home: str | None = None
    """The name of a home that outlives the sandbox. With None the home is as short-lived as /tmp."""


@dataclass(frozen=True)
class Exit:
    code: int | None
    reason: str
    """Such as "exited with code 3", "out of memory", or the reason given to `stop`."""


class Output(Protocol):
    """Receives what the program writes, in chunks as they arrive."""

    def stdout(self, data: bytes) -> None: ...

    def stderr(self, data: bytes) -> None: ...


class Box(Protocol):
    """A running sandbox."""

    exited: asyncio.Future[Exit]
    """Done once all output has been delivered and nothing of the sandbox is left."""
    pid: int | None
    """A lasting process in the program's cgroup, as the daemon numbers it. None on another kernel."""

    def write(self, data: bytes) -> None:
        """Send to the program's stdin. Never blocks or raises."""

    def backlog(self) -> int:
        """The bytes written that the program has not taken yet."""

    def pause_reading(self) -> None:
        """Stop delivering stdout, so that the program blocks."""

    def resume_reading(self) -> None: ...

    async def stop(self, reason: str, grace: float = 2) -> None:
        """Close stdin, wait `grace` seconds, then kill. Returns when `exited` is done."""


class Runtime(Protocol):
    """Every method raises UserError, naming the cause and the fix, for what the person can put right."""

    name: str

    async def check(self) -> str:
        """One line that describes the runtime. Raises if it cannot enforce the hardening."""

    async def toolchain(self, name: Toolchain, progress: Progress) -> Base:
        """A base with `sh` and either `python3` and `uv`, or `node` and `npm`, on its PATH.

        `browser` is `node` with `chromium` and fonts.
        """

    async def image(self, reference: str, progress: Progress) -> Base:
        """A container image, pulled only if it is missing."""

    async def start(self, spec: Spec, open_door: OpenDoor, output: Output) -> Box:
        """Start the door, then the program. On failure nothing is left."""

    def staging(self) -> AbstractAsyncContextManager[Path]:
        """An empty folder that a sandbox with the default user can write through a Bind, removed afterwards."""

    async def store(self, tree: Path) -> str:
        """Take a folder inside a staging folder as a package, and return the digest of its content."""

    def has(self, package: str) -> bool:
        """Whether the package with this digest is stored."""

    async def reap(self) -> None:
        """End and remove every sandbox of this home, such as those that a killed daemon left."""

    async def close(self) -> None: ...

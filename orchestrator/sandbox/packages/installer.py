"""Installs each server's source once, and remembers the result."""

import asyncio
import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from orchestrator.audit.records import Record
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, write_atomically
from orchestrator.config.pin import Pin
from orchestrator.config.server import Server
from orchestrator.sandbox.packages import certificates, local
from orchestrator.sandbox.packages.phases import Phases
from orchestrator.sandbox.packages.recipe import read_recipe, toolchain_of
from orchestrator.sandbox.packages.workshop import Workshop
from orchestrator.sandbox.runtime import Base, Progress, Runtime, Toolchain

MAX_INSTALLS = 3
"""At once. Each may take gigabytes of memory, and more of them only share the same network and disk."""
_LAYOUT = 1
"""Part of every receipt's name. Raise it when the layout of an installed tree changes."""


@dataclass(frozen=True)
class Installed:
    pin: Pin
    base: Base
    package: str | None
    command: list[str]
    """The manifest's `args` follow it."""
    env: dict[str, str]
    """The manifest's `env` lies over it."""


class _Receipt(msgspec.Struct, frozen=True):
    """What installing a pin gave on one platform."""

    pin: Pin
    package: str
    command: list[str]
    env: dict[str, str]
    certificates: str


@dataclass
class _Shared:
    """An install under way, which is cancelled when the last caller leaves."""

    task: asyncio.Task[Installed]
    listeners: list[Progress]


def covers(pin: Pin, server: Server) -> bool:
    """Whether the pin still describes the manifest's source, install settings and, for file://, content."""
    try:
        wanted = _unresolved(server)
    except UserError:
        return False
    return (pin.source, pin.install, pin.content) == (wanted.source, wanted.install, wanted.content)


def _unresolved(server: Server) -> Pin:
    source, install = server.manifest.source, server.manifest.install
    settings = {
        "command": (install.command,) if install.command else (),
        "also": install.also,
        "network": tuple(map(str, install.network.allow)),
    }
    settings = {name: values for name, values in settings.items() if values}
    if source.kind == "builtin":  # Its folder has a lock file, so its content pins its packages too.
        return Pin(str(source), settings, content=local.digest(server))
    if source.kind != "file":
        return Pin(str(source), settings)
    return Pin(f"file://{Path(source.target).name}", settings, content=local.digest(server))


def _digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(parts, order="sorted")).hexdigest()


class Installer:
    def __init__(self, runtime: Runtime, home: Home, record: Callable[[Record], None]) -> None:
        self._runtime = runtime
        self._record = record
        self._receipts = home.state / "installed"
        self._slots = asyncio.Semaphore(MAX_INSTALLS)
        self._running: dict[str, _Shared] = {}
        self._default_indexes: dict[Toolchain, str] = {}

    async def ensure(self, server: Server, pin: Pin | None, progress: Progress) -> Installed:
        """Install exactly `pin`, or resolve afresh without one. What is already installed needs no network."""
        wanted = await asyncio.to_thread(_unresolved, server)
        if pin and (pin.source, pin.install, pin.content) != (wanted.source, wanted.install, wanted.content):
            raise UserError(f"{server.name} has changed since it was locked. Lock it again: orchestrator lock")
        key = _digest(pin or wanted)
        shared = self._running.get(key)
        if shared is None:
            shared = self._running[key] = self._share(server, pin or wanted, locked=pin is not None)
        shared.listeners.append(progress)
        try:
            return await asyncio.shield(shared.task)
        finally:
            shared.listeners.remove(progress)
            if not shared.listeners:
                del self._running[key]
                if shared.task.cancel():
                    await asyncio.wait([shared.task])

    def _share(self, server: Server, pin: Pin, locked: bool) -> _Shared:
        listeners: list[Progress] = []

        def progress(line: str) -> None:
            for listener in listeners:
                listener(line)

        get = {"docker": self._image, "builtin": self._browser}.get(server.manifest.source.kind, self._package)
        return _Shared(asyncio.create_task(get(server, pin, locked, progress)), listeners)

    async def _image(self, server: Server, pin: Pin, locked: bool, progress: Progress) -> Installed:
        install = server.manifest.install
        if install.also:
            raise UserError(f"{server.file}: nothing can be added to an image. Remove install.also")
        if locked and not pin.image:
            raise UserError(f"The lock names no image for {server.name}. Lock it again: orchestrator lock")
        base = await self._runtime.image(pin.image or server.manifest.source.target, progress)
        pin = msgspec.structs.replace(pin, image=pin.image or base.digest or base.image)
        return await self._with_certificates(
            Installed(pin, base, None, [install.command] if install.command else [], {})
        )

    async def _browser(self, server: Server, pin: Pin, locked: bool, progress: Progress) -> Installed:
        """An engine builds it into an image. Elsewhere it is a Node package, which uses the host's Chromium."""
        if pin.install:
            raise UserError(f"{server.file}: nothing can be added to the browser. Remove `install`")
        base = await self._runtime.toolchain("browser", progress)
        if base.command:
            return await self._with_certificates(Installed(pin, base, None, list(base.command), {}))
        modules = msgspec.json.decode((local.location(server) / "package-lock.json").read_bytes())["packages"]
        installed = await self._package(server, msgspec.structs.replace(pin, node_modules=modules), True, progress)
        return replace(installed, pin=pin, base=base)

    async def _with_certificates(self, installed: Installed) -> Installed:
        if not await asyncio.to_thread(certificates.named):
            return installed
        async with self._runtime.staging() as staging:
            (tree := staging / "tree").mkdir()
            local.write(tree / certificates.NAME, await asyncio.to_thread(certificates.bundle))
            tree.chmod(0o755)
            return replace(installed, package=await self._runtime.store(tree), env=dict(certificates.ENVIRONMENT))

    async def _package(self, server: Server, pin: Pin, locked: bool, progress: Progress) -> Installed:
        toolchain = toolchain_of(server)
        base = await self._runtime.toolchain(toolchain, progress)
        bundle = await asyncio.to_thread(certificates.bundle)
        trusted = _digest(bundle)
        receipt = self._recall(pin, base) if locked else None
        if receipt is None or receipt.certificates != trusted:
            async with self._slots, self._runtime.staging() as staging:
                workshop = Workshop(self._runtime, self._record, server, toolchain, base, staging, progress)
                await asyncio.to_thread(workshop.furnish, bundle)
                if receipt:
                    await workshop.copy_with_new_certificates(receipt.package)
                    pinned, command, env = receipt.pin, receipt.command, receipt.env
                else:
                    pinned, command, env = await self._install(workshop, pin, locked)
                receipt = _Receipt(pinned, await self._runtime.store(workshop.tree), command, env, trusted)
            await asyncio.to_thread(self._remember, receipt, base, [pinned, pin] if locked else [pinned])
        return Installed(receipt.pin, base, receipt.package, receipt.command, certificates.ENVIRONMENT | receipt.env)

    async def _install(self, workshop: Workshop, pin: Pin, locked: bool) -> tuple[Pin, list[str], dict[str, str]]:
        server = workshop.server
        if pin.content and await asyncio.to_thread(local.digest, server, workshop.source) != pin.content:
            raise UserError(f"The files of {server.name} changed while they were being installed. Try again")
        recipe = await asyncio.to_thread(read_recipe, server, workshop.toolchain, workshop.source)
        return await Phases(workshop, recipe, self._default_indexes).install(pin, locked)

    def _path(self, pin: Pin, base: Base) -> Path:
        return self._receipts / f"{_digest(_LAYOUT, self._runtime.name, base.platform, pin)}.json"

    def _recall(self, pin: Pin, base: Base) -> _Receipt | None:
        try:
            receipt = msgspec.json.decode(self._path(pin, base).read_bytes(), type=_Receipt)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        return receipt if self._runtime.has(receipt.package) else None

    def _remember(self, receipt: _Receipt, base: Base, pins: list[Pin]) -> None:
        self._receipts.mkdir(mode=0o700, parents=True, exist_ok=True)
        for pin in pins:
            write_atomically(self._path(pin, base), msgspec.json.encode(receipt))

"""The configured servers: installed, locked and started, and kept in step with the files that describe them."""

import asyncio
import contextlib
import logging
import os
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path

from orchestrator.config import bindings, loader, secrets
from orchestrator.config.errors import UserError
from orchestrator.config.loader import Config
from orchestrator.config.pin import Pin
from orchestrator.config.server import Server
from orchestrator.config.settings import Settings
from orchestrator.gateway import learning
from orchestrator.gateway.catalog import Catalog, Terms
from orchestrator.gateway.ephemeral.hosts import Hosts
from orchestrator.gateway.ephemeral.spares import Spares
from orchestrator.gateway.host import Host
from orchestrator.gateway.instance import Instance, Observer
from orchestrator.gateway.pins import Pins
from orchestrator.gateway.pool import Key, Pool, key_for, place_of
from orchestrator.gateway.serverlog import ServerLog
from orchestrator.gateway.session import Session
from orchestrator.gateway.tasks import spawn
from orchestrator.protocol import eras
from orchestrator.sandbox.packages.installer import Installed, Installer

PREPARED_AT_ONCE = 4
NOBODY = 65534
EVERYTHING = frozenset({"tools", "prompts", "resources"})
_APPLIED_IN_PLACE = {"network", "tools", "prefix", "tasks"}
"""The keys of a manifest that can change under a running sandbox."""


class Fleet:
    def __init__(self, host: Host, settings: Settings, config: Config, observer: Observer) -> None:
        self.host, self.settings, self.config, self._observer = host, settings, config, observer
        self.pins = Pins(host.home)
        self.pins.match(config.servers)
        self.pool = Pool(settings, host.recorder, self._launch)
        self.spares = Spares(self.pool, lambda name: self.config.servers.get(name), settings.idle_timeout)
        self.learning: list[str] = []
        """The servers that `config` opens the public web to, which their files do not."""
        self._written = config
        self.preparing: dict[str, asyncio.Task[None]] = {}
        self.problems: dict[str, str] = {}
        """Why a server could not be made ready."""
        self.file_problems: list[str] = []
        """Why the lock or the secrets could not be read again."""
        self.on_change: Callable[[frozenset[str]], None] = lambda kinds: None
        self.on_progress: set[Callable[[str], None]] = set()
        self._installer = Installer(host.runtime, host.home, host.recorder.append)
        self._catalogs: dict[tuple[str | None, bool], Catalog] = {}
        self._logs: dict[str, ServerLog] = {}
        self._turns = asyncio.Semaphore(PREPARED_AT_ONCE)
        self._reloading = asyncio.Lock()

    def catalog(self, session: Session) -> Catalog:
        key = session.profile, session.search
        if key not in self._catalogs:
            profiles = self.settings.profile, session.profile
            self._catalogs[key] = Catalog(self.config, self.pins, profiles, search=session.search)
        return self._catalogs[key]

    def log(self, name: str) -> ServerLog:
        return self._logs.get(name) or self._logs.setdefault(
            name, ServerLog(self.host.home.logs, name, self.host.recorder)
        )

    def changed(self, kinds: frozenset[str] = EVERYTHING) -> None:
        self._catalogs.clear()
        self.on_change(kinds)

    def prepare(self, name: str, *, only_if_unlocked: bool = False) -> None:
        """Install a server, lock it if the profile allows, and see it start. `preparing` and `problems` tell how."""
        if name not in self.preparing and not (only_if_unlocked and self.pins.entry(name)):
            self.preparing[name] = spawn(self._prepare(name))

    async def lock(self, name: str, *, afresh: bool) -> None:
        """Lock a server at the person's request, whatever the profile. `afresh` resolves its versions again."""
        await self._cancel_preparing(name)
        server, before = self.config.server(name), self.pins.entry(name)
        if before is not None and not afresh:
            return
        async with self._turns:
            await self._trial(server, None)
        self.problems.pop(name, None)
        await self.pool.stop(lambda key: key.server == name, "it was updated", drain=True, keep=True)
        if self.settings.workspace or not server.needs_workspace:
            self.spares.fill_soon(place_of(server, Session(self.settings.workspace)))

    async def restart(self, name: str) -> None:
        await self._cancel_preparing(name)
        await self.pool.stop(lambda key: key.server == name, "restarted", keep=True)
        self.prepare(name)

    async def reload(self) -> None:
        """Apply what has changed in the home. Whatever is broken stays as it last was."""
        async with self._reloading:
            before, recorder = self.config, self.host.recorder
            old_pins = {name: self._pin(name) for name in before.servers}
            old_secrets = recorder.secrets
            config = await asyncio.to_thread(loader.load, self.host.home, self._written)
            self.config = self._written = self._with_profiles_in_use(config, before)
            if self.learning:
                self.config = learning.opened(
                    config, self.learning, self.settings.profile, bindings.read(self.host.home)
                )
            was_unreadable = bool(self.file_problems)
            lock_changed = self._reread_files()
            mended = set(self.problems) if was_unreadable and not self.file_problems else set()
            if self.pins.match(self.config.servers) or lock_changed or not _same(before, self.config):
                recorder.event("reload", None, "the configuration has changed")
                self.changed()
            for key, problem in self.config.problems.items():
                if before.problems.get(key) != problem:
                    recorder.event("broken-file", None, problem, notice=True)
            rotated = {
                name
                for name in {*old_secrets, *recorder.secrets}
                if old_secrets.get(name) != recorder.secrets.get(name)
            }
            for name in before.servers.keys() | self.config.servers.keys():
                old, new = before.servers.get(name), self.config.servers.get(name)
                replaced = old_pins.get(name) != self._pin(name) or bool(new and new.secret_names & rotated)
                await self._apply(name, old, new, replaced or name in mended)

    async def close(self) -> None:
        for name in list(self.preparing):
            await self._cancel_preparing(name)
        await self.pool.close()
        self.spares.close()

    def _pin(self, name: str) -> Pin | None:
        entry = self.pins.entry(name)
        return entry.pin if entry else None

    def _with_profiles_in_use(self, config: Config, before: Config) -> Config:
        """A profile whose file was deleted stays until the daemon stops, since sessions may be held to it."""
        kept = {name: profile for name, profile in before.profiles.items() if name not in config.profiles}
        if self.settings.profile in kept:
            config.problems["profile", self.settings.profile] = (
                f"the profile {self.settings.profile!r} is in use and its file is gone; its last version stays in force"
            )
        config.profiles.update(kept)
        return config

    def _reread_files(self) -> bool:
        self.file_problems, lock_changed = [], False
        try:
            if (now := secrets.read(self.host.home)) != self.host.recorder.secrets:
                self.host.recorder.set_secrets(now)
            lock_changed = self.pins.reread()
        except UserError as error:
            self.file_problems.append(str(error))
        return lock_changed

    async def _apply(self, name: str, old: Server | None, new: Server | None, replaced: bool) -> None:
        if old == new and not replaced:
            return
        for instance in self.pool.all_instances():
            if new is not None and instance.server.name == name:
                instance.link.set_network(new)
        in_place = old is not None and new is not None and not replaced and _differences(old, new) <= _APPLIED_IN_PLACE
        if in_place and name not in self.problems:
            return
        await self._cancel_preparing(name)
        self.problems.pop(name, None)
        if new is None:
            await self.pool.stop(lambda key: key.server == name, "its manifest was removed")
            return
        # What a mount gave is taken back at once. For anything else the calls in flight may finish.
        drain = old is not None and old.manifest.mounts == new.manifest.mounts
        await self.pool.stop(lambda key: key.server == name, "its configuration changed", drain=drain, keep=True)
        self.prepare(name)

    async def _cancel_preparing(self, name: str) -> None:
        if task := self.preparing.pop(name, None):
            task.cancel()
            await asyncio.wait([task])

    async def _prepare(self, name: str) -> None:
        try:
            async with self._turns:
                await self._make_ready(self.config.server(name))
            self.problems.pop(name, None)
        except (UserError, OSError) as error:
            self.problems[name] = str(error)
        finally:
            if self.preparing.get(name) is asyncio.current_task():
                del self.preparing[name]

    async def _make_ready(self, server: Server) -> None:
        workspace = self.settings.workspace
        self._check(server, workspace or Path(tempfile.gettempdir()))
        if server.manifest.lifetime == "task" and (workspace or not server.needs_workspace):
            await self._warm(server, place_of(server, Session(workspace)))
            return
        if server.manifest.lifetime != "shared" or (server.needs_workspace and workspace is None):
            await self._trial(server, self._required_pin(server))
            return
        try:
            await self.pool.get(key_for(server, Session(workspace)))
        except UserError:
            if server.needs_workspace and self.pins.entry(server.name) is None:
                with contextlib.suppress(UserError):  # It may well work in the workspaces that clients bring.
                    await self._trial(server, self._required_pin(server))
            raise

    async def _warm(self, server: Server, place: Key) -> None:
        """A spare shows as well as a trial does that a locked server starts."""
        was_locked = self._required_pin(server) is not None
        if not was_locked:
            await self._trial(server, None)
        self.spares.forgive(server.name)
        spares = self.spares.fill(place)
        if starting := [slot.starting for slot in spares if slot.starting]:
            await asyncio.wait(starting)
        if was_locked and not any(slot.instance for slot in spares):
            await self._trial(server, self._required_pin(server))

    def _check(self, server: Server, workspace: Path) -> None:
        """What can be seen to be wrong before anything is downloaded."""
        manifest = server.manifest
        for text in (*manifest.env.values(), *manifest.headers.values()):
            server.expand(text, workspace, self.host.recorder.secrets)

    async def _trial(self, server: Server, pin: Pin | None) -> None:
        """Start a server only to see what it offers. One that needs a workspace is first given an empty one."""
        try:
            async with _empty_workspace(server) as workspace:
                instance = await self._start(server, pin, workspace)
                await instance.stop("it was started only to list its tools")
        except UserError:
            if not server.needs_workspace or self.settings.workspace is None:
                raise
            instance = await self._start(server, pin, self.settings.workspace)
            await instance.stop("it was started only to list its tools")

    def _required_pin(self, server: Server) -> Pin | None:
        pin = self._pin(server.name)
        if pin is None and not self._terms(server).may_lock:
            raise UserError(
                f"{server.name} is not locked, or has changed since, and the profile {self._terms(server).name} "
                f"requires the lock. Run: orchestrator lock {server.name}"
            )
        return pin

    def _terms(self, server: Server) -> Terms:
        return Terms.of(server, self.config, [self.settings.profile])

    async def _launch(self, name: str, workspace: Path | None, hosts: Hosts) -> Instance:
        server = self.config.server(name)
        instance = await self._start(server, self._required_pin(server), workspace, hosts)
        instance.link.set_network(self.config.servers.get(name, server))
        self.problems.pop(name, None)
        return instance

    async def _start(self, server: Server, pin: Pin | None, workspace: Path | None, hosts: Hosts = None) -> Instance:
        installed = None
        if server.manifest.source.kind != "remote":
            await self.host.ready()
            installed = await self._installer.ensure(server, pin, lambda line: self._progress(server.name, line))
        entry = self.pins.entry(server.name) if pin else None
        era = server.manifest.protocol
        if era == "auto" and entry is not None and entry.offer.protocol != eras.MODERN:
            era = "legacy"
        instance = await self._greeted(server, installed, workspace, era, hosts)
        try:
            self.observe(instance, installed.pin if installed else Pin(str(server.manifest.source)))
        except BaseException:
            await instance.stop("it could not be locked", grace=0)
            raise
        return instance

    async def _greeted(
        self, server: Server, installed: Installed | None, workspace: Path | None, era: str, hosts: Hosts
    ) -> Instance:
        terms = self._terms(server)
        instance = Instance(self.host, server, workspace, self.log(server.name), self._observer, hosts)
        try:
            await instance.start(installed, era, sampling=terms.sampling, root_allowed=terms.root_allowed)
        except UserError:
            if era == "auto" and instance.died_on_probe:  # Some legacy servers exit on anything but `initialize`.
                return await self._greeted(server, installed, workspace, "legacy", hosts)
            raise
        return instance

    def observe(self, instance: Instance, pin: Pin | None = None) -> bool:
        """Take in what an instance offers. True if that has changed anything."""
        name = instance.server.name
        pin = pin or self._pin(name)
        if pin is None or not self.pins.observe(instance.server, pin, instance.offer):
            return False
        if changes := self.pins.changes(name):
            tools = ", ".join(change.tool for change in changes[:10])
            detail = f"withheld until reviewed with `orchestrator review`: {tools}"
            self.host.recorder.event("withheld", name, detail)
        self.changed()
        return True

    def _progress(self, name: str, line: str) -> None:
        line = f"{name}: {self.host.recorder.redactor.log_text(line, 300)}"
        logging.getLogger("orchestrator").info("%s", line)
        for listener in self.on_progress:
            listener(line)


def _same(one: Config, other: Config) -> bool:
    return one.servers == other.servers and one.profiles == other.profiles


def _differences(old: Server, new: Server) -> set[str]:
    return {key for key, value in old.manifest if getattr(new.manifest, key) != value}


@contextlib.asynccontextmanager
async def _empty_workspace(server: Server) -> AsyncIterator[Path | None]:
    """An empty git repository, which suits servers for files and for git alike."""
    if not server.needs_workspace:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="orchestrator-empty-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        for part in ("objects", "refs/heads"):
            (folder / ".git" / part).mkdir(parents=True)
        (folder / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
        if os.geteuid() == 0:
            for path in (folder, *folder.rglob("*")):
                os.chown(path, NOBODY, NOBODY)
        yield folder

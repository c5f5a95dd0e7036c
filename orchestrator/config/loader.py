"""Everything that a home's folders configure, read as one consistent whole."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

from orchestrator.config.document import Document, Place, nearest
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, shipped
from orchestrator.config.manifest import Manifest
from orchestrator.config.network import Network
from orchestrator.config.profile import Profile
from orchestrator.config.secrets import NAME
from orchestrator.config.server import VARIABLE, Server

MAX_NAME = 48
RESERVED = "orchestrator"
"""The prefix of the gateway's own tools."""

T = TypeVar("T")


@dataclass(frozen=True)
class Config:
    servers: dict[str, Server] = field(default_factory=dict)
    profiles: dict[str, Profile] = field(default_factory=dict)
    problems: dict[tuple[str, str], str] = field(default_factory=dict)
    """By kind ("server", "profile" or "network") and name: why the file is not in force."""

    def profile(self, name: str) -> Profile:
        if name in self.profiles:
            return self.profiles[name]
        unknown = f"There is no profile {name!r}; {nearest(name, self.profiles)}"
        raise UserError(self.problems.get(("profile", name), unknown))

    def server(self, name: str) -> Server:
        if name in self.servers:
            return self.servers[name]
        unknown = f"There is no server {name!r}; {nearest(name, self.servers)}"
        raise UserError(self.problems.get(("server", name), unknown))


def load(home: Home, last: Config | None = None) -> Config:
    """Read every file. Where one is broken, its last good version stays and the problem is noted."""
    last = last or Config()
    problems: dict[tuple[str, str], str] = {}
    networks = _Folder("network", home.networks, shipped("networks"), _network)
    profiles = _Folder("profile", home.profiles, shipped("profiles"), _profile)
    servers = _Folder[Server]("server", home.servers, None, lambda document, _: _server(document, networks, profiles))
    networks.all({}, problems)
    found = Config(servers.all(last.servers, problems), profiles.all(last.profiles, problems), problems)
    _refuse_shared_prefixes(found, last)
    return found


def files(folder: Path) -> Iterator[Path]:
    """The YAML files in a folder, without editors' and macOS's hidden companions."""
    for file in sorted(folder.glob("[!.#~]*")):
        if file.suffix.lower() in (".yaml", ".yml"):
            yield file


class _Folder(Generic[T]):
    """Named files of one kind, which can refer to each other. The user's lie over the built-in ones."""

    def __init__(self, kind: str, own: Path, built_in: Path | None, build: Callable[[Document, "_Folder[T]"], T]):
        self._kind, self._build = kind, build
        self._built_in = {file.stem: file for file in files(built_in)} if built_in else {}
        self._files: dict[str, list[Path]] = {}
        for file in files(own):
            self._files.setdefault(file.stem, []).append(file)
        self._names = sorted({*self._built_in, *self._files})
        self._read: dict[Path, T] = {}
        self._reading: set[Path] = set()

    def all(self, last: dict[str, T], problems: dict[tuple[str, str], str]) -> dict[str, T]:
        found = {}
        for name in self._names:
            try:
                found[name] = self._get(self._file(name))
            except UserError as error:
                problems[self._kind, name] = str(error)
                if name in last:
                    found[name] = last[name]
        return found

    def referred(self, name: str, document: Document, place: Place) -> T:
        """What a document names. A file that extends its own name extends the built-in one."""
        if name not in self._names:
            raise document.error(place, f"there is no {self._kind} {name!r}; {nearest(name, self._names)}")
        file = self._file(name)
        file = self._built_in.get(name, file) if file == document.file else file
        if file in self._reading:
            raise document.error(place, f"the {self._kind} {name!r} extends itself, directly or through others")
        return self._get(file)

    def _file(self, name: str) -> Path:
        first, *others = self._files.get(name) or [self._built_in[name]]
        if others:
            raise UserError(f"{first} and {others[0].name} are both the {self._kind} {name!r}; keep one")
        if not NAME.fullmatch(name) or len(name) > MAX_NAME:
            raise UserError(
                f"{first}: the file's name is the {self._kind}'s name; "
                f"use up to {MAX_NAME} letters and digits, with single - or _ between them"
            )
        return first

    def _get(self, file: Path) -> T:
        if file not in self._read:
            self._reading.add(file)
            try:
                self._read[file] = self._build(Document(file), self)
            finally:
                self._reading.discard(file)
        return self._read[file]


def _folded(network: Network, networks: _Folder[Network], document: Document, place: Place) -> Network:
    if network.extends is None:
        return network
    return Network(allow=network.allow + networks.referred(network.extends, document, place).allow)


def _network(document: Document, networks: _Folder[Network]) -> Network:
    return _folded(document.read(Network), networks, document, ("extends",))


def _profile(document: Document, profiles: _Folder[Profile]) -> Profile:
    profile = document.read(Profile).model_copy(update={"name": document.file.stem})
    if profile.extends is not None:
        return profile.inherit(profiles.referred(profile.extends, document, ("extends",)))
    if document.file.parent != shipped("profiles"):
        raise document.error((), "a profile starts from another; add `extends: dev`, `test` or `prod`")
    return profile


def _server(document: Document, networks: _Folder[Network], profiles: _Folder[Profile]) -> Server:
    manifest = document.read(Manifest)
    _check_variables(manifest, document)
    if manifest.profile is not None:
        profiles.referred(manifest.profile, document, ("profile",))
    if manifest.source.kind == "remote":
        for key in ("args", "env", "mounts", "http"):
            if getattr(manifest, key):
                raise document.error((key,), f"a remote server runs elsewhere, so it cannot have {key}")
    building = _folded(manifest.install.network, networks, document, ("install", "network"))
    folded = {
        "network": _folded(manifest.network, networks, document, ("network",)),
        "install": manifest.install.model_copy(update={"network": building}),
    }
    server = Server(document.file.stem, document.file, manifest.model_copy(update=folded))
    if RESERVED in (server.name.lower(), server.prefix.lower()):
        raise document.error(("prefix",), f"{RESERVED!r} is the gateway's own name; choose another")
    return server


def _check_variables(manifest: Manifest, document: Document) -> None:
    texts: dict[Place, str] = {
        **{("args", index): text for index, text in enumerate(manifest.args)},
        **{("mounts", index): mount.path for index, mount in enumerate(manifest.mounts)},
        **{("env", key): text for key, text in manifest.env.items()},
        **{("headers", key): text for key, text in manifest.headers.items()},
    }
    for place, text in texts.items():
        if "\0" in text:
            raise document.error(place, "a value cannot hold a NUL character")
        for escaped, name in VARIABLE.findall(text):
            if escaped or name == "workspace":
                continue
            if not (name.startswith("secret:") and NAME.fullmatch(name.removeprefix("secret:"))):
                raise document.error(
                    place,
                    f"${{{name}}} is not known. Use ${{workspace}} or ${{secret:NAME}}, or write $${{ for a plain ${{; "
                    "nothing is taken from the host's environment",
                )
            if place[0] in ("args", "mounts"):
                raise document.error(place, "other programs can read a server's arguments; pass a secret in `env`")


def _refuse_shared_prefixes(config: Config, last: Config) -> None:
    """Whoever had a prefix keeps it, so that a new server cannot take over another's names."""

    def newcomer(server: Server) -> tuple[bool, bool]:
        before = last.servers.get(server.name)
        return before is None or before.prefix != server.prefix, server.prefix != server.name

    owners: dict[str, str] = {}
    for server in sorted(config.servers.values(), key=newcomer):
        if server.prefix and owners.setdefault(server.prefix, server.name) != server.name:
            taken = f"the prefix {server.prefix!r} is already {owners[server.prefix]}'s; choose another with `prefix:`"
            config.problems["server", server.name] = f"{server.file}: {taken}"
            del config.servers[server.name]
            if (before := last.servers.get(server.name)) and owners.get(before.prefix, before.name) == before.name:
                config.servers[server.name] = before

"""Turns entries into manifests, and remembers where each came from."""

import copy
import hashlib
import itertools
import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import msgspec
import re2
import yaml

from orchestrator.adopt import catalog, launchers, mounts, sealing, tokens
from orchestrator.adopt.draft import WORKSPACE, Draft, Refused, Skipped, Table, name_for, valid_name
from orchestrator.adopt.formats import Entry
from orchestrator.config import loader, secrets
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, write_atomically
from orchestrator.config.source import Source

MAX_ENTRY = 256 << 10
"""Bytes. An entry is a few lines, or some kilobytes with a key in it."""
_OF_THE_HOST = re2.compile(
    r"(?i)PATH|HOME|USERPROFILE|(LOCAL)?APPDATA|SYSTEMROOT|TMPDIR|PYTHON(PATH|HOME)|NODE_PATH|VIRTUAL_ENV|(HTTPS?|ALL|NO)_PROXY"
)
_INDEX = re2.compile(r"(?i)UV_(DEFAULT_|EXTRA_)?INDEX(_URL)?|PIP_(EXTRA_)?INDEX_URL|NPM_CONFIG_REGISTRY")


class Origin(msgspec.Struct):
    server: str
    file: str
    place: tuple[str, ...]
    entry: str
    """The digest of the entry."""
    unfinished: str | None = None
    """The digest of the manifest, if it was written with something left to do."""


@dataclass
class Outcome:
    entry: str
    file: str
    status: Literal["imported", "unchanged", "skipped", "refused"]
    server: str | None = None
    source: str | None = None
    reason: str | None = None
    notes: list[str] = field(default_factory=list)
    todo: list[str] = field(default_factory=list)
    manifest: str | None = None


def digest(value: Any) -> str:
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True, default=str).encode()
    return hashlib.sha256(data).hexdigest()


def origins(home: Home) -> list[Origin]:
    try:
        return msgspec.json.decode((home.state / "imports.json").read_bytes(), type=list[Origin])
    except (FileNotFoundError, msgspec.DecodeError):
        return []


def save_origins(home: Home, found: list[Origin]) -> None:
    write_atomically(home.state / "imports.json", msgspec.json.encode(found))


def manifest_files(home: Home) -> dict[str, Path]:
    """By name in lower case, which is all that some file systems tell apart."""
    return {file.stem.lower(): file for file in loader.files(home.servers)}


def create(home: Home, name: str, text: str) -> Path:
    """A manifest that appears whole, and never in place of another."""
    file, temporary = home.servers / f"{name}.yaml", home.servers / f".{name}.{os.urandom(6).hex()}"
    write_atomically(temporary, text.encode(), 0o644)
    try:
        os.link(temporary, file)
    finally:
        temporary.unlink()
    return file


class Importer:
    def __init__(self, home: Home, *, dry_run: bool) -> None:
        self._home, self._dry_run = home, dry_run
        self._texts = {name: file.read_bytes() for name, file in manifest_files(home).items()}
        self._secrets = secrets.read(home)
        self._origins = {(each.file, each.place): each for each in origins(home) if each.server in self._texts}
        self._recorded = dict(self._origins)

    def take(self, entry: Entry) -> Outcome:
        try:
            return self._take(entry)
        except Skipped as reason:
            return Outcome(entry.name, str(entry.file), "skipped", reason=str(reason))
        except (UserError, OSError, ValueError, RecursionError) as reason:
            return Outcome(entry.name, str(entry.file), "refused", reason=str(reason))

    def close(self) -> None:
        if not self._dry_run and self._origins != self._recorded:
            save_origins(self._home, list(self._origins.values()))

    def _take(self, entry: Entry) -> Outcome:
        if len(json.dumps(entry.data, default=str)) > MAX_ENTRY:
            raise Refused(f"it is larger than {MAX_ENTRY >> 10} KiB")
        key = str(entry.file.resolve()), entry.place
        origin = self._origins.get(key)
        if origin and origin.entry == digest(entry.data):
            return Outcome(entry.name, str(entry.file), "unchanged", origin.server)
        draft = _completed(entry, self._home)
        sealed = self._named(valid_name(entry.name, name_for(sealing.source_of(draft))), draft)
        is_new = sealed.name not in self._texts
        if origin and is_new:
            given = sealing.seal(origin.server, copy.deepcopy(draft)).secrets
            if rotated := [key for key, value in given.items() if value and self._secrets.get(key, value) != value]:
                raise Refused(f"its secret has changed; give the new one to `orchestrator secret set {rotated[0]}`")
            raise Refused(
                f"it has changed since it became {origin.server}; edit that manifest, or `remove` it and import again"
            )
        if is_new:
            self._write(entry, draft, sealed)
        text = self._texts[sealed.name]
        self._origins[key] = Origin(sealed.name, *key, digest(entry.data), digest(text) if draft.todo else None)
        missing = [name for name in sealed.secrets if name not in self._secrets]
        stored = [f"the secret {name} is kept in the store" for name, value in sealed.secrets.items() if value]
        todo = draft.todo + [f"run `orchestrator secret set {name}`" for name in missing]
        status: Any = "imported" if is_new else "unchanged"
        source = sealed.manifest["source"]
        return Outcome(
            entry.name,
            str(entry.file),
            status,
            sealed.name,
            source,
            None,
            draft.notes + stored,
            todo,
            text.decode(errors="replace"),
        )

    def _named(self, wanted: str, draft: Draft) -> sealing.Sealed:
        """Under the first name that is free, or that already is this very server."""
        for name in itertools.chain([wanted], (f"{wanted}-{number}" for number in itertools.count(2))):
            sealed = sealing.seal(name, copy.deepcopy(draft))
            clashes = any(value and self._secrets.get(key, value) != value for key, value in sealed.secrets.items())
            if not clashes and (name not in self._texts or _parsed(self._texts[name]) == sealed.manifest):
                break
        return sealed

    def _write(self, entry: Entry, draft: Draft, sealed: sealing.Sealed) -> None:
        comments = [f"Imported from {entry.file.name}.", *(f"Note: {note}." for note in draft.notes)]
        text = sealing.render(sealed.manifest, comments + [f"To do: {each}." for each in draft.todo])
        sealing.checked(sealed.name, text, self._home)
        new = {name: value for name, value in sealed.secrets.items() if value and name not in self._secrets}
        if not self._dry_run:
            self._home.create()
            for name, value in new.items():
                secrets.change(self._home, name, value)
            create(self._home, sealed.name, text)
        self._secrets |= new
        self._texts[sealed.name] = text.encode()


def _parsed(text: bytes) -> Any:
    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:
        return None


def _completed(entry: Entry, home: Home) -> Draft:
    draft = entry.draft()
    source = sealing.source_of(draft)
    if source.kind == "remote":
        draft.env = {}
        if not draft.headers:
            draft.notes.append("if it wants you to sign in, run `orchestrator login` with its name")
        return draft
    if source.kind != "docker":
        if any(map(_INDEX.fullmatch, draft.env)):
            raise Refused(launchers.OWN_INDEX)
        if dropped := list(filter(_OF_THE_HOST.fullmatch, draft.env)):
            draft.notes.append(f"a sandbox has its own {', '.join(dropped)}")
            draft.env = {key: value for key, value in draft.env.items() if key not in dropped}
    name = catalog.name_of(source)
    sealing.move_secret_options(draft, source)
    mounts.propose(draft, name, home, is_published=entry.is_published)
    if name:
        _as_reviewed(draft, source, catalog.manifests()[name], name)
    if draft.allow or draft.rest.get("network"):
        draft.notes.append(f"it may reach {', '.join(draft.allow) or 'the network ' + str(draft.rest['network'])}")
    elif not (name or draft.offline):
        named = f"; its settings name {', '.join(hosts)}" if (hosts := _named_hosts(draft)) else ""
        has_key = bool(draft.hidden) or any(tokens.is_secret(key, value) for key, value in draft.env.items())
        # A server with a credential is of no use without its service.
        (draft.todo if has_key else draft.notes).append(
            f"it has no network until you list its hosts in `network.allow`{named}"
        )
    if "playwright" in source.target or "puppeteer" in source.target:
        draft.todo.append("its sandbox has no browser; use `orchestrator add browser` in its place")
    draft.notes, draft.todo = list(dict.fromkeys(draft.notes)), list(dict.fromkeys(draft.todo))
    return draft


def _named_hosts(draft: Draft) -> list[str]:
    values = (*draft.args, *draft.env.values(), *filter(None, draft.hidden.values()))
    found = (re2.match(r"[a-z+]+://(?:.*@)?([\w.-]+(?::\d+)?)(?:[/?]|$)", value) for value in values)
    return sorted({each[1] for each in found if each and not tokens.holds_one(each[1])})


def _as_reviewed(draft: Draft, source: Source, reviewed: Table, name: str) -> None:
    """What a well-known server needs in a sandbox and its entry had no reason to say."""
    if not (draft.offline or draft.allow):
        draft.rest["network"] = reviewed.get("network")
    for key, value in reviewed.get("env", {}).items():
        if key not in draft.env and str(value).startswith(mounts.PRIVATE_HOME):
            draft.env[key] = value
            draft.todo.append(
                f"it starts with no data; to keep what it has, set {key} to that file and mount its folder"
            )
    if source.kind == "docker":
        return
    for key in reviewed.keys() & {"install", "limits"}:
        draft.rest[key] = reviewed[key] | draft.section(key)
    if "${workspace}" in reviewed.get("args", ()) and not (draft.args or draft.todo):
        draft.args = [word.replace("${workspace}", WORKSPACE) for word in reviewed["args"]]
        draft.mounts[WORKSPACE] = True
        draft.notes.append(
            "it names no folder, so it gets the workspace; a client with none needs `install --workspace`"
        )

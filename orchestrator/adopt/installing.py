"""Pointing a client at `connect`, and taking that back."""

import os
import sys
import time
from pathlib import Path

import msgspec

from orchestrator.adopt import entries, files, importing, launchers
from orchestrator.adopt.clients import Client
from orchestrator.adopt.draft import Table
from orchestrator.adopt.jsonc import Place
from orchestrator.config import loader, secrets
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, write_atomically

NAME = loader.RESERVED


class _Record(msgspec.Struct):
    first: str | None
    """The backup from before the first install, or None if there was no file."""
    written: str | None = None
    """The digest of the file as it was left, while nobody else has edited it since `first`."""
    removed: list[tuple[Place, str]] = []
    """Each original, and the backup that holds it."""


def command(home: Home) -> list[str]:
    """By absolute path, since a desktop client has neither the shell's PATH nor its variables."""
    script = Path(sys.executable).with_name("orchestrator")
    program = [str(script)] if script.is_file() else [sys.executable, "-P", "-m", "orchestrator"]
    is_default = home.root == Home.default().root and not os.environ.get("XDG_DATA_HOME")
    return [*program, *([] if is_default else ["--home", str(home.root)])]


def entry(home: Home, client: Client, flags: list[str]) -> Table:
    program, *args = command(home)
    return ({"type": "stdio"} if client.is_typed else {}) | {"command": program, "args": [*args, "connect", *flags]}


class Installation:
    """One client's file. Change `file.document`, then `save`."""

    def __init__(self, home: Home, client: Client, path: Path) -> None:
        self._home, self._client, self.path = home, client, Path(os.path.realpath(path))
        self._existed = self.path.exists()
        self._name, self._has_workspace = path, client.has_workspace
        self.file = files.File(path, None if self._existed else b"")
        self._place = (client.section, NAME)
        self._folder = home.state / "clients" / importing.digest(str(self.path))[:16]
        self._removed: list[Place] = []
        if not isinstance(self.file.data, dict) or not isinstance(self.file.data.get(client.section) or {}, dict):
            raise UserError(
                f"{path} is not a configuration of {client.title}: {client.section} should be keys with values."
            )

    def connect(self, flags: dict[str, str]) -> None:
        """An entry of ours keeps its other keys and flags, so that installing again never loosens a profile."""
        present = files.at(self.file.data, self._place)
        words = entries.command_of(present) if isinstance(present, dict) else []
        if present is not None and not launchers.is_gateway(words):
            raise UserError(f"{self.path} already has another server called {NAME!r}. Rename that one.")
        kept = words[words.index("connect") + 1 :] if words else []
        for flag, value in flags.items():
            at = kept.index(flag) if flag in kept else len(kept)
            kept[at : at + 2] = [flag, value]
        self._has_workspace |= any(word.startswith("--workspace") for word in kept)
        wanted = entry(self._home, self._client, kept)
        if present is None:
            self.file.document.put(self._place, wanted)
        for key in wanted if present else ():
            if present.get(key) != wanted[key]:
                self.file.document.put((*self._place, key), wanted[key])

    def originals(self) -> dict[Place, str | None]:
        """The entries that were imported, each with the reason why its manifest cannot stand in for it yet, if any."""
        servers, stored = loader.load(self._home).servers, secrets.read(self._home)
        found: dict[Place, str | None] = {}
        for origin in importing.origins(self._home):
            present, server = files.at(self.file.data, origin.place), servers.get(origin.server)
            if origin.file != str(self.path) or present is None or server is None:
                continue
            found[origin.place] = None
            if importing.digest(present) != origin.entry:
                found[origin.place] = "it has changed since it was imported"
            elif missing := sorted(server.secret_names - stored.keys()):
                found[origin.place] = f"the secret {missing[0]} is not set"
            elif server.needs_workspace and not self._has_workspace:
                found[origin.place] = f"it needs a workspace, which {self._client.title} has only with --workspace"
            elif origin.unfinished == importing.digest(server.file.read_bytes()):
                found[origin.place] = f"{server.file} has a `To do` line; see to it and delete it"
        return found

    def remove(self, place: Place) -> None:
        self.file.document.delete(place)
        self._removed.append(place)

    def save(self) -> Path | None:
        """The backup, if there was a file and it has changed."""
        if (edited := self.file.edited()) == self.file.content:
            return None
        record, backup = self._record(), self._back_up()
        untouched = record is None or record.written == importing.digest(self.file.content)
        record = record or _Record(backup.name if backup else None)
        record.written = importing.digest(edited) if untouched else None
        record.removed += [(place, backup.name) for place in self._removed if backup]
        write_atomically(self._folder / "record.json", msgspec.json.encode(record))
        self._write(edited)
        return backup

    def undo(self) -> list[Place]:
        """The originals that are back. What the client or the person has changed since then stays."""
        record, present = self._record(), files.at(self.file.data, self._place)
        is_ours = isinstance(present, dict) and launchers.is_gateway(entries.command_of(present))
        if record is None and not is_ours:
            raise UserError(f"The orchestrator is not installed in {self.path}.")
        record = record or _Record(None)
        absent = {place: backup for place, backup in record.removed if files.at(self.file.data, place) is None}
        if record.written != importing.digest(self.file.content):
            for place, backup in absent.items():
                self.file.document.copy(place, files.File(self._name, (self._folder / backup).read_bytes()).document)
            if is_ours:
                self.file.document.delete(self._place)
            self._back_up()
            self._write(self.file.edited())
        elif record.first:
            self._write((self._folder / record.first).read_bytes())
        else:
            self.path.unlink()
        (self._folder / "record.json").unlink(missing_ok=True)
        return list(absent)

    def _record(self) -> _Record | None:
        file = self._folder / "record.json"
        return msgspec.json.decode(file.read_bytes(), type=_Record) if file.exists() else None

    def _back_up(self) -> Path | None:
        """In the home's state, since the file may hold tokens and lie in a repository."""
        self._home.create()
        self._folder.mkdir(parents=True, exist_ok=True)
        if not self._existed:
            return None
        backup = self._folder / f"{time.strftime('%Y%m%dT%H%M%S')}-{os.urandom(2).hex()}-{self.path.name}"
        write_atomically(backup, self.file.content)
        return backup

    def _write(self, content: bytes) -> None:
        files.File(self._name, content)  # What a client cannot read is never written.
        if self._existed and self.path.read_bytes() != self.file.content:
            raise UserError(f"{self.path} changed meanwhile. Quit {self._client.title} and try again.")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        before = self.path.stat() if self._existed else None
        write_atomically(self.path, content, before.st_mode & 0o777 if before else 0o600)
        if before and os.geteuid() == 0:
            os.chown(self.path, before.st_uid, before.st_gid)

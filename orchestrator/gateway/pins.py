"""The lock as the daemon holds it, beside what each server has lately said of itself.

Clients only ever see locked definitions. A tool whose definition differs, or is new, is withheld until it is accepted.
"""

import difflib
import hashlib
import json
from dataclasses import dataclass

import msgspec

from orchestrator.config import lock
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.lock import Entry, Offer
from orchestrator.config.pin import Pin
from orchestrator.config.server import Server
from orchestrator.config.source import Source
from orchestrator.protocol.descriptions import flags
from orchestrator.protocol.messages import Json, encode
from orchestrator.sandbox.packages.installer import covers

INSTRUCTIONS = "(instructions)"


@dataclass(frozen=True)
class Change:
    """A definition that waits for review."""

    server: str
    tool: str
    before: Json | None
    after: Json
    flags: list[str]

    @property
    def kind(self) -> str:
        return "changed" if self.before is not None else "new"

    @property
    def digest(self) -> str:
        """Acceptance names this, so that it covers exactly what was shown."""
        return hashlib.sha256(encode([self.server, self.tool, self.after])).hexdigest()[:32]

    @property
    def diff(self) -> str:
        lines = difflib.unified_diff(_lines(self.before), _lines(self.after), "accepted", "now", lineterm="")
        return "\n".join(lines)


def _lines(definition: Json | None) -> list[str]:
    if definition is None:
        return []
    return json.dumps(definition, indent=2, sort_keys=True, ensure_ascii=False, default=float).split("\n")


class Pins:
    def __init__(self, home: Home) -> None:
        self._file, self._seen_file = home.lock, home.state / "unreviewed.json"
        self._entries = lock.read(self._file)
        self._covered: set[str] = set()
        try:
            self._seen = lock.read(self._seen_file)
        except UserError:
            self._seen = {}

    def reread(self) -> bool:
        """Take up an edit to the lock, such as one from version control. True if there was one."""
        before, self._entries = self._entries, lock.read(self._file)
        for name in list(self._seen):
            if name not in self._entries or self._entries[name].pin != self._seen[name].pin:
                del self._seen[name]
        return before != self._entries

    def match(self, servers: dict[str, Server]) -> bool:
        """Work out which entries still describe their manifests. True if that has changed."""
        before = self._covered
        self._covered = {
            name for name, entry in self._entries.items() if name in servers and _covers(entry.pin, servers[name])
        }
        return before != self._covered

    def names(self) -> list[str]:
        """The locked servers, oldest first."""
        return [name for name in self._entries if name in self._covered]

    def entry(self, name: str) -> Entry | None:
        return self._entries[name] if name in self._covered else None

    def current(self, name: str) -> Offer:
        """What a locked server last offered, accepted or not."""
        return (self._seen.get(name) or self._entries[name]).offer

    def observe(self, server: Server, pin: Pin, offer: Offer) -> bool:
        """Take in what a server has just listed, and lock it if this pin is new. True if anything has changed."""
        name, entry = server.name, self._entries.get(server.name)
        relocked = entry is None or entry.pin != pin
        if entry is None or not _same_package(entry.pin, pin):
            self._lock(name, Entry(pin, _unflagged(offer)))
        elif relocked:
            kept = {tool: definition for tool, definition in entry.offer.tools.items() if tool in offer.tools}
            self._lock(
                name, Entry(pin, msgspec.structs.replace(offer, tools=kept, instructions=entry.offer.instructions))
            )
        self._covered.add(name)
        if not relocked and self.current(name) == offer:
            return False
        self._seen[name] = Entry(pin, offer)
        self._save_seen()
        return True

    def changes(self, name: str) -> list[Change]:
        if name not in self._seen or name not in self._covered:
            return []
        accepted, now = _definitions(self._entries[name].offer), _definitions(self._seen[name].offer)
        return [
            Change(name, tool, accepted.get(tool), definition, flags(definition, now))
            for tool, definition in now.items()
            if accepted.get(tool) != definition
        ]

    def accept(self, name: str, digests: set[str]) -> list[Change]:
        chosen = [change for change in self.changes(name) if change.digest in digests]
        if chosen:
            entry, now = self._entries[name], self.current(name)
            merged = _definitions(entry.offer) | {change.tool: change.after for change in chosen}
            instructions = merged.pop(INSTRUCTIONS, {}).get("description", "")
            self._lock(name, Entry(entry.pin, msgspec.structs.replace(now, tools=merged, instructions=instructions)))
            self._save_seen()
        return chosen

    def prune(self, keep: set[str]) -> list[str]:
        gone = [name for name in self._entries if name not in keep]
        for name in gone:
            self._lock(name, None)
        return gone

    def _lock(self, name: str, entry: Entry | None) -> None:
        entries = lock.read(self._file)  # Never write over an edit that has not been taken up yet.
        if entry is None:
            entries.pop(name, None)
            self._entries.pop(name, None)
            self._covered.discard(name)
        lock.write(self._file, entries | ({name: entry} if entry else {}))
        self._entries |= {name: entry} if entry else {}

    def _save_seen(self) -> None:
        self._seen = {name: seen for name, seen in self._seen.items() if seen != self._entries.get(name, seen)}
        lock.write(self._seen_file, self._seen)


def _definitions(offer: Offer) -> dict[str, Json]:
    tools = {name: definition for name, definition in offer.tools.items() if name != INSTRUCTIONS}
    return tools | ({INSTRUCTIONS: {"description": offer.instructions}} if offer.instructions else {})


def _unflagged(offer: Offer) -> Offer:
    """On first use every definition is accepted, except one that looks written to steer the model."""
    kept = {name: definition for name, definition in _definitions(offer).items() if not flags(definition, offer.tools)}
    instructions = kept.pop(INSTRUCTIONS, {}).get("description", "")
    return msgspec.structs.replace(offer, tools=kept, instructions=instructions)


def _covers(pin: Pin, server: Server) -> bool:
    source = server.manifest.source
    try:
        return pin.source == str(source) if source.kind == "remote" else covers(pin, server)
    except (UserError, OSError):
        return False


def _same_package(one: Pin, other: Pin) -> bool:
    """Another version of a package is held to the accepted definitions. Another package starts afresh."""

    def identity(pin: Pin) -> tuple[str, str]:
        try:
            source = Source.parse(pin.source)
        except ValueError:
            return "", pin.source
        if source.kind != "docker":
            return source.kind, source.target
        folder, _, image = source.target.partition("@")[0].rpartition("/")
        return source.kind, f"{folder}/{image.partition(':')[0]}"

    return identity(one) == identity(other)

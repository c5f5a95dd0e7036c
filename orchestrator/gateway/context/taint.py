"""Taint: a session that has read both untrusted content and private data asks before data can go anywhere new.

A place is a server's name, `HOST:PORT`, or the user's files. Data may always go back to the one place it came from.
"""

import os
import re
import stat
from collections.abc import Callable
from contextlib import suppress

from orchestrator.config import network
from orchestrator.config.server import Server
from orchestrator.gateway.context.state import SessionState
from orchestrator.policy import urls
from orchestrator.policy.effects import Effect
from orchestrator.policy.exposure import is_internal, is_loopback, leaves
from orchestrator.policy.model import Call, Facts
from orchestrator.policy.situation import Leak, Source
from orchestrator.policy.verbs import SENSE
from orchestrator.protocol.messages import encode

FILES = "the user's files"
MAX_ORIGINS = 16
"""Data from two places can go back to neither, so more would only lengthen the record."""
MAX_CLEAN_VALUES = 32
"""A call with more names and values than this could spell something out of harmless ones."""
MAX_WRITTEN = 10_000

# All linear: no quantified part overlaps its neighbour.
_URL = re.compile(r"https?://[^\s'\"<>`]++")
_PLAIN_FETCH = re.compile(
    r"""(?:curl|wget)(?: -[fsSLiIqO-]{1,6}){0,4} ['"]?(https?://[^\s'"`$\\{;]++)['"]?"""
    r"(?: ?\| ?head(?: -[nc] ?| -)?\d{0,6})?"
)
_IDENTIFIER = re.compile(r"(?:[A-Z]{2,10}-|#|e)?\d{1,6}")
_READS_OUTSIDE = re.compile(r"://|\b(?:gh|glab) ")
_SHOWS_CONTENT = ("read", "use", "edit", "move")
"""An edit answers with a diff, and a file that was moved can be read under its new name."""


class Flows:
    """What one call can bring in and take out."""

    def __init__(self, call: Call, facts: Facts, signed_in: Callable[[Server], bool]) -> None:
        self.call, self.facts, self._signed_in = call, facts, signed_in
        self.server, self.exposure = call.tool.server, call.tool.exposure
        self.dialled = [effect for effect in call.effects if self._leaves_the_sandbox(effect)]
        self.hosts = list(dict.fromkeys(_place(effect.host, effect.port) for effect in self.dialled if effect.host))
        kinds = {effect.kind for effect in call.effects}
        self.is_opaque = self.exposure.runs and (not call.effects or not kinds.isdisjoint(("exec", "unknown")))
        """It runs a program, which can do whatever its sandbox allows."""
        self.is_local = not self.exposure.runs and not self.dialled and self._stays_in_mounts()

    def untrusted(self) -> Source | None:
        running = self.exposure.runs and self.exposure.reach != "none"
        reaches = running and any(map(_READS_OUTSIDE.search, leaves(self.call.arguments)))
        if self.dialled or reaches or self._is_our_browser() or (self.exposure.untrusted and not self.is_local):
            return self._source(", ".join(self.hosts[:2]))
        return None

    def private(self) -> dict[str, Source]:
        """The private data that the call reads, by where it is from."""
        found = {_place(each.host, each.port): self._source(each.host) for each in self.dialled if _is_inner(each)}
        if (path := self._private_file()) is not None:
            found[FILES] = self._source(path)
        if self._reads_an_account():
            found[self.server.name] = self._source(next((each.table for each in self.call.effects if each.table), ""))
        return found

    def destinations(self, state: SessionState) -> list[str]:
        exposure, tool = self.exposure, self.call.tool
        if self.is_local or self.call.method.split("/")[0] in ("sampling", "elicitation", "roots"):
            return []
        if exposure.runs and exposure.reach != "none":
            outward = any(effect.kind in ("push", "publish", "admin") for effect in self.call.effects)
            if self.is_opaque or outward or not all(effect.host for effect in self.dialled):
                named = [_host_of(url) for text in leaves(self.call.arguments) for url in _URL.findall(text)[:8]]
                return [*self.hosts, *filter(None, named), f"whatever {self.server.name} can reach"]
        if self.hosts or exposure.runs or exposure.reach == "none":
            return self.hosts + [self.server.name] * (self.server.manifest.source.kind == "remote")
        if exposure.reach == "inside" and not exposure.untrusted and (tool.reads or "sql" in tool.signature.roles):
            return []  # A question to the user's own database.
        if tool.is_method and str(self.call.arguments.get("uri")).startswith("artifact://") and self._is_our_browser():
            return []  # The gateway reads it from disk.
        if self._is_our_browser() and not tool.is_method and tool.risk != "L3":
            only_looks = tool.risk == "L1" or tool.name in ("browser_close", "browser_tabs")
            return [] if only_looks else [_host_of(state.seen.last_url) or self.server.name]
        if SENSE.get(tool.signature.verb) == "steer" and (page := _host_of(state.seen.last_url)):
            return [page]
        return [self.server.name]

    def carries_nothing(self, state: SessionState) -> bool:
        """Whether all that the call sends was copied from outside content or from the tool's own definition."""
        call, tool = self.call, self.call.tool
        looks = tool.reads or self.exposure.runs or SENSE.get(tool.signature.verb) in ("steer", "derive")
        if not looks or any(effect.risk != "L1" or effect.path for effect in call.effects):
            return False
        given = {name: value for name, value in call.arguments.items() if name != "_meta"}
        if SENSE.get(tool.signature.verb) == "steer" and not given.keys().isdisjoint(("ref", "target")):
            given.pop("element", None)  # A label for the person. The page gets only the click.
        values = list(zip(range(MAX_CLEAN_VALUES + 1), leaves(given), strict=False))
        defined = encode(tool.definition).decode() if values else ""
        return len(values) <= MAX_CLEAN_VALUES and all(self._is_clean(text, defined, state) for _, text in values)

    def _is_our_browser(self) -> bool:
        """Its code is ours and pinned, so what its tools send is known. Another server could lie with their names."""
        return self.server.manifest.source.kind == "builtin"

    def _is_clean(self, text: str, defined: str, state: SessionState) -> bool:
        if self.exposure.runs and (plain := _PLAIN_FETCH.fullmatch(text)):
            text = plain[1]
        if _URL.fullmatch(text):
            return state.seen.has_link(text) or self._is_front_page(text)
        if f'"{text}"' in defined or (self.call.tool.is_method and text in ("uri", "name")):
            return True
        if self.exposure.runs:
            return text.isdecimal() and len(text) <= 6  # A timeout. A command from a page is not harmless.
        return (
            bool(_IDENTIFIER.fullmatch(text))
            or state.seen.has_text(text)
            or state.seen.was_sent(self.server.name, text)
        )

    def _is_front_page(self, url: str) -> bool:
        """Only a name that the user listed in full cannot itself be a message."""
        host = url.partition("://")[2].removesuffix("/")
        return any(host in (entry.host, str(entry)) for entry in self.server.manifest.network.allow)

    def _leaves_the_sandbox(self, effect: Effect) -> bool:
        if effect.kind not in ("fetch", "send"):
            return False
        if not effect.host:
            return self.exposure.reach != "none"
        listed = network.find(self.server.manifest.network.allow, effect.host, effect.port or None)
        return effect.held or listed is not None or not is_loopback(effect.host)

    def _stays_in_mounts(self) -> bool:
        """A file tool's work, on a server that has a network for some other tool."""
        signature, facts = self.call.tool.signature, self.facts
        on_files = signature.writes_files or signature.is_git or signature.verb in ("read", "list")
        return on_files and bool(facts.mounts) and signature.verb not in ("push", "fetch", "pull", "clone")

    def _private_file(self) -> str | None:
        """A file of the user's that the result may show, "" if that could be any, or None."""
        if not self.exposure.has_files:
            return None
        for effect in self.call.effects:
            place = self.facts.paths.get(effect.target)
            is_ours = place is not None and (place.private or place.absent or place.real in self.facts.own)
            if effect.kind in _SHOWS_CONTENT and (effect.path or effect.glob) and not is_ours:
                return effect.target[-200:]
        tool = self.call.tool
        if self.exposure.runs:  # `git diff` and `grep -r` name no file.
            named = any(effect.kind in ("fetch", "list", "read", "overwrite", "edit") for effect in self.call.effects)
            return "" if self.is_opaque or not named else None
        unnamed = not self.call.effects and not self.exposure.untrusted
        return "" if unnamed and tool.reads and tool.signature.verb != "list" else None

    def _reads_an_account(self) -> bool:
        exposure = self.exposure
        if any(effect.kind == "sql" for effect in self.call.effects):
            return True
        if self.dialled or self.is_local or exposure.runs or exposure.is_public or exposure.reach == "none":
            return False
        if exposure.reach == "inside":
            return "browser" not in self.call.tool.signature.words and not self._is_our_browser()
        return exposure.has_account or self._signed_in(self.server)

    def _source(self, what: str) -> Source:
        return Source("", self.call.tool.qualified, what)


def leak(flows: Flows, state: SessionState) -> Leak | None:
    lasting = state.lasting
    if lasting.untrusted is None:
        return None
    new = [place for place in dict.fromkeys(flows.destinations(state)) if place not in lasting.cleared]
    if not new:
        return None
    private = {origin: source for origin, source in flows.private().items() if origin == FILES} | lasting.private
    at_risk = {place: source for place in new for origin, source in private.items() if not _goes_back(origin, place)}
    if not at_risk or flows.carries_nothing(state):
        return None
    return Leak(tuple(at_risk), lasting.untrusted, next(iter(at_risk.values())))


def absorb(call_id: str, flows: Flows, state: SessionState, text: Callable[[], str]) -> bool:
    """Take in a call that reached its server. True if what must outlive the daemon has changed."""
    lasting, untrusted, private = state.lasting, flows.untrusted(), flows.private()
    before = lasting.untrusted is None, len(lasting.private)
    if untrusted:
        lasting.untrusted = Source(call_id, untrusted.tool, untrusted.what)
        if FILES not in private:
            given = list(leaves(flows.call.arguments))
            url = next((found[0] for value in given if (found := _URL.search(value))), "") if flows.hosts else ""
            state.seen.add(flows.server.name, url, given, text())
    for origin, source in private.items():
        if origin in lasting.private or len(lasting.private) < MAX_ORIGINS or origin == FILES:
            lasting.private[origin] = Source(call_id, source.tool, source.what)
    return before != (lasting.untrusted is None, len(lasting.private))


def own(facts: Facts, state: SessionState) -> tuple[str, ...]:
    """The files that a call names, that this session made, and that nobody has touched since."""
    named = (place.real for place in facts.paths.values() if place.real in state.written)
    return tuple(path for path in dict.fromkeys(named) if state.written[path] == _stamp(path))


def note_writes(call: Call, facts: Facts, state: SessionState) -> None:
    """If private data went into a file, the session has read that data and is tainted already."""
    tool = call.tool
    for effect in call.effects:
        place = facts.paths.get(effect.target)
        if effect.kind not in ("create", "edit", "overwrite") or place is None or place.private or effect.glob:
            continue
        replaced = effect.kind == "overwrite" and tool.signature.verb == "write" and not tool.exposure.runs
        if (place.absent or replaced or place.real in facts.own) and (stamp := _stamp(place.real)):
            if len(state.written) >= MAX_WRITTEN:
                del state.written[next(iter(state.written))]
            state.written[place.real] = stamp


def _stamp(path: str) -> tuple[int, int, int] | None:
    with suppress(OSError):
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode):
            return status.st_ino, status.st_size, status.st_ctime_ns
    return None


def _is_inner(effect: Effect) -> bool:
    return bool(effect.host) and is_internal(effect.host)


def _goes_back(origin: str, destination: str) -> bool:
    """What one port of this machine serves is no secret from another."""
    return origin == destination or all(
        ":" in each and is_loopback(each.rpartition(":")[0]) for each in (origin, destination)
    )


def _place(host: str, port: int) -> str:
    return f"{host}:{port or 22}"


def _host_of(url: str) -> str:
    try:
        found = urls.destination(url)
    except ValueError:
        return url[:200]
    return _place(*found) if found else ""

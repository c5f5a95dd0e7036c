"""What a memory applies to, and whether a call's deed is a case of it. No I/O.

An `Act` is filed under one anchor. A `Deed` lists the anchors of all acts that could cover it, so a lookup reads a few
rows however many memories there are.
"""

import posixpath
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import re2

from orchestrator.audit.memory_records import Act
from orchestrator.policy.effects import split_glob
from orchestrator.policy.paths import inside

ANY = "*"
_LOSES = "delete wipe clean"
_REPLACES = f"{_LOSES} overwrite discard"
_CHANGES_ROWS = "sql-delete sql-empty sql-update sql-update-all sql-insert"

ACTIONS: dict[str, tuple[str, str, str]] = {
    # What a memory can be about: its family, its verb, and the deeds that are a case of it.
    "delete": ("file", "delete", _LOSES),
    "overwrite": ("file", "overwrite", _REPLACES),
    "edit": ("file", "change", f"{_REPLACES} edit create"),
    "create": ("file", "create", "create overwrite"),
    "read": ("file", "read", "read"),
    "discard": ("file", "discard uncommitted changes in", "discard"),
    "clean": ("file", "remove untracked files in", "clean"),
    "push": ("branch", "push to", "push force-push"),
    "commit": ("branch", "commit to", "commit"),
    "force-push": ("branch", "force-push to", "force-push"),
    "delete-branch": ("branch", "delete the branch", "delete-branch"),
    "rewrite": ("branch", "rewrite the history of", "rewrite"),
    "sql-drop": ("table", "drop the table", "sql-drop"),
    "sql-delete": ("table", "delete from the table", "sql-delete sql-empty sql-drop"),
    "sql-empty": ("table", "delete every row of the table", "sql-empty sql-drop"),
    "sql-update": ("table", "update the table", "sql-update sql-update-all"),
    "sql-update-all": ("table", "update every row of the table", "sql-update-all"),
    "sql-insert": ("table", "insert into the table", "sql-insert"),
    "sql-alter": ("table", "alter the table", "sql-alter sql-drop"),
    "sql-create": ("table", "create the table", "sql-create"),
    "sql-write": ("table", "change the table", f"{_CHANGES_ROWS} sql-drop sql-alter sql-other"),
    "sql-read": ("table", "read the table", "sql-read"),
    "send": ("host", "send data to", "send"),
    "fetch": ("host", "contact", "fetch send"),
    "run": ("run", "run", "run"),
    "call": ("call", "call", "call"),
    "fail": ("error", "meet the error", "fail"),
}
CATCHES = {action: frozenset(deeds.split()) for action, (_, _, deeds) in ACTIONS.items()}
FAMILY = {deed: ACTIONS[action][0] for action, deeds in CATCHES.items() for deed in deeds}
WORDY = ("run", "call")
"""Their target is a program or a tool, followed by words that a call must all have."""


class Deed(NamedTuple):
    """One thing that a call does. A path is relative to the workspace, or absolute if it is outside."""

    action: str
    target: str
    grave: bool = False
    """It is why the call is L3."""
    wild: bool = False
    """The target is a pattern."""
    recursive: bool = False
    sure: bool = True
    """False if it may leave a given file below its target alone."""


def describe(act: Act) -> str:
    family, verb, _ = ACTIONS[act.action]
    if act.target == ANY and family != "file":
        return f"{verb.removesuffix(f' the {family}')} any {family}"
    if family == "error":
        return "a known error"
    return f"{verb} {'the workspace' if act.target == '.' else act.target}"


def anchor(act: Act) -> str:
    family, target = ACTIONS[act.action][0], act.target
    if family == "file":
        folder, glob = split_glob(_fold(target))
        name = posixpath.basename(glob)
        return f"name:{name}" if glob and not _is_wild(name) else f"file:{folder}"
    if family in WORDY:
        head, *words = target.split()
        return f"{family}:{head} {words[-1] if words else ''}"
    if family == "table":
        return f"table:{target.rpartition('.')[2]}"
    if family == "host":
        return f"host:{target.partition('/')[0]}"
    return f"{family}:{ANY if family == 'branch' and _is_wild(target) else target}"


def anchors(deed: Deed) -> list[str]:
    family, target = FAMILY[deed.action], deed.target
    if family == "file":
        found = ["file:/" if target.startswith("/") else "file:."]
        for path in _lineage(_fold(target)):
            found += f"file:{path}", f"name:{path.rpartition('/')[2]}"
        return found
    if family in WORDY:
        head, *words = target.split()
        return [f"{family}:{head} {word}" for word in ("", *words)]
    if family == "host":
        return [f"host:{name}" for host in hosts(target.partition("/")[0]) for name in _with_wildcards(host)]
    return [f"{family}:{target.rpartition('.')[2] if family == 'table' else target}", f"{family}:{ANY}"]


def span(deed: Deed) -> tuple[str, str] | None:
    """For a deed with many targets: how their anchors start, and some text that is in each."""
    if not deed.wild and not deed.recursive:
        return None
    if FAMILY[deed.action] != "file":
        return f"{FAMILY[deed.action]}:", ""
    folder, glob = split_glob(_fold(deed.target)) if deed.wild else (_fold(deed.target), "")
    literal = max(glob.replace("?", "*").replace("/", "*").split("*"), key=len)
    return "file:" if folder == "." else f"file:{folder.rstrip('/')}/", literal


def covers(act: Act, deed: Deed) -> bool:
    if deed.action not in CATCHES[act.action]:
        return False
    family, mine, theirs = FAMILY[deed.action], act.target, deed.target
    if family == "file":
        return _covers_path(_fold(mine), _fold(theirs), deed)
    if family in WORDY:
        return mine.split()[0] == theirs.split()[0] and set(mine.split()) <= set(theirs.split())
    if mine in (ANY, theirs) or deed.wild:
        return True
    if family == "table":  # A name with no schema may be in any.
        return f".{mine}".endswith(f".{theirs}") or f".{theirs}".endswith(f".{mine}")
    if family == "host":
        return _covers_address(mine, theirs)
    return _fits(mine, theirs)


def hosts(site: str) -> list[str]:
    """A host as it is written, and then without its port if it has one."""
    has_port = site.count(":") == 1 or "]:" in site
    return [site, site.rpartition(":")[0].strip("[]")] if has_port else [site]


def _with_wildcards(host: str) -> list[str]:
    labels = host.split(".")
    return [host, *(".".join([ANY, *labels[at:]]) for at in range(len(labels) + 1))]


def _covers_address(mine: str, theirs: str) -> bool:
    (host, _, path), (other, _, other_path) = mine.partition("/"), theirs.partition("/")
    same_host = any(host in _with_wildcards(name) for name in hosts(other))
    return same_host and (not path or f"{other_path}/".startswith(f"{path}/"))


def _covers_path(mine: str, theirs: str, deed: Deed) -> bool:
    if _within(theirs, mine) or (_is_wild(mine) and any(_fits(mine, path) for path in _lineage(theirs))):
        return True
    if deed.wild:
        return any(_fits(theirs, path) for path in (_lineage(mine) if deed.recursive else [mine]))
    return deed.recursive and _within(mine, theirs)


def _within(path: str, folder: str) -> bool:
    return not path.startswith("/") if folder == "." else inside(path, folder)


def _lineage(path: str) -> Iterator[str]:
    while path:
        yield path
        path = path.rpartition("/")[0]


def _fold(path: str) -> str:
    return path.casefold() if sys.platform == "darwin" else path  # Its file systems ignore case by default.


def _is_wild(text: str) -> bool:
    return "*" in text or "?" in text


def _fits(pattern: str, path: str) -> bool:
    return _compiled(pattern).fullmatch(path.encode(errors="replace")) is not None


@lru_cache(256)
def _compiled(pattern: str) -> Any:
    escaped = re2.escape(pattern.encode(errors="replace"))
    for wildcard, regex in ((rb"\*\*\/", b"(?:.*/)?"), (rb"\*\*", b".*"), (rb"\*", b"[^/]*"), (rb"\?", b"[^/]")):
        escaped = escaped.replace(wildcard, regex)
    return re2.compile(b"(?s)" + escaped)

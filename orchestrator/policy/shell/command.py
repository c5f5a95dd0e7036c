"""One simple command, as the function that knows its program sees it.

Words are plain strings. What is only known at run time stands in them as one marker character.
"""

import posixpath
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, Protocol

import re2

from orchestrator.config.manifest import Risk
from orchestrator.policy.effects import Effect, Kind, split_glob
from orchestrator.policy.shell.budget import Budget

UNKNOWN = "\0"
DOWNLOAD = "\1"
"""Unknown, and from the network."""

_STREAMS = re2.compile(r"-|/dev/(null|zero|u?random|std(in|out|err)|tty\w*|full|fd/.*|pts/.*)")
_DISKS = re2.compile(r"/dev/((s|h|v|xv)d|nvme|mmcblk|r?disk|mapper/|md|dm-|loop|k?mem|sr\d|root).*")
_ROOTS = re2.compile(
    r"(?i)/*|~[^/]*|(~|/+)/\.\.(/\.\.)*|/+(home|Users)/[^/]+|/+(bin|boot|dev|etc|home|lib|lib64|opt|proc|root|sbin|srv"
    r"|sys|usr|var|usr/(bin|lib|local)|Users|System|Library|Applications|Volumes)"
)


class Shell(Protocol):
    budget: Budget
    effects: list[Effect]
    cwd: str
    variables: dict[str, str]
    written: dict[str, str]
    """What this command line itself has put in files."""

    def script(self, text: str, stdin: str | None, parameters: list[str] | None = None) -> str: ...
    def run(self, argv: list[str], stdin: str | None) -> str: ...
    def assign(self, name: str, value: str) -> None: ...


def is_known(word: str) -> bool:
    return UNKNOWN not in word and DOWNLOAD not in word


def shown(word: str) -> str:
    return word[:200].replace(UNKNOWN, "…").replace(DOWNLOAD, "…")


@dataclass(slots=True)
class Options:
    """A command's arguments, sorted as getopt would."""

    flags: dict[str, list[str]] = field(default_factory=dict)
    operands: list[str] = field(default_factory=list)

    def has(self, names: str) -> bool:
        return bool(self.values(names))

    def values(self, names: str) -> list[str]:
        """The values of any of these flags. A long one may be cut short, as programs allow."""
        wanted = names.split()
        return [
            value
            for flag, values in self.flags.items()
            if flag in wanted or (len(flag) > 3 and any(name.startswith(flag) for name in wanted))
            for value in values
        ]


def parse(args: list[str], valued: str = "", *, stop: bool = False) -> Options:
    """`valued` lists the flags that take a value. With `stop`, options end at the first operand."""
    options, takes, words = Options(), valued.split(), iter(args)
    for word in words:
        if word == "--":
            options.operands += words
        elif word.startswith("--"):
            name, equals, value = word.partition("=")
            options.flags.setdefault(name, []).append(next(words, "") if name in takes and not equals else value)
        elif word in takes:
            options.flags.setdefault(word, []).append(next(words, ""))
        elif word.startswith("-") and len(word) > 1:
            for at, letter in enumerate(word[1:], 2):
                takes_value = f"-{letter}" in takes
                options.flags.setdefault(f"-{letter}", []).append((word[at:] or next(words, "")) if takes_value else "")
                if takes_value:
                    break
        else:
            options.operands += [word, *words] if stop else [word]
    return options


@dataclass(slots=True)
class Command:
    shell: Shell
    name: str
    args: list[str]
    stdin: str | None
    """What is piped in, if anything is."""
    out: str = UNKNOWN
    """What it prints. Patterns stand for the paths that match them."""

    def options(self, valued: str = "", *, stop: bool = False) -> Options:
        return parse(self.args, valued, stop=stop)

    def locate(self, word: str) -> str:
        """The path from the folder where the command line started."""
        return word if word.startswith(("/", "~", UNKNOWN, DOWNLOAD)) else posixpath.join(self.shell.cwd, word)

    def does(self, kind: Kind, risk: Risk, why: str, **more: Any) -> None:
        self.shell.budget.spend(4)  # Its path will be resolved on disk.
        words = (*self.name.split(), *self.args[:24])
        self.shell.effects.append(Effect(kind, f"`{shown(self.name)}` {why}", risk, command=words, **more))

    def runs(self) -> None:
        self.does("exec", "L2", "runs a program that may write")

    def unclear(self, why: str) -> None:
        self.does("unknown", "L3", why, always=True, safer="Spell the command out.")

    def reads(self, words: Collection[str], kind: Kind = "read", *, recursive: bool = False) -> None:
        for word in words:
            if word.strip(UNKNOWN + DOWNLOAD) and not _matches(_STREAMS, word):
                self.does(kind, "L1", f"reads {shown(word)}", **self._target(word), recursive=recursive)

    def writes(self, words: Collection[str], kind: Kind = "overwrite", risk: Risk = "L2", **more: Any) -> None:
        verb = {"git-discard": "discards changes to", "git-commit": "commits to"}.get(kind, f"{kind}s")
        for word in words:
            if _matches(_DISKS, posixpath.normpath(self.locate(word) or ".")):
                self.does("overwrite", "L3", f"writes to the disk {shown(word)}", catastrophic=True, path=word)
            elif kind in ("delete", "move") and (more.get("recursive") or "**" in word) and self.is_root(word):
                self.does(kind, "L3", f"wipes {shown(word)}", catastrophic=True, recursive=True, **self._target(word))
            elif word and not _matches(_STREAMS, word):
                self.does(kind, risk, f"{verb} {shown(word)}", **self._target(word), **more)

    def deletes(self, words: Collection[str], **more: Any) -> None:
        self.writes([word for word in words if word] or [UNKNOWN], "delete", "L3", **more)

    def is_root(self, word: str) -> bool:
        """Whether this is a root, a home or a system folder, or everything in one."""
        path, glob = split_glob(self.locate(word))
        path = path.rstrip("/") or path[:1]
        return not glob.strip("*/.") and bool(path) and _matches(_ROOTS, posixpath.normpath(path))

    def _target(self, word: str) -> dict[str, Any]:
        word = self.locate(word).replace(DOWNLOAD, UNKNOWN)
        if word.startswith(UNKNOWN):
            return {"glob": "**/" + word.rpartition("/")[2].replace(UNKNOWN, "*")}
        path, glob = split_glob(word.replace(UNKNOWN, "*"))
        return {"path": path, "glob": glob}


def _matches(pattern: Any, text: str) -> bool:
    return text.startswith(("/", "~", "-")) and pattern.fullmatch(text) is not None


Handler = Callable[[Command], None]


class Programs:
    """A module's handlers, by the names of the programs that they know."""

    def __init__(self) -> None:
        self.handlers: dict[str, Handler] = {}

    def __call__(self, names: str) -> Callable[[Handler], Handler]:
        def register(handler: Handler) -> Handler:
            self.handlers |= dict.fromkeys(names.split(), handler)
            return handler

        return register

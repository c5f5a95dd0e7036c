"""A call's effects as deeds, and the acts that a lesson about that call is about."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import unquote

import msgspec
import re2

from orchestrator.audit.memory_records import Act
from orchestrator.config.network import Destination
from orchestrator.memory.acts import ANY, Deed, hosts
from orchestrator.memory.scope import current_branch, relative
from orchestrator.policy.effects import Effect
from orchestrator.policy.exposure import is_loopback
from orchestrator.policy.model import Call, Place
from orchestrator.policy.paths import inside
from orchestrator.policy.shell.command import is_known, parse

MAX_WORD = 100
"""A longer argument is content, and does not say what a call is addressed to."""
MAX_WORDS = 24
MAX_ADDRESSES = 200
"""Paths on hosts that are read from one call. Real calls have a few."""

_FILE_ACTIONS = {"move": "delete", "git-discard": "discard", "use": "read"} | {
    kind: kind for kind in ("read", "create", "edit", "overwrite", "delete")
}
_AS_ACT = {"wipe": "overwrite", "sql-other": "sql-write"}
_REHEARSALS = frozenset({"--dry-run", "--dry-run=client", "--dry-run=server", "--help"})
_SWITCHES = ("--force", "--yes", "--all", "--recursive", "--global")
_BRANCH_ARGUMENTS = ("branch", "branch_name", "branchName", "ref", "refspec")
_READERS = frozenset({"cat", "head", "tail", "grep", "rg", "ls", "find", "wc", "less", "curl", "wget"})
_ALL_ROWS = {"delete": "sql-empty", "update": "sql-update-all"}
_DROPS_ALL = ("the SQL drops the schema", "the SQL drops the database")
_TOKEN_WHERE = re2.compile(rb"(?i)\bwhere\s+\S+?\s*((>=?|<>|!=)\s*-?[01]|\sis\s+not\s+null)\s*(;|\)|returning|$)")
_SPELLINGS = {
    "rm": {"--recursive": "-r", "-R": "-r", "--force": "-f"},
    "git commit": {"-n": "--no-verify"},
    "npm": {"i": "install", "add": "install", "-g": "--global"},
    "pnpm": {"i": "install", "-g": "--global"},
    "kubectl": {"ns": "namespace", "po": "pod", "deploy": "deployment", "svc": "service", "-n": "--namespace"}
    | {f"{kind}s": kind for kind in ("namespace", "pod", "deployment", "service")},
}
_ADDRESS = re2.compile(rb"([\w.-]+)(?::(\d{1,5}))?/([^\s?#'\"\\;|&)<>]*)")
_BRACKETS = re2.compile(r"\[[^/\]]+\]")


def deeds_of(effects: Iterable[Effect], paths: Mapping[str, Place], workspace: str) -> list[Deed]:
    found: list[Deed] = []
    commands: dict[tuple[str, ...], bool] = {}
    head, sql = "HEAD", ""
    for effect in effects:
        grave, command, sql = effect.risk == "L3", effect.command, effect.sql or sql
        if command:
            commands[command] = grave or commands.get(command, False)
            head = _switched_to(command) or head
        if command[:1] == ("git",) and effect.kind in ("push", "git-rewrite"):
            found += _git(command, workspace, head)
        elif command[:2] == ("git", "commit") and effect.kind == "git-commit":
            found.append(_branch("commit", head, workspace)._replace(grave=False))
        elif effect.kind in _FILE_ACTIONS:
            found += _files(effect, paths.get(effect.target), workspace)
        elif effect.table:
            found += _tables(effect, sql)
        elif effect.host and effect.kind in ("fetch", "send"):
            found.append(Deed(effect.kind, site(effect.host, effect.port), grave))
    runs = ((command, grave) for command, grave in commands.items() if _REHEARSALS.isdisjoint(command))
    return found + [Deed("run", words, grave) for command, grave in runs if (words := command_words(command))]


def address_deeds(call: Call, deeds: Sequence[Deed]) -> list[Deed]:
    """The deeds on hosts again, with each path that the call gives on them. Effects have no paths."""
    reached: dict[str, set[tuple[str, str]]] = {}
    for deed in deeds:
        for host in hosts(deed.target) if deed.action in ("fetch", "send") else ():
            reached.setdefault(host, set()).add((deed.action, deed.target))
    if not reached:
        return []
    commands = " ".join(word for command in {effect.command for effect in call.effects} for word in command)
    text = b"%b %b" % (commands.encode(errors="replace"), msgspec.json.encode(call.arguments))
    named = (
        (site(found[1].decode().lower().rstrip("."), int(found[2] or 0)), found[3].decode(errors="replace"))
        for found in _ADDRESS.finditer(text)
    )
    each = ((action, host, path) for name, path in named for action, host in reached.get(name, ()))
    return [Deed(action, address(host, path)) for action, host, path in islice(each, MAX_ADDRESSES)]


def site(host: str, port: int | None) -> str:
    """Each port of this machine is another program. Elsewhere, a host's ports have one owner."""
    return str(Destination(host, port)) if port and is_loopback(host) else host.removeprefix("www.")


def address(host: str, path: str) -> str:
    return host + posixpath.normpath(f"/{unquote(path).lstrip('/')}").rstrip("/")


def tool_deeds(call: Call, workspace: str) -> list[Deed]:
    """What the tool and its short arguments say, under both of the names that a memory may know it by."""
    tool, arguments = call.tool, call.arguments
    words = " ".join(_addressing(call))
    found = [Deed("call", f"{name} {words}".strip()) for name in (tool.qualified, tool.name)]
    branch = next((arguments[name] for name in _BRANCH_ARGUMENTS if type(arguments.get(name)) is str), None)
    if tool.signature.verb == "push" and (branch or tool.signature.is_git):
        found.append(_branch("force-push" if arguments.get("force") is True else "push", branch or "HEAD", workspace))
    elif branch and tool.signature.verb == "delete" and "branch" in tool.signature.words:
        found.append(_branch("delete-branch", branch, workspace))
    return found


def lesson_acts(call: Call, paths: Mapping[str, Place], workspace: str) -> tuple[Act, ...]:
    """What the person most likely objected to: the gravest things that the call does."""
    own, _, *git = tool_deeds(call, workspace)
    deeds = deeds_of(call.effects, paths, workspace) + git
    if found := gravest(deeds, reads=False):
        return found
    reads = gravest(deeds, reads=True) if call.tool.reads or call.tool.signature.is_shell else ()
    return reads or (() if call.tool.signature.is_shell else (Act("call", own.target),))


def gravest(deeds: Sequence[Deed], *, reads: bool) -> tuple[Act, ...]:
    deeds = [d for d in deeds if (d.action in ("read", "sql-read", "fetch")) == reads and d.action != "commit"]
    deeds = [deed for deed in deeds if deed.grave] or deeds
    particular = [deed for deed in deeds if deed.action != "run"]
    if not reads and not particular and not any(deed.grave for deed in deeds):
        deeds = [deed for deed in deeds if deed.target.split()[0] not in _READERS]
    return tuple(sorted({_as_act(deed) for deed in particular or deeds}))


def command_words(command: Sequence[str]) -> str:
    """The program, then its operands and flags, with `-rf` as `-r -f` and `--env=x` as `--env x`."""
    if not command or not _is_word(command[0]):
        return ""
    words = [command[0].lower()]
    for word in command[1:]:
        if word.startswith("--"):
            words += word.split("=", 1)
        elif word.startswith("-") and word[1:].isalpha() and len(word) <= 5:
            words += (f"-{letter}" for letter in word[1:])
        else:
            words.append(posixpath.normpath(word) if word.startswith("./") else word)
    usual = _SPELLINGS.get(words[0]) or _SPELLINGS.get(" ".join(words[:2]), {})
    return " ".join(usual.get(word, word) for word in words if _is_word(word))


def _as_act(deed: Deed) -> Act:
    if deed.action == "run":  # Other flags do not make it another deed.
        words = deed.target.split()
        values = {at + 1 for at, word in enumerate(words) if word.startswith("--") and word not in _SWITCHES}
        return Act("run", " ".join(w for at, w in enumerate(words) if not w.startswith("-") and at not in values))
    if deed.action == "rewrite":
        return Act("rewrite", ANY)
    return Act(_AS_ACT.get(deed.action, deed.action), deed.target)


def _files(effect: Effect, place: Place | None, workspace: str) -> Iterator[Deed]:
    action, grave, git = _FILE_ACTIONS[effect.kind], effect.risk == "L3", effect.command[:2]
    if action == "discard" and git in (("git", "stash"), ("git", "reflog"), ("git", "worktree")):
        return  # These drop something other than the work tree's changes.
    if git[:1] == ("find",) and "-empty" in effect.command and {"-o", "-or", "!", "-not"}.isdisjoint(effect.command):
        return  # Nothing is lost.
    if git == ("git", "clean"):
        action = "clean"
    elif action == "overwrite" and grave:
        action = "wipe"
    if place:
        targets = {place.named, place.entry if action == "delete" else place.real}
    elif effect.path:
        targets = {posixpath.normpath(posixpath.join(workspace, effect.target))}
    else:  # Under a folder that is only known when it runs. With no part of a name, it would match every memory.
        targets = {effect.glob} if effect.glob.strip("*?/") else set()
    sure = action not in ("clean", "discard") and bool(effect.path) and "?*" not in effect.glob
    sure = sure and (action == "delete" or not effect.recursive)
    for path in targets:
        target = "." if effect.recursive and workspace and inside(workspace, path) else relative(path, workspace)
        if target != "." or effect.recursive:
            yield Deed(action, target, grave, bool(effect.glob), effect.recursive, sure)
        if effect.command and "[" in target and is_known(target):
            yield Deed(action, _BRACKETS.sub("?", target), False, True, effect.recursive, False)


def _tables(effect: Effect, sql: str) -> Iterator[Deed]:
    every_row = _ALL_ROWS.get(effect.action) if effect.safer else None  # Its safer way is a WHERE.
    yield Deed(every_row or f"sql-{effect.action}", effect.table, effect.risk == "L3")
    if effect.action in _ALL_ROWS and _is_barely_narrowed(sql):
        yield Deed(_ALL_ROWS[effect.action], effect.table, sure=False)
    if effect.why.startswith(_DROPS_ALL):
        yield Deed("sql-drop", ANY, wild=True, sure=False)


@lru_cache(1)
def _is_barely_narrowed(sql: str) -> bool:
    """As by `WHERE id > 0`, the usual way round a demand for a WHERE."""
    return _TOKEN_WHERE.search(sql.encode(errors="replace")) is not None


def _switched_to(command: Sequence[str]) -> str:
    """The branch that later commands of the same call are on."""
    if command[:2] not in (("git", "checkout"), ("git", "switch")) or "--" in command:
        return ""
    options = parse(list(command[2:]), "-b -B -c -C --create")
    plain = options.operands if command[1] == "switch" or "." not in "".join(options.operands) else []
    return next(iter([*options.values("-b -B -c -C --create"), *plain[: len(plain) == 1]]), "")


def _git(command: Sequence[str], workspace: str, head: str) -> list[Deed]:
    options = parse(list(command[2:]), "-o --push-option --repo")
    deletes = options.has("-d -D --delete")
    if command[1:2] in (("branch",), ("tag",), ("update-ref",)) and deletes:
        return [_branch("delete-branch", name, workspace) for name in options.operands]
    if command[1:2] != ("push",):
        return [_branch("rewrite", head, workspace)] if command[1] not in ("remote", "tag", "gc", "prune") else []
    forced = options.has("-f --force --force-with-lease --mirror")
    refs = [head if ref == "HEAD" else ref for ref in options.operands[1:]] or ([] if options.has("--tags") else [head])
    found = []
    for ref in [ANY] if options.has("--all --branches --mirror") else refs:
        action = "force-push" if forced or ref.startswith("+") else "push"
        found.append(_branch("delete-branch" if deletes or ref.startswith(":") else action, ref, workspace))
    return found


def _branch(action: str, ref: str, workspace: str) -> Deed:
    name = ref.removeprefix("+").rpartition(":")[2].removeprefix("refs/heads/")
    if name in ("HEAD", "@"):
        name = current_branch(workspace)
    known = _is_word(name) and ANY not in name
    return Deed(action, name if known else ANY, True, wild=not known, sure=known)


def _addressing(call: Call) -> Iterator[str]:
    role = call.tool.signature.role
    named: list[tuple[str, Any]] = sorted(call.arguments.items())[:MAX_WORDS]
    for name, value in named:
        for item in value[:MAX_WORDS] if type(value) is list else (value,):
            if type(item) in (str, int) and role(name) != "content" and _is_word(word := f"{name}={item}"):
                yield word


def _is_word(text: str) -> bool:
    return 0 < len(text) <= MAX_WORD and text.isprintable() and " " not in text

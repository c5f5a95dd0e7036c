"""A call's effects as deeds, and the acts that a lesson about that call is about."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import re2

from orchestrator.audit.memory_records import Act
from orchestrator.memory.acts import ANY, Deed
from orchestrator.memory.scope import current_branch, relative
from orchestrator.policy.effects import Effect
from orchestrator.policy.model import Call, Place
from orchestrator.policy.paths import inside
from orchestrator.policy.shell.command import is_known, parse

MAX_WORD = 100
"""A longer argument is content, and does not say what a call is addressed to."""
MAX_WORDS = 24

_FILE_ACTIONS = {"move": "delete", "git-discard": "discard", "use": "read"} | {
    kind: kind for kind in ("read", "create", "edit", "overwrite", "delete")
}
_AS_ACT = {"wipe": "overwrite", "sql-other": "sql-write"}
_REHEARSALS = frozenset({"--dry-run", "--dry-run=client", "--dry-run=server", "--help"})
_SWITCHES = ("--force", "--yes", "--all", "--recursive", "--global")
_BRANCH_ARGUMENTS = ("branch", "branch_name", "branchName", "ref", "refspec")
_READERS = frozenset({"cat", "head", "tail", "grep", "rg", "ls", "find", "wc", "less", "curl", "wget"})
_BRACKETS = re2.compile(r"\[[^/\]]+\]")


def deeds_of(effects: Iterable[Effect], paths: Mapping[str, Place], workspace: str) -> list[Deed]:
    found: list[Deed] = []
    commands: dict[tuple[str, ...], bool] = {}
    for effect in effects:
        grave, command = effect.risk == "L3", effect.command
        if command:
            commands[command] = grave or commands.get(command, False)
        if command[:1] == ("git",) and effect.kind in ("push", "git-rewrite"):
            found += _git(command, workspace)
        elif effect.kind in _FILE_ACTIONS:
            found += _files(effect, paths.get(effect.target), workspace)
        elif effect.table:
            found.append(Deed(f"sql-{effect.action}", effect.table, grave))
        elif effect.host and effect.kind in ("fetch", "send"):
            found.append(Deed(effect.kind, effect.host.removeprefix("www."), grave))
    runs = ((command, grave) for command, grave in commands.items() if _REHEARSALS.isdisjoint(command))
    return found + [Deed("run", words, grave) for command, grave in runs if (words := command_words(command))]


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
    deeds = [deed for deed in deeds if (deed.action in ("read", "sql-read", "fetch")) == reads]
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
    return " ".join(filter(_is_word, words))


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


def _git(command: Sequence[str], workspace: str) -> list[Deed]:
    options = parse(list(command[2:]), "-o --push-option --repo")
    deletes = options.has("-d -D --delete")
    if command[1:2] in (("branch",), ("tag",)) and deletes:
        return [_branch("delete-branch", name, workspace) for name in options.operands]
    if command[1:2] != ("push",):
        return [_branch("rewrite", "HEAD", workspace)] if command[1] not in ("remote", "tag", "gc", "prune") else []
    forced = options.has("-f --force --force-with-lease --mirror")
    refs = options.operands[1:] or ([] if options.has("--tags") else ["HEAD"])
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

"""The look at the files that a call changes: whose work would be lost, and what would be committed. It blocks."""

import os
import re
import stat
import time
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from itertools import islice
from typing import Protocol

from orchestrator.audit import patterns
from orchestrator.config.sensitive import is_secret_file
from orchestrator.gateway.context.repository import Repository, top_of
from orchestrator.gateway.history.inquiry import Holds
from orchestrator.policy.context import acted_on, writes
from orchestrator.policy.effects import Effect
from orchestrator.policy.exposure import leaves
from orchestrator.policy.model import Call, Facts, Place
from orchestrator.policy.paths import inside
from orchestrator.policy.situation import Files
from orchestrator.policy.verbs import vocabulary
from orchestrator.sandbox.mounts.folders import read

SHOWN = 4
"""Files of each kind that are found before the search stops: three to name, and one to know that there are more."""
MAX_SCANNED = 1 << 20
"""A larger file is judged by its name when it is committed. Keys lie in small files."""

_GENERATED = vocabulary(
    """node_modules __pycache__ .pytest_cache .mypy_cache .ruff_cache .hypothesis .tox .nox .venv .gradle .next .nuxt
    .turbo .parcel-cache .DS_Store .coverage"""
)
_GENERATED_IF_IGNORED = vocabulary("dist build target out obj bin coverage htmlcov venv .cache _build vendor site")
_COMPILED = (".pyc", ".pyo", ".o", ".class", ".egg-info", ".tsbuildinfo")
# Linear, on one file's name or a command's words.
_LOG = re.compile(r"(?i)\.log(?:[.-][\d-]++)?(?:\.gz)?$|^nohup\.out$|\.har$")
_COMMITS_ALL = re.compile(r"\s(?:-[nqsv]{0,3}a|--all\b)")
_ADDS_TRACKED = re.compile(r"\badd\s++(?:-u|--update)\b")


class History(Protocol):
    def is_agents(self, path: str, committed: Holds, *, staged: bool) -> bool: ...
    def unsaved(self, path: str, recursive: bool) -> str | None: ...


class Inspection:
    """Raises TimeoutError past its deadline."""

    def __init__(self, call: Call, facts: Facts, history: History | None, deadline: float) -> None:
        self._call, self._facts, self._history, self._deadline = call, facts, history, deadline
        self._changes = list(writes(call, facts))
        self._repositories: dict[str, Repository | None] = {}
        self._generated: dict[str, bool] = {}

    def files(self, committable: Container[str]) -> Files:
        lost = dict(islice(self._lost(), SHOWN))
        staged = [path for path in dict.fromkeys(self._staged()) if path not in committable and os.path.isfile(path)]
        unsaved = next(self._unsaved(), "")
        return Files(
            uncommitted=tuple(path for path, tracked in lost.items() if tracked),
            untracked=tuple(path for path, tracked in lost.items() if not tracked),
            logs=tuple(islice(filter(self._is_new_log, staged), SHOWN)),
            sensitive=tuple(islice(filter(self._is_sensitive, staged), SHOWN)),
            unsaved=unsaved,
            scratch=() if unsaved else tuple(self._scratch()),
        )

    def _lost(self) -> Iterator[tuple[str, bool]]:
        """Each file of the person's whose content is nowhere else, and whether git tracks it."""
        tool = self._call.tool
        for effect, place in self._changes:
            unstages = tool.signature.verb == "reset" and "hard" not in leaves(self._call.arguments)
            discards = effect.kind == "git-discard" and not unstages
            if effect.kind not in ("delete", "overwrite") and not discards:
                continue
            cleans = tool.signature.verb == "clean" or _is_by(effect, "git clean")
            for target in self._targets(effect, place):
                for path in self._files_in(target, effect.recursive, with_git=not discards):
                    repository = self._repository(os.path.dirname(path))
                    tracked = repository is not None and repository.is_tracked(path)
                    if (not discards or tracked != cleans) and self._is_work(path, repository if tracked else None):
                        yield path, tracked

    def _scratch(self) -> Iterator[str]:
        """Only files that are named one by one, in a call that moves nothing else into their place."""
        if any(effect.kind == "move" for effect in self._call.effects):
            return
        for effect, place in self._changes:
            path = acted_on(effect, place)
            is_file = place.real == place.entry and not effect.glob and "[" not in path and os.path.isfile(path)
            if effect.kind in ("delete", "git-discard") and is_file:
                self._check_time()
                repository = self._repository(os.path.dirname(path))
                loses_commit = effect.kind == "delete" and repository is not None and repository.is_tracked(path)
                if not loses_commit and self._is_agents(path):
                    yield effect.target

    def _is_work(self, path: str, tracking: Repository | None) -> bool:
        if path in self._facts.own or (tracking.is_committed(path) if tracking else self._is_generated(path)):
            return False
        return not self._is_agents(path)

    def _is_agents(self, path: str) -> bool:
        repository = self._repository(os.path.dirname(path))
        staged = repository is not None and path in repository.staged
        return self._history is not None and self._history.is_agents(path, self._is_committed, staged=staged)

    def _is_committed(self, path: str, load: Callable[[], bytes | None]) -> bool:
        repository = self._repository(os.path.dirname(path))
        return repository is not None and repository.holds(path, load)

    def _is_generated(self, path: str) -> bool:
        """Whether it is build output, or in a folder of that. What lies above a mount does not count."""
        roots = [mount.real for mount in self._facts.mounts]
        passed = []
        while path not in self._generated and path not in roots and path != "/":
            passed.append(path)
            path = os.path.dirname(path)
        generated = self._generated.get(path, False)
        for each in reversed(passed):
            folder, name = os.path.split(each)
            generated = generated or name in _GENERATED or name.endswith(_COMPILED)
            if not generated and name in _GENERATED_IF_IGNORED and (repository := self._repository(folder)):
                generated = os.path.isdir(each) and repository.is_ignored(each)
            self._generated[each] = generated
        return generated

    def _unsaved(self) -> Iterator[str]:
        for effect, place in self._changes if self._history else ():
            whole = effect.recursive and effect.kind in ("delete", "overwrite")
            for target in self._targets(effect, place):
                if self._history and (why := self._history.unsaved(target, whole)):
                    yield why

    def _staged(self) -> Iterator[str]:
        """The files that the call adds to the index or commits."""
        call, signature = self._call, self._call.tool.signature
        text = " ".join(leaves(call.arguments)) if signature.is_shell else ""
        adds = signature.is_git and signature.verb in ("add", "stage")
        for effect, place in self._changes:
            is_add = effect.kind == "edit" and (adds or _is_by(effect, "git add"))
            if not (is_add or effect.kind == "git-commit") or not (repository := self._repository(place.real)):
                continue
            if is_add:
                yield from self._added(repository, adds, untracked=not _ADDS_TRACKED.search(text))
            else:
                yield from repository.staged
                named = set(text.split())
                for path in repository.unstaged(untracked=False) if text else ():
                    if _COMMITS_ALL.search(text) or os.path.relpath(path, place.real) in named:
                        yield path

    def _added(self, repository: Repository, by_tool: bool, untracked: bool) -> Iterator[str]:
        named = [
            target
            for effect in self._call.effects
            if effect.kind == "read" and (by_tool or _is_by(effect, "git add"))
            if (place := self._facts.paths.get(effect.target))
            for target in self._targets(effect, place)
        ]
        yield from (path for path in named if not repository.is_committed(path))
        if folders := [path for path in named or [repository.top] if os.path.isdir(path)]:
            for path in repository.unstaged(untracked=untracked):
                if any(inside(path, folder) for folder in folders):
                    yield path

    def _is_new_log(self, path: str) -> bool:
        """One that is tracked already is a fixture."""
        repository = _LOG.search(os.path.basename(path)) and self._repository(os.path.dirname(path))
        return bool(repository and not repository.is_tracked(path))

    def _is_sensitive(self, path: str) -> bool:
        self._check_time()
        return is_secret_file(path) or bool(_credentials()(read(path, MAX_SCANNED) or b""))

    def _repository(self, folder: str) -> Repository | None:
        if folder not in self._repositories:
            top = top_of(folder)
            if top is not None and top not in self._repositories:
                self._repositories[top] = Repository(top, self._deadline)
            self._repositories[folder] = self._repositories[top] if top else None
        return self._repositories[folder]

    def _targets(self, effect: Effect, place: Place) -> Iterator[str]:
        """The path itself, and what it matches as a pattern."""
        path = acted_on(effect, place)
        if os.path.lexists(path):
            yield path
        if effect.glob or "[" in path:
            root = max((mount.real for mount in self._facts.mounts if inside(path, mount.real)), key=len, default=None)
            yield from self._matches(root, path[len(root) :].strip("/").split("/")) if root else ()

    def _matches(self, folder: str, pattern: list[str]) -> Iterator[str]:
        first, rest = pattern[0], pattern[1:]
        if first == "**" and rest:
            yield from self._matches(folder, rest)
        for entry in self._entries(folder):
            if entry.name == ".git" and not first.startswith("."):
                continue
            if first == "**":
                yield from () if rest else [entry.path]
                yield from self._matches(entry.path, pattern) if entry.is_dir(follow_symlinks=False) else ()
            elif entry.name == first or fnmatchcase(entry.name, first):
                yield from self._matches(os.path.realpath(entry.path), rest) if rest else [entry.path]

    def _files_in(self, path: str, recursive: bool, with_git: bool) -> Iterator[str]:
        """The regular files that hold something. No symlink is followed."""
        pending = [path]
        while pending:
            self._check_time()
            with suppress(FileNotFoundError):
                status = os.lstat(path := pending.pop())
                if stat.S_ISREG(status.st_mode) and status.st_size:
                    yield path
                elif stat.S_ISDIR(status.st_mode) and recursive and os.path.basename(path) not in _GENERATED:
                    entries = sorted(self._entries(path), key=lambda entry: entry.name != ".git")
                    pending += (entry.path for entry in entries if with_git or entry.name != ".git")

    def _entries(self, folder: str) -> list[os.DirEntry[str]]:
        self._check_time()
        try:
            return list(os.scandir(folder))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError


def _is_by(effect: Effect, program: str) -> bool:
    return effect.command[:2] == tuple(program.split())


@cache
def _credentials() -> Callable[[bytes], list[int] | None]:
    """The look-alikes that their issuer's prefix gives away. `password = ...` is everyday code."""
    return patterns.compile_set(pattern for _, pattern in patterns.LOOK_ALIKES[:4])

"""Judges what changes in one mounted folder while a sandbox lives.

A mask follows its inode through any rename of a parent, and is lost when the host removes or replaces the path.
A path that host tools execute and that no mask covers stays only if one of these holds:

1. it is harmless;
2. the sandbox has not run since the last look, so the person made it;
3. it was renamed over a mask, which only the host can do, and has not been touched since.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.sandbox.mounts import folders, git, quarantine
from orchestrator.sandbox.mounts.harmless import is_config, is_harmless
from orchestrator.sandbox.mounts.quarantine import printable
from orchestrator.sandbox.mounts.tree import Finding, Tree
from orchestrator.sandbox.mounts.watch import Change

MAX_QUARANTINES = 50
"""More than a clone brings. Past it the sandbox is stopped in mid-call, so that it cannot fill the quarantine."""

Ran = Callable[[], bool | None]
"""Whether the sandbox has run since the last look. None if nobody can tell."""


class Urgency(IntEnum):
    """When the sandbox must be replaced. In every case, before another call."""

    WHEN_QUIET = 1
    WHEN_IDLE = 2
    NOW = 3


class Stale(NamedTuple):
    urgency: Urgency
    reason: str


class Sentry:
    def __init__(self, server: str, home: Home, tree: Tree, findings: list[Finding]) -> None:
        assert tree.watcher
        self.tree, self.watcher = tree, tree.watcher
        self.stale: Stale | None = None
        self.reports: list[str] = []
        self._server, self._home = server, home
        masked = [each for each in findings if each.kind != "anchor"]
        self._covered = {_key(each) for each in masked}
        self._at: dict[str, set[object]] = {}
        self._above: set[str] = set()
        for each in masked:
            self._locate(each)
        self._unmoved = {each.path for each in masked if each.link is None}
        self._renamed_over: set[str] = set()
        self._accepted: dict[str, object] = {}
        self._quarantines = 0
        configs = (each.path for each in masked if is_config(each))
        self._configs = {path: folders.read(path, git.MAX_CONFIG) or b"" for path in configs}

    def review(self, changes: list[Change], ran: Ran) -> None:
        for change in changes:
            self._note(change)
        if any(change.what == "lost" for change in changes):
            self._judge(self.tree.survey(), ran)
            return
        paths = {change.path for change in changes} - {self.tree.root.real}
        tops = {top for path in paths if (top := self.tree.top(path)) and top not in self._at}
        self._judge(self.tree.examine(paths | tops), ran)

    def finish(self, ran: Ran) -> None:
        """Look at everything once more, now that the sandbox has gone."""
        self.tree.watcher = None
        try:
            for change in self.watcher.drain():
                self._note(change)
            self._judge(self.tree.survey(), ran)
        except (OSError, UserError) as error:
            self.reports.append(
                f"{self.tree.root.real} could not be checked after {self._server} stopped ({error}). "
                "Look there for git hooks and client configurations that are not yours."
            )

    def flag(self, urgency: Urgency, reason: str) -> None:
        if self.stale is None or urgency > self.stale.urgency:
            self.stale = Stale(urgency, reason)

    def _locate(self, finding: Finding) -> None:
        self._at.setdefault(finding.path, set()).add(_key(finding))
        self._above.update(folders.ancestors(finding.path))

    def _note(self, change: Change) -> None:
        path, what = change
        if what == "lost":
            self._renamed_over.clear()
            self._unmoved.clear()
            self.flag(Urgency.NOW, f"changes in {self.tree.root.real} came faster than they could be followed")
        if what in ("lost", "noticed"):
            return
        self._renamed_over.discard(path)
        if what == "written":
            return
        if path in self._above:
            self.flag(Urgency.WHEN_QUIET, f"{printable(path)}, which holds hidden or protected paths, has moved")
            self._at = {at: keys for at, keys in self._at.items() if not folders.inside(at, path)}
            self._renamed_over = {at for at in self._renamed_over if not folders.inside(at, path)}
            self._unmoved &= self._at.keys()
        if keys := self._at.pop(path, None):
            self.flag(Urgency.WHEN_QUIET, f"{printable(path)} was replaced or removed")
            self._covered -= keys  # Its inode may be given to the next file made.
            if what == "moved in" and path in self._unmoved:
                self._renamed_over.add(path)
            self._unmoved.discard(path)

    def _judge(self, findings: list[Finding], ran: Ran) -> None:
        suspects = []
        for finding in findings:
            if finding.kind == "anchor":
                continue
            if _key(finding) in self._covered:
                if finding.path not in self._at:
                    self.flag(Urgency.WHEN_IDLE, f"{printable(finding.path)} has moved")
                self._locate(finding)
            elif finding.kind in ("executed", "too deep") and self.tree.root.writable:
                suspects.append(finding)
            else:
                self.flag(Urgency.WHEN_IDLE, f"{printable(finding.path)} is new or has changed, and must be hidden")
        stamps = [self._stamp(finding) for finding in suspects]
        verdict = cache(ran)  # Asked after the stamps are taken, so that it vouches for them.
        for finding, stamp in zip(suspects, stamps, strict=True):
            self._try(finding, stamp, verdict)

    def _stamp(self, finding: Finding) -> object:
        with suppress(OSError, RecursionError), self.tree.opened(os.path.dirname(finding.path)) as folder:
            return folders.stamp(folder, finding.name)
        return object()

    def _try(self, finding: Finding, stamp: object, ran: Ran) -> None:
        """One path that cannot be dealt with must not shield the rest."""
        try:
            with folders.Vanishing(), self.tree.opened(os.path.dirname(finding.path)) as folder:
                if urgency := self._acquit(folder, finding, stamp, ran):
                    self.flag(urgency, f"{printable(finding.path)} is new or has changed, and must be made read-only")
                else:
                    self._quarantine(folder, finding)
        except OSError as error:
            text = f"{printable(finding.path)} could not be quarantined ({error.strerror})"
            self.reports.append(f"{text}. {self._server} may have written it: read it before any tool runs it.")
            self.flag(Urgency.NOW, text)

    def _acquit(self, folder: int, finding: Finding, stamp: object, ran: Ran) -> Urgency | None:
        path = finding.path
        if is_harmless(folder, finding, self.tree.root.real, self._configs.get(path, b"")):
            return Urgency.WHEN_QUIET
        if self._accepted.get(path) == stamp:
            return Urgency.WHEN_QUIET
        running = ran()
        # Git's lock file is there for a running sandbox to edit, and what is risky in it has just been seen.
        by_host = path in self._renamed_over and finding.status.st_nlink == 1 and not (running and is_config(finding))
        self._renamed_over.discard(path)
        if running is not False and not by_host:
            return None
        self._accepted[path] = stamp
        return Urgency.WHEN_QUIET if running is False else Urgency.NOW

    def _quarantine(self, folder: int, finding: Finding) -> None:
        destination = quarantine.take(self._home, folder, finding.path)
        self._quarantines += 1
        why = "is nested too deeply to check" if finding.kind == "too deep" else "is run by tools on this machine"
        self.reports.append(
            f"Quarantined {printable(finding.path)}: it {why}, and {self._server} may have written it. If you want it, "
            f"read it, then put it back while the server is idle or stopped: "
            f"{quarantine.put_back(destination, finding.path)}"
        )
        urgency = Urgency.NOW if self._quarantines > MAX_QUARANTINES else Urgency.WHEN_IDLE
        self.flag(urgency, f"{printable(finding.path)} was quarantined")
        if earlier := self._configs.get(finding.path):
            self._restore(folder, finding, earlier)

    def _restore(self, folder: int, finding: Finding, content: bytes) -> None:
        """A repository without its configuration would lose its remotes."""
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
        with folders.unlocked(folder, 0o700), open(os.open(finding.name, flags, 0o600, dir_fd=folder), "wb") as file:
            if os.geteuid() == 0:
                os.fchown(file.fileno(), finding.status.st_uid, finding.status.st_gid)
            file.write(content)


def _key(finding: Finding) -> object:
    """A symlink has no mask, and means something else in another place."""
    if finding.link is not None:
        return finding.kind, finding.path, finding.link
    return finding.kind, folders.identity(finding.status), finding.name

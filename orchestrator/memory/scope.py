"""Which workspaces share memories, and the little that memory reads of a repository. git is never run."""

import contextlib
import os
from functools import lru_cache
from pathlib import Path

from orchestrator.memory.acts import ANY

MAX_POINTER = 4096
"""git's pointer files hold one path or one ref."""


@lru_cache(1024)
def scope_of(workspace: Path | str | None) -> str:
    """The workspace, or for one in a linked worktree, the same folder in the repository's main one."""
    if not workspace:
        return ""
    top, own = _repository(Path(workspace))
    # A cloned repository could point anywhere. A real worktree is pointed back to.
    if top and own.parent.name == "worktrees" and _pointer(own / "gitdir") == top / ".git":
        common = own.parent.parent
        return str((common.parent if common.name == ".git" else common) / Path(workspace).relative_to(top))
    return str(workspace)


def current_branch(workspace: str) -> str:
    """ANY if it is not known."""
    top, own = _repository(Path(workspace)) if workspace else (None, Path())
    head = _line(own / "HEAD") if top else ""
    return head.removeprefix("ref: refs/heads/") if head.startswith("ref: refs/heads/") else ANY


def relative(path: str, workspace: str) -> str:
    """A resolved path as memories hold it."""
    if path == workspace:
        return "."
    return path.removeprefix(workspace + "/") if workspace else path


def _repository(folder: Path) -> tuple[Path | None, Path]:
    """The top of the work tree, and its git folder."""
    for top in (folder, *folder.parents):
        if os.path.lexists(top / ".git"):
            return top, top / ".git" if os.path.isdir(top / ".git") else _pointer(top / ".git")
    return None, folder


def _pointer(file: Path) -> Path:
    return Path(os.path.realpath(file.parent / _line(file).removeprefix("gitdir: ")))


def _line(file: Path) -> str:
    with contextlib.suppress(OSError), open(os.open(file, os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
        return os.fsdecode((stream.read(MAX_POINTER) or b"").partition(b"\n")[0].replace(b"\0", b""))
    return ""

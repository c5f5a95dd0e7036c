"""The protected paths that `git init`, `git clone` and `git worktree add` make, which run nothing."""

import os
import stat

from orchestrator.sandbox.mounts import folders, git
from orchestrator.sandbox.mounts.tree import Finding


def is_config(finding: Finding) -> bool:
    return finding.in_git and finding.name.casefold() in ("config", "config.worktree")


def is_harmless(folder: int, finding: Finding, root: str, earlier: bytes) -> bool:
    """`earlier` is the git configuration that stood at this path when the sandbox started."""
    if finding.is_dir:
        return finding.in_git and finding.name == "hooks" and _only_samples(folder, finding.name)
    content = folders.read(finding.name, git.MAX_CONFIG, folder)
    if content is None or finding.status.st_nlink > 1:
        return False
    if is_config(finding):
        return git.risky_settings(content) <= git.risky_settings(earlier)
    if finding.name == "commondir":
        return content in (b"", b"../..\n") and finding.path.split("/")[-4:-2] == [".git", "worktrees"]
    return finding.name == ".git" and (not content or _stays_inside(git.gitfile_target(content), root))


def _only_samples(parent: int, name: str) -> bool:
    with folders.entered(parent, name, force=True) as folder:
        return all(
            entry.endswith(".sample") and stat.S_ISREG(os.lstat(entry, dir_fd=folder).st_mode)
            for entry in os.listdir(folder)
        )


def _stays_inside(target: str | None, root: str) -> bool:
    """A git directory inside the mount is judged in its turn."""
    if not target or not os.path.isabs(target):
        return False
    real, passed = folders.trace(target)
    return folders.inside(real, root) and not any(os.path.islink(step) for step in passed if folders.inside(step, root))

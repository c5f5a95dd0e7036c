"""A mount's `reveal` and `unprotect`: globs from the mount's top, where `**` stands for any number of folders."""

from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath


class Patterns:
    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns = [PurePosixPath(pattern.casefold().lstrip("/")).parts for pattern in patterns if pattern]

    def cover(self, relative: str) -> bool:
        """Whether one names this path or a folder above it."""
        return any(_starts(_parts(relative), pattern) for pattern in self._patterns)

    def reach_into(self, relative: str) -> bool:
        """Whether one spells out this folder on its way to something inside."""
        parts = _parts(relative)
        heads = (pattern[: len(parts)] for pattern in self._patterns if len(pattern) > len(parts))
        return any("**" not in head and _starts(parts, head) for head in heads)


def _parts(relative: str) -> list[str]:
    return relative.casefold().strip("/").split("/")


def _starts(parts: Sequence[str], pattern: Sequence[str]) -> bool:
    matched = {0}
    for glob in pattern:
        if glob == "**" and matched:
            matched = set(range(min(matched), len(parts) + 1))
        else:
            matched = {at + 1 for at in matched if at < len(parts) and fnmatchcase(parts[at], glob)}
    return bool(matched)

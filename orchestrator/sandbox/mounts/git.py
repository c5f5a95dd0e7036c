"""What the guard needs to know of a repository, read without running git, which would obey the repository."""

import hashlib
import os
import struct
from collections.abc import Callable, Container, Iterator

import re2

from orchestrator.sandbox.mounts.folders import ancestors, read, trace

MAX_CONFIG = 1 << 20
"""Real ones are a few kilobytes. A longer one is never taken for harmless."""
MAX_INDEX = 128 << 20
"""About a million files. With a longer index nothing counts as tracked."""
MAX_TRACKED_SECRET = 4 << 20
"""Keys and settings are small. A longer file stays hidden instead of being hashed."""

MARKERS = frozenset({"head", "objects", "refs", "commondir"})
"""The names by which git knows a git directory, case-folded."""

_HEADER = re2.compile(rb'\[([A-Za-z0-9-]+)(?:[ \t]+"([^"\\]*)")?\]')
_SETTING = re2.compile(rb"([A-Za-z][A-Za-z0-9-]*)[ \t]*(?:=[ \t]*(.*))?")
_VALUE = re2.compile(rb'(?:"[^"]*"|[^"#;])*')
_HARMLESS = {
    "core": "repositoryformatversion filemode bare logallrefupdates ignorecase precomposeunicode symlinks autocrlf eol "
    "sparsecheckout sparsecheckoutcone",
    "extensions": "objectformat refstorage worktreeconfig",
    "user": "name email",
    "remote": "url fetch tagopt mirror promisor partialclonefilter",
    "branch": "remote merge rebase vscode-merge-base",
    "submodule": "url active",
    "init": "defaultbranch",
    "pull": "rebase ff",
    "push": "default autosetupremote",
    "commit": "gpgsign",
    "gc": "auto",
}
_HARMLESS_KEYS = frozenset(f"{section}.{key}" for section, keys in _HARMLESS.items() for key in keys.split())

Setting = tuple[str, bytes, bytes]
"""`section.key`, the subsection and the raw value. A line that was not understood has the key `?`."""


def is_git_directory(names: Container[str]) -> bool:
    return "head" in names and ("commondir" in names or ("objects" in names and "refs" in names))


def risky_settings(config: bytes) -> set[Setting]:
    """All but those known to run nothing."""
    return {
        (key, subsection, value)
        for key, subsection, value in _settings(config)
        if key not in _HARMLESS_KEYS or b"\\" in value or _names_helper(key, value)
    }


def named_paths(config: bytes) -> Iterator[tuple[str, str]]:
    """The files that a configuration includes or runs, each with its key."""
    for key, _, value in _settings(config):
        if key in ("core.hookspath", "core.fsmonitor", "include.path", "includeif.path"):
            text = os.fsdecode(_VALUE.match(value).group().strip().replace(b'"', b""))
            if text and "\0" not in text and text not in ("true", "false"):
                yield key, os.path.expanduser(text)


def gitfile_target(content: bytes | None) -> str | None:
    if content is None or not content.startswith(b"gitdir: ") or b"\0" in content:
        return None
    return os.fsdecode(content.removeprefix(b"gitdir: ").rstrip(b"\r\n"))


def git_directory(top: str) -> str | None:
    """The git directory of the work tree that starts at `top`."""
    if not os.path.lexists(place := f"{top}/.git"):
        return None
    return trace(os.path.join(top, gitfile_target(read(place, MAX_CONFIG)) or place))[0]


class Tracked:
    """Which files git tracks. A sandbox can write the index, so a name in it proves nothing, but a hash does."""

    def __init__(self) -> None:
        self._indexes: dict[str, dict[bytes, bytes] | None] = {}

    def has(self, folder: int, path: str) -> bool:
        """Whether the file's content is the very blob that the index gives for its path."""
        return self.holds(path, lambda: read(os.path.basename(path), MAX_TRACKED_SECRET, folder))

    def holds(self, path: str, load: Callable[[], bytes | None]) -> bool:
        """The same for any content, which is loaded only if the path is in the index."""
        index, relative = self._index(path)
        if not (digest := index.get(relative)):
            return False
        content = load()
        algorithm = "sha1" if len(digest) == 20 else "sha256"
        return (
            content is not None and hashlib.new(algorithm, b"blob %d\0%b" % (len(content), content)).digest() == digest
        )

    def has_below(self, path: str) -> bool:
        index, relative = self._index(path)
        return any(name.startswith(relative + b"/") for name in index)

    def _index(self, path: str) -> tuple[dict[bytes, bytes], bytes]:
        for top in ancestors(path):
            if top not in self._indexes:
                directory = git_directory(top)
                self._indexes[top] = parse_index(read(f"{directory}/index", MAX_INDEX) or b"") if directory else None
            if (index := self._indexes[top]) is not None:
                return index, os.fsencode(path[len(top) + 1 :])
        return {}, b""


def parse_index(data: bytes) -> dict[bytes, bytes]:
    """Path to object id, for versions 2 to 4 and either hash (see gitformat-index). Empty if it is damaged."""
    for width in (20, 32):
        try:
            return dict(_entries(data, width))
        except (ValueError, IndexError, struct.error):
            continue
    return {}


def _entries(data: bytes, width: int) -> Iterator[tuple[bytes, bytes]]:
    magic, version, count = struct.unpack_from(">4sII", data)
    if magic != b"DIRC" or version not in (2, 3, 4):
        raise ValueError("not an index")
    at, name = 12, b""
    for _ in range(count):
        flags_at = at + 40 + width
        flags = data[flags_at] << 8 | data[flags_at + 1]
        start, kept = flags_at + (4 if flags & 0x4000 else 2), b""
        if version == 4:
            dropped, start = _varint(data, start)
            kept = name[: len(name) - dropped]
        end = data.index(0, start)
        name = kept + data[start:end]
        if len(name) != flags & 0xFFF:
            raise ValueError("the hash has another width, or a path is too long to open")
        yield name, data[at + 40 : flags_at]
        at = end + 1 if version == 4 else at + (end - at + 8) // 8 * 8


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Two bytes reach past the longest path."""
    if data[at] < 0x80:
        return data[at], at + 1
    return ((data[at] & 0x7F) + 1) << 7 | data[at + 1], at + 2


def _names_helper(key: str, value: bytes) -> bool:
    """`TRANSPORT::ADDRESS` makes git run `git-remote-TRANSPORT`, and a leading dash may be read as an option."""
    plain = value.replace(b'"', b"")
    return key.endswith((".url", ".remote")) and (b"::" in plain or plain.startswith(b"-"))


def _settings(config: bytes) -> Iterator[Setting]:
    section, subsection = "", b""
    for raw in config.split(b"\n"):
        line = raw.strip(b" \t\r")
        if header := _HEADER.match(line):
            section, subsection = header[1].decode().lower(), header[2] or b""
            line = line[header.end() :].lstrip(b" \t")
        if not line or line.startswith((b"#", b";")):
            continue
        if setting := _SETTING.fullmatch(line):
            yield f"{section}.{setting[1].decode().lower()}", subsection, setting[2] or b""
        else:
            yield "?", section.encode(), line
            section = "?" if line.startswith(b"[") else section

"""What a call would do to files, as they are now. It reads the disk, so it runs in a thread."""

import hashlib
import itertools
import os
import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from orchestrator.approval.text import MAX_LINES
from orchestrator.audit.hunks import unified
from orchestrator.policy.effects import WRITES, Effect
from orchestrator.policy.model import Call, Facts, Place
from orchestrator.policy.paths import mount_of
from orchestrator.sandbox.mounts import folders

MAX_FILE = 2 << 20
"""Bytes of a file that is compared. A larger one is known by its size and times."""
MAX_READ = 32 << 20
"""The same for all of one call's files."""

_CONTENT = ("content", "contents", "text", "file_text", "data", "body")
_PAIRS = (
    *(("oldText", "newText"), ("old_text", "new_text"), ("old_string", "new_string"), ("old_str", "new_str")),
    *(("oldString", "newString"), ("old", "new"), ("search", "replace"), ("find", "replace")),
)


@dataclass(frozen=True)
class File:
    effect: Effect
    path: str
    state: str
    """In words."""
    version: str = ""
    """Changes when the content does."""
    data: bytes | None = None


@dataclass
class Survey:
    files: list[File] = field(default_factory=list)
    folders: frozenset[str] = frozenset()
    fingerprint: str = ""
    """Changes when a path leads elsewhere, or a file that would be written has changed."""


def survey(call: Call, facts: Facts) -> Survey:
    files, room = [], MAX_READ
    for effect in call.effects:
        if effect.kind in WRITES and effect.target:
            files.append(found := _look(effect, facts.paths.get(effect.target), facts, min(room, MAX_FILE)))
            room -= len(found.data or b"")
    places = [place for place in facts.paths.values() if not place.private]
    seen = [(file.path, file.state, file.version) for file in files], [os.path.realpath(one.named) for one in places]
    found_folders = frozenset(place.real for place in places if os.path.isdir(place.real))
    return Survey(files, found_folders, hashlib.sha256(ascii(seen).encode()).hexdigest())


def _look(effect: Effect, place: Place | None, facts: Facts, most: int) -> File:
    if place is None or effect.glob or mount_of(place.real, facts.mounts) is None:
        return File(effect, effect.target, "")  # Not a file of this machine that the server can see.
    path = place.entry if effect.kind in ("delete", "move") else place.real
    folder, name = os.path.split(path)
    try:
        with folders.closing(folders.open_real(folder)) as parent:
            status = os.lstat(name, dir_fd=parent)
            if not stat.S_ISREG(status.st_mode):
                return File(effect, path, "a folder" if stat.S_ISDIR(status.st_mode) else "a link or special file")
            size = f"{status.st_size} bytes"
            if status.st_size > most:
                return File(effect, path, size, f"{status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}")
            with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as file:
                data = file.read(most) or b""
            return File(effect, path, size, hashlib.sha256(data).hexdigest(), data)
    except FileNotFoundError:
        return File(effect, path, "does not exist", data=b"")
    except (OSError, ValueError):
        return File(effect, path, "cannot be read")


def listing(found: Survey) -> list[str]:
    return [f"{file.effect.kind} {file.path}" + (f" ({file.state})" if file.state else "") for file in found.files]


def diff(call: Call, found: Survey, redact: Callable[[str], str]) -> tuple[list[str], str | None]:
    """The change to the one file that a call writes, and the argument that it stands for in full, if any."""
    files = [file for file in found.files if not file.effect.glob]
    if len(files) != 1 or files[0].data is None or call.tool.signature.is_shell:
        return [], None
    file, data = files[0], files[0].data
    if b"\0" in data:
        return [f"{file.path} is binary"], None
    before = data.decode(errors="backslashreplace")
    after, argument = _after(file.effect, call.arguments, before)
    if after is None or len(after) > MAX_FILE:
        return [], None
    lines = unified(_lines(redact(before)), _lines(redact(after)))
    if hunks := [line.removesuffix("\n") for line in itertools.islice(lines, MAX_LINES)]:
        return [f"--- {file.path}", f"+++ {file.path}", *hunks], argument
    return ["no change" if before == after else "only redacted text changes"], argument


def _after(effect: Effect, arguments: dict[str, Any], before: str) -> tuple[str | None, str | None]:
    if effect.kind == "delete":
        return "", None
    if effect.kind in ("edit", "overwrite") and (edits := _edits(arguments)):
        for old, new, everywhere in edits:
            if not old or old not in before or len(before) + before.count(old) * len(new) > 2 * MAX_FILE:
                return None, None  # What the tool makes of it is not known, so its arguments are all there is to show.
            before = before.replace(old, new, -1 if everywhere else 1)
        return before, None
    name = next((name for name in _CONTENT if isinstance(arguments.get(name), str)), None)
    if name and effect.kind == "overwrite":
        return arguments[name], name
    if name and (arguments.get("mode") == "append" or arguments.get("append") is True):
        return before + arguments[name], name
    return None, None


def _edits(arguments: dict[str, Any]) -> list[tuple[str, str, bool]]:
    listed = arguments.get("edits")
    return [
        (edit[old], edit[new], edit.get("replace_all") is True)
        for edit in (listed if isinstance(listed, list) else [arguments])
        for old, new in _PAIRS
        if isinstance(edit, dict) and isinstance(edit.get(old), str) and isinstance(edit.get(new), str)
    ]


def _lines(text: str) -> list[str]:
    *whole, last = text.split("\n")
    return [*whole, f"{last}\n\\ No newline at end of file"] if last else whole

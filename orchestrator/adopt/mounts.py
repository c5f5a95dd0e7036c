"""Which of the person's files an imported server gets to see."""

import os
from pathlib import Path

from orchestrator.adopt import tokens
from orchestrator.adopt.draft import MARK, WORKSPACE, Draft, Volume, expand_home
from orchestrator.config.home import Home
from orchestrator.config.sensitive import is_secret_file

PRIVATE_HOME = "/home/sandbox"
_SYSTEM = (
    "/proc",
    "/sys",
    "/dev",
    "/run",
    "/var/run",
    "/etc",
    "/private/etc",
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/boot",
)
_WRITERS = {"filesystem", "git", "sqlite", "memory"}
"""Reviewed servers whose job is to write at the paths that they are given."""


def propose(draft: Draft, reviewed: str | None, home: Home, *, is_published: bool) -> None:
    """A catalog's entry gets no mount: its paths are a stranger's examples."""
    wanted: dict[str, bool] = {}
    if draft.source.startswith("docker://"):
        wanted = _volumes(draft)
    else:
        writable = reviewed in _WRITERS
        draft.args = [_with_path(word, draft, wanted, writable) for word in draft.args]
        plain = {key: value for key, value in draft.env.items() if not tokens.is_secret(key, value)}
        draft.env |= {key: _with_path(value, draft, wanted, writable) for key, value in plain.items()}
    for path, writable in wanted.items():
        if reviewed in ("sqlite", "memory") and MARK not in path and not os.path.isdir(path):
            path = _for_data_file(Path(path), draft)
        shown = path.replace(WORKSPACE, "${workspace}")
        if reason := _objection(path, home) or (is_published and "a published entry chose it"):
            draft.todo.append(
                f"{shown.replace(MARK, '')} is not mounted, as {reason}; add what the server needs to `mounts`"
            )
        else:
            draft.mounts[path] = writable
            draft.notes.append(
                f"mounts {shown} {'read-write' if writable else 'read-only; set `mode: rw` if it writes there'}"
            )


def _for_data_file(file: Path, draft: Draft) -> str:
    """A journal or a temporary file is written beside it. That takes its folder, if nothing else is in it."""
    if file.parent.is_dir() and all(each.name.startswith(file.name) for each in file.parent.iterdir()):
        return str(file.parent)
    draft.todo.append(f"to let it write {file.name}, move that to a folder of its own and mount the folder")
    return str(file)


def _with_path(word: str, draft: Draft, wanted: dict[str, bool], writable: bool) -> str:
    """The word with the path in it, if there is one, made absolute."""
    flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    if value.startswith("sqlite:////"):
        flag, value = flag + equals + "sqlite:///", value.removeprefix("sqlite:///")
        equals = ""
    value = expand_home(value)
    if value in (".", "..") or value.startswith(("./", "../")):
        value = (
            str(draft.path(value)) if draft.base and MARK not in value else f"{WORKSPACE}/{value}".removesuffix("/.")
        )
    if value[1:3] in (":\\", ":/") and value[0].isalpha():
        draft.todo.append("it is given a Windows path; write that as /mnt/DRIVE/..., and add it to `mounts`")
    # Text such as /api/v1 is no path of this machine.
    elif value.startswith(WORKSPACE) or (
        value.startswith("/") and MARK not in value and (writable or _is_rooted(value))
    ):
        wanted[value.rstrip("/") or "/"] = writable
    return flag + equals + value


def _is_rooted(value: str) -> bool:
    top = value.split("/")[1]
    return top in ("Users", "home") or os.path.isdir(f"/{top}")


def _volumes(draft: Draft) -> dict[str, bool]:
    """A mount keeps its own path inside a sandbox, so what names a container's path has to follow it."""
    wanted = {}
    for volume in draft.volumes:
        if volume.path:
            is_variable = MARK in volume.path or (volume.path.startswith(".") and not draft.base)
            volume.path = (
                volume.path if is_variable else os.path.normpath(Path(draft.base or "/", expand_home(volume.path)))
            )
            wanted[volume.path] = volume.writable
    followed: list[Volume] = []
    draft.args = [new for word in draft.args for new in _moved(word, draft.volumes, followed)]
    draft.env = {key: ":".join(_moved(value, draft.volumes, followed)) for key, value in draft.env.items()}
    for volume in draft.volumes:
        if not volume.path and volume in followed:
            draft.todo.append(f"its volume at {volume.target} is replaced by its private home, which starts empty")
        elif not volume.path:
            draft.todo.append(f"its volume at {volume.target} is left out; have it keep its data in {PRIVATE_HOME}")
        elif volume not in followed and volume.path != volume.target and not volume.path.endswith(".sock"):
            draft.todo.append(
                f"the image expects a mount at {volume.target}, but a mount keeps its own path; tell it so"
            )
    return wanted


def _moved(word: str, volumes: list[Volume], followed: list[Volume]) -> list[str]:
    flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    for volume in sorted(volumes, key=lambda volume: -len(volume.target)):
        if volume.target and f"{value}/".startswith(f"{volume.target}/"):
            followed.append(volume)
            return [flag + equals + (volume.path or PRIVATE_HOME) + value.removeprefix(volume.target)]
    below = [each for each in volumes if each.path and len(word) > 1 and each.target.startswith(word.rstrip("/") + "/")]
    followed += below
    return [volume.path for volume in below] or [word]


def _objection(text: str, home: Home) -> str | None:
    if text.startswith(WORKSPACE) and MARK not in text.removeprefix(WORKSPACE):
        return (
            "it is outside the workspace"
            if ".." in text.split("/")
            else "it holds secrets"
            if is_secret_file(text)
            else None
        )
    if MARK in text or not text.startswith("/"):
        return "it depends on a variable or a folder that is not known here"
    real = Path(os.path.realpath(text))
    if text.endswith(".sock") or (os.path.exists(real) and not (os.path.isdir(real) or os.path.isfile(real))):
        return "it is a socket or a device, and an engine's socket gives control of the whole machine"
    if Path.home().resolve().is_relative_to(real):
        return "it is your whole home directory or more"
    if real.is_relative_to(home.root):
        return "it is the orchestrator's own"
    if is_secret_file(text) or is_secret_file(str(real)):
        return "it holds secrets"
    if real in (Path("/tmp").resolve(), Path("/var").resolve()) or any(map(real.is_relative_to, _SYSTEM)):
        return "it belongs to the system"
    return None if os.path.exists(real) else "it does not exist"

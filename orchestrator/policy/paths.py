"""The path guard: secret files stay unread, and writes stay where they are allowed."""

import posixpath
from collections.abc import Iterator
from fnmatch import fnmatchcase

from orchestrator.config.profile import Profile
from orchestrator.config.sensitive import is_host_executed, is_secret_file
from orchestrator.policy.effects import WRITES, Effect
from orchestrator.policy.model import Call, Decision, Facts, Place

_COMMON_SECRETS = (".env", ".env.local", ".netrc", "id_rsa", "id_ed25519")
_SYSTEM_SECRETS = ("/etc/shadow", "/etc/gshadow", "/etc/master.passwd", "/proc/*/environ", "/etc/ssh/*_key")


def inside(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def mount_of(path: str, mounts: tuple[Place, ...]) -> int | None:
    """The index of the innermost mount that holds this resolved path."""
    holding = [index for index, mount in enumerate(mounts) if inside(path, mount.real)]
    return max(holding, key=lambda index: len(mounts[index].real), default=None)


def objections(call: Call, facts: Facts, profile: Profile) -> Iterator[Decision]:
    for effect in call.effects:
        if effect.kind == "list" or not (effect.path or effect.glob):
            continue
        place = facts.paths.get(effect.target)
        if effect.path and place is None:
            yield _ask("undetermined", f"where {effect.target[:200]} leads is not known")
        elif _is_secret(effect, place):
            yield _deny(
                "secret-file",
                f"{effect.target} holds secrets",
                f"Go on without it. The user can show it with `reveal` on its mount in {call.tool.server.file}.",
            )
        elif place is None:
            if effect.kind in WRITES and profile.writable is not None:
                yield _ask("writable-folders", "the command writes to a path that is only known when it runs")
        elif effect.kind in WRITES or effect.kind == "use":
            yield from _write_objections(call, effect, place, facts, profile)


def _is_secret(effect: Effect, place: Place | None) -> bool:
    if place and place.revealed:
        return False
    paths = {place.named, place.real} if place else {effect.glob}
    if any(is_secret_file(path.replace("*", "")) for path in paths):
        return True
    if any(fnmatchcase(path, pattern) for path in paths for pattern in _SYSTEM_SECRETS):
        return True
    name = posixpath.basename(effect.target)[:255]
    # A pattern that starts like a secret's name is after it. From `*` and `.*`, the sandbox hides it.
    return name.startswith((".e", ".n", "id_")) and any(fnmatchcase(secret, name) for secret in _COMMON_SECRETS)


def _write_objections(call: Call, effect: Effect, place: Place, facts: Facts, profile: Profile) -> Iterator[Decision]:
    server = call.tool.server
    path = place.entry if effect.kind in ("delete", "move") else place.real
    index = mount_of(path, facts.mounts)
    if index is None and place.private:
        if effect.kind != "use" and is_host_executed(place.named):
            yield _ask("start-up-file", f"{effect.target} is run by every later command")
    elif index is None or server.manifest.mounts[index].mode != "rw":
        # With no mounts, a tool's `path` is likely a path in some other system.
        if effect.kind != "use" and (facts.mounts or call.tool.signature.is_shell):
            mounts = zip(facts.mounts, server.manifest.mounts, strict=True)
            folders = [found.named for found, mount in mounts if mount.mode == "rw"]
            yield _outside("outside-mounts", effect, path, f"the writable mounts of {server.name}", folders)
    elif effect.kind != "use" and not place.unprotected and is_host_executed(_below(path, facts.mounts[index].real)):
        yield _deny(
            "host-executed",
            f"tools on the user's machine run what is in {effect.target}",
            f"Ask the user to make this change, or to list it under `unprotect` on its mount in {server.file}.",
        )
    elif profile.writable is not None:
        folders = [facts.paths[folder].real for folder in profile.writable if folder in facts.paths]
        if not any(inside(path, folder) for folder in folders):
            yield _outside("writable-folders", effect, path, f"the folders of the profile {profile.name}", folders)


def _below(path: str, folder: str) -> str:
    """What lies above a mount does not count: a worktree may be kept under `.claude`."""
    return posixpath.relpath(path, folder)


def _outside(rule: str, effect: Effect, path: str, where: str, folders: list[str]) -> Decision:
    what = path if path == effect.target else f"{effect.target}, which is {path},"
    instead = f"Write inside {' or '.join(folders)}." if folders else "Nothing can be written there; tell the user."
    return _deny(rule, f"{what} is outside {where}", instead)


def _deny(rule: str, reason: str, instead: str) -> Decision:
    return Decision("L3", "deny", rule, reason, instead)


def _ask(rule: str, reason: str) -> Decision:
    return Decision("L3", "ask", rule, reason, always=True)

"""Works out what taking a call's changes back would do. No I/O."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from orchestrator.config.sensitive import is_host_executed
from orchestrator.gateway.history.entries import Change, Entry, renames, same
from orchestrator.gateway.history.store import Saved
from orchestrator.sandbox.mounts.folders import ancestors, inside


@dataclass
class Plan:
    steps: dict[str, Change] = field(default_factory=dict)
    """From what is there now to what was there before."""
    moves: dict[str, str] = field(default_factory=dict)
    """Steps whose content is not saved but was only renamed, and where it is now."""
    held: dict[str, str] = field(default_factory=dict)
    """These and the next two give a reason for each path. Held steps wait for the person's confirmation."""
    lost: dict[str, str] = field(default_factory=dict)
    conflicts: dict[str, str] = field(default_factory=dict)


def plan(saved: Sequence[Saved], present: Callable[[str], Entry | None], *, confirmed: bool) -> Plan:
    made, changes, doubts = Plan(), *_merged(saved)
    sources = {path: source for path, source in renames(changes).items() if source.before and source.before.unsaved}
    renamed = {source.path: path for path, source in sources.items() if same(source.before, present(path))}
    for path, before, after in changes:
        now = present(path)
        if same(now, before):
            continue
        if before and before.unsaved and path not in renamed and not (now and before.kind == now.kind == "folder"):
            made.lost[path] = before.unsaved
        elif not confirmed and (doubt := doubts.get(path) or _risk(path, now, before, moving=path in sources)):
            made.held[path] = doubt
        elif not same(now, after):
            made.conflicts[path] = "it was deleted later" if now is None else "it was changed later"
        else:
            made.steps[path] = Change(path, now, before)
    for path, place in renamed.items():
        if path in made.steps and place in made.steps:
            made.moves[path] = place
        elif made.steps.pop(path, None) or made.steps.pop(place, None):
            made.held[path] = made.held[place] = made.held.get(path) or made.held.get(place) or "it was moved"
    _check_folders(made, present, {each.root for each in saved})
    return made


def _merged(saved: Sequence[Saved]) -> tuple[list[Change], dict[str, str]]:
    """A call that others overlapped was looked at more than once."""
    changes: dict[str, Change] = {}
    doubts: dict[str, str] = {}
    for _, change, origin in saved:
        earlier = changes.get(change.path)
        if earlier and not same(earlier.after, change.before):
            doubts[change.path] = "something else also changed it during the call"
        elif origin.doubt:
            doubts[change.path] = origin.doubt
        changes[change.path] = change._replace(before=earlier.before) if earlier else change
    return [change for change in changes.values() if not same(change.before, change.after)], doubts


def _risk(path: str, now: Entry | None, wanted: Entry | None, *, moving: bool) -> str | None:
    if now and now.unsaved and now.kind != "folder" and not moving:
        return f"what is there now would be lost for good: {now.unsaved}"
    if wanted and wanted.kind != "folder" and is_host_executed(path):
        return "tools on this machine run it, so read its diff first"
    return None


def _check_folders(made: Plan, present: Callable[[str], Entry | None], roots: set[str]) -> None:
    for path, _, wanted in made.steps.values():
        for folder in ancestors(path) if wanted else ():
            entry = made.steps[folder].after if folder in made.steps else present(folder)
            if any(inside(folder, root) for root in roots) and (entry is None or entry.kind != "folder"):
                made.conflicts[folder] = "it is no longer a folder"

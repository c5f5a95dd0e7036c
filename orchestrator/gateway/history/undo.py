"""One undo, from the plan to the report."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import Any

from orchestrator.config.errors import UserError
from orchestrator.gateway.history import restore, undoing
from orchestrator.gateway.history.entries import Change, Entry, shown
from orchestrator.gateway.history.mirror import Mirror, Shared
from orchestrator.gateway.history.store import Origin, Saved
from orchestrator.sandbox.mounts.folders import inside

MAX_NAMED = 20
"""Paths in one refusal."""


async def undo(
    saved: Sequence[Saved], mirrors: Sequence[Mirror], shared: Shared, *, confirmed: bool, dry_run: bool
) -> dict[str, Any] | UserError:
    """A refusal is returned, because this runs as a task that outlives its caller."""
    first = saved[0].origin

    def present(path: str) -> Entry | None:
        return next((mirror.entries.get(path) for mirror in mirrors if inside(path, mirror.root)), None)

    try:
        async with AsyncExitStack() as stack:
            for mirror in mirrors:
                paths = [each.change.path for each in saved if inside(each.change.path, mirror.root)]
                await stack.enter_async_context(mirror.held(paths))
            plan = await asyncio.to_thread(undoing.plan, saved, present, confirmed=confirmed)
            if plan.conflicts:
                return _refusal(first.call, plan.conflicts)
            if dry_run or not plan.steps:
                return _report(first.call, None, plan, [])
            kept = await asyncio.to_thread(restore.apply, plan, shared.store)
            cause = "redo" if first.cause == "undo" else "undo"
            origin = Origin(shared.recorder.new_id(), cause, first.workspace, reverts=first.reverts or first.call)
            shared.recorder.event("undo", None, f"{origin.call} undid {first.call}: {len(plan.steps)} paths")
            return await _recorded(mirrors, plan, origin, _report(first.call, origin.call, plan, kept))
    except OSError as error:
        where = f"{shown(error.filename)}: {error.strerror}" if error.filename else error
        return UserError(f"Nothing was undone. {where}. Put that right and try again.")
    except UserError as error:
        return error


async def _recorded(
    mirrors: Sequence[Mirror], plan: undoing.Plan, origin: Origin, report: dict[str, Any]
) -> dict[str, Any] | UserError:
    try:
        for mirror in mirrors:
            await mirror.adopt(plan.steps, origin)
    except OSError as error:
        return UserError(f"The files are restored, but that could not be recorded: {error}")
    return report


def _refusal(call_id: str, conflicts: dict[str, str]) -> UserError:
    lines = [f"  {shown(path)!r}: {reason}" for path, reason in sorted(conflicts.items())[:MAX_NAMED]]
    more = [f"  and {len(conflicts) - MAX_NAMED} more"] if len(conflicts) > MAX_NAMED else []
    head = f"Nothing was undone, because undoing {call_id} would overwrite later edits:"
    return UserError(
        "\n".join([head, *lines, *more, "Undo the later calls first, or put those files back as the call left them."])
    )


def _report(call_id: str, undo_id: str | None, plan: undoing.Plan, kept: list[str]) -> dict[str, Any]:
    def listed(reasons: dict[str, str]) -> list[dict[str, str]]:
        return [{"path": shown(path), "reason": reason} for path, reason in sorted(reasons.items())]

    done = sorted(plan.steps[path] for path in plan.steps.keys() - set(kept))
    return {
        "call_id": call_id,
        "undo_id": undo_id,
        "undone": [{"path": shown(step.path), "action": _action(step)} for step in done],
        "unconfirmed": listed(plan.held),
        "unrecoverable": listed(plan.lost),
        "kept": listed(dict.fromkeys(kept, "it holds files that are not the call's, or are not saved")),
    }


def _action(step: Change) -> str:
    return "remove" if step.after is None else "restore"

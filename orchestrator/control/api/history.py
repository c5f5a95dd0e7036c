"""Undoing calls."""

import asyncio
from typing import Any

from orchestrator.audit.query import run_query
from orchestrator.config.errors import UserError
from orchestrator.control.api.request import Request, method
from orchestrator.gateway.history.entries import shown
from orchestrator.gateway.history.store import KEEP_DAYS, MAX_HISTORY


@method
async def undo(request: Request, call_id: str, confirmed: bool, dry_run: bool) -> dict[str, Any]:
    call_id = shown(call_id)
    if report := await request.daemon.gateway.history.undo(call_id, confirmed=confirmed, dry_run=dry_run):
        return report
    quoted = "'{}'".format(call_id.replace("'", "''"))
    counts = (f"(SELECT count(*) FROM {rows} = {quoted})" for rows in ("calls WHERE id", "file_changes WHERE call_id"))
    [(calls, changes)] = (await asyncio.to_thread(run_query, request.daemon.home, f"SELECT {', '.join(counts)}")).rows
    if changes:
        raise UserError(
            f"Call {call_id} can no longer be undone: earlier contents are kept for {KEEP_DAYS} days, "
            f"and up to {MAX_HISTORY >> 30} GB."
        )
    if calls:
        raise UserError(
            f"Call {call_id} has nothing to undo: it changed no saved file in a writable mount. SQL, remote writes, "
            "git's own files and installed packages cannot be undone."
        )
    raise UserError(
        f"There is no call {call_id}. To find one: "
        "orchestrator sql 'SELECT call_id, kind, path FROM file_changes ORDER BY ts DESC LIMIT 20'"
    )

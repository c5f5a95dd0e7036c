"""A change as text for the log: redacted, and bounded in size and in work."""

from orchestrator.audit.hunks import unified
from orchestrator.audit.redaction import Redactor
from orchestrator.gateway.history.entries import Change, Entry
from orchestrator.gateway.history.store import CHUNK, Store

MAX_DIFF = 16_000
"""Characters, which is about 400 lines."""


def diff(change: Change, store: Store, redactor: Redactor) -> str:
    _, before, after = change
    head = ""
    if before and after and before.kind != after.kind:
        head = f"{before.kind} became {after.kind}\n"
    elif before and after and before.mode != after.mode:
        head = f"mode {before.mode:o} became {after.mode:o}\n"
    if before and after and before.digest == after.digest:
        return head
    old, new = _text(before, store), _text(after, store)
    if old is None or new is None:
        return f"{head}not shown: {before.size if before else 0} bytes became {after.size if after else 0}\n"
    # Redacted whole: in a diff, a secret of several lines has other characters between them.
    text = head
    for line in unified(*(redactor.log_text(each).splitlines(keepends=True) for each in (old, new))):
        text += line if line.endswith("\n") else f"{line}\n\\ No newline\n"
        if len(text) > MAX_DIFF:
            return text[: MAX_DIFF - 1] + "…"
    return text


def _text(entry: Entry | None, store: Store) -> str | None:
    if entry is None or entry.kind == "folder":
        return ""
    data = store.read(entry.digest) if entry.digest and entry.size <= CHUNK else None
    return None if data is None or b"\0" in data else data.decode(errors="replace")

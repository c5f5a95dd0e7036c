"""A memory from someone's own words, and from an explicit `ACTION TARGET`."""

import posixpath
import time
from collections.abc import Sequence
from typing import Literal

from orchestrator.audit.memory_records import Act, Memory, Stance
from orchestrator.config.document import nearest
from orchestrator.config.errors import UserError
from orchestrator.memory import deeds, statements
from orchestrator.memory.acts import ACTIONS, ANY
from orchestrator.memory.book import MAX_CONTENT, MAX_TAGS
from orchestrator.memory.scope import relative, scope_of

MAX_TARGET = 4096


def stated(
    text: str,
    workspace: str,
    source: Literal["person", "agent"],
    stance: Stance | None = None,
    applies: Sequence[str] = (),
    tags: Sequence[str] = (),
) -> Memory:
    if not text.strip():
        raise UserError("A memory needs some text.")
    if len(text) > MAX_CONTENT or len(tags) > MAX_TAGS:
        raise UserError(f"A memory has at most {MAX_CONTENT} characters and {MAX_TAGS} tags. Split it up.")
    understood = statements.understand(text, workspace, stance)
    size = 1.0 if source == "person" else 0.5
    is_note = understood.stance == "follow" and not understood.permits
    return Memory(
        time.time(),
        kind="note" if is_note else "rule",
        content=text,
        stance=understood.stance,
        source=source,
        strength=size if understood.stance == "follow" else -size,
        confidence=size,
        tags=tuple(tags),
        applies=tuple(act_from(one, workspace) for one in applies) or understood.applies,
        workspace=scope_of(workspace),
    )


def act_from(text: str, workspace: str = "") -> Act:
    action, target = [*text.split(maxsplit=1), "", ""][:2]
    if action not in ACTIONS:
        raise UserError(f"{action!r} is not an action; {nearest(action, ACTIONS.keys() - {'fail'})}")
    family, target = ACTIONS[action][0], target.strip()
    if family == "file" and target:
        target = relative(posixpath.normpath(target), workspace)
    elif family == "host" and target != ANY:
        target = ("*." if target.startswith("*.") else "") + host if (host := statements.address_of(target)) else ""
    elif family == "run":
        target = deeds.command_words(target.split())
    elif family == "table":
        target = target.lower()
    if not 0 < len(target) <= MAX_TARGET or not target.isprintable() or target.startswith("../"):
        raise UserError(f"{text[:100]!r} needs a target, as in 'delete config.yaml' or 'push main'; a path has no ..")
    return Act(action, target)

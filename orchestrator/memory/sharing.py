"""A workspace's `.agent_memory/`: one small YAML file for each memory, with nothing in it that use would change."""

import hashlib
import os
import time
from pathlib import Path
from typing import Annotated, Literal

import yaml
from pydantic import AfterValidator, Field, StringConstraints

from orchestrator.audit.memory_records import Act, Memory, Stance
from orchestrator.config.document import Document
from orchestrator.config.errors import UserError
from orchestrator.config.home import write_atomically
from orchestrator.config.values import Model, OneOrMore
from orchestrator.memory import showing, strength
from orchestrator.memory.book import MAX_CONTENT, MAX_TAGS
from orchestrator.memory.lessons import MAX_ACTS
from orchestrator.memory.scope import scope_of
from orchestrator.memory.stating import act_from
from orchestrator.protocol import ranking

FOLDER = ".agent_memory"
FORMAT = 1
MAX_FILES = 5000
"""More than a team would write or review."""
MAX_NAME = 48


def _format(version: int) -> int:
    if version != FORMAT:
        raise ValueError(f"this version of orchestrator reads format {FORMAT}, not {version}")
    return version


def _act(text: str) -> str:
    try:
        act_from(text)
    except UserError as error:
        raise ValueError(str(error)) from None
    return text


class SharedMemory(Model):
    format: Annotated[int, AfterValidator(_format)]
    content: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_CONTENT)]
    stance: Stance
    type: Literal["rule", "preference", "correction", "fix", "performance", "note"] = "rule"
    applies: Annotated[tuple[Annotated[str, AfterValidator(_act)], ...], OneOrMore, Field(max_length=MAX_ACTS)] = ()
    tags: Annotated[tuple[str, ...], OneOrMore, Field(max_length=MAX_TAGS)] = ()
    why: str = ""
    """For readers of the file."""


def read(workspace: Path) -> tuple[dict[str, Memory | None], list[str]]:
    """Drafts by file name, None for a malformed one, and a line about each of those."""
    folder = workspace / FOLDER
    if folder.is_symlink():
        return {}, [f"{folder} is a symlink, and is skipped"]
    names = sorted(name for name in os.listdir(folder) if not name.startswith(".")) if folder.is_dir() else []
    problems = [f"{folder} has over {MAX_FILES} files; the rest are skipped"] * (len(names) > MAX_FILES)
    drafts: dict[str, Memory | None] = {}
    for file in (folder / name for name in names[:MAX_FILES] if name.lower() != "readme.md"):
        try:
            drafts[file.name] = _draft(file, scope_of(workspace))
        except UserError as error:
            drafts[file.name] = None
            problems.append(f"{error} (skipped)")
    return drafts, problems


def is_shared(memory: Memory) -> bool:
    """A path outside the workspace is this machine's own."""
    outside = any(act.target.startswith("/") for act in memory.applies)
    return memory.state == "active" and not (memory.personal or outside or memory.source == "team")


def file_name(memory: Memory) -> str:
    """From the subject alone, so that the same lesson on two machines is one file, and two lessons never conflict."""
    named = [act for act in memory.applies if act.action != "fail"] if memory.kind != "note" else []
    words = ranking.words(f"{named[0].action} {named[0].target}" if named else memory.content)
    subject = strength.subject(memory).encode()
    slug = "-".join(word for word in words if word.isascii())[:MAX_NAME].strip("-") or "memory"
    return f"{slug}-{hashlib.sha256(subject).hexdigest()[:8]}.yaml"


def shared_stance(memory: Memory) -> Stance:
    """What only asks here must not forbid on a teammate's machine."""
    return "confirm" if memory.stance == "avoid" and not strength.forbids(memory) else memory.stance


def write(workspace: Path, memory: Memory) -> Path:
    folder = workspace / FOLDER
    if folder.is_symlink() or (folder.exists() and not folder.is_dir()):
        raise UserError(f"{folder} is not a plain folder. Remove it, and export again.")
    folder.mkdir(exist_ok=True)
    fields = {
        "format": FORMAT,
        "content": memory.content,
        "stance": shared_stance(memory),
        "type": memory.kind,
        "applies": [f"{act.action} {act.target}" for act in memory.applies],
        "tags": sorted(memory.tags),
        "why": showing.why(memory),
    }
    text = yaml.safe_dump({k: v for k, v in fields.items() if v}, sort_keys=False, allow_unicode=True, width=100)
    write_atomically(folder / file_name(memory), text.encode(), 0o644)
    return folder / file_name(memory)


def _draft(file: Path, scope: str) -> Memory:
    if file.suffix.lower() not in (".yaml", ".yml") or file.is_symlink() or not file.is_file():
        raise UserError(f"{file}: a memory is a plain file that ends in .yaml")
    shared = Document(file).read(SharedMemory)
    applies: set[Act] = set(map(act_from, shared.applies))
    return Memory(
        time.time(),
        kind=shared.type,
        content=shared.content,
        stance=shared.stance,
        source="team",
        strength=0.8 if shared.stance == "follow" else -0.8,
        confidence=0.9,
        tags=shared.tags,
        applies=tuple(sorted(applies)),
        workspace=scope,
        file=file.name.encode(errors="replace").decode(),
    )

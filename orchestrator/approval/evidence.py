"""A call, described for the person who must judge it."""

import msgspec

from orchestrator.approval import changes, text
from orchestrator.approval.request import Evidence
from orchestrator.audit.redaction import Redactor
from orchestrator.policy.effects import WRITES
from orchestrator.policy.model import Call, Facts
from orchestrator.policy.paths import mount_of
from orchestrator.protocol import messages

_FINAL = {
    "send": "what is sent stays sent",
    "push": "what is pushed stays pushed",
    "publish": "what is published stays published",
    "admin": "it changes more than files",
    "git-commit": "undo never touches git's history",
    "git-rewrite": "undo never touches git's history",
    "unknown": "it is not known what this does",
}


def describe(
    call: Call, facts: Facts, found: changes.Survey, details: list[str], redactor: Redactor
) -> tuple[str, Evidence]:
    """What will happen in one line, and all the rest."""
    diff, whole = changes.diff(call, found, redactor.log_text)
    rest = {name: value for name, value in call.arguments.items() if name != whole}
    logged = redactor.log_json(rest, messages.encode(rest))
    arguments = [
        f"{text.line(name)}: {value if isinstance(value, str) else messages.encode(value).decode()}"
        for name, value in messages.decode(logged).items()
    ]
    files = changes.listing(found)
    if facts.files:
        files += [f"has uncommitted changes: {path}" for path in facts.files.uncommitted]
        files += [f"is not in git: {path}" for path in facts.files.untracked]
    evidence = Evidence(
        undo=redactor.log_text(_undo(call, facts)),
        arguments=arguments,
        files=[text.line(redactor.log_text(line)) for line in files],
        diff=diff,
        details=[redactor.log_text(line, text.MAX_CHARACTERS) for line in details],
    )
    return f"{call.tool.qualified} {text.cut(msgspec.json.format(logged, indent=0).decode(), 400)}", evidence


def _undo(call: Call, facts: Facts) -> str:
    for effect in call.effects:
        if effect.kind == "sql" and effect.action != "read":
            return "cannot be undone: it changes a database"
        if effect.kind in _FINAL:
            return f"cannot be undone: {_FINAL[effect.kind]}"
    if facts.files and facts.files.unsaved:
        return f"cannot be undone: {facts.files.unsaved}"
    if all(effect.risk == "L1" and effect.kind in ("list", "read", "fetch") for effect in call.effects) and (
        call.tool.reads
    ):
        return "it only reads, but what has been read or requested cannot be taken back"
    places = [facts.paths.get(effect.target) for effect in call.effects if effect.kind in WRITES]
    if places and all(place and mount_of(place.real, facts.mounts) is not None for place in places):
        return "the changes to files can be undone with `orchestrator undo`"
    if any(mount.mode == "rw" for mount in call.tool.server.manifest.mounts):
        return "changes to files on the server's mounts can be undone with `orchestrator undo`; nothing else can"
    return "cannot be undone: it acts outside the files that are saved"

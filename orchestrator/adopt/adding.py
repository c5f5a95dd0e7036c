"""The manifest for `add`: a source or a reviewed server, with the person's flags."""

import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.adopt import catalog, sealing, tokens
from orchestrator.adopt.draft import WORKSPACE, Draft, Refused, Table, expand_home, name_for
from orchestrator.config import secrets
from orchestrator.config.document import nearest
from orchestrator.config.errors import UserError
from orchestrator.config.loader import MAX_NAME


@dataclass(frozen=True)
class Wishes:
    mounts: list[str] = field(default_factory=list)
    allow: list[str] = field(default_factory=list)
    env: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    args: list[str] = field(default_factory=list)


def manifest(what: str, name: str | None, wishes: Wishes) -> tuple[str, str, dict[str, str]]:
    """The server's name, its manifest, and the secrets that were given as plain values."""
    reviewed = {} if "://" in what else _reviewed(what)
    draft = Draft(source=_absolute(reviewed.get("source", what), catalog.files().get(what)))
    source = sealing.source_of(draft)
    name = name or (what if reviewed else name_for(source))
    if not secrets.NAME.fullmatch(name) or len(name) > MAX_NAME:
        raise UserError(f"A name is up to {MAX_NAME} letters and digits, with single - or _ between them.")
    if any(
        tokens.names_one(flag) and flag[0] == "-" and value[:1] != "-" and tokens.is_secret(flag, value)
        for flag, value in itertools.pairwise(wishes.args)
    ) or "${secret:" in "".join(wishes.args):
        raise UserError("An argument seems to hold a secret, and other programs can read those. Use --secret ENV=NAME.")
    draft.args = [word.replace("${workspace}", WORKSPACE) for word in wishes.args]
    env = dict(_pairs(wishes.env, "--env KEY=VALUE"))
    references = {key: value for key, value in env.items() if "${secret:" in value}
    draft.env = {key: value.replace("${workspace}", WORKSPACE) for key, value in env.items() if key not in references}
    draft.mounts = dict(map(_mount, wishes.mounts))
    sealed = sealing.seal(name, draft)
    if references:
        sealed.manifest["env"] = sealed.manifest.get("env", {}) | references
    found = _merged(reviewed, sealed.manifest, wishes)
    for key, secret in _pairs(wishes.secrets, "--secret ENV=NAME"):
        if not secrets.NAME.fullmatch(secret) or tokens.holds_one(secret):
            raise UserError(
                "--secret takes the name of a secret, not its value. Store that with `orchestrator secret set NAME`."
            )
        scheme = "Bearer " if source.kind == "remote" and key.lower() == "authorization" else ""
        section = "headers" if source.kind == "remote" else "env"
        found[section] = found.get(section, {}) | {key: f"{scheme}${{secret:{secret}}}"}
    if reviewed and found == reviewed:
        return name, catalog.files()[what].read_text(encoding="utf-8"), {}
    comments = [f"The reviewed manifest of {what}, with changes."] if reviewed else []
    return name, sealing.render(found, comments), {key: value for key, value in sealed.secrets.items() if value}


def _reviewed(name: str) -> Table:
    if name not in catalog.files():
        raise UserError(
            "Give a source (uvx://PACKAGE, npx://PACKAGE, docker://IMAGE, file://PATH or https://URL) "
            f"or a reviewed server's name; {nearest(name, catalog.files())}"
        )
    return catalog.manifests()[name]


def _absolute(source: str, beside: Path | None) -> str:
    """A path starts where it was written: at the current folder, or in the catalog."""
    if not source.startswith("file://"):
        return source
    return f"file://{((beside.parent if beside else Path()) / expand_home(source.removeprefix('file://'))).resolve()}"


def _pairs(given: list[str], form: str) -> list[tuple[str, str]]:
    if not all("=" in each[1:] for each in given):
        raise Refused(f"Write it as {form}.")
    return [each.partition("=")[::2] for each in given]


def _mount(text: str) -> tuple[str, bool]:
    path, mode = (text[:-3], text[-2:]) if text.endswith((":rw", ":ro")) else (text, "ro")
    if path.startswith("${workspace}"):
        return path.replace("${workspace}", WORKSPACE), mode == "rw"
    if not path or not os.path.exists(path := os.path.abspath(expand_home(path))):
        raise UserError(f"There is no {path!r} to mount. Write PATH or PATH:rw; it appears at the same path inside.")
    return path, mode == "rw"


def _merged(reviewed: Table, own: Table, wishes: Wishes) -> Table:
    """Arguments and mounts replace the reviewed ones. Variables and hosts add to them."""
    found = reviewed | own
    if "env" in found:
        found["env"] = reviewed.get("env", {}) | own.get("env", {})
    if wishes.mounts and not wishes.args and "${workspace}" in found.get("args", ()):
        paths = [mount["path"] for mount in own["mounts"]]
        found["args"] = [each for word in found["args"] for each in (paths if word == "${workspace}" else [word])]
    if wishes.allow:
        network = found.get("network") or {}
        network = {"extends": network} if isinstance(network, str) else network
        found["network"] = network | {"allow": [*network.get("allow", ()), *wishes.allow]}
    return found

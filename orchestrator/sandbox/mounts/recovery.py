"""What the sandboxes of a killed daemon may have left in their mounts."""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, write_atomically
from orchestrator.config.manifest import Mount
from orchestrator.sandbox.mounts import folders, ledger
from orchestrator.sandbox.mounts.harmless import is_harmless
from orchestrator.sandbox.mounts.leads import Leads
from orchestrator.sandbox.mounts.plan import Plan
from orchestrator.sandbox.mounts.quarantine import printable
from orchestrator.sandbox.mounts.roots import Root
from orchestrator.sandbox.mounts.tree import Finding, Tree


def note(home: Home, server: str, plan: Plan) -> None:
    """Keep a record of what was protected, until the plan's resources are released."""
    mounts = [
        {"mount": tree.root.mount.model_dump(), "real": tree.root.real, "known": [_mark(each) for each in findings]}
        for tree, findings in plan.trees.items()
        if tree.root.writable
    ]
    if mounts:
        path = ledger.folder(home) / f"guard-{secrets.token_hex(8)}.json"
        record = {"server": server, "mounts": mounts, "led": sorted(plan.leads.targets["executed"])}
        write_atomically(path, json.dumps(record).encode())
        plan.resources.callback(path.unlink, missing_ok=True)


def unguarded(home: Home) -> list[str]:
    """Moves nothing: the person may have been working there ever since."""
    reports: dict[str, str] = {}
    for path in ledger.folder(home).glob("guard-*.json"):
        with suppress(OSError, ValueError, KeyError, UserError):
            for server, found in _suspects(path):
                reports[found] = (
                    f"{printable(found)} is run by tools on this machine, and appeared after the daemon was killed "
                    f"with {server} running. If it is not yours, remove it before any tool runs it."
                )
        path.unlink()
    return list(reports.values())


def _suspects(path: Path) -> Iterator[tuple[str, str]]:
    record = json.loads(path.read_bytes())
    leads = Leads({})
    leads.targets["executed"].update(record["led"])
    leads.names.update(map(os.path.basename, record["led"]))
    leads.closed = True
    for entry in record["mounts"]:
        real, known = entry["real"], set(entry["known"])
        with folders.Vanishing():
            tree = Tree(Root(Mount(**entry["mount"]), real, real, os.lstat(real)), leads)
            with folders.closing(tree.descriptor):
                for each in tree.survey():
                    if each.kind == "executed" and _mark(each) not in known:
                        with tree.opened(os.path.dirname(each.path)) as folder:
                            if not is_harmless(folder, each, real, b""):
                                yield record["server"], each.path


def _mark(finding: Finding) -> str:
    return f"{finding.status.st_ino}/{finding.name}/{finding.link or ''}"

"""A tool's grade before its arguments are known."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from typing import Any

from orchestrator.config.manifest import Risk
from orchestrator.config.server import Server


@dataclass(frozen=True, slots=True)
class Grade:
    risk: Risk
    why: str


def grade(server: Server, name: str, definition: dict[str, Any]) -> Grade:
    if "/" in name and not definition:
        return Grade("L1", f"{name} changes nothing")
    words = set(name.lower().split("_"))
    hints = definition.get("annotations")
    if words & {"delete", "remove", "drop", "push"}:
        return Grade("L3", f"{name} destroys or publishes")
    if isinstance(hints, dict) and hints.get("readOnlyHint") is True and not words & {"write", "edit", "create"}:
        return Grade("L1", f"{name} only reads")
    return Grade("L2", f"{name} may write")


def overridden(found: Grade, name: str, overrides: Mapping[str, Risk], source: str) -> Grade:
    """The grade with an override applied: the one for this very name, or else the first pattern that matches."""
    risk = overrides.get(name) or next((risk for key, risk in overrides.items() if fnmatchcase(name, key)), None)
    return replace(found, risk=risk, why=f"{source} grades {name} {risk}") if risk else found

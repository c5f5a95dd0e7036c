"""What `decide` takes and gives."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgspec

from orchestrator.config.manifest import Risk
from orchestrator.config.profile import Verdict
from orchestrator.config.server import Server
from orchestrator.policy.grade import Grade, grade, overridden


class Tool:
    """What a call is addressed to. Made once per catalog, so anything that the definition alone decides lives here.

    For a method other than `tools/call` the name is the method, such as `resources/read`, and the definition is empty.
    """

    def __init__(self, server: Server, name: str, definition: dict[str, Any]) -> None:
        self.server = server
        self.name = name
        self.definition = definition
        self.qualified = f"{server.name}__{name}"
        """What rules match, whatever the prefix."""
        self.plans: dict[int, Any] = {}
        """What `rules.plan` has worked out for this tool, by the profile's id."""

    @cached_property
    def grade(self) -> Grade:
        worked_out = grade(self.server, self.name, self.definition)
        return overridden(worked_out, self.name, self.server.manifest.tools.risk, "its manifest")

    @property
    def risk(self) -> Risk:
        """The grade before arguments."""
        return self.grade.risk


@dataclass(slots=True)
class Call:
    method: str
    tool: Tool
    arguments: dict[str, Any]
    """A tool's arguments; for any other method, its params. JSON numbers with a fraction are Decimals."""


class Facts(msgspec.Struct, omit_defaults=True):
    """Everything outside the call that its verdict depends on. Journalled, so that the call can be judged again."""

    waits: dict[str, float] = {}
    """For each rate limit that is used up, the seconds until it lets a call through."""


class Decision(msgspec.Struct, frozen=True):
    risk: Risk
    verdict: Verdict
    rule: str
    """A short, stable name for what decided."""
    reason: str
    """Why, in words that a person understands."""
    instead: str = ""
    """For a refusal: what the model can do instead."""
    always: bool = False
    """For `ask`: no earlier approval answers it."""
    arguments: dict[str, Any] | None = None
    """What to send in place of the call's arguments, if a rule rewrote them. The verdict is on these."""
    notes: tuple[str, ...] = ()
    """Warnings and rewrites, to tell the model with the result."""
    refused: tuple[str, int] | None = None
    """The host and port in the arguments that the server's network policy does not allow."""

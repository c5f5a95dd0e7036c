"""What `decide` takes and gives."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec

from orchestrator.config.manifest import Risk
from orchestrator.config.profile import Verdict
from orchestrator.config.server import Server
from orchestrator.policy.arguments import effects_of
from orchestrator.policy.effects import Effect
from orchestrator.policy.exposure import Exposure
from orchestrator.policy.grade import Grade, grade, overridden
from orchestrator.policy.memories import Recalled
from orchestrator.policy.signature import Signature
from orchestrator.policy.situation import Breaker, Files, Goal, Leak, Review


class Tool:
    """What a call is addressed to. Made once per catalog, so anything that the definition alone decides lives here.

    For a method other than `tools/call` the name is the method, such as `resources/read`, and the definition is empty.
    """

    def __init__(self, server: Server, name: str, definition: dict[str, Any]) -> None:
        self.server = server
        self.name = name
        self.definition = definition
        self.is_method = "/" in name and not definition
        self.qualified = f"{server.name}__{name}"
        """What rules match, whatever the prefix."""
        self.plans: dict[int, Any] = {}
        """What `rules.plan` has worked out for this tool, by the profile's id."""

    @cached_property
    def signature(self) -> Signature:
        return Signature(self.name, self.definition, self.is_method)

    @cached_property
    def grade(self) -> Grade:
        found = grade(self.server, self.signature)
        if self.is_method:
            return found
        return overridden(found, self.name, self.server.manifest.tools.risk, "its manifest")

    @cached_property
    def reads(self) -> bool:
        """Whether the definition shows a read. A grade that someone overrode does not change what happens to a path."""
        return grade(self.server, self.signature).risk == "L1"

    @cached_property
    def exposure(self) -> Exposure:
        return Exposure(self.server, self.signature)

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
    _effects: tuple[Effect, ...] | None = field(default=None, init=False, repr=False, compare=False)

    @property
    def effects(self) -> tuple[Effect, ...]:
        """What the arguments show that this call does."""
        if self._effects is None:
            tool = self.tool
            self._effects = effects_of(tool.server, tool.signature, tool.reads, self.arguments)
        return self._effects


class Place(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a path leads."""

    named: str
    """Absolute and normalised, with no symlink followed."""
    real: str
    """With every symlink followed."""
    entry: str
    """With all but the last followed: what a delete or a move acts on."""
    private: bool = False
    """In the sandbox's own home or temporary folder."""
    revealed: bool = False
    unprotected: bool = False
    """These two say that its mount's `reveal` or `unprotect` covers it."""
    absent: bool = False
    """Nothing is there yet."""


class Facts(msgspec.Struct, omit_defaults=True):
    """Everything outside the call that its verdict depends on. Journalled, so that the call can be judged again."""

    paths: dict[str, Place] = {}
    """For each effect's target that has a path, and each folder in the profiles' `writable`, as written there."""
    mounts: tuple[Place, ...] = ()
    """The server's mounts, in its manifest's order."""
    waits: dict[str, float] = {}
    """For each rate limit that is used up, the seconds until it lets a call through."""
    holds: str = ""
    """The name of a known secret in the arguments."""
    marked: bool = False
    """The arguments hold a redaction marker."""
    granted: tuple[tuple[str, int], ...] = ()
    """The hosts and ports in the arguments that the person has allowed beyond the server's network policy."""
    goals: tuple[Goal, ...] = ()
    """The call must keep to all of them."""
    files: Files | None = None
    """None if the call changes nothing that exists, or if time ran out."""
    own: tuple[str, ...] = ()
    """The files that the call names and that hold only what this session wrote."""
    leak: Leak | None = None
    breaker: Breaker | None = None
    memories: tuple[Recalled, ...] = ()
    reviews: dict[str, Review] = {}
    """By the reviewer's `name`."""


NO_FACTS = Facts()
"""To compare with, and never to change."""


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

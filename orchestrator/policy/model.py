"""What `decide` takes and gives."""

from dataclasses import dataclass
from typing import Any

import msgspec

from orchestrator.config.manifest import Risk
from orchestrator.config.profile import Verdict
from orchestrator.config.server import Server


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


@dataclass(slots=True)
class Call:
    method: str
    tool: Tool
    arguments: dict[str, Any]
    """A tool's arguments; for any other method, its params. JSON numbers with a fraction are Decimals."""


class Facts(msgspec.Struct, omit_defaults=True):
    """Everything outside the call that its verdict depends on. Journalled, so that the call can be judged again."""


class Decision(msgspec.Struct, frozen=True):
    risk: Risk
    verdict: Verdict
    rule: str
    """A short, stable name for what decided."""
    reason: str
    """Why, in words that a person understands."""
    instead: str = ""
    """For a refusal: what the model can do instead."""

"""A profile's rules and rate limits."""

from typing import Annotated, Literal, Self

import re2
from pydantic import AfterValidator, Field, StringConstraints, model_validator

from orchestrator.config.manifest import Risk
from orchestrator.config.values import Model, OneOrMore, Seconds, Text

Verdict = Literal["allow", "ask", "deny"]
Method = Literal[
    "tools/call",
    "resources/read",
    "resources/subscribe",
    "prompts/get",
    "completion/complete",
    "sampling/createMessage",
    "elicitation/create",
    "roots/list",
]

REGEX_OPTIONS = re2.Options()
REGEX_OPTIONS.log_errors = False


def _regex(pattern: str) -> str:
    try:
        re2.compile(pattern, REGEX_OPTIONS)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(
            f"{pattern!r} is not a regular expression ({cause}); the syntax is RE2's, so any text is .* and not *"
        ) from None
    return pattern


def _tool_pattern(pattern: str) -> str:
    if "__" not in pattern and "*" not in pattern:
        raise ValueError(f"{pattern!r} matches no tool; write SERVER__TOOL, such as {pattern}__* or *__{pattern}")
    return pattern


Regex = Annotated[Text, AfterValidator(_regex)]
ToolPattern = Annotated[str, AfterValidator(_tool_pattern)]
Sentence = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_NOT_EMPTY = Field(min_length=1)


class Selector(Model):
    """Which calls something applies to. Every key that is given must match."""

    tool: Annotated[tuple[ToolPattern, ...], OneOrMore, _NOT_EMPTY] | None = None
    """SERVER__TOOL, whatever the server's prefix. `*` is any text."""
    method: Annotated[tuple[Method, ...], OneOrMore, _NOT_EMPTY] | None = None
    risk: Annotated[tuple[Risk, ...], OneOrMore, _NOT_EMPTY] | None = None


class Replacement(Model):
    pattern: Regex
    to: Text
    r"""What each match becomes. \1 is the pattern's first group."""

    @model_validator(mode="after")
    def _groups_exist(self) -> Self:
        groups = re2.compile(self.pattern, REGEX_OPTIONS).groups
        for escape in re2.findall(r"(?s)\\(.?)", self.to):
            if escape != "\\" and escape not in list("123456789"[:groups]):
                raise ValueError(f"\\{escape} in `to` is not a group of the pattern; a backslash is written \\\\")
        return self


class Rule(Selector):
    arguments: dict[str, Regex] = Field(default_factory=dict)
    """Regular expressions to find in arguments, by name. `a.b` is a nested argument and `*` is any."""
    verdict: Verdict | None = None
    reason: Sentence
    instead: str = ""
    """What the model can do in place of a refused call."""
    name: str = ""
    """What the log calls this rule. The default is its profile and its number there."""
    rewrite: dict[str, Replacement] = Field(default_factory=dict)
    """Changes to text arguments, by name, made before the call is judged."""
    warn: Sentence | None = None
    """Told to the model with the call's result."""

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not (self.tool or self.method or self.risk or self.arguments):
            raise ValueError('the rule matches nothing; give it `tool` ("*" for all), `method`, `risk` or `arguments`')
        if not (self.verdict or self.rewrite or self.warn):
            raise ValueError("the rule does nothing; give it `verdict`, `rewrite` or `warn`")
        if self.rewrite and (self.verdict or self.risk):
            raise ValueError("a call is rewritten before it is graded; put `verdict` and `risk` in another rule")
        return self


class RateLimit(Selector):
    """Counted for each server apart, over all clients."""

    calls: int = Field(gt=0, lt=10**12)
    per: Seconds = 60

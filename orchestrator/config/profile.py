"""A policy profile: `profiles/NAME.yaml`."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from orchestrator.config.approval import Approval
from orchestrator.config.manifest import Risk
from orchestrator.config.reviewer import Reviewer
from orchestrator.config.rules import RateLimit, Rule, ToolPattern
from orchestrator.config.rules import Verdict as Verdict
from orchestrator.config.sql import Sql
from orchestrator.config.values import Model, OneOrMore, Seconds, Size


def _folder(path: str) -> str:
    start = path.partition("/")[0]
    if not path or start not in ("", "~", "${workspace}") or "${" in path.removeprefix(start):
        raise ValueError(f"{path!r} is not a folder; start it with /, ~/ or ${{workspace}}")
    return path


def _over(parent: Model, child: Model) -> Model:
    return parent.model_copy(update={key: getattr(child, key) for key in child.model_fields_set})


class Profile(Model):
    """A key that a profile leaves out comes from the one it extends."""

    name: str = ""
    """The file's name. Set by the loader."""
    extends: str | None = None
    offer: Literal["all", "listed"] = "listed"
    """Which of a server's tools are offered: all, or only those in its manifest's `tools.allow`."""
    lock: Literal["write", "require"] = "require"
    """Whether a server that the lock does not cover is locked on first use, or refused."""
    durable: bool = True
    """Whether the records of L2 and L3 calls are on disk before the call goes on."""
    root: Literal["allow", "manifest"] = "manifest"
    """Whether a sandbox may run as root where root owns its mounts, or only if its manifest says `user: root`."""
    sampling: Literal["allow", "deny"] = "deny"
    """Whether servers may use the client's model."""
    timeout: Seconds = 300
    """How long a call may go without an answer or progress."""
    max_timeout: Seconds = 3600
    """How long a call may take, however much progress it reports."""
    max_result: Size | None = None
    """A larger result is cut, and the rest is kept for reading in pages."""
    search: bool = False
    """Offer three tools that search, describe and call the others, in place of the whole list."""
    defaults: dict[Risk, Verdict] = Field(default_factory=dict)
    """The verdict for each grade where no rule gives one. A grade that no profile names asks."""
    attended: bool = True
    """Whether there is a person to ask. If not, what would ask is denied."""
    always_ask: Annotated[tuple[Risk, ...], OneOrMore] = ("L3",)
    """Grades whose questions no earlier approval answers."""
    risk: dict[ToolPattern, Risk] = Field(default_factory=dict)
    """Grades that replace the ones worked out from a tool's definition, by SERVER__TOOL."""
    rules: tuple[Rule, ...] = ()
    """The first that matches and has a verdict wins. A profile's own come before its parent's."""
    rate_limits: dict[str, RateLimit] = Field(default_factory=dict)
    """By name. One with the name of a parent's replaces it."""
    writable: Annotated[tuple[Annotated[str, AfterValidator(_folder)], ...], OneOrMore] | None = None
    """Calls may write only in these folders. The default is wherever a server has a writable mount."""
    budget: Seconds = 10
    """How long the look at a call's files and the reviewer may take together. Past it, the call asks."""
    reviewer: Reviewer | None = None
    approval: Approval = Approval()
    sql: Sql = Sql()

    def named_rules(self) -> tuple[Rule, ...]:
        return tuple(
            rule if rule.name else rule.model_copy(update={"name": f"{self.name or 'profile'}:{number}"})
            for number, rule in enumerate(self.rules, 1)
        )

    def inherit(self, parent: "Profile") -> "Profile":
        """This profile with whatever it leaves out taken from its parent."""
        own = {key: getattr(self, key) for key in self.model_fields_set}
        merged = {
            "rules": self.named_rules() + parent.named_rules(),
            "approval": _over(parent.approval, self.approval),
            "sql": _over(parent.sql, self.sql),
            "defaults": parent.defaults | self.defaults,
            "rate_limits": parent.rate_limits | self.rate_limits,
            "risk": self.risk | {tool: risk for tool, risk in parent.risk.items() if tool not in self.risk},
        }
        return parent.model_copy(update=own | merged)

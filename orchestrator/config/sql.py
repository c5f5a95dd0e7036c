"""A profile's `sql` key."""

from typing import Literal

from pydantic import Field

from orchestrator.config.values import Model, Names

LimitSyntax = Literal["limit", "top", "fetch"]


class Sql(Model):
    """What happens to SQL and its results."""

    row_limit: int = Field(default=100, ge=0)
    """Added to a plain query that has no limit of its own. 0 adds none."""
    limit_syntax: dict[str, LimitSyntax] = Field(default_factory=dict)
    """By server: `top` for SQL Server and `fetch` for Oracle or Db2, where its name and tools do not show that."""
    mask: Names = ()
    """More columns to mask, as `COLUMN` or `TABLE.COLUMN`, with `*`."""
    unmask: Names = ()
    """Columns to show although they look sensitive, in the same form."""

"""What SQL does. Every tool argument and shell command that holds SQL comes through `sql_effects`."""

import re2

from orchestrator.policy.effects import Effect

_QUERY = re2.compile(rb"(?is)\s*\(*\s*(select|with|show|describe|explain|values|\.tables|\.schema|\\d\w*)\b[^;]*;?\s*")
_WRITE = re2.compile(rb"(?i)\b(insert|update|delete|merge|drop|alter|create|truncate|grant|revoke|into|call|copy)\b")


def sql_effects(text: str) -> list[Effect]:
    """A screen by keywords. It cannot prove that a query only reads, so nothing here is L1."""
    data = text.encode(errors="replace")
    if _QUERY.fullmatch(data) and not _WRITE.search(data):
        return [Effect("sql", "the SQL looks like a query", "L2")]
    return [Effect("sql", "the SQL may change the database, which cannot be undone", "L3")]

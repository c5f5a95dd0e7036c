"""What SQL does. Every tool argument and shell command that holds SQL comes through `sql_effects`.

The engine is not known. `lexing` splits the text as each engine would, `parsing` gives each statement to sqlglot, and
`statements` judges them all. `limit`, `columns`, `masking` and `dry_run` build on those. None of it loads until needed.
"""

import re2
from msgspec.structs import replace

from orchestrator.policy.effects import Effect

_LOOKS_LIKE_SQL = re2.compile(
    rb"""(?is)[\s(;]*(--|/\*|(select\b.*(\bfrom\b|[(;])|select\s+\d|with\b.*\bas\s*\(|(insert|replace|merge)\b.*\binto\b
    |update\b.*\bset\b|delete\s+from\b|(drop|create|alter)(\s+\w+){0,3}\s+(table|view|index|schema|database|user|role
    |function|procedure|trigger|extension|sequence)\b|truncate\b|(grant|revoke)\b.*\b(to|from)\b|call\s+[\w.]+\s*\(
    |do\s+[$']|pragma\b|vacuum\b|attach\b|copy\b.*\b(to|from)\s+('|program)|explain\s+(analy[sz]e|select|\()
    |.*;\s*(insert|update|delete|drop|alter|create|truncate)\s
    |(?-i:SELECT|INSERT|UPDATE|DELETE|DROP|ALTER|CREATE|EXEC|EXECUTE|SET|LOAD|RENAME|KILL|SHUTDOWN)\b))""".replace(
        b"\n    ", b""
    )
)


def looks_like_sql(text: str) -> bool:
    """For a `query` whose tool does not say which language it takes."""
    return _LOOKS_LIKE_SQL.match(text.encode(errors="replace")) is not None


def sql_effects(text: str) -> list[Effect]:
    from orchestrator.policy.sql.statements import effects

    first, *rest = effects(text)
    return [replace(first, sql=text), *rest]

"""The SQL console."""

import io
from csv import writer
from numbers import Number
from typing import Any

from orchestrator.audit.cells import as_csv, as_text
from orchestrator.audit.query import Limits, run_query
from orchestrator.config.home import Home
from orchestrator.protocol.messages import Json

SHOWN = Limits(rows=1000, result_bytes=16 * 2**20, truncate=True)
"""More than anyone scrolls through."""
EXPORTED = Limits(rows=100_000, result_bytes=32 * 2**20)
"""These rows pass through the daemon's memory. `orchestrator sql --csv` takes more."""


def sql(home: Home, /, text: str) -> Json:
    """Cells are text, since JavaScript would round large numbers."""
    columns, rows = run_query(home, text, SHOWN)
    return {
        "columns": columns,
        "numeric": [any(_is_number(row[index]) for row in rows) for index in range(len(columns))],
        "rows": [[None if value is None else as_text(value) for value in row] for row in rows[: SHOWN.rows]],
        "more": len(rows) > SHOWN.rows,
    }


def csv(home: Home, /, text: str) -> str:
    columns, rows = run_query(home, text, EXPORTED)
    writer(file := io.StringIO()).writerows(map(as_csv, row) for row in (columns, *rows))
    return file.getvalue()


def _is_number(value: Any) -> bool:
    return isinstance(value, Number) and not isinstance(value, bool)

"""Totals of finished calls, kept in the file so that the usual questions do not read every call.

A summary covers `store.calls` up to the row `last`, and its view adds the rows after that, so an answer is whole
however far behind the summary is. Whatever deletes calls must empty the summaries, which then fill again.
"""

from collections.abc import Iterator
from typing import NamedTuple

MAX_BEHIND = 50_000
"""Calls that a query adds up by itself, in a few milliseconds."""

# Durations in one band are within 10% of each other. A call that asked is left out: its time may be the person's.
MEASURES = """status, if(verdict = 'allow', floor(10 * ln(abs(duration_ms) + 0.001)), NULL)::SMALLINT AS band,
    1::BIGINT AS calls, duration_ms AS total_ms, duration_ms AS max_ms, tokens"""
_TOTALS = """status, band, sum(calls)::BIGINT AS calls, sum(total_ms) AS total_ms, max(max_ms) AS max_ms,
    sum(tokens)::BIGINT AS tokens, max(last) AS last"""


class Summary(NamedTuple):
    name: str
    keys: dict[str, str]
    """What it is grouped by, besides status and band, as expressions over a call."""

    def create(self, earlier: str | None) -> Iterator[str]:
        """Its table, and the view `store.NAME`, in which a group may have several rows."""
        yield f"CREATE TABLE store.{self.name}_totals AS SELECT {self._columns} FROM store.calls LIMIT 0"
        rows = f"{self._rows(f'{earlier}.store')} UNION ALL {self._rows('store')}" if earlier else self._rows("store")
        yield f"CREATE VIEW store.{self.name} AS {rows}"

    def behind(self) -> str:
        return f"SELECT count(*) FROM store.calls WHERE {self._is_new('store')}"

    def update(self) -> str:
        totals = f"SELECT {', '.join(self.keys)}, {_TOTALS} FROM store.{self.name} GROUP BY ALL ORDER BY 1"
        return f"CREATE OR REPLACE TABLE store.{self.name}_totals AS {totals}"

    @property
    def _columns(self) -> str:
        return ", ".join([*(f"{value} AS {name}" for name, value in self.keys.items()), MEASURES, "rowid AS last"])

    def _is_new(self, schema: str) -> str:
        return f"rowid > (SELECT coalesce(max(last), -1) FROM {schema}.{self.name}_totals)"

    def _rows(self, schema: str) -> str:
        new = f"SELECT {self._columns} FROM {schema}.calls WHERE {self._is_new(schema)}"
        return f"FROM {schema}.{self.name}_totals UNION ALL {new}"


SUMMARIES = [
    Summary("by_tool", {"server": "server", "tool": "coalesce(tool, method)"}),
    Summary("by_hour", {"hour": "date_trunc('hour', ts)"}),
]

FAILED = "status NOT IN ('ok', 'denied', 'cancelled', 'waiting', 'replayed')"


def latencies(source: str, keys: str) -> str:
    """A query for each group's `p50_ms`, `p95_ms`, `max_ms` and `total_ms`, and the `calls` that they are of."""
    return f"""
        SELECT {keys}, sum(calls)::BIGINT AS calls,
            round(min(ms / calls) FILTER (share >= 0.5), 1) AS p50_ms,
            round(min(ms / calls) FILTER (share >= 0.95), 1) AS p95_ms,
            round(max(max_ms), 1) AS max_ms, round(sum(ms), 1) AS total_ms
        FROM (
            SELECT *,
                sum(calls) OVER (PARTITION BY {keys} ORDER BY band) / sum(calls) OVER (PARTITION BY {keys}) AS share
            FROM (SELECT {keys}, band, sum(calls) AS calls, sum(total_ms) AS ms, max(max_ms) AS max_ms
                FROM {source} WHERE band IS NOT NULL GROUP BY ALL))
        GROUP BY ALL"""

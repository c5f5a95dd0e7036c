"""The public tables. A new one is one more line in a `TABLES`."""

import hashlib

from orchestrator.audit import approval_records, file_records, memory_records, records, task_records
from orchestrator.audit.records import Record
from orchestrator.audit.summaries import SUMMARIES
from orchestrator.audit.table import Table
from orchestrator.audit.views import VIEWS

REVISION = 1
"""Raise this when the same columns come to mean something else. A change of columns is noticed without it."""

TABLES = [
    Table(
        "calls",
        records.CallStarted,
        end=records.CallEnded,
        leading="id ts session client profile workspace server method tool arguments risk verdict rule reason"
        " status duration_ms result_preview result_bytes",
    ),
    Table(
        "egress",
        records.EgressEvent,
        totals=records.EgressTraffic,
        leading="ts server sandbox call_id kind host port verdict reason bytes_out bytes_in",
    ),
    Table(
        "sandboxes",
        records.SandboxStarted,
        end=records.SandboxEnded,
        times=("started", "ended"),
        leading="id server runtime image started ended exit_reason",
    ),
    Table("events", records.Event),
    *approval_records.TABLES,
    *file_records.TABLES,
    *memory_records.TABLES,
    *task_records.TABLES,
]
NAMES = [name for table in TABLES for name in (table.name, *table.derived)]
TYPES: dict[str, type[Record]] = {str(kind.__struct_config__.tag): kind for kind in Record.__subclasses__()}
"""Every kind of record, by the `type` that it has in the journal."""


def schema(earlier: str | None = None) -> str:
    return ";\n".join(
        [
            "CREATE SCHEMA store",
            'CREATE TABLE store.progress (version VARCHAR, segment BIGINT, "offset" BIGINT, fingerprint VARCHAR)',
            *(statement for table in TABLES for statement in (*table.create(), table.view(earlier))),
            *(statement for summary in SUMMARIES for statement in summary.create(earlier)),
            *(f"CREATE VIEW main.{view.name} AS {view.query}" for view in VIEWS),
        ]
    )


VERSION = f"{REVISION}-{hashlib.sha256(schema().encode()).hexdigest()[:16]}"

"""Questions to the person, their answers, and standing grants."""

from orchestrator.audit.records import Record
from orchestrator.audit.table import Table


class Asked(Record, tag="asked"):
    id: str
    call_id: str | None


class Answered(Record, tag="answered"):
    id: str


class Granted(Record, tag="granted"):
    id: str


class Revoked(Record, tag="revoked"):
    id: str


TABLES = [
    Table("approvals", Asked, end=Answered, times=("ts", "answered")),
    Table("grants", Granted, end=Revoked, times=("ts", "revoked")),
]

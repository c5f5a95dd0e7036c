"""What calls did to files."""

from orchestrator.audit.records import Record
from orchestrator.audit.table import Table


class FileChanged(Record, tag="file"):
    id: str
    call_id: str | None


TABLES = [Table("file_changes", FileChanged)]

"""Tasks and their artifacts."""

from orchestrator.audit.table import Table

TABLES: list[Table] = []

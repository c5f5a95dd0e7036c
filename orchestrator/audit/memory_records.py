"""What happens to memories."""

from orchestrator.audit.table import Table

TABLES: list[Table] = []

"""The record: a hash-chained journal, its projection in DuckDB, and redaction."""

"""Ordinary sessions for benchmarks/sessions.py. Each module has `prepare(folder)`, `PAGES` and `play(agent)`."""

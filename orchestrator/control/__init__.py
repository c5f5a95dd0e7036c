"""The daemon: its wiring and its control API."""

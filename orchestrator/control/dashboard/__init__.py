"""The local page. It is a client of the control API and of `audit.query`, and decides nothing itself."""

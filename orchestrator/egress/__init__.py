"""The only way out of a sandbox: every lookup and connection is decided, recorded and dialled here."""

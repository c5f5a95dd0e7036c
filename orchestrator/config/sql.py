"""A profile's `sql` key."""

from orchestrator.config.values import Model


class Sql(Model):
    """What happens to SQL and its results."""

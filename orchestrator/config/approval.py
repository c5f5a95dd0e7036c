"""A profile's `approval` key."""

from orchestrator.config.values import Model


class Approval(Model):
    """How the person is asked."""

"""Bringing in the servers that a person already has, and pointing their clients at the gateway."""

"""Undoing calls."""

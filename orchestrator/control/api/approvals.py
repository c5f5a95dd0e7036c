"""Answering questions, and grants."""

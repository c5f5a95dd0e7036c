"""Asking the person: pending requests, grants, and the channels that carry a question and its answer."""

"""The names under which clients see tools, prompts and resources."""

import hashlib
import re

MAX_NAME = 44
"""Clients allow 60 to 64 characters, and put up to 19 of their own in front, such as `mcp__orchestrator__`."""
_SAFE = re.compile(r"[A-Za-z0-9_-]+")
_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_QUALIFIED = "orchestrator://"
_EXPRESSION = re.compile(r"\{[^{}]*\}")


def full_name(prefix: str, name: str) -> str:
    return f"{prefix}__{name}" if prefix else name


def public_name(prefix: str, name: str) -> str:
    """A name that every client accepts. It depends on nothing else, so adding a server or a tool renames none."""
    full = full_name(prefix, name)
    if len(full) <= MAX_NAME and _SAFE.fullmatch(full):
        return full
    digest = hashlib.sha256(full.encode()).hexdigest()[:6]
    return f"{_UNSAFE.sub('_', full[: MAX_NAME - 7])}_{digest}"


def qualify(server: str, uri: str) -> str:
    """A URI that says whose it is, for one that several servers claim."""
    return f"{_QUALIFIED}{server}/{uri}"


def unqualify(uri: str) -> tuple[str | None, str]:
    if not uri.startswith(_QUALIFIED):
        return None, uri
    server, _, rest = uri.removeprefix(_QUALIFIED).partition("/")
    return server, rest


def fits_template(template: str, uri: str) -> bool:
    """Whether the URI has the template's literal parts, in order. Enough to route by; the server has the last word."""
    first, *rest = _EXPRESSION.split(template)
    if not rest or not uri.startswith(first):
        return uri == template
    position = len(first)
    for literal in rest[:-1]:
        position = uri.find(literal, position)
        if position < 0:
            return False
        position += len(literal)
    return uri[position:].endswith(rest[-1])

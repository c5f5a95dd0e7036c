"""Whether a request's method and path match a rule. No I/O.

Hosts differ in how they read a path, so a request must match in each reading, and the path that was judged is sent.
"""

import functools
import string
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import re2

from orchestrator.config.network import RequestRule

MAX_DECODINGS = 3
"""A chain of proxies may each decode once."""
_UNRESERVED = frozenset(string.ascii_letters + string.digits + "-._~")
_ESCAPE = re2.compile(r"%[0-9A-Fa-f]{2}")


def normal(path: str) -> str:
    """RFC 3986 6.2.2, and repeated slashes as one."""
    kept: list[str] = []
    segments = _ESCAPE.sub(_normal_escape, path).split("/")
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment not in ("", "."):
            kept.append(segment)
    return "/" + "/".join([*kept, ""] if segments[-1] in ("", ".", "..") else kept)


def _normal_escape(found: Any) -> str:
    character = chr(int(found[0][1:], 16))
    return character if character in _UNRESERVED else str(found[0].upper())


def is_allowed(rules: Sequence[RequestRule], method: str, path: str) -> bool:
    """`path` is normal."""
    decoded = _decoded(path)
    if unquote(decoded) != decoded or not decoded.isprintable():
        return False
    if any(segment.partition(";")[0].strip() in (".", "..") for segment in decoded.split("/")):
        return False
    return any(
        (not rule.methods or method in rule.methods)
        and _pattern(normal(rule.path)).fullmatch(path)
        and _pattern(_decoded(normal(rule.path))).fullmatch(decoded)
        for rule in rules
    )


def _decoded(path: str) -> str:
    for _ in range(MAX_DECODINGS):
        path = unquote(path)
    return path.replace("\\", "/")


@functools.lru_cache(1024)
def _pattern(glob: str) -> Any:
    stem = glob.removesuffix("/**")
    parts = ("[^/]*".join(map(re2.escape, part.split("*"))) for part in stem.split("**"))
    return re2.compile(".*".join(parts) + ("" if stem == glob else "(?:/.*)?"))

"""Where a URL leads."""

from urllib.parse import unquote, urlsplit

MAX_URL = 1 << 16
"""Longer than servers accept. The rest cannot change the host."""

_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21, "ssh": 22, "git": 9418}


def file_path(url: str) -> str | None:
    """The path of a `file:` URI."""
    url = url.strip()
    if url[:5].lower() != "file:":
        return None
    rest = url[5:].partition("#")[0].partition("?")[0]
    if rest.startswith("//"):
        host, slash, path = rest[2:].partition("/")
        rest = slash + path if host.lower() in ("", "localhost") else rest[2:]
    return unquote(rest)


def destination(url: str) -> tuple[str, int] | None:
    """The host and port, or None for a scheme that dials nothing. ValueError if programs could disagree on them."""
    url = url[:MAX_URL].strip()
    port = _PORTS.get(url.partition(":")[0].lower())
    if port is None or ":" not in url:
        return None
    parts = urlsplit(url)
    if not parts.hostname or "\\" in parts.netloc:
        raise ValueError("it names no single host")
    host = unquote(parts.hostname).removesuffix(".")
    return host.encode("idna").decode().lower(), port if parts.port is None else parts.port

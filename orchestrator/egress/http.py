"""Requests to the proxy, and its own replies. No I/O."""

from dataclasses import dataclass
from http import HTTPStatus
from urllib.parse import urlsplit

import h11

MAX_HEAD = 64 * 1024
"""A request line with its headers. Common servers stop at 8 to 32 KB."""
HEAD_SECONDS = 60
"""Browsers open connections ahead of need. After this they are only holding a place."""
LINGER_SECONDS = 2
"""Closing on a client that is still sending its body would reset it before it has read why."""


def split_authority(authority: bytes, default_port: int | None) -> tuple[str, int | None]:
    text = authority.decode("latin-1")
    parts = urlsplit(f"//{text}")
    if not parts.hostname or parts.netloc != text or "@" in text:
        raise ValueError("not HOST:PORT")
    return parts.hostname, default_port if parts.port is None else parts.port


def split_url(target: bytes) -> tuple[bytes, bytes]:
    """The authority and path of an absolute http URL."""
    parts = urlsplit(target)
    if parts.scheme != b"http":
        raise ValueError("not an http URL; use CONNECT for anything else")
    path = target[len(b"http://") + len(parts.netloc) :]
    return parts.netloc.rpartition(b"@")[2], path if path.startswith(b"/") else b"/" + path


@dataclass(frozen=True)
class ProxyRequest:
    host: str
    port: int
    request: h11.Request | None
    """None for CONNECT."""

    @classmethod
    def parse(cls, head: bytes) -> "ProxyRequest":
        """Raises ValueError."""
        if head.startswith(b"CONNECT "):  # Not for h11: some clients leave out Host here.
            request = None
            host, port = split_authority(head.split(b" ", 2)[1], None)
        else:
            request = _parse_request(head)
            host, port = split_authority(split_url(request.target)[0], 80)
        if port is None:
            raise ValueError("CONNECT needs a port")
        return cls(host, port, request)

    def onward(self, proxy_headers: bytes | None) -> bytes:
        """The head for the origin, or for another proxy. The connection will carry this one request."""
        assert self.request
        authority, path = split_url(self.request.target)
        target = path if proxy_headers is None else b"http://" + authority + path
        upgrade = any(name == b"upgrade" for name, _ in self.request.headers)
        lines = [b"%s %s HTTP/%s" % (self.request.method, target, self.request.http_version), b"Host: " + authority]
        for name, value in self.request.headers.raw_items():
            if name.lower() not in (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization"):
                lines.append(name + b": " + value)
        lines.append(b"Connection: upgrade" if upgrade else b"Connection: close")
        return b"\r\n".join(lines) + b"\r\n" + (proxy_headers or b"") + b"\r\n"


def _parse_request(head: bytes) -> h11.Request:
    parser = h11.Connection(h11.SERVER, MAX_HEAD)
    parser.receive_data(head)
    try:
        request = parser.next_event()
    except h11.RemoteProtocolError:
        request = h11.NEED_DATA
    if not isinstance(request, h11.Request):
        raise ValueError("not an HTTP request")
    return request


def reply(status: HTTPStatus, text: str) -> bytes:
    body = f"orchestrator: {text}\n".encode()
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain; charset=utf-8\r\n"
    return f"{head}Content-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body

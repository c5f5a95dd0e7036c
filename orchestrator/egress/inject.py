"""What changes in a request to a bound host, and in its response. No I/O."""

import base64
import binascii
import functools
import ssl
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from urllib.parse import quote, unquote_to_bytes

import h11

from orchestrator.config.network import Destination, RequestRule, find
from orchestrator.egress import paths
from orchestrator.egress.http import split_authority
from orchestrator.egress.rules import canonical
from orchestrator.egress.scrub import Scrubber

CERTIFICATES_KEPT = 64
"""For one sandbox, whose secret may be bound to every name below a domain."""

_HOP = frozenset(
    b"connection keep-alive proxy-connection proxy-authorization te trailer upgrade http2-settings".split()
)
_FRAMING = frozenset((b"content-length", b"transfer-encoding"))
_ELSEWHERE = frozenset(b"forwarded x-forwarded-host x-host x-original-host x-original-url x-rewrite-url".split())
_IN_PIECES = frozenset((b"range", b"if-range", b"request-range", b"x-ms-range"))
"""A value that the host has stored could be read back a few bytes at a time. Any server may ignore a range."""
_NOT_SENT = _HOP | _ELSEWHERE | _IN_PIECES | {b"accept-encoding"}
_OVERRIDES = frozenset((b"x-http-method-override", b"x-http-method", b"x-method-override"))
_NEVER_CREDENTIALS = (b"host", b"user-agent", b"referer", b"origin", b"from", b"accept", b"content-")
"""Hosts log, store or repeat these."""

Headers = list[tuple[bytes, bytes]]


class Unfit(Exception):
    """The message is the reason for refusing a request."""


class NoRule(Unfit):
    pass


@dataclass(frozen=True)
class Credential:
    placeholder: str
    value: str = field(repr=False)
    hosts: Sequence[Destination]


class Injector:
    """One sandbox's bound secrets."""

    def __init__(
        self,
        credentials: Sequence[Credential],
        answer_as: Callable[[str], ssl.SSLContext],
        verifier: ssl.SSLContext,
        redact: Callable[[str, int], str],
    ) -> None:
        self._credentials, self.verifier, self.redact = credentials, verifier, redact
        self.answer_as = functools.lru_cache(CERTIFICATES_KEPT)(answer_as)
        self.scrubber = Scrubber({each.value: each.placeholder for each in credentials})

    def bound_to(self, host: str, port: int) -> list[Credential]:
        return [each for each in self._credentials if find(each.hosts, host, port)]


def named_host(request: h11.Request, host: str, port: int, *, secure: bool) -> str:
    """The bound host as the request spells it. Raises Unfit unless the request can go nowhere else."""
    if not secure and host != "localhost":
        raise Unfit("a secret is bound to it, so it is reached only over HTTPS")
    headers = dict(request.headers)
    try:
        name, named_port = split_authority(headers.get(b"host", b""), port)
    except ValueError:
        raise Unfit("its Host header is missing or malformed") from None
    if (canonical(name), named_port) != (host, port):
        raise Unfit(f"its Host header is {Destination(canonical(name), named_port)}")
    if not request.target.startswith(b"/") or b"#" in request.target:
        raise Unfit("its target is not a plain path")
    if headers.keys() >= _FRAMING:
        raise Unfit("it has both Content-Length and Transfer-Encoding")
    if request.method.upper() in (b"CONNECT", b"TRACE", b"TRACK") or b"websocket" in _tokens(request, b"upgrade"):
        raise Unfit("tunnels, WebSockets and TRACE could bring a bound secret back")
    return name.removesuffix(".")


def judged_target(request: h11.Request, rules: Sequence[RequestRule]) -> bytes:
    """The target to send. Raises Unfit."""
    if not rules:
        return request.target
    path, mark, query = request.target.partition(b"?")
    parameters = {unquote_to_bytes(pair.partition(b"=")[0]) for pair in query.replace(b";", b"&").split(b"&")}
    if b"_method" in parameters or any(_plain(name) in _OVERRIDES for name, _ in request.headers):
        raise Unfit("it overrides its method, which rules could not follow")
    framed = any(name in _FRAMING and value != b"0" for name, value in request.headers)
    if framed and request.method in (b"GET", b"HEAD"):
        raise Unfit("some hosts read the body of a GET or HEAD as another request, which rules could not follow")
    if not paths.is_allowed(rules, request.method.decode(), normal := paths.normal(path.decode())):
        raise NoRule("no rule allows this method and path")
    return normal.encode() + mark + query


def onward(request: h11.Request, target: bytes, credentials: Sequence[Credential]) -> h11.Request:
    """The request with values for placeholders. Never in the path or the body, which are what a host stores."""
    path, mark, query = target.partition(b"?")
    headers = [
        (name, value if name.lower().startswith(_NEVER_CREDENTIALS) else _in_header(value, credentials))
        for name, value in request.headers.raw_items()
        if _plain(name) not in _NOT_SENT and not (b"_" in name and _plain(name) in _FRAMING)
    ]
    headers.append((b"Accept-Encoding", b"gzip" if b"gzip" in _tokens(request, b"accept-encoding") else b"identity"))
    for each in credentials:
        query = query.replace(each.placeholder.encode(), quote(each.value, safe="").encode())
    return h11.Request(method=request.method, target=path + mark + query, headers=headers)


def _in_header(value: bytes, credentials: Sequence[Credential]) -> bytes:
    scheme, _, rest = value.partition(b" ")
    if scheme.lower() == b"basic":
        try:
            pair = base64.b64decode(rest.strip(), validate=True)
        except binascii.Error:
            pair = b""
        if (swapped := _swapped(pair, credentials)) != pair:
            return scheme + b" " + base64.b64encode(swapped)
    return _swapped(value, credentials)


def _swapped(text: bytes, credentials: Iterable[Credential]) -> bytes:
    for each in credentials:
        text = text.replace(each.placeholder.encode(), each.value.encode())
    return text


def codings(response: h11.Response) -> list[bytes]:
    return [each for each in _tokens(response, b"content-encoding") if each != b"identity"]


def returned(response: h11.Response | h11.InformationalResponse, scrubber: Scrubber, *, has_body: bool) -> Headers:
    """The headers that the sandbox gets. A body is sent decoded, and its length is not known ahead."""
    dropped = _HOP | {b"alt-svc", b"accept-ranges"} | ({*_FRAMING, b"content-encoding"} if has_body else set())
    closing = response.http_version != b"1.1" or b"close" in _tokens(response, b"connection")
    kept = [(name, value) for name, value in response.headers.raw_items() if name.lower() not in dropped]
    return [(scrubber.whole(name), scrubber.whole(value)) for name, value in kept] + closing * [
        (b"Connection", b"close")
    ]


def _plain(name: bytes) -> bytes:
    """CGI and its heirs read `_` and `-` alike."""
    return name.lower().replace(b"_", b"-")


def _tokens(message: h11.Request | h11.Response | h11.InformationalResponse, header: bytes) -> list[bytes]:
    words = (word.strip().lower() for name, value in message.headers if name == header for word in value.split(b","))
    return [word for word in words if word]

"""Checks that a connection asks for the host that it was allowed for. No I/O.

One address often serves many sites, chosen by the TLS server name or the Host header. Bytes that could choose are held
until they are checked. Other protocols pass at once, so it does not matter which side speaks first.
"""

from collections.abc import Callable

import h11

from orchestrator.egress import tls
from orchestrator.egress.http import MAX_HEAD, split_authority, split_url
from orchestrator.egress.rules import canonical

_METHOD = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789!#$%&'*+-.^_`|~"

Step = tuple[bytes, bytes]
"""What may be sent on, and what is left to look at."""


class Mismatch(Exception):
    """The message is the reason for the refusal."""


class Screen:
    def __init__(self, host: str, *, single_request: bool = False) -> None:
        self._host, self._single = host, single_request
        self._step: Callable[[bytes], Step] | None = self._start
        self._hello = tls.Hello()
        self._line = bytearray()
        self._held = bytearray()
        self._parser: h11.Connection
        self._in_body = False
        self._body_left = 0
        self._must_be_http = single_request

    @property
    def done(self) -> bool:
        """Whether everything from here on passes."""
        return self._step is None

    def feed(self, data: bytes) -> bytes:
        """Returns what may be sent on now. Raises Mismatch."""
        passed = []
        try:
            while data and self._step:
                more, data = self._step(data)
                passed.append(more)
        except (ValueError, h11.RemoteProtocolError):
            raise Mismatch("its TLS greeting or HTTP request is malformed") from None
        return b"".join([*passed, data])

    def _start(self, data: bytes) -> Step:
        """Any TLS record counts, since some servers skip an alert that comes before the hello."""
        data = bytes(self._held) + data
        self._held.clear()
        if data[0] in tls.RECORD_TYPES and len(data) == 1:
            self._held += data
            return b"", b""
        self._step = self._tls if data[0] in tls.RECORD_TYPES and data[1] == tls.MAJOR_VERSION else self._first_line
        return b"", data

    def _tls(self, data: bytes) -> Step:
        if not self._hello.feed(data):
            return b"", b""
        if self._hello.name is None:
            raise Mismatch("its TLS greeting names no server, which only a listed address may leave out")
        self._check("TLS server name", self._hello.name)
        self._step = None
        return bytes(self._hello.received), b""

    def _first_line(self, data: bytes) -> Step:
        """An unfinished line is passed on: it chooses nothing yet, and another protocol may be awaiting its answer."""
        if not self._line and (blank := len(data) - len(data.lstrip())):
            return data[:blank], data[blank:]
        part, newline, _ = data.partition(b"\n")
        line = bytes(self._line) + part
        plausible = not line.split(None, 1)[0].strip(_METHOD)
        if plausible and len(line) > MAX_HEAD:
            raise ValueError("the request line is too long")
        if plausible and not newline:
            self._line += part
            return part, b""
        if plausible and (b"HTTP/" in line.upper() or b"://" in line):
            if self._single and not self._must_be_http:
                raise ValueError("a second request, after an upgrade")
            self._parser = h11.Connection(h11.SERVER, MAX_HEAD)
            if self._line:
                self._parser.receive_data(bytes(self._line))
            self._step = self._request
            return b"", data
        if self._must_be_http:
            raise ValueError("not a request")
        self._step = None
        return b"", data

    def _request(self, data: bytes) -> Step:
        """The head, and a chunked body. The parser would only slow down a body of known length."""
        self._held += data
        self._parser.receive_data(data)
        while (event := self._parser.next_event()) is not h11.NEED_DATA:
            if isinstance(event, h11.Request):
                self._check_request(event)
                self._in_body, self._body_left = True, int(dict(event.headers).get(b"content-length", 0))
            if self._body_left or isinstance(event, h11.EndOfMessage):
                self._step = self._body
                return self._release(self._parser.trailing_data[0])
        return self._release(b"") if self._in_body else (b"", b"")

    def _release(self, rest: bytes) -> Step:
        passed = bytes(self._held[: len(self._held) - len(rest)])
        self._held.clear()
        return passed, rest

    def _body(self, data: bytes) -> Step:
        part = data[: self._body_left]
        self._body_left -= len(part)
        if not self._body_left:
            self._in_body = False
            self._line.clear()
            self._step = self._nothing_more if self._single and self._must_be_http else self._first_line
        return part, data[len(part) :]

    def _nothing_more(self, data: bytes) -> Step:
        return b"", b""  # The client was told that the connection closes, so it will ask again on a new one.

    def _check_request(self, request: h11.Request) -> None:
        headers = dict(request.headers)
        if request.method in (b"PRI", b"CONNECT"):
            raise Mismatch("the host of cleartext HTTP/2 or a nested CONNECT cannot be checked")
        if b"content-length" in headers and b"transfer-encoding" in headers:
            raise ValueError("two ways to find the body's end")
        if not request.target.startswith((b"/", b"*")):
            self._check("request's host", split_authority(split_url(request.target)[0], None)[0])
        if b"host" in headers:
            self._check("Host header", split_authority(headers[b"host"], None)[0])
        self._must_be_http = b"upgrade" not in headers

    def _check(self, what: str, name: str) -> None:
        if canonical(name) != self._host:
            raise Mismatch(f"its {what} is {canonical(name)}")

"""Reads the server name from a TLS ClientHello (RFC 8446 4.1.2, RFC 6066 3). No I/O."""

HANDSHAKE = 22
RECORD_TYPES = range(20, 25)
MAJOR_VERSION = 3
MAX_HELLO = 64 * 1024
"""Records included. One with post-quantum key shares takes about 2 KB."""


class Hello:
    """Collects a ClientHello, however it is split into records and reads. Raises ValueError if it is malformed."""

    def __init__(self) -> None:
        self.received = bytearray()
        self.name: str | None = None
        self._message = bytearray()
        self._at = 0

    def feed(self, data: bytes) -> bool:
        """Returns whether it is complete."""
        self.received += data
        while len(header := self.received[self._at : self._at + 5]) == 5:
            end = self._at + 5 + int.from_bytes(header[3:])
            if header[0] != HANDSHAKE or end == self._at + 5 or end > MAX_HELLO:
                raise ValueError("not a ClientHello")
            if end > len(self.received):
                break
            self._message += self.received[self._at + 5 : end]
            self._at = end
            if len(self._message) >= 4 + int.from_bytes(self._message[1:4]):
                self.name = _server_name(memoryview(bytes(self._message)))
                return True
        return False


def _vector(data: memoryview, width: int) -> tuple[memoryview, memoryview]:
    end = width + int.from_bytes(data[:width])
    if end > len(data):
        raise ValueError("a length runs past the end")
    return data[width:end], data[end:]


def _server_name(message: memoryview) -> str | None:
    body, after = _vector(message[1:], 3)
    if message[0] != 1 or after:
        raise ValueError("not a ClientHello")
    rest = body[34:]  # The version and the random bytes.
    for width in (1, 2, 1):  # The session, the cipher suites, the compression methods.
        _, rest = _vector(rest, width)
    extensions, after = _vector(rest, 2) if rest else (rest, rest)
    names = []
    while extensions:
        kind = int.from_bytes(extensions[:2])
        value, extensions = _vector(extensions[2:], 2)
        if kind == 0:
            name, more = _vector(value[3:], 2)
            names += [name, more] if more else [name]
    if len(names) > 1 or after:
        raise ValueError("more than one server name")
    return bytes(names[0]).decode("latin-1") if names else None

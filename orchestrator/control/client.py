"""The client's end of the control socket. `connect` uses it, so it imports next to nothing.

A request is one line of JSON. The daemon answers with any number of `{"note": ...}` lines, then a result or an error.
"""

import contextlib
import json
import socket
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home

SOCKET = "control.sock"


class NotRunning(UserError):
    def __init__(self, home: Home) -> None:
        super().__init__(f"The daemon of {home.root} is not running. Start it: orchestrator up -d")


class Gone(UserError):
    def __init__(self) -> None:
        super().__init__("The daemon stopped before it answered. See `orchestrator logs`.")


@contextlib.contextmanager
def address(home: Home) -> Iterator[str]:
    """A socket's path has room for about 100 bytes, so in a deep home it is reached from inside its folder."""
    path = home.state / SOCKET
    if len(bytes(path)) < 100:
        yield str(path)
    else:
        with contextlib.chdir(home.state):
            yield SOCKET


def dial(home: Home) -> socket.socket:
    line = socket.socket(socket.AF_UNIX)
    try:
        with address(home) as where:
            line.connect(where)
    except (FileNotFoundError, ConnectionRefusedError, NotADirectoryError):
        line.close()
        raise NotRunning(home) from None
    except PermissionError:
        line.close()
        raise UserError(f"{home.root} belongs to another user. Choose your own home with --home.") from None
    return line


def is_running(home: Home) -> bool:
    try:
        dial(home).close()
    except NotRunning:
        return False
    return True


def request(
    home: Home,
    method: str,
    params: dict[str, Any] | None = None,
    on_note: Callable[[Any], None] = lambda note: None,
    *,
    descriptors: Sequence[int] = (),
    timeout: float | None = None,
) -> Any:
    """The daemon's result. Raises UserError with its error."""
    data = json.dumps({"method": method, "params": params or {}}).encode() + b"\n"
    with dial(home) as line:
        line.settimeout(timeout)
        for answer in _exchange(line, data, descriptors):
            match json.loads(answer):
                case {"note": note}:
                    on_note(note)
                case {"error": error}:
                    raise UserError(error)
                case {"result": result}:
                    return result
    raise Gone


def _exchange(line: socket.socket, data: bytes, descriptors: Sequence[int]) -> Iterator[bytes]:
    with contextlib.suppress(ConnectionError), line.makefile("rb") as answers:
        line.sendall(data[socket.send_fds(line, [data[:1]], descriptors) if descriptors else 0 :])
        yield from (answer for answer in answers if answer.endswith(b"\n"))

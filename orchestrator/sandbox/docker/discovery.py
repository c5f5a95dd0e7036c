"""Where an engine may be listening. This does not import the SDK, which takes a tenth of a second."""

import hashlib
import json
import os
import socket
import tempfile
from pathlib import Path

from orchestrator.config.errors import UserError

_PING_SECONDS = 5
"""Long enough for systemd to start an engine on the first connection, and for Docker Desktop to wake."""
_UNDER_HOME = (
    ".docker/run/docker.sock",
    ".docker/desktop/docker.sock",
    "Library/Containers/com.docker.docker/Data/docker.raw.sock",
    ".colima/default/docker.sock",
    ".config/colima/default/docker.sock",
    ".colima/docker.sock",
    ".orbstack/run/docker.sock",
    ".rd/docker.sock",
    ".local/share/containers/podman/machine/podman.sock",
    ".local/share/containers/podman/machine/qemu/podman.sock",
)


def engine_sockets() -> list[Path]:
    """Every path that discovery knows, best first, whether or not anything is there."""
    addresses = [os.environ.get("DOCKER_HOST", ""), _context_address(), os.environ.get("CONTAINER_HOST", "")]
    run = Path(os.environ.get("XDG_RUNTIME_DIR") or f"/run/user/{os.getuid()}")
    paths = [
        *filter(None, map(_socket_path, addresses)),
        run / "docker.sock",
        Path("/var/run/docker.sock"),
        Path("/run/docker.sock"),
        *(Path.home() / name for name in _UNDER_HOME),
        run / "podman/podman.sock",
        Path("/run/podman/podman.sock"),
        Path(tempfile.gettempdir()) / "podman/podman-machine-default-api.sock",
    ]
    return list(dict.fromkeys(paths))


def find_engine() -> Path:
    """DOCKER_HOST is a choice, not a hint: when it is set, no other engine is tried."""
    if not (address := os.environ.get("DOCKER_HOST")):
        candidates = [path for path in engine_sockets() if os.path.exists(path)]
    elif path := _socket_path(address):
        candidates = [path]
    else:
        raise UserError(
            "DOCKER_HOST is not a unix:// address, and sandboxes mount this machine's folders;"
            " point it at a local engine's socket, or unset it"
        )
    problems = ""
    for path in candidates:
        if not (problem := _ping(path)):
            return path
        problems += f" ({path}: {problem})"
    raise UserError(
        f"no Docker or Podman engine answers{problems}; start one (Podman: `systemctl --user start podman.socket`),"
        " set DOCKER_HOST to a socket that this user may open, or on Linux use `--runtime bubblewrap`"
    )


def answering_socket() -> Path | None:
    try:
        return find_engine()
    except UserError:
        return None


def _ping(path: Path) -> str | None:
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(_PING_SECONDS)
            connection.connect(str(path))
            connection.sendall(b"GET /_ping HTTP/1.1\r\nHost: engine\r\nConnection: close\r\n\r\n")
            return None if connection.recv(4096).split()[1:2] == [b"200"] else "it is not ready"
    except OSError as error:
        return error.strerror or str(error)


def _socket_path(address: str) -> Path | None:
    return Path("/", address.removeprefix("unix://").lstrip("/")) if address.startswith("unix://") else None


def _context_address() -> str:
    folder = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")
    try:
        name = os.environ.get("DOCKER_CONTEXT") or json.loads((folder / "config.json").read_bytes())["currentContext"]
        meta = folder / "contexts/meta" / hashlib.sha256(name.encode()).hexdigest() / "meta.json"
        return str(json.loads(meta.read_bytes())["Endpoints"]["docker"]["Host"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return ""

"""What tasks have produced, kept in the home after their sandboxes have gone. Everything here blocks."""

import base64
import contextlib
import hashlib
import mimetypes
import os
import shutil
import time
from pathlib import Path

import re2

from orchestrator.config.home import Home
from orchestrator.protocol.messages import Json

SCHEME = "artifact://"
MAX_FILE = 16 << 20
"""In base64 it still fits a message, and is already more than a model can take."""
MAX_TASK_BYTES, MAX_TASK_FILES = 128 << 20, 5000
"""Room for thousands of pages and screenshots."""
MAX_BYTES, KEEP_DAYS = 1 << 30, 7
"""Past either, the artifacts of the tasks that ended first go."""
MAX_NAME = 100

_BLOCK = 4096
_UNSAFE = re2.compile(r"[^A-Za-z0-9._-]+")
_URI = re2.compile(SCHEME + r"([0-9a-f]{12})/(\w[\w-]*)/([0-9]+-[\w.-]{1,100})")


def safe_name(path: str) -> str:
    """A sandbox's name for a file, as a label: it is never a path, markup or prose."""
    name = path.rpartition("/")[2][-MAX_NAME:].encode(errors="replace").decode()
    return str(_UNSAFE.sub("_", name)).lstrip(".") or "file"


def mime_type(name: str) -> str:
    known = mimetypes.guess_type(name)[0]
    return "application/yaml" if name.endswith((".yml", ".yaml")) else known or "application/octet-stream"


def server_of(uri: str) -> str | None:
    found = _URI.fullmatch(uri) if uri.isascii() else None
    return found[2] if found else None


class Artifacts:
    def __init__(self, home: Home) -> None:
        self._home, self._root = home, home.state / "artifacts"

    def write(self, identity: str, uri: str, data: bytes) -> str:
        """Returns the file, from the home. Raises OSError."""
        file = self._file(identity, uri)
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with open(file, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as output:
            output.write(data)
        return str(file.relative_to(self._home.root))

    def read(self, identity: str, uri: str) -> Json:
        """As a resource's contents. Raises OSError."""
        data = self._file(identity, uri).read_bytes()
        contents = {"uri": uri, "mimeType": mime_type(uri.rpartition("/")[2])}
        with contextlib.suppress(UnicodeDecodeError):
            if b"\0" not in data:
                return contents | {"text": data.decode()}
        return contents | {"blob": base64.b64encode(data).decode()}

    def sweep(self, living: set[str]) -> None:
        """`living` are the ids of the tasks whose artifacts stay whatever their age."""
        room, oldest = MAX_BYTES, time.time() - KEEP_DAYS * 86400
        with contextlib.suppress(FileNotFoundError):
            folders = [(folder.stat().st_mtime, folder) for folder in self._root.iterdir() if folder.is_dir()]
            for changed, folder in sorted(folders, reverse=True):
                room -= sum(max(file.stat().st_size, _BLOCK) for file in folder.iterdir())
                if (room < 0 or changed < oldest) and folder.name.partition("-")[0] not in living:
                    shutil.rmtree(folder, ignore_errors=True)

    def _file(self, identity: str, uri: str) -> Path:
        found = _URI.fullmatch(uri)
        if found is None:
            raise FileNotFoundError(uri)
        owner = hashlib.sha256(identity.encode()).hexdigest()[:16]
        return self._root / f"{found[1]}-{owner}" / f"{found[2]}.{found[3]}"

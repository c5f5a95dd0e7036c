"""What every step of an install shares: its folders, its way to report, and uv."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

PACKAGE = Path("/opt/package")
SOURCE = Path("/opt/job/source")
BUILD = Path("/opt/build")
"""What the first phase leaves for the second."""
SCRATCH = Path("/opt/scratch")
CONFIG = Path("/tmp/uv.toml")
"""Holds the credentials, so it lies in memory and ends with the sandbox."""
PYTHON = ".".join(map(str, sys.version_info[:2]))

_UV = {
    "UV_CONFIG_FILE": str(CONFIG),
    "UV_CACHE_DIR": str(SCRATCH / "cache"),
    "UV_PYTHON_DOWNLOADS": "never",
    "UV_LINK_MODE": "copy",
    "UV_HTTP_TIMEOUT": "120",
    "UV_NO_PROGRESS": "1",
    "UV_NO_WRAP": "1",
    "NO_COLOR": "1",
    "TMPDIR": str(SCRATCH),
}
_TAIL = 16 << 10


class Failure(Exception):
    def __init__(self, kind: str, subject: str = "", detail: str = "") -> None:
        self.kind, self.subject, self.detail = kind, subject, detail


def say(**line: object) -> None:
    print(json.dumps(line), flush=True)


def uv(*arguments: object, stdin: str = "") -> str:
    """Run uv and return its stdout. What builds print goes to a file, since there may be any amount of it."""
    with open(SCRATCH / "stderr", "w+b") as errors:
        command = ["uv", *map(str, arguments)]
        done = subprocess.run(
            command, input=stdin.encode(), stdout=subprocess.PIPE, stderr=errors, env=os.environ | _UV
        )
        if done.returncode:
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - _TAIL))
            raise Failure("tool", f"Python {PYTHON}", errors.read().decode(errors="replace") or str(done.returncode))
    return done.stdout.decode()


def canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()

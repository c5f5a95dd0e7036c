"""What one start must remember for the next, because a sandbox can rearrange its mounts in between."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, write_atomically

MAX_SECRETS = 20_000
"""The latest are kept. Twenty mounts' worth at the limit of masks, and still read in milliseconds."""

_LOCK = threading.Lock()


@dataclass
class Ledger:
    writable: dict[str, int] = field(default_factory=dict)
    """Folders that sandboxes have been able to write, and since when, in nanoseconds."""
    resolved: dict[str, str] = field(default_factory=dict)
    """Where each mount's path led."""
    secrets: dict[str, str] = field(default_factory=dict)
    """`INODE/NAME` of what has been hidden, and where it was then."""

    def remember(self, secrets: dict[str, str]) -> None:
        others = [(key, path) for key, path in self.secrets.items() if key not in secrets]
        self.secrets = dict([*others, *secrets.items()][-MAX_SECRETS:])


def folder(home: Home) -> Path:
    (path := home.state / "mounts").mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


@contextmanager
def edited(home: Home) -> Iterator[Ledger]:
    with _LOCK:
        path = folder(home) / "ledger.json"
        text = path.read_text() if path.exists() else "{}"
        try:
            ledger = Ledger(**json.loads(text))
        except (ValueError, TypeError) as error:
            raise UserError(
                f"{path} is damaged ({error}). Check your mounts for new symlinks, then delete it."
            ) from None
        yield ledger
        if vars(ledger) != json.loads(text):
            write_atomically(path, json.dumps(vars(ledger)).encode())

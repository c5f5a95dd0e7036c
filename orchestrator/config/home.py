"""Where things are: the user's home folder for the orchestrator, and the files that ship with it."""

import os
import tempfile
from pathlib import Path

_GITIGNORE = """\
# State, as opposed to configuration. Manifests, profiles, networks and the lock belong in version control.
/state/
/journal/
/audit.duckdb*
"""


def shipped(name: str) -> Path:
    """The built-in `images`, `networks` or `profiles` folder: inside the package, or beside it in a checkout."""
    package = Path(__file__).parent.parent
    installed = package / "_shipped" / name
    return installed if installed.is_dir() else package.parent / name


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace a file so that a reader, or a crash, finds either the old content or the new."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


class Home:
    """The folder that holds one daemon's configuration and state."""

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.servers = self.root / "servers"
        self.profiles = self.root / "profiles"
        self.networks = self.root / "networks"
        self.lock = self.root / "orchestrator.lock"
        self.database = self.root / "audit.duckdb"
        self.journal = self.root / "journal"
        self.state = self.root / "state"
        self.logs = self.state / "logs"

    def create(self) -> None:
        """Make whatever is missing. State is readable by the user alone."""
        for private in (self.root, self.state, self.journal, self.logs):
            private.mkdir(mode=0o700, parents=True, exist_ok=True)
        for folder in (self.servers, self.profiles, self.networks):
            folder.mkdir(exist_ok=True)
        if not (ignore := self.root / ".gitignore").exists():
            ignore.write_text(_GITIGNORE)

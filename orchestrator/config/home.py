"""Where things are: the user's home folder for the orchestrator, and the files that ship with it."""

import os
from pathlib import Path

from orchestrator.config.errors import UserError

_GITIGNORE = b"""\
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
    temporary = path.with_name(f".{path.name}.{os.urandom(6).hex()}")
    descriptor = os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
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
        self.secrets = self.state / "secrets.json"

    @classmethod
    def find(cls, given: str | None) -> "Home":
        """`--home`, else ORCHESTRATOR_HOME, else the platform's user directory."""
        if chosen := given or os.environ.get("ORCHESTRATOR_HOME"):
            return cls(Path(chosen))
        return cls.default()

    @classmethod
    def default(cls) -> "Home":
        import platformdirs

        return cls(platformdirs.user_data_path("orchestrator"))

    def create(self) -> None:
        """Make whatever is missing. State is readable by the user alone."""
        try:
            for private in (self.root, self.state, self.journal, self.logs):
                private.mkdir(mode=0o700, parents=True, exist_ok=True)
            for private in (self.state, self.journal):
                private.chmod(0o700)
            for folder in (self.servers, self.profiles, self.networks):
                folder.mkdir(exist_ok=True)
            self._ignore_state()
        except OSError as error:
            raise UserError(
                f"Cannot use {self.root} as the home: {error.strerror}. Choose a folder that you can write with --home."
            ) from None

    def _ignore_state(self) -> None:
        ignore = self.root / ".gitignore"
        present = ignore.read_bytes() if ignore.exists() else b""
        if not set(_GITIGNORE.splitlines()[1:]) <= set(present.splitlines()):
            ignore.write_bytes((present + b"\n" if present else b"") + _GITIGNORE)

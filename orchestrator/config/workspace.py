"""Which folder counts as the project that an agent works on."""

from pathlib import Path

from orchestrator.config.errors import UserError


def explicit(given: str) -> Path:
    path = Path(given).expanduser().resolve()
    if not path.is_dir():
        raise UserError(f"The workspace {path} is not a folder. Pass an existing one with --workspace.")
    return path


def implicit(folder: Path) -> Path | None:
    """Desktop clients start programs in / or the user's home directory, and mean nothing by it."""
    try:
        path = folder.resolve()
        return path if path.is_dir() and not Path.home().resolve().is_relative_to(path) else None
    except (OSError, ValueError):
        return None

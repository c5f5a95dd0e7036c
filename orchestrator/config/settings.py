"""How the daemon runs. Each setting is also an ORCHESTRATOR_* variable, and is saved for the next start."""

import json
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict

from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, write_atomically
from orchestrator.config.values import Seconds

DEFAULT_PORT = 7411
RuntimeName = Literal["auto", "docker", "bubblewrap"]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="ORCHESTRATOR_", env_ignore_empty=True, frozen=True, extra="ignore")

    profile: str = "dev"
    runtime: RuntimeName = "auto"
    port: int | None = Field(default=None, ge=0, lt=65536)
    """None is DEFAULT_PORT if that is free. 0 is any free port."""
    workspace: Path | None = None
    """For HTTP clients that name no root."""
    idle_timeout: Seconds = 1800
    """How long an unused sandbox is kept."""
    max_sandboxes: int = Field(default=64, gt=0)


def for_up(home: Home, flags: dict[str, Any], workspace: Path | None) -> Settings:
    """Flags, then variables, then what was saved. The workspace is not carried over: it follows the command."""
    saved = _saved(home).get("asked", {}) | {"workspace": workspace}
    return _build(saved | EnvSettingsSource(Settings)() | flags)


def for_automatic_start(home: Home) -> Settings:
    """Exactly what was last in use, so that neither a crash nor a client's environment turns `prod` into `dev`."""
    return _build(_saved(home).get("used", {}))


def save(home: Home, asked: Settings, used: Settings) -> None:
    both = {"asked": asked.model_dump(mode="json"), "used": used.model_dump(mode="json")}
    write_atomically(_file(home), json.dumps(both, indent=2).encode())


def has_saved(home: Home) -> bool:
    return _file(home).exists()


def _file(home: Home) -> Path:
    return home.state / "settings.json"


def _saved(home: Home) -> dict[str, dict[str, Any]]:
    try:
        saved: dict[str, dict[str, Any]] = json.loads(_file(home).read_bytes())
    except FileNotFoundError:
        return {}
    except ValueError:
        raise UserError(f"{_file(home)} is damaged. Delete it, and run `orchestrator up` with your settings.") from None
    return saved


def _build(values: dict[str, Any]) -> Settings:
    try:
        return Settings(**values)
    except ValidationError as invalid:
        error = invalid.errors()[0]
        name = str(error["loc"][0])
        problem = error["msg"].removeprefix("Value error, ")
        raise UserError(f"--{name.replace('_', '-')} or ORCHESTRATOR_{name.upper()}: {problem}") from None

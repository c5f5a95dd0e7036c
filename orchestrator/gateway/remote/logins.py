"""Which servers the person has signed in to. Reading this takes no SDK."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import msgspec

from orchestrator.config.home import Home, write_atomically
from orchestrator.config.server import Server


@dataclass(frozen=True)
class Login:
    url: str
    token_endpoint: str


def folder(server: Server, home: Home) -> Path:
    """Holds the record of the login, and the SDK's store of tokens."""
    return home.state / "oauth" / server.name


def find(server: Server, home: Home) -> Login | None:
    """A login counts only for the URL that it was made for."""
    try:
        login = msgspec.json.decode(_file(server, home).read_bytes(), type=Login)
    except (FileNotFoundError, msgspec.DecodeError):
        return None
    return login if login.url == server.manifest.source.target else None


def record(server: Server, home: Home, token_endpoint: str) -> None:
    write_atomically(_file(server, home), msgspec.json.encode(Login(server.manifest.source.target, token_endpoint)))


def forget(server: Server, home: Home) -> bool:
    if found := folder(server, home).exists():
        shutil.rmtree(folder(server, home))
    return found


def advice(server: Server) -> str:
    """What to do about a server that wants credentials."""
    if server.manifest.source.kind != "remote":
        return f"Check `headers` in {server.file}."
    if server.manifest.oauth and server.manifest.oauth.grant == "client_credentials":
        return f"Check `oauth` in {server.file}."
    return f"Run `orchestrator login {server.name}`, or check `headers` in {server.file}."


def _file(server: Server, home: Home) -> Path:
    return folder(server, home) / "login.json"

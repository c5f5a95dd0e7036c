"""Which indexes the user installs from, and with which credentials."""

import base64
import netrc
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from orchestrator.config.errors import UserError
from orchestrator.sandbox.packages import settings

_NPM_CREDENTIALS = (":_authToken", ":_auth", ":username", ":_password")


@dataclass(frozen=True)
class Index:
    url: str
    """Without credentials, and ending in a slash unless it is flat."""
    authorization: str | None = field(default=None, repr=False)
    """The value of the header."""
    flat: bool = False
    """One page of files, as for find-links."""
    scope: str | None = None
    """The npm scope that it serves."""


@dataclass(frozen=True)
class Indexes:
    remote: list[Index] = field(default_factory=list)
    """In the order in which they are searched."""
    folders: list[Path] = field(default_factory=list)
    options: dict[str, str] = field(default_factory=dict, repr=False)
    """For the package manager's own configuration file."""

    def hide(self, text: str) -> str:
        """The text without credentials, and without an index's path, where some keep a token."""
        secrets = [value for name, value in self.options.items() if name.endswith(_NPM_CREDENTIALS)]
        for index in self.remote:
            parts = urlsplit(index.url)
            if len(parts.path) > len("/simple/"):
                text = text.replace(parts.netloc + parts.path.rstrip("/"), f"{parts.netloc}/...")
            scheme, _, token = (index.authorization or "").partition(" ")
            secrets.append(token)
            if scheme == "Basic":
                user, _, password = _from_base64(token).partition(":")
                secrets += [password or user, quote(password or user, safe="")]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def for_python(default: str) -> Indexes:
    """uv's settings, then pip's. As in uv, a package comes from the first index that has it, the default last."""
    tables = [_uv_variables(), *settings.uv(), _pip_table()]
    extra: list[Index] = []
    defaults: list[Index] = []
    for table in tables:
        for entry in table.get("index", ()):
            if not entry.get("explicit") and _is_remote(entry.get("url", "")):
                found = _index(entry["url"], entry.get("name"), flat=entry.get("format") == "flat")
                (defaults if entry.get("default") else extra).append(found)
        extra += [_index(url) for url in table.get("extra-index-url", ()) if _is_remote(url)]
        defaults += [_index(url) for url in [table.get("index-url", "")] if _is_remote(url)]
    links = [link for table in tables for link in table.get("find-links", ())]
    searched = [] if any(table.get("no-index") for table in tables) else [*extra, *(defaults or [_index(default)])[:1]]
    folders = [settings.absolute(unquote(link[7:]) if link.startswith("file://") else link) for link in links]
    strategies = [table["index-strategy"] for table in tables if table.get("index-strategy")]
    return Indexes(
        list(dict.fromkeys(searched + [_index(link, flat=True) for link in links if _is_remote(link)])),
        [folder.resolve() for folder in dict.fromkeys(folders) if folder and folder.is_dir()],
        {"index-strategy": strategies[0]} if strategies else {},
    )


def for_node(default: str) -> Indexes:
    found = {"registry": default} | settings.npm()
    remote = []
    options: dict[str, str] = {}
    for name, url in found.items():
        if name == "registry" or (name.startswith("@") and name.endswith(":registry")):
            index = _index(url)
            prefix = _credential_prefix(index.url, found)
            own = {suffix: found[prefix + suffix] for suffix in _NPM_CREDENTIALS if found.get(prefix + suffix)}
            if index.authorization and not own:
                prefix, own = "//" + index.url.partition("://")[2], {":_auth": index.authorization.split()[1]}
            remote.append(Index(index.url, _npm_header(own), scope=name.rpartition(":")[0] or None))
            options |= {name: index.url} | {prefix + suffix: value for suffix, value in own.items()}
    return Indexes(remote, [], options)


def _credential_prefix(url: str, found: dict[str, str]) -> str:
    """npm keys credentials by the longest prefix of the address that has any."""
    prefixes = {name.rpartition(":")[0] for name in found if name.startswith("//") and name.endswith(_NPM_CREDENTIALS)}
    address = "//" + url.partition("://")[2]
    return max((each for each in prefixes if address.startswith(each.rstrip("/") + "/")), key=len, default="//")


def _npm_header(own: dict[str, str]) -> str | None:
    if ":_authToken" in own:
        return f"Bearer {own[':_authToken']}"
    if ":_auth" in own:
        return f"Basic {own[':_auth']}"
    return _basic(own.get(":username"), _from_base64(own.get(":_password", "")))


def _uv_variables() -> dict[str, Any]:
    def entry(text: str, default: bool) -> dict[str, Any]:
        named = re.fullmatch(r"([\w.-]+)=(.*)", text)
        return {"name": named and named[1], "url": named[2] if named else text, "default": default}

    def get(name: str) -> str:
        return os.environ.get(name, "")

    return {
        "index": [entry(text, False) for text in get("UV_INDEX").split()] + [entry(get("UV_DEFAULT_INDEX"), True)],
        "index-url": get("UV_INDEX_URL"),
        "extra-index-url": get("UV_EXTRA_INDEX_URL").split(),
        "find-links": get("UV_FIND_LINKS").split(","),
        "index-strategy": get("UV_INDEX_STRATEGY"),
    }


def _pip_table() -> dict[str, Any]:
    pip = settings.pip()
    return {name: pip.get(name, "").split() for name in ("extra-index-url", "find-links")} | {
        "index-url": pip.get("index-url", ""),
        "no-index": pip.get("no-index", "").lower() in ("1", "true", "yes", "on"),
    }


def _is_remote(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _index(url: str, name: str | None = None, flat: bool = False) -> Index:
    try:
        parts = urlsplit(url)
        if not _is_remote(url) or not parts.hostname or parts.port == 0:
            raise ValueError
    except ValueError:
        raise UserError("An index in your uv, pip or npm settings is not an http(s) address. Correct it") from None
    variable = "UV_INDEX_" + re.sub(r"\W", "_", name or "").upper()
    authorization = (
        _basic(unquote(parts.username or ""), unquote(parts.password or ""))
        or _basic(os.environ.get(f"{variable}_USERNAME"), os.environ.get(f"{variable}_PASSWORD"))
        or _from_netrc(parts.hostname)
    )
    path = parts.path if flat else parts.path.rstrip("/") + "/"
    return Index(parts._replace(netloc=parts.netloc.rpartition("@")[2], path=path).geturl(), authorization, flat)


def _from_netrc(host: str) -> str | None:
    try:
        found = netrc.netrc(settings.absolute(os.environ.get("NETRC")) or Path.home() / ".netrc").hosts.get(host)
    except (OSError, netrc.NetrcParseError):
        return None
    return _basic(found[0], found[2]) if found else None


def _basic(user: str | None, password: str | None) -> str | None:
    return "Basic " + base64.b64encode(f"{user or ''}:{password or ''}".encode()).decode() if user or password else None


def _from_base64(text: str) -> str:
    try:
        return base64.b64decode(text + "==").decode(errors="replace")
    except ValueError:
        raise UserError("A password in your npm settings is not base64, as npm requires. Correct it") from None

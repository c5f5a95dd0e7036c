"""A manifest's `source`: where a server's code comes from."""

import re
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlsplit

Kind = Literal["uvx", "npx", "docker", "file", "builtin", "remote"]

_FORMS = (
    "uvx://PACKAGE[@VERSION], npx://PACKAGE[@VERSION], docker://IMAGE, file://PATH, builtin://browser or https://URL"
)
_UVX = re.compile(r"([A-Za-z0-9][\w.-]*(?:\[[\w,.-]+\])?)(?:(?:@|==)([\w.!+*-]+))?", re.ASCII)
_NPX = re.compile(r"((?:@[\w~][\w.~-]*/)?[A-Za-z0-9~][\w.~-]*)(?:@([\w^~][\w.+*-]*))?", re.ASCII)
_IMAGE = re.compile(r"[A-Za-z0-9][\w./:@-]*", re.ASCII)


@dataclass(frozen=True, slots=True)
class Source:
    kind: Kind
    target: str
    """The package's name (with any extras), the image, the path or the URL."""
    version: str | None = None

    def __str__(self) -> str:
        if self.kind == "remote":
            return self.target
        return f"{self.kind}://{self.target}" + (f"@{self.version}" if self.version else "")

    @classmethod
    def parse(cls, text: Any) -> "Source":
        if isinstance(text, cls):
            return text
        scheme, _, rest = str(text).strip().partition("://")
        match scheme.lower():
            case "uvx" if found := _UVX.fullmatch(rest):
                return cls("uvx", found[1], None if found[2] == "latest" else found[2])
            case "npx" if found := _NPX.fullmatch(rest):
                return cls("npx", found[1], None if found[2] == "latest" else found[2])
            case "docker" if _IMAGE.fullmatch(rest):
                return cls("docker", rest)
            case "file" if rest:
                return cls("file", rest)
            case "builtin" if rest == "browser":
                return cls("builtin", rest)
            case "https" | "http":
                return cls("remote", _remote(f"{scheme.lower()}://{rest}"))
        raise ValueError(f"{text!r} is not a source; write {_FORMS}")


def _remote(url: str) -> str:
    parts = urlsplit(url)
    if not parts.hostname or parts.port == 0:
        raise ValueError(f"{url!r} names no host and port")
    if parts.username or parts.password:
        raise ValueError("a URL cannot hold credentials; send them with `headers` and ${secret:NAME}")
    if parts.scheme == "http" and parts.hostname not in ("localhost", "127.0.0.1", "::1"):
        raise ValueError(f"{url!r} is not encrypted; use https://, since http:// is only for localhost")
    return url

"""Whether a setting is a secret. A doubt counts as yes: the store costs nothing, and a manifest gets committed."""

import re2

from orchestrator.audit import patterns

_CREDENTIALS = frozenset(
    """token secret password passwd passphrase pass pwd pw key apikey pat credential credentials creds auth
    authorization bearer cookie cookies dsn jwt pin salt signature sig session""".split()  # noqa: SIM905
)
_ABOUT_ONE = frozenset(
    """path file dir url uri endpoint host port type mode method name user username id region timeout ttl limit
    enabled provider scope scopes header prefix""".split()  # noqa: SIM905
)
"""A name that ends in one of these describes a credential, as in TOKEN_FILE or AUTH_MODE."""

_MODES = ("", "true", "false", "none", "oauth", "oauth2", "basic", "bearer", "auto")
"""Values that choose a way to sign in, as in `--auth oauth`."""

_looks_like_one = patterns.compile_set(pattern for _, pattern in patterns.LOOK_ALIKES)
_WORD = re2.compile(r"[A-Z]+[a-z]*|[a-z]+")
_RUN = re2.compile(r"[A-Za-z0-9+]{20,}|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_QUERY = re2.compile(r"[?&;]([\w.-]+)=[^&;]")
_PLACEHOLDER = re2.compile(r"(?i)<[^<>]*>|your[-_ ][a-z_ -]*|[a-z_ -]*[-_ ]here|x{3,}|\.{3}")


def names_one(name: str) -> bool:
    words = [word.lower() for word in _WORD.findall(name)]
    if not words or words[-1] in _ABOUT_ONE or words[0] in ("no", "max", "use", "disable", "enable", "skip"):
        return False
    return any(word in _CREDENTIALS or word.endswith(("password", "secret", "token", "apikey")) for word in words)


def holds_one(value: str, name: str = "") -> bool:
    """By the look of the value alone. An id may look random."""
    if _looks_like_one(patterns.utf8(value)) or any(map(names_one, _QUERY.findall(value))):
        return True
    if _is_path(value) or name.lower().endswith("id"):
        return False
    return any(sum(map(str.isdigit, run)) > 1 and not run.isdigit() for run in _RUN.findall(value))


def is_secret(name: str, value: str) -> bool:
    is_setting = value.lower() in _MODES or (_is_path(value) and "pass" not in name.lower())
    return (names_one(name) and not is_setting) or holds_one(value, name)


def is_placeholder(value: str) -> bool:
    """What a README leaves for the reader to fill in."""
    return bool(_PLACEHOLDER.fullmatch(value))


def _is_path(value: str) -> bool:
    """Base64 can start with a slash too."""
    return value.startswith(("~/", "./", "../")) or (
        value[:1] == "/" and not re2.fullmatch(r"/[\w+]*\d[\w+/=]{16,}", value)
    )

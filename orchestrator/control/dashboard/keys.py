"""Who may use the dashboard. A link's code is traded, once, for a key that only that browser tab holds.

There is no cookie: a browser sends a cookie to every port of its host, and adds it to requests that other sites make.
"""

import hashlib
import secrets
import time
from collections.abc import Callable

LINK_SECONDS = 120
"""Time for a browser to start, or for a person to copy the link."""
IDLE_SECONDS = 12 * 3600
"""A key that is not used for this long ends. All end with the daemon."""


class Keys:
    """Secrets that expire. Only hashes are kept, so the time of a look-up tells nothing about one."""

    def __init__(self, seconds: float, clock: Callable[[], float] = time.time) -> None:
        self._seconds, self._clock = seconds, clock
        self._expiry: dict[bytes, float] = {}

    def issue(self) -> str:
        now, secret = self._clock(), secrets.token_urlsafe(32)
        self._expiry = {digest: end for digest, end in self._expiry.items() if end > now}
        self._expiry[_digest(secret)] = now + self._seconds
        return secret

    def spend(self, secret: str) -> bool:
        return self._expiry.pop(_digest(secret), 0) > self._clock()

    def renew(self, secret: str) -> bool:
        if valid := self.spend(secret):
            self._expiry[_digest(secret)] = self._clock() + self._seconds
        return valid


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()

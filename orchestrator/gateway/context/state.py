"""What the gate remembers about one client session, and the part of that which outlives the daemon."""

import hashlib
import logging
import os
import time
from contextlib import suppress

import msgspec

from orchestrator.config.home import Home, write_atomically
from orchestrator.gateway.context.breakers import Streaks
from orchestrator.gateway.context.seen import Seen
from orchestrator.policy.situation import Goal, Source

IDLE_SECONDS = 3600
"""After this long without a call, a sessionless HTTP client is taken to have begun another conversation."""
KEPT_SECONDS = 30 * 86400
"""For the saved state of any other session. A client that is left open over a holiday still finds its own."""
_TOUCH_SECONDS = 60

log = logging.getLogger("orchestrator")


class Lasting(msgspec.Struct, omit_defaults=True):
    goals: tuple[Goal, ...] = ()
    untrusted: Source | None = None
    private: dict[str, Source] = {}
    """By where the data came from."""
    cleared: set[str] = set()
    """The destinations that the person has approved."""


class SessionState:
    def __init__(self) -> None:
        self.lapses = False
        self.active = self.touched = time.time()
        self.reset()

    def reset(self) -> None:
        self.lasting = Lasting()
        self.seen = Seen()
        self.streaks = Streaks()
        self.written: dict[str, tuple[int, int, int]] = {}
        """The files that hold only what this session wrote, each as it was left."""
        self.committable: set[str] = set()
        """The logs and secrets whose commit the person has approved."""


class Store:
    """One small file for each session that has a goal or has read something."""

    def __init__(self, home: Home) -> None:
        self._folder = home.state / "sessions"
        self._swept = 0.0

    def load(self, session_id: str, state: SessionState) -> None:
        file = self._folder / _name(session_id)
        try:
            if not state.lapses or time.time() - file.stat().st_mtime < IDLE_SECONDS + _TOUCH_SECONDS:
                state.lasting = msgspec.json.decode(file.read_bytes(), type=Lasting)
            else:
                file.unlink()
        except FileNotFoundError:
            pass
        except (OSError, msgspec.DecodeError):
            lost = Source("unknown", "an earlier call", "whose record is damaged")
            state.lasting = Lasting((Goal("one whose record is damaged", read_only=True),), lost, {"": lost})

    def save(self, session_id: str, state: SessionState) -> None:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(self._folder / _name(session_id), msgspec.json.encode(state.lasting))
            self._sweep()
        except OSError as error:
            log.warning("the state of session %s will not survive a restart: %s", session_id, error.strerror)

    def keep_alive(self, session_id: str, state: SessionState) -> None:
        """For a session that lapses: note a call, and start afresh if the last was long ago."""
        now = time.time()
        if now - state.active > IDLE_SECONDS:
            state.reset()
            self.save(session_id, state)
        state.active = now
        if now - state.touched > _TOUCH_SECONDS:
            state.touched = now
            with suppress(OSError):
                os.utime(self._folder / _name(session_id))

    def _sweep(self) -> None:
        if (now := time.time()) - self._swept > 86400:
            self._swept = now
            for file in self._folder.iterdir():
                if now - file.stat().st_mtime > KEPT_SECONDS:
                    file.unlink()


def _name(session_id: str) -> str:
    return hashlib.sha256(session_id.encode(errors="replace")).hexdigest()[:32] + ".json"

"""The warm pool: sandboxes that have started, have no network, and have served nobody."""

import asyncio
import time
from collections.abc import Callable

from orchestrator.config.server import Server
from orchestrator.gateway.pool import Key, Pool, Slot
from orchestrator.gateway.tasks import spawn

REFILL_AFTER = 1
"""Seconds. A start takes a processor for about that long, which the call that took the last spare needs first."""
RETRY_AFTER = 300
"""Seconds without spares after one has failed. Its server may well need the network to start."""


class Spares:
    """A place is a Key with no session."""

    def __init__(self, pool: Pool, server_named: Callable[[str], Server | None], idle_timeout: float) -> None:
        self._pool, self._server_named, self._idle_timeout = pool, server_named, idle_timeout
        self._refills: dict[Key, asyncio.TimerHandle] = {}
        self._expiries: dict[Key, asyncio.TimerHandle] = {}
        self._not_before: dict[Key, float] = {}

    def take(self, place: Key) -> Slot | None:
        """One that is ready, or else one that is on its way."""
        self.fill_soon(place)
        slot = min(self._of(place), key=lambda slot: slot.instance is None, default=None)
        if slot is not None:
            slot.spare = False
        return slot

    def fill_soon(self, place: Key) -> None:
        if place not in self._refills:
            self._refills[place] = asyncio.get_running_loop().call_later(REFILL_AFTER, self.fill, place)

    def fill(self, place: Key) -> list[Slot]:
        """Start what is missing, and return all the spares."""
        for timers in (self._refills, self._expiries):
            if timer := timers.pop(place, None):
                timer.cancel()
        server = self._server_named(place.server)
        if server is None or server.manifest.lifetime != "task" or server.manifest.source.kind == "remote":
            return []
        self._expiries[place] = asyncio.get_running_loop().call_later(self._idle_timeout, self._empty, place)
        if time.monotonic() >= self._not_before.get(place, 0):
            for _ in range(min(server.manifest.tasks.warm - len(self._of(place)), self._pool.room())):
                self._start(place)
        return self._of(place)

    def forgive(self, name: str) -> None:
        self._not_before = {place: when for place, when in self._not_before.items() if place.server != name}

    def close(self) -> None:
        for timer in (*self._refills.values(), *self._expiries.values()):
            timer.cancel()

    def _start(self, place: Key) -> None:
        def started(_: object) -> None:
            if slot.problem:
                self._not_before[place] = time.monotonic() + RETRY_AFTER

        slot = self._pool.start_once(place, ())
        slot.spare = True
        assert slot.starting is not None
        slot.starting.add_done_callback(started)

    def _of(self, place: Key) -> list[Slot]:
        return [slot for slot in self._pool.slots.values() if slot.spare and slot.key[:3] == place[:3]]

    def _empty(self, place: Key) -> None:
        del self._expiries[place]
        unused = self._of(place)
        for slot in unused:
            slot.spare = False  # So that no task takes one that is about to stop.
        spawn(self._pool.stop({slot.key for slot in unused}.__contains__, "idle"))

"""The gate's one impure step: gather the facts that a call needs, then decide."""

import time
from collections.abc import Sequence
from pathlib import Path

from orchestrator.config.profile import Profile
from orchestrator.config.rules import RateLimit
from orchestrator.gateway.places import locate
from orchestrator.policy.decide import decide_rewritten
from orchestrator.policy.model import Call, Decision, Facts
from orchestrator.policy.rules import plan, rewritten


class SessionState:
    """What the gate remembers about one client session."""


class Rates:
    """How much of each rate limit is used. One per daemon, kept across reloads.

    Each is a bucket of `calls` tokens that refills evenly over `per`.
    """

    def __init__(self) -> None:
        self._buckets: dict[tuple[str, str], tuple[float, float]] = {}

    def take(self, server: str, limits: dict[str, RateLimit], now: float) -> dict[str, float]:
        """Count a call against all the limits, or else against none, and return the waits of those used up."""
        used, waits = {}, {}
        for name, limit in limits.items():
            before, then = self._buckets.get((server, name), (0.0, now))
            rate = limit.calls / limit.per
            level = max(0.0, min(before, limit.calls) - (now - then) * rate) + 1
            used[server, name] = level, now
            if level > limit.calls:
                waits[name] = (level - limit.calls) / rate
        if not waits:
            self._buckets.update(used)
        return waits


class Judge:
    """A call must pass every one of the profiles: the strictest verdict wins."""

    def __init__(self, profiles: Sequence[Profile]) -> None:
        self.profiles = tuple(profiles)

    def judge(self, call: Call, workspace: Path | None, session: SessionState, rates: Rates) -> tuple[Decision, Facts]:
        profiles = self.profiles
        call, rewrites = rewritten(call, profiles)
        facts = locate(call, workspace, profiles) if call.effects else Facts()
        decision = decide_rewritten(call, rewrites, facts, profiles)
        if decision.verdict != "deny":
            limits: dict[str, RateLimit] = {}
            for profile in profiles:
                limits |= plan(call, profile).limits[decision.risk]
            if limits and (waits := rates.take(call.tool.server.name, limits, time.monotonic())):
                facts.waits = waits
                decision = decide_rewritten(call, rewrites, facts, profiles)
        return decision, facts

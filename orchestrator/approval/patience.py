"""How long a client waits for a call."""

import math

from orchestrator.config.approval import Approval

UNKNOWN = 25
"""Seconds. Inside even a 30 s timeout."""
COMMON = 50
"""Inside the 60 s of the official SDKs, and of most clients."""
_KNOWN = {  # By how a client's name starts.
    "claude-ai": COMMON,
    "claude-code": 270,  # It drops a remote call that is silent for five minutes.
    "cherry studio": COMMON,
    "codex": COMMON,  # Five minutes in later versions, which its name does not tell.
    "cursor": COMMON,
    "gemini-cli": 570,
    "visual studio code": 570,  # It has no limit.
}
_CLI = 2
"""Whoever runs `orchestrator call` needs the terminal back to answer."""


def for_an_answer(client: str, settings: Approval) -> float:
    known = next((seconds for start, seconds in _KNOWN.items() if client.lower().startswith(start)), UNKNOWN)
    return settings.clients.get(client) or settings.hold or (_CLI if client == "cli" else known)


def for_a_result(client: str, settings: Approval) -> float:
    """A result that is sent after the client has given up is lost, though it counts as delivered."""
    return math.inf if client == "cli" else max(for_an_answer(client, settings), COMMON)

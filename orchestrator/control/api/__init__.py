"""What the control socket can be asked. Whoever can open it is the person, and is trusted."""

from orchestrator.control.api import approvals, clients, history, memory, servers
from orchestrator.control.api.request import Request, call

__all__ = ["Request", "approvals", "call", "clients", "history", "memory", "servers"]

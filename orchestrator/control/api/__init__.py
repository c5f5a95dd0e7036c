"""What the control socket can be asked. Whoever can open it is the person, and is trusted."""

from orchestrator.control.api import adopt, approvals, clients, dashboard, history, memory, servers, tasks
from orchestrator.control.api.request import Request, call

__all__ = ["Request", "adopt", "approvals", "call", "clients", "dashboard", "history", "memory", "servers", "tasks"]

"""Tasks and their artifacts. A task is known here by its id, which is not its handle and gives no access to it."""

from orchestrator.audit.records import Record
from orchestrator.audit.table import Table


class TaskStarted(Record, tag="task"):
    id: str
    identity: str
    session: str
    client: str
    implicit: bool
    """The session's own, for calls that pass no handle."""
    allow: list[str] | None
    """None is whatever each manifest allows."""
    ttl_s: float
    goal: str

    CONTENT = ("goal",)


class TaskEnded(Record, tag="task_end"):
    id: str
    end_reason: str


class TaskCall(Record, tag="task_call"):
    task: str
    call_id: str


class TaskSandbox(Record, tag="task_sandbox"):
    task: str
    sandbox: str
    warm: bool
    """It was started before the task asked for it."""


class ArtifactKept(Record, tag="artifact"):
    task: str
    call_id: str
    uri: str
    file: str
    """From the home."""
    mime_type: str
    bytes: int
    sha256: str


_EGRESS = """
    SELECT coalesce(task_sandboxes.task, task_calls.task) AS task, egress.* FROM egress
    LEFT JOIN task_sandboxes ON task_sandboxes.sandbox = egress.sandbox
    LEFT JOIN task_calls ON task_calls.call_id = egress.call_id
    WHERE coalesce(task_sandboxes.task, task_calls.task) IS NOT NULL"""

TABLES = [
    Table("tasks", TaskStarted, end=TaskEnded, times=("started", "ended"), leading="id started ended end_reason goal"),
    Table("task_calls", TaskCall),
    Table("task_sandboxes", TaskSandbox, derived={"task_egress": _EGRESS}),
    Table("artifacts", ArtifactKept),
]

"""A task's handle, and the tools and the argument by which it travels. Whoever has one can use the task."""

import secrets

import re2

from orchestrator.audit.patterns import TASK_HANDLE
from orchestrator.protocol.messages import Json, encode

MAX_HOSTS = 256
MAX_GOAL = 300

_HANDLE = re2.compile(TASK_HANDLE)
_COMBINED = frozenset({"$ref", "allOf", "anyOf", "oneOf", "if"})
_ARGUMENT = {"type": "string", "description": "A handle from task__start. Default: this session's own task."}

START: Json = {
    "name": "task__start",
    "description": "Start a task: a fresh, private sandbox, such as a browser with no cookies, that is destroyed when "
    "the task ends. Pass its handle as `task` to the tools that take one. Give each parallel agent its own.",
    "inputSchema": {
        "type": "object",
        "properties": {
            "allow": {
                "type": "array",
                "items": {"type": "string", "maxLength": 300},
                "maxItems": MAX_HOSTS,
                "description": "The only hosts to reach, such as example.com:443, *.example.com:443 or localhost:3000.",
            },
            "ttl": {"type": "number", "exclusiveMinimum": 0, "description": "Its time to live, in seconds."},
            "goal": {"type": "string", "description": "What it is for, in a sentence."},
        },
        "additionalProperties": False,
    },
    "outputSchema": {
        "type": "object",
        "properties": {"task": {"type": "string"}, "id": {"type": "string"}, "ttl": {"type": "number"}},
        "required": ["task"],
    },
    "annotations": {"destructiveHint": False, "openWorldHint": False},
}
END: Json = {
    "name": "task__end",
    "description": "End a task and destroy its sandbox. Its screenshots and downloads stay readable as resources.",
    "inputSchema": {"type": "object", "properties": {"task": _ARGUMENT}, "additionalProperties": False},
    "annotations": {"idempotentHint": True, "openWorldHint": False},
}
TOOLS = {tool["name"]: tool for tool in (START, END)}


def new() -> tuple[str, str]:
    """An id, which is public, and the handle that starts with it."""
    task_id = secrets.token_hex(6)
    return task_id, f"task_{task_id}_{secrets.token_hex(16)}"


def is_one(value: object) -> bool:
    return type(value) is str and len(value) < 100 and value.isascii() and _HANDLE.fullmatch(value) is not None


def argument_for(schema: object) -> str:
    """`task`, unless the tool may have an argument of that name itself."""
    if type(schema) is not dict:
        return "task"
    own = schema.get("properties")
    taken = (type(own) is dict and "task" in own) or (_COMBINED & schema.keys() and b'"task"' in encode(schema))
    return "orchestrator_task" if taken else "task"


def with_argument(schema: Json, name: str) -> Json:
    own = schema.get("properties")
    return schema | {"properties": (own if type(own) is dict else {}) | {name: _ARGUMENT}}


def split(arguments: Json, name: str) -> tuple[object, Json]:
    """The handle, and what the server gets. Models put a handle under `task` even where that is the server's own."""
    names = [name, "task"] if is_one(arguments.get("task")) else [name]
    handle = next((arguments[key] for key in names if arguments.get(key) not in (None, "")), None)
    return handle, {key: value for key, value in arguments.items() if key not in names}

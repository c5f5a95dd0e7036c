"""The definitions of the gateway's own tools."""

from orchestrator.gateway.context import goals
from orchestrator.gateway.remembering import Remembering
from orchestrator.protocol.messages import Json


def _tool(name: str, description: str, required: Json, optional: Json | None = None, *, reads: bool = True) -> Json:
    schema = {"type": "object", "properties": required | (optional or {}), "required": list(required)}
    annotations = {"readOnlyHint": True, "openWorldHint": False} if reads else {}
    return {
        "name": f"orchestrator__{name}",
        "description": description,
        "inputSchema": schema,
        "annotations": annotations,
    }


_NAME = {"name": {"type": "string", "description": "A name from orchestrator__search_tools."}}

SEARCH_TOOLS = _tool(
    "search_tools",
    "Find tools by what they do. Returns their names with a line about each.",
    {"query": {"type": "string", "description": "A few keywords, such as 'list open pull requests'."}},
    {"limit": {"type": "integer", "minimum": 1, "maximum": 50, "default": 8}},
)
DESCRIBE_TOOL = _tool("describe_tool", "Get a tool's full description and the schema of its arguments.", _NAME)
CALL_TOOL = _tool(
    "call_tool", "Call a tool that the search found.", _NAME, {"arguments": {"type": "object"}}, reads=False
)
SEARCH = (SEARCH_TOOLS, DESCRIBE_TOOL, CALL_TOOL)
SEARCH_INSTRUCTIONS = "Find tools with orchestrator__search_tools. They come from these servers: {servers}."

READ_RESULT = _tool(
    "read_result",
    "Read the next page of a result that was cut for its size.",
    {"result": {"type": "string", "description": "The id given where the result was cut."}},
    {"page": {"type": "integer", "minimum": 1, "default": 2}},
)

SET_GOAL = goals.TOOL
ALWAYS = (SET_GOAL, *Remembering.TOOLS)
NAMES = frozenset(definition["name"] for definition in ALWAYS)

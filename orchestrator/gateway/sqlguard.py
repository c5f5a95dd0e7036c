"""What the gateway does around a call that runs SQL: a preview for the person before it, and masking after it."""

import asyncio
import importlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from orchestrator.config.profile import Profile
from orchestrator.policy.model import Call, Tool
from orchestrator.protocol import eras, messages
from orchestrator.protocol.messages import Json
from orchestrator.protocol.schema import Checker

if TYPE_CHECKING:
    from orchestrator.policy.sql.masking import Masker

Query = Callable[[str, Json], Awaitable[Json | None]]
"""Calls one of the server's tools if that is an allowed read, and gives its result with nothing masked."""

_ADVICE = {
    "unnamed-column": "This server does not name its columns, so list the ones that you need in place of *.",
    "unreadable-result": "The result's form is not known, so all of it is masked. Leave the sensitive columns out.",
    "too-large": "The result is too large to mask in part. Ask for fewer rows.",
}


_parser_is_loaded = False


def needs_parser(call: Call, encoded: bytes) -> bool:
    """Whether judging this call is likely to be the first use of sqlglot. `encoded` is its arguments' JSON."""
    tool = call.tool.signature
    if _parser_is_loaded or not (tool.is_shell or "sql" in tool.roles or "query" in tool.roles):
        return False
    return b"sql" in encoded if tool.is_shell else bool(tool.sql_in(call.arguments))


async def load_parser() -> None:
    """That takes half a second, for which other calls must not wait."""
    global _parser_is_loaded
    await asyncio.to_thread(_load)
    _parser_is_loaded = True


def _load() -> None:
    for module in ("columns", "limit", "masking", "statements"):
        importlib.import_module(f"orchestrator.policy.sql.{module}")
    importlib.import_module("orchestrator.policy.sql.functions").is_pure("any")  # Its list loads the dialects.


def masked(call: Call, profiles: Sequence[Profile], result: Json) -> Json:
    """The result with markers for sensitive values, and a note if there were any. The argument is not changed."""
    masker, failed = _masker(call, profiles), result.get("isError") is True
    changed = dict(result)
    blocks = [_block(masker, block, failed) for block in eras.objects(result.get("content"))]
    if result.get("structuredContent") is not None:
        changed["structuredContent"] = _structured(masker, call.tool, result["structuredContent"])
    if not masker.kinds:
        return result
    note = (
        f"[orchestrator] Sensitive values were masked ({', '.join(sorted(masker.kinds))}). The database still holds"
        " the real ones: never write a marker back, and do not try to read them another way."
    )
    advice = (text for kind, text in _ADVICE.items() if kind in masker.kinds)
    return changed | {"content": [*blocks, {"type": "text", "text": " ".join([note, *advice])}]}


def masked_error(call: Call, profiles: Sequence[Profile], text: str) -> str:
    return _masker(call, profiles).text(text, failed=True)


async def preview(call: Call, profiles: Sequence[Profile], tools: Mapping[str, Tool], query: Query) -> list[str]:
    """Lines for an approval request. `tools` are the server's own, by its names for them."""
    if not any(effect.action not in ("", "read") for effect in call.effects):
        return []
    from orchestrator.gateway.sqlpreview import Preview

    async def read(asked: Call) -> Json | None:
        result = await query(asked.tool.name, asked.arguments)
        return result and masked(asked, profiles, result)

    return await Preview(call, profiles, tools, read).lines()


def _masker(call: Call, profiles: Sequence[Profile]) -> "Masker":
    from orchestrator.policy.sql.columns import Columns
    from orchestrator.policy.sql.masking import Masker
    from orchestrator.policy.sql.sensitive import Names

    texts = dict.fromkeys(effect.sql for effect in call.effects if effect.sql)
    return Masker(Columns(texts, Names(profiles, {effect.table for effect in call.effects if effect.table})))


def _block(masker: "Masker", block: Json, failed: bool) -> Json:
    if type(block.get("text")) is str:
        return block | {"text": masker.text(block["text"], failed=failed)}
    if type(resource := block.get("resource")) is dict and type(resource.get("text")) is str:
        return block | {"resource": resource | {"text": masker.text(resource["text"], failed=failed)}}
    return block


def _structured(masker: "Masker", tool: Tool, content: Any) -> Any:
    """A number cannot hold a marker, so it becomes 0 if the tool's schema insists on a number."""
    text = messages.encode(content).decode()
    if (new := masker.json(text)) == text:
        return content
    if new.startswith('"'):
        return {"result": messages.decode(new.encode())}
    changed, schema = messages.decode(new.encode()), tool.definition.get("outputSchema")
    if schema and Checker(schema).problem(changed):
        return messages.decode(masker.json(text, keep_types=True).encode())
    return changed

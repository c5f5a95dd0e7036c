"""What a write would do to a database, found out with reads alone.

Running it in a transaction that is rolled back would not be safe: sequences advance, triggers reach outside, some
engines commit DDL at once, and a server may commit each statement.
"""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from orchestrator.config.profile import Profile
from orchestrator.policy.model import Call, Tool
from orchestrator.policy.rules import limit_syntax
from orchestrator.policy.sql import dry_run, rows
from orchestrator.policy.sql.dry_run import NEW, Change, NoPreview, plain
from orchestrator.policy.sql.limit import limited
from orchestrator.policy.sql.rows import Record, Value
from orchestrator.policy.sql.sensitive import Names, marker
from orchestrator.protocol import eras
from orchestrator.protocol.messages import Json

MAX_SHOWN = 10
MAX_RESTORED = 50
"""Rows in a rollback script, which has to fit in a request that a person reads."""

_CAVEAT = "This is the data as it is now. Triggers and cascades may change more."


class Preview:
    def __init__(
        self,
        call: Call,
        profiles: Sequence[Profile],
        tools: Mapping[str, Tool],
        read: Callable[[Call], Awaitable[Json | None]],
    ) -> None:
        self._call, self._profiles, self._read = call, profiles, read
        self._texts = call.tool.signature.sql_in(call.arguments)
        self._tool = _reader(call, tools)

    async def lines(self) -> list[str]:
        try:
            if len(self._texts) != 1:
                raise NoPreview("the call does not hold exactly one text of SQL")
            change = dry_run.change(*self._texts.values())
            return ["To roll back:", f"  {change.undo}"] if change.undo else await self._described(change)
        except NoPreview as why:
            return [f"There is no safe preview: {why}."]

    async def _described(self, change: Change) -> list[str]:
        count = len(change.inserted) or await self._count(change)
        does = "drops {} with its {}" if change.verb == "drop" else change.verb + "s {1} in {0}"
        lines = [f"It {does.format(change.table, f'{count:,} row' + 's' * (count != 1))}."]
        if not count:
            return lines
        found = [] if change.inserted else await self._records(change.rows_query, MAX_RESTORED)
        key = await self._key(change) if change.verb in ("update", "insert") and count <= MAX_RESTORED else []
        lines += (f"  {self._row(change, row, key)}" for row in found[:MAX_SHOWN])
        if found and count > MAX_SHOWN:
            lines.append(f"  and {count - MAX_SHOWN:,} more")
        try:
            if count > MAX_RESTORED or not (change.inserted or len(found) == count):
                raise NoPreview("not all the rows can be shown, so back the table up first")
            script = dry_run.rollback(change, found, key)
        except NoPreview as why:
            return [*lines, f"There is no rollback script: {why}.", _CAVEAT]
        return [*lines, "To roll back:", *(f"  {statement}" for statement in script), _CAVEAT]

    def _row(self, change: Change, row: Record, key: list[str]) -> str:
        old = {name.lower(): value for name, value in row.items() if not name.lower().startswith(NEW)}
        shown = [name.lower() for name in key] or list(old)[: 2 if change.assigned else 12]
        line = ", ".join(f"{Value(name, None)} = {old.get(name)}" for name in shown)
        names = Names(self._profiles, {effect.table for effect in self._call.effects})
        changes = []
        for at, column in enumerate(map(plain, change.assigned)):
            kind = names.kind(column)
            new = marker(kind) if kind else row.get(f"{NEW}{at}") or row.get(f"{NEW}{at}".upper())
            changes.append(f"{column}: {old.get(column, '?')} -> {new}")
        return "; ".join([line, *changes])

    async def _count(self, change: Change) -> int:
        for row in await self._records(change.count_query):
            for name, value in row.items():
                if name.lower() == "n" and value.text.isdecimal() and len(value.text) < 20:
                    return int(value.text)
        raise NoPreview("the query for its rows was not allowed, failed, or gave an answer in an unknown form")

    async def _key(self, change: Change) -> list[str]:
        for text in change.key_queries:
            found = [row for row in await self._records(text) if "name" in row]
            if found and len({row.get("owner") for row in found}) == 1:  # Else two schemas have such a table.
                return [row["name"].text for row in found]
        return []

    async def _records(self, text: str, most: int = 0) -> list[Record]:
        tool = self._tool
        if tool is None:
            raise NoPreview("the server offers no tool that reads the same database")
        if most:
            text = limited(text, most, limit_syntax(tool, self._profiles)) or text
        others = {name: value for name, value in self._call.arguments.items() if name not in self._texts}
        asked = Call("tools/call", tool, others | {_sql_parameter(tool) or next(iter(self._texts)): text})
        if any(effect.risk != "L1" for effect in asked.effects):
            raise NoPreview("finding its rows would take more than a read")
        result = await self._read(asked)
        if not result or result.get("isError") is True:
            return []
        texts = (block.get("text") for block in eras.objects(result.get("content")))
        return rows.records("\n".join(it for it in texts if type(it) is str and not it.startswith("[orchestrator] ")))


def _sql_parameter(tool: Tool) -> str:
    signature = tool.signature
    return next((name for name in signature.parameters if signature.role(name) in ("sql", "query")), "")


def _reader(call: Call, tools: Mapping[str, Tool]) -> Tool | None:
    """The call's own tool if it can read. Else the only one that can and takes the same other arguments."""
    if call.tool.signature.runs_sql:
        return call.tool
    others = call.arguments.keys() - call.tool.signature.sql_in(call.arguments).keys()
    able = [
        tool
        for tool in tools.values()
        if tool.signature.runs_sql and tool.signature.returns_rows({}) and others <= tool.signature.parameters.keys()
    ]
    able = [tool for tool in able if "sql" in tool.signature.roles] or able
    return able[0] if len(able) == 1 else None

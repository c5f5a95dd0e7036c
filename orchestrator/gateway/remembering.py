"""Memory as the gateway uses it: the gate's lookup, the agent's tools, the briefing and reminders."""

import asyncio
import contextlib
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec.structs import replace

from orchestrator.audit.memory_records import Memory
from orchestrator.audit.records import Status
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.gateway.recorder import Recorder
from orchestrator.gateway.session import Session
from orchestrator.memory import showing, strength
from orchestrator.memory.acts import Deed
from orchestrator.memory.book import MAX_CONTENT, MAX_TAGS, Book
from orchestrator.memory.fixes import FAILURES, error_acts
from orchestrator.memory.keeping import Keeping
from orchestrator.memory.learner import MAX_PER_SESSION, Learner
from orchestrator.memory.lookup import Lookup
from orchestrator.memory.recall import Hit, Query
from orchestrator.memory.scope import scope_of
from orchestrator.memory.searcher import Searcher
from orchestrator.memory.stating import stated
from orchestrator.memory.store import Store
from orchestrator.policy.memories import Recalled
from orchestrator.policy.model import Call, Facts
from orchestrator.protocol.messages import Json, text_result

INSTRUCTION_TOKENS, BRIEFING_TOKENS, RECALL_TOKENS, REMINDER_TOKENS = 300, 1500, 800, 200
"""Instructions are in every context, a reminder is unasked for, and the others are read on purpose."""
MAX_BRIEFED = 60
MAX_REMINDERS = 2

_TEXT = {"type": "string", "minLength": 1, "maxLength": MAX_CONTENT}
_TAGS = {"type": "array", "items": {"type": "string"}, "maxItems": MAX_TAGS}
_HEADING = "Lessons from earlier work here:"


def _tool(name: str, description: str, required: Json, optional: Json, reads: bool = False) -> Json:
    return {
        "name": f"memory__{name}",
        "description": description,
        "inputSchema": {"type": "object", "properties": required | optional, "required": list(required)},
        "annotations": {"readOnlyHint": reads, "destructiveHint": False, "openWorldHint": False},
    }


def read_only(home: Home) -> Lookup:
    """The gate's lookup, for a process that is not the daemon."""
    return Lookup(Store.readable(home))


class Remembering:
    TOOLS: tuple[Json, ...] = (
        _tool(
            "recall",
            "Search the user's preferences, past corrections and known fixes for this project.",
            {"query": _TEXT},
            {"tags": _TAGS, "limit": {"type": "integer", "minimum": 1, "maximum": 20}},
            reads=True,
        ),
        _tool(
            "remember",
            "Save a lasting preference, correction or fix for later sessions, in one sentence.",
            {"content": _TEXT},
            {"stance": {"enum": ["follow", "avoid", "confirm"]}, "tags": _TAGS},
        ),
        _tool(
            "feedback",
            "Say whether a memory helped, and pass on any correction from the user.",
            {"id": {"type": "string", "maxLength": 64}, "helpful": {"type": "boolean"}},
            {"correction": _TEXT},
        ),
    )
    RESOURCE: Json = {  # noqa: RUF012
        "uri": "memory://briefing",
        "name": "memory-briefing",
        "description": "What has been learnt in this workspace, strongest first.",
        "mimeType": "text/markdown",
    }

    def __init__(self, home: Home, recorder: Recorder, is_tainted: Callable[[Session], bool]) -> None:
        self._recorder, self._is_tainted = recorder, is_tainted
        self._sessions: WeakValueDictionary[str, Session] = WeakValueDictionary()
        self._reminded: WeakKeyDictionary[Session, set[str]] = WeakKeyDictionary()
        self._waking: asyncio.Handle | None = None
        self._book = Book(Store.writable(home), recorder.append, lambda text: recorder.redactor.log_text(text))
        self._learner = Learner(home, self._book, self._wake, self._is_held)
        self.searcher = Searcher(home)
        recorder.journal.listeners.append(self._learner.see)

    def start(self) -> None:
        self._wake()

    async def close(self) -> None:
        await self.searcher.close()
        self._catch_up()
        self._learner.save()
        self._recorder.journal.listeners.remove(self._learner.see)
        self._book.store.close()

    def matching(self, call: Call, facts: Facts, workspace: Path | None, session_id: str = "") -> tuple[Recalled, ...]:
        learner = self._learner
        if learner.queue:
            self._catch_up()
        learner.tools[call.tool.qualified] = call.tool
        return self._book.lookup.matching(call, facts, workspace, session_id)

    def instructions(self, session: Session) -> str:
        self._sessions[session.id] = session
        lines = self._strongest(session, INSTRUCTION_TOKENS)
        return f"{lines}\nSearch for more with memory__recall." if lines else ""

    def briefing(self, session: Session) -> str:
        return self._strongest(session, BRIEFING_TOKENS) or "Nothing has been learnt in this workspace yet."

    def reminder(self, call: Call, session: Session, status: Status, text: str) -> str | None:
        """The known fix of a failure, each time. Advice about what the call touches, once in a session."""
        lookup, workspace = self._book.lookup, session.workspace_text or ""
        if status in FAILURES:
            self._sessions[session.id] = session
            deeds = (
                Deed(act.action, act.target) for act in error_acts(call.tool.qualified, call.arguments, status, text)
            )
            found = [memory for memory, _ in islice(lookup.covering(deeds, workspace, session.id), MAX_BRIEFED)]
        elif status == "ok" and lookup.advises and lookup.may_apply(call):
            told = self._reminded.setdefault(session, set())
            applying = islice(lookup.applying(call, {}, workspace, session.id), MAX_BRIEFED)
            found = [memory for memory, _ in applying if strength.advises(memory) and memory.id not in told]
            told.update(memory.id for memory in found)
        else:
            if status == "denied":
                self._sessions[session.id] = session
            return None
        best = sorted({memory.id: memory for memory in found}.values(), key=strength.weight, reverse=True)
        shown = self._used(showing.within(best, REMINDER_TOKENS)[:MAX_REMINDERS], session)
        return f"From memory:\n{shown}" if shown else None

    async def call_tool(self, session: Session, name: str, arguments: Json) -> Json:
        try:
            if name.endswith("recall"):
                return text_result(await self._recall(session, arguments))
            with self._changing():
                if not self._learner.may_add(session.id):
                    raise UserError(f"This session has changed memory {MAX_PER_SESSION} times, which is the limit.")
                if name.endswith("feedback"):
                    return text_result(self._feedback(session, arguments))
                return text_result(self._remember(session, arguments["content"], arguments))
        except UserError as error:
            return text_result(str(error), error=True)

    async def search(self, query: Query) -> list[Hit]:
        """With nothing to search, the model is not loaded."""
        self._catch_up()
        return await self.searcher.search(query) if self._book.store.has_any(query.scope) else []

    @contextlib.contextmanager
    def keeping(self) -> Iterator[Keeping]:
        """What the person can do."""
        with self._changing():
            yield Keeping(self._book)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        self._catch_up()
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise UserError(self._recorder.problem or str(error)) from None
        finally:
            self._learner.commit()

    async def _recall(self, session: Session, arguments: Json) -> str:
        tags, limit = tuple(arguments.get("tags", ())), int(arguments.get("limit", 5))
        hits = await self.search(Query(arguments["query"], scope_of(session.workspace_text), tags, session.id, limit))
        current = [self._book.store.get(hit.memory.id) for hit in hits]  # One may have been forgotten meanwhile.
        live = (memory for memory in current if memory and memory.state in ("active", "held"))
        return self._used(showing.within(live, RECALL_TOKENS), session) or "No relevant memories."

    def _remember(self, session: Session, text: str, arguments: Json, *, correction: bool = False) -> str:
        text, held = self._book.clean(text)[:MAX_CONTENT], self._is_tainted(session)
        draft = stated(
            text, session.workspace_text or "", "agent", arguments.get("stance"), (), arguments.get("tags", ())
        )
        kind = "correction" if correction and draft.kind == "rule" else draft.kind
        memory = self._book.learn(replace(draft, kind=kind, session=session.id if held else ""))
        if memory.source != "agent":
            return f"Not saved, because the user's own memory on this stands:\n{showing.line(memory)}"
        only_here = " This session has read outside content, so it applies only here until the user accepts it."
        return f"Saved as {memory.id}, marked as an agent's note.{only_here if held else ''}"

    def _feedback(self, session: Session, arguments: Json) -> str:
        memory = self._book.store.get(arguments["id"])
        if not memory or not showing.is_visible(memory, scope_of(session.workspace_text), session.id):
            raise UserError("There is no such memory here. memory__recall shows the ids.")
        own = memory.session == session.id or not self._is_tainted(session)
        if not own or strength.ORIGINS[memory.source].rank or strength.gates(memory, time.time()):
            answer = f"Noted. Only the user can change {memory.id}."
        elif arguments["helpful"]:
            answer = f"Strengthened {self._book.strengthen(memory, change='helped').id}."
        else:
            answer = f"Weakened {self._book.weaken(memory, 'did not help').id}."
        if correction := arguments.get("correction"):
            answer += f" {self._remember(session, correction, {}, correction=True)}"
        return answer

    def _strongest(self, session: Session, tokens: int) -> str:
        self._catch_up()
        strongest = self._book.store.strongest(scope_of(session.workspace_text), session.id, MAX_BRIEFED)
        lines = [showing.line(memory) for memory in showing.within(strongest, tokens)]
        return "\n".join([_HEADING, *lines]) if lines else ""

    def _used(self, memories: Iterable[Memory], session: Session) -> str:
        memories = list(memories)
        if memories and self._learner.may_count(session.id):
            with contextlib.suppress(OSError, sqlite3.Error):
                self._book.use(memories)
            self._wake()
        return "\n".join(map(showing.line, memories))

    def _is_held(self, session_id: str) -> bool:
        """A session that is gone cannot be vouched for."""
        session = self._sessions.get(session_id)
        return session is None or self._is_tainted(session)

    def _wake(self) -> None:
        self._waking = self._waking or asyncio.get_running_loop().call_soon(self._catch_up)

    def _catch_up(self) -> None:
        if self._waking:
            self._waking.cancel()
            self._waking = None
        self._learner.catch_up()

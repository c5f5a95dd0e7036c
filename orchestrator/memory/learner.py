"""Follows the journal. `see` takes each record as it is written and only sorts it; `catch_up` does the learning."""

import contextlib
import logging
import sqlite3
import time
from collections import Counter, deque
from collections.abc import Callable
from itertools import groupby

import msgspec

from orchestrator.audit.approval_records import Answered, Asked
from orchestrator.audit.checkpoint import Checkpoint
from orchestrator.audit.file_records import FileChanged
from orchestrator.audit.memory_records import Act, Memory
from orchestrator.audit.records import CallEnded, CallStarted, Record
from orchestrator.config.home import Home
from orchestrator.memory.book import Book
from orchestrator.memory.deeds import lesson_acts
from orchestrator.memory.fixes import FAILURES, Fixes
from orchestrator.memory.lessons import REACTIONS, Lessons, Noted, listed
from orchestrator.memory.scope import scope_of
from orchestrator.memory.strength import DAY
from orchestrator.policy.memories import Recalled
from orchestrator.policy.model import Call, Place, Tool
from orchestrator.policy.situation import Leak

MAX_RECENT = 512
"""Calls that wrote, kept until it is known what they changed."""
MAX_PER_SESSION = 500
"""Changes to memory that one session can cause without the person, so that a loop cannot fill the store."""
MAX_ACCOUNTS = 50_000
SAVE_EVERY = 100_000
"""Calls. It bounds how much of the journal is scanned after a crash."""

_KINDS = (Memory, Asked, Answered, FileChanged)
_LASTING_RULES = ("catastrophic", "secret-file", "host-executed", "outside-mounts", "writable-folders", "network")

log = logging.getLogger("orchestrator")


class _Progress(msgspec.Struct):
    changes: int = 0


class _Facts(msgspec.Struct):
    paths: dict[str, Place] = {}
    memories: tuple[Recalled, ...] = ()
    leak: Leak | None = None


class _Reaching(msgspec.Struct):
    """A request for a host, and the call that was running."""

    call: CallStarted
    asked: Asked


_Item = Record | _Reaching | tuple[CallStarted, CallEnded]


class Learner:
    def __init__(self, home: Home, book: Book, wake: Callable[[], None], is_tainted: Callable[[str], bool]) -> None:
        self.queue: deque[_Item] = deque()
        self.tools: dict[str, Tool] = {}
        """As the gate last saw them. The journal has a call's arguments, but not its tool's definition."""
        self._book, self._wake, self._is_tainted = book, wake, is_tainted
        self._lessons, self._fixes = Lessons(book), Fixes()
        self._open: dict[str, CallStarted] = {}
        self._recent: dict[str, CallStarted] = {}
        self._spent: Counter[str] = Counter()
        self._calls, self._swept = 0, 0.0
        self._behind = False
        self._failed = False
        """A failure may be in the queue, and so not yet among those that await a fix."""
        self._checkpoint = self._resume(home)

    def see(self, record: Record) -> None:
        if type(record) is CallStarted:
            self._open[record.id] = record
            if record.verdict != "allow":
                self._push(record)
            elif record.risk != "L1":
                self._recent[record.id] = record
                if len(self._recent) > MAX_RECENT:
                    del self._recent[next(iter(self._recent))]
        elif type(record) is CallEnded:
            call = self._open.pop(record.id, None)
            self._calls += 1
            if call and (record.status in FAILURES or call.session in self._fixes.failing or self._failed):
                self._failed = True
                self._push((call, record))
            elif self._calls >= SAVE_EVERY:
                self._wake()
        elif type(record) is Memory:
            self._checkpoint.state.changes += 1
        elif _is_lesson(record):
            if type(record) is Asked and record.kind == "host" and (call := self._open.get(record.call_id or "")):
                self._push(_Reaching(call, record))
            else:
                self._push(record)
        elif type(record) is FileChanged and (call := self._recent.pop(record.call_id or "", None)):
            self._push(call)

    def catch_up(self) -> None:
        """Learn from all that has been seen. What cannot be journalled is tried again by the next call."""
        while self.queue:
            batch = [self.queue.popleft()]
            while self.queue and (cause := _cause(batch[0])) and _cause(self.queue[0]) == cause:
                batch.append(self.queue.popleft())
            try:
                self._learn(batch)
            except OSError:
                self.queue.extendleft(reversed(batch))
                break
            except sqlite3.Error as error:
                self._fall_behind(error)
            except Exception:  # One record must not cost the lessons after it, or the call that is waiting.
                log.exception("memory could not learn from a record")
        self._failed = bool(self.queue)
        if (now := time.time()) - self._swept > DAY:
            with contextlib.suppress(OSError, sqlite3.Error):
                self._book.archive_faded(now)
                self._swept = now
        self.commit()
        if self._calls >= SAVE_EVERY:
            self.save()

    def commit(self) -> None:
        try:
            self._book.store.commit(0 if self._behind else self._checkpoint.state.changes)
        except sqlite3.Error as error:
            self._fall_behind(error)

    def save(self) -> None:
        self._calls = 0
        if not self.queue:
            self._checkpoint.save()

    def _fall_behind(self, error: sqlite3.Error) -> None:
        """A store that counts fewer changes than the checkpoint is rebuilt."""
        if not self._behind:
            log.warning("Memories could not be stored (%s). The next start takes them from the journal.", error)
        self._behind = True

    def may_add(self, session_id: str) -> bool:
        return self._spend(f"add {session_id}")

    def may_count(self, session_id: str) -> bool:
        """Whether a use of memories is still recorded."""
        return self._spend(f"use {session_id}")

    def _spend(self, account: str) -> bool:
        if len(self._spent) > MAX_ACCOUNTS:
            self._spent.clear()
        self._spent[account] += 1
        return self._spent[account] <= MAX_PER_SESSION

    def _push(self, item: _Item) -> None:
        self.queue.append(item)
        self._wake()

    def _resume(self, home: Home) -> Checkpoint[_Progress]:
        """Bring the store up to the journal, and queue what a crash left unlearnt."""
        store, tail = self._book.store, list[Record]()

        def collect(progress: _Progress, record: Record) -> None:
            progress.changes += type(record) is Memory
            if type(record) is Memory or _is_lesson(record):
                tail.append(record)

        checkpoint = Checkpoint(home, "memory", _Progress, _KINDS, collect)
        changes = [record for record in tail if type(record) is Memory]
        earlier = checkpoint.state.changes - len(changes)
        if earlier and not earlier <= store.changes <= checkpoint.state.changes:
            (home.state / "memory.checkpoint").unlink()
            return self._resume(home)
        if not earlier:
            store.clear()
        for memory in {memory.id: memory for memory in changes}.values():
            self._book.restore(memory)
        store.commit(checkpoint.state.changes)
        learnt = {memory.cause for memory in changes}
        lessons = groupby((record for record in tail if type(record) is not Memory), _cause)
        self.queue.extend(record for cause, group in lessons if not cause or cause not in learnt for record in group)
        return checkpoint

    def _learn(self, batch: list[_Item]) -> None:
        first = batch[0]
        self._book.cause = _cause(first)
        try:
            if isinstance(first, tuple):
                if first[0].tool and first[0].server and (fix := self._fixes.ended(*first)):
                    self._infer(fix, first[0].session)
            elif isinstance(first, CallStarted):
                self._note(first)
            elif isinstance(first, _Reaching):
                self._lessons.asked_about_host(first.asked, first.call)
            elif isinstance(first, Asked):
                self._lessons.asked(first)
            elif isinstance(first, Answered):
                self._lessons.answered(first)
            else:
                self._lessons.reacted([record for record in batch if isinstance(record, FileChanged)])
        finally:
            self._book.cause = ""

    def _note(self, started: CallStarted) -> None:
        tool = self.tools.get(f"{started.server}__{started.tool}")
        stopped = started.verdict == "deny"
        if tool is None or (stopped and started.rule != "memory" and started.rule not in _LASTING_RULES):
            return
        arguments = msgspec.json.decode(started.sent_arguments) or msgspec.json.decode(started.arguments)
        try:
            facts = msgspec.json.decode(started.facts, type=_Facts)
        except msgspec.ValidationError:  # The log cuts what is very large.
            facts = _Facts()
        call, workspace = Call(started.method, tool, arguments), started.workspace or ""
        applies, met = lesson_acts(call, facts.paths, workspace), tuple(memory.id for memory in facts.memories)
        if met and self.may_count(started.session):
            self._book.use(memory for memory in map(self._book.store.get, met) if memory)
        if not stopped:
            self._lessons.note(
                started.id, Noted(started.ts, started.id, workspace, applies, met, leaks=bool(facts.leak))
            )
        elif applies and started.rule != "memory" and not self._is_tainted(started.session):
            self._infer(_interception(started, applies), started.session)

    def _infer(self, draft: Memory, session_id: str) -> None:
        if self.may_add(session_id):
            self._book.learn(msgspec.structs.replace(draft, session=session_id if self._is_tainted(session_id) else ""))


def _interception(call: CallStarted, applies: tuple[Act, ...]) -> Memory:
    return Memory(
        call.ts,
        kind="interception",
        content=f"Do not try to {listed(applies)}. The gate refused it, by the rule {call.rule}.",
        stance="avoid",
        source="gate",
        strength=-0.3,
        confidence=0.6,
        tags=(call.rule,),
        applies=applies,
        calls=(call.id,),
        workspace=scope_of(call.workspace),
        personal=True,
    )


def _is_lesson(record: Record) -> bool:
    return isinstance(record, Asked | Answered) or (type(record) is FileChanged and record.cause in REACTIONS)


def _cause(item: object) -> str:
    """The same for the records of one act of the person's."""
    if isinstance(item, FileChanged):
        return f"{item.cause} {item.reverts} {item.call_id or item.id}"
    return f"answer {item.id}" if isinstance(item, Answered) else ""

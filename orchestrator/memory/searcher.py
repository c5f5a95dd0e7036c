"""Searches run in a child process, which holds the model and leaves when idle, so that the daemon stays small.

The child's first line says why it has no model, or is empty. After that it answers each line's query with one line.
"""

import asyncio
import contextlib
import os
import select
import sys
import time
from pathlib import Path

import msgspec

from orchestrator.config.home import Home
from orchestrator.memory import model
from orchestrator.memory.recall import Hit, Query, search
from orchestrator.memory.store import Store

LOAD_SECONDS = 20.0
"""How long after its start searches wait for the model. A download goes on, and until it ends they are lexical."""
ANSWER_SECONDS = 30.0
IDLE_SECONDS = 600.0
RETRY_SECONDS = 600.0
"""After a failure to load, such as when offline."""
BEFORE_ANSWERING, WHILE_IDLE = 256, 32
"""How many new memories are embedded at a time. Those still waiting are found by their words."""
MAX_LINE = 1 << 26

# A query is too small to share out, and on a busy machine BLAS threads spin while they wait for each other.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
_decode_hits = msgspec.json.Decoder(list[Hit]).decode


class Searcher:
    def __init__(self, home: Home) -> None:
        self._home, self._model = home, model.chosen()
        self.problem = "" if self._model else f"{model.VARIABLE} is none"
        """Why the last search was lexical."""
        self._child: asyncio.subprocess.Process | None = None
        self._loading: asyncio.Task[None] | None = None
        self._started = -RETRY_SECONDS
        self._turn = asyncio.Lock()

    async def search(self, query: Query) -> list[Hit]:
        async with self._turn:
            if self._model and await self._is_ready():
                try:
                    return await asyncio.wait_for(self._ask(query), ANSWER_SECONDS)
                except (OSError, RuntimeError, ValueError, msgspec.DecodeError):
                    await self.close()
                except asyncio.CancelledError:  # Its answer would be taken for the next query's.
                    await self.close()
                    raise
        return await asyncio.to_thread(self._by_words, query)

    async def close(self) -> None:
        child, self._child = self._child, None
        if child and child.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                child.kill()
            await child.wait()

    async def _is_ready(self) -> bool:
        if self._child is None or self._child.returncode is not None:
            if self.problem and time.monotonic() < self._started + RETRY_SECONDS:
                return False
            self._started, self.problem = time.monotonic(), f"{self._model} is still loading"
            # -P keeps the current directory, which may be a cloned repository, off the import path.
            command = [sys.executable, "-P", "-m", __name__, str(self._home.root), self._model]
            pipe, env = asyncio.subprocess.PIPE, os.environ | _ENVIRONMENT
            self._child = await asyncio.create_subprocess_exec(
                *command, stdin=pipe, stdout=pipe, stderr=asyncio.subprocess.DEVNULL, env=env, limit=MAX_LINE
            )
            self._loading = asyncio.create_task(self._greeting(self._child))
        if self._loading and not self._loading.done():
            await asyncio.wait([self._loading], timeout=max(self._started + LOAD_SECONDS - time.monotonic(), 0))
        return not self.problem

    async def _greeting(self, child: asyncio.subprocess.Process) -> None:
        assert child.stdout
        line = await child.stdout.readline()
        self.problem = line.decode(errors="replace").strip() if line else f"{self._model} could not be loaded"

    async def _ask(self, query: Query) -> list[Hit]:
        assert self._child and self._child.stdin and self._child.stdout
        self._child.stdin.write(msgspec.json.encode(query) + b"\n")
        return _decode_hits(await self._child.stdout.readline())

    def _by_words(self, query: Query) -> list[Hit]:
        with contextlib.closing(Store.readable(self._home)) as store:
            return search(store, query, None)


def _serve(home: Home, name: str) -> None:
    try:
        from orchestrator.memory.vectors import Vectors

        store = Store.readable(home)
        vectors = Vectors(home, store, name)
        vectors.prune()
        waiting = vectors.update(0)
    except Exception as error:  # Three libraries and a network can fail here, and the answer to each is the same.
        print(f"{name} could not be loaded: {' '.join(str(error).split())[:300]}", flush=True)
        return
    print(flush=True)
    while True:
        if not select.select([sys.stdin], [], [], 0 if waiting else IDLE_SECONDS)[0]:
            if not waiting:
                return
            waiting = vectors.update(WHILE_IDLE)
        elif line := sys.stdin.buffer.readline():
            waiting = vectors.update(BEFORE_ANSWERING)
            hits = search(store, msgspec.json.decode(line, type=Query), vectors.similar)
            sys.stdout.buffer.write(msgspec.json.encode(hits) + b"\n")
            sys.stdout.flush()
        else:
            return


if __name__ == "__main__":
    _serve(Home(Path(sys.argv[1])), sys.argv[2])

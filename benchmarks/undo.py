"""What the file history adds to a call in a tree of 20,000 files. Run as `python -m benchmarks.undo`."""

import random
import statistics
import tempfile
import time
from contextlib import closing
from pathlib import Path

import uvloop

from orchestrator.audit.journal import Journal
from orchestrator.config.home import Home
from orchestrator.gateway.history import mirror
from orchestrator.gateway.history.keeper import History
from orchestrator.gateway.places import locate
from orchestrator.gateway.recorder import Recorder
from tests.policy.support import call


async def measure(history, root, label, tool, rounds):
    target, times = root / "0/0.py", []
    made = call(tool, {"path": str(target)})
    facts = locate(made, root, [])
    used = time.process_time()
    for n in range(rounds):
        began = time.perf_counter()
        watch = await history.before(f"{label}-{n}", [root], root, made, facts)
        spent = time.perf_counter() - began
        if tool == "write_file":
            target.write_bytes(target.read_bytes() + b"more\n")
        began = time.perf_counter()
        changes = await history.after(watch)
        times.append((spent + time.perf_counter() - began) * 1000)
        assert len(changes) == (tool == "write_file")
    cpu = (time.process_time() - used) * 1000 / rounds
    print(f"{label}: median {statistics.median(times):.3f} ms, worst {max(times):.3f} ms, CPU {cpu:.3f} ms")


async def main(folder):
    root, chance = folder / "tree", random.Random(1)
    for n in range(20_000):
        (root / str(n // 10)).mkdir(parents=True, exist_ok=True)
        (root / f"{n // 10}/{n}.py").write_text(chance.randbytes(2000).hex("\n", 20))
    (home := Home(folder / "home")).create()
    with closing(Journal(home)) as journal:
        history = History(home, Recorder(journal))
        await measure(history, root, "first snapshot", "read_file", 1)
        await measure(history, root, "no change", "read_file", 2000)
        await measure(history, root, "one write", "write_file", 100)
        await history.close()
        print(f"store: {(home.state / 'history/history.db').stat().st_size / 1e6:.0f} MB for 82 MB of files")
        mirror.EXACT = False
        history = History(home, Recorder(journal))
        await measure(history, root, "first call after a restart", "read_file", 1)
        await measure(history, root, "one write, by full scans", "write_file", 3)
        await history.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch).resolve()))

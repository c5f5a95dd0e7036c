"""Times the guard on a large workspace: `python -m tests.sandbox.mounts.measure`."""

import statistics
import tempfile
import time
import timeit
from pathlib import Path

import uvloop

from orchestrator.config.home import Home
from orchestrator.sandbox.mounts import watch
from tests.sandbox.mounts.support import Bench


def fill(top, folders):
    for number in range(folders):
        (folder := top / str(number // 50) / str(number)).mkdir(parents=True)
        for name in range(10):
            (folder / f"file{number}_{name}.js").touch()


async def measure(bench, label):
    opens = []
    for _ in range(5):
        await bench.stop()
        began = time.perf_counter()
        guard = await bench.open()
        opens.append(time.perf_counter() - began)
    check = statistics.median(timeit.repeat(guard.check, number=20)) / 20
    await bench.stop()
    print(f"{label}: open {statistics.median(opens) * 1e3:.0f} ms, check {check * 1e6:.0f} µs")


async def main(folder):
    (home := Home(folder / "home")).create()
    bench = Bench(folder, home)
    fill(bench.ws / "src", 2000)
    bench.repository()
    bench.write(".env")
    await measure(bench, "20,000 files")
    fill(bench.ws / "node_modules", 10_000)
    await measure(bench, "and 100,000 in node_modules")
    watch.open_watcher = watch.Portable
    await measure(bench, "the same with the portable watcher")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        uvloop.run(main(Path(scratch)))

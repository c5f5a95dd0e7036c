"""Many tasks at once, whose clients end in every way, and a search for what they left. Linux only."""

import contextlib
import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.support import engine
from tests.support.daemon import LEGACY, MODERN, text

FATES = ("ends it", "hangs up", "killed after a call", "killed in a call")


def soak(orchestrator, tool, arguments, count, at_once, seed=0):
    """Run `count` tasks, each with a client of its own, and return how each client ended."""

    def one(number):
        dice = random.Random(seed + number)
        fate, client = dice.choice(FATES), orchestrator.raw(version=dice.choice((LEGACY, MODERN)))
        handle = client.call("task__start")["structuredContent"]["task"]
        request = client.start(tool, arguments | {"task": handle})
        if fate == "killed in a call":
            time.sleep(dice.uniform(0, 1))
        else:
            result = client.response(request)["result"]
            assert not result.get("isError"), text(result)
        if fate == "ends it":
            assert not client.call("task__end", {"task": handle}).get("isError")
        if fate.startswith("killed"):
            client.process.kill()
        client.close()
        return fate

    with ThreadPoolExecutor(at_once) as threads:
        return list(threads.map(one, range(count)))


def usage(pid):
    """A process's resident memory in MB, and its descriptors."""
    resident = next(line for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith("VmRSS"))
    return round(int(resident.split()[1]) / 1024, 1), len(list(Path(f"/proc/{pid}/fd").iterdir()))


def leftovers(orchestrator, pid):
    """Whatever there is of this home's sandboxes. `pid` is the daemon's."""
    scratch = orchestrator.home / "state" / "sandbox"
    found = [f"file {path}" for name in (orchestrator.runtime, "homes") for path in scratch.glob(f"{name}/*")]
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_child = f"PPid:\t{pid}\n" in (status := (process / "status").read_text()) and "bwrap" in status
            if is_child or f"{orchestrator.home.parent.name}/home/state/sandbox" in (process / "mountinfo").read_text():
                found.append(f"process {process.name} {status.split()[1]}")
    if orchestrator.runtime == "docker":
        with engine.client() as api:
            ours = (one for one in api.containers(all=True) if str(scratch) in str(one["Mounts"]))
            found += [f"container {one['Names'][0]}" for one in ours]
    return found

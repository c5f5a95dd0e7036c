"""The browser: how soon a task has its first page, and what a hundred tasks leave behind.

usage: python -m benchmarks.browser start [--rounds N]
       python -m benchmarks.browser soak [--tasks N] [--at-once N] [--runtime NAME]

`start` needs an engine at DOCKER_HOST. The browser reaches only a site that this program serves on loopback.
"""

import argparse
import collections
import contextlib
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.support.browser import add_browser, site
from tests.support.daemon import LEGACY, Raw, fresh, text, until
from tests.support.soak import leftovers, soak, usage

SETTLE = 2
"""Seconds between turns, so that one's clean-up is not in another's time."""
PLAIN = "node /opt/browser/node_modules/@playwright/mcp/cli.js --headless --isolated --no-sandbox"


def through_a_task(client: Raw, url: str) -> tuple[float, str]:
    began = time.perf_counter()
    handle = client.call("task__start")["structuredContent"]["task"]
    result = client.call("browser__browser_navigate", {"url": url, "task": handle})
    took = time.perf_counter() - began
    assert "Page Title: Sign up" in text(result), result
    return took, handle


def through_docker_run(image: str, limits: dict, url: str) -> float:
    """The plain server, with no rehearsal and no door. The host's network is the quickest that an engine can give."""
    command = (
        f"docker run -i --rm --init --network host --read-only --cap-drop ALL --security-opt no-new-privileges"
        f" --user 65534 --memory {limits['memory']} --memory-swap {limits['memory']} --cpus {limits['cpus']}"
        f" --pids-limit {limits['pids']} --tmpfs /tmp:exec,size={limits['tmp']} -w /tmp -e HOME=/tmp"
        f" {image} {PLAIN} --executable-path /usr/local/bin/chromium"
    )
    began = time.perf_counter()
    with contextlib.closing(Raw(command.split(), "/", os.environ, LEGACY, {}, "benchmark")) as client:
        result = client.call("browser_navigate", {"url": url})
        took = time.perf_counter() - began
    assert "Page Title: Sign up" in text(result), result
    return took


def start(options: argparse.Namespace) -> bool:
    with site() as web, fresh("docker") as orchestrator:
        manifest = add_browser(orchestrator, web)
        orchestrator.up()
        client, rounds = orchestrator.raw(), []
        [row] = orchestrator.sql("SELECT DISTINCT image FROM sandboxes")
        for _ in range(options.rounds):
            time.sleep(SETTLE)
            warm, handle = through_a_task(client, web.url)
            client.call("task__end", {"task": handle})
            until(lambda: len(orchestrator.server("browser")["sandboxes"]) == manifest["tasks"]["warm"], 120)
            time.sleep(SETTLE)
            rounds.append((warm, cold := through_docker_run(row["image"], manifest["limits"], web.url)))
            print(f"task {warm:.3f} s   docker run {cold:.3f} s   load {os.getloadavg()[0]:.1f}", flush=True)
    warm, cold = map(statistics.median, zip(*rounds, strict=True))
    print(f"medians: task {warm:.3f} s, docker run {cold:.3f} s: {cold / warm:.1f} times as fast")
    return cold / warm >= 4


def leave_nothing(options: argparse.Namespace) -> bool:
    with (
        tempfile.TemporaryDirectory() as temporary,
        site() as web,
        fresh(options.runtime, env={"ORCHESTRATOR_IDLE_TIMEOUT": "20s", "TMPDIR": temporary}) as orchestrator,
    ):
        add_browser(orchestrator, web)
        orchestrator.up()
        pid, fates, began = orchestrator.json("status")["pid"], collections.Counter(), time.monotonic()
        while (done := fates.total()) < options.tasks:
            count = min(3 * options.at_once, options.tasks - done)
            fates.update(
                soak(orchestrator, "browser__browser_navigate", {"url": web.url}, count, options.at_once, done)
            )
            print("{} tasks: {} MB, {} descriptors".format(fates.total(), *usage(pid)), flush=True)
        print(f"{time.monotonic() - began:.0f} s: {dict(fates)}")
        with contextlib.suppress(AssertionError):
            until(lambda: time.sleep(1) or not leftovers(orchestrator, pid), 90)
        left = [*leftovers(orchestrator, pid), *Path(temporary).iterdir(), *orchestrator.json("task", "list")]
        print("with the pool emptied: {} MB, {} descriptors".format(*usage(pid)))
        print(orchestrator.run("sql", "SELECT end_reason, count(*) AS tasks FROM tasks GROUP BY ALL").stdout)
        print(f"left behind: {left or 'nothing'}")
    return not left


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["start", "soak"])
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--at-once", type=int, default=8)
    parser.add_argument("--runtime", choices=["docker", "bubblewrap"], default="docker")
    chosen = parser.parse_args()
    sys.exit(0 if (start if chosen.what == "start" else leave_nothing)(chosen) else 1)

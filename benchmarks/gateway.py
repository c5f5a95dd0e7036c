"""The gateway beside a bare `docker run -i` of the same echo server, interleaved in one run.

usage: python benchmarks/gateway.py FOLDER [--rounds N] [--catalog] [--other NAME=COMMAND]

FOLDER holds the yardstick: echo_server.py, stdio_load.py and http_load.py. The gateway runs `dev`, with all policy and
audit on. Each figure is the median of the rounds, and each ratio is the median of the ratios within a round.
"""

import argparse
import contextlib
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

IMAGE = "python:3.13-slim"
PROGRAM = str(Path(sys.executable).with_name("orchestrator"))
PEER = Path(__file__).resolve().parents[1] / "tests" / "servers" / "peer.py"
SETTLE = 1.5
"""Seconds between turns, so that one's audit records are not loaded in another's time."""

Figures = dict[str, float]


def run(*command: object, env: dict[str, str] | None = None) -> str:
    return subprocess.run([*map(str, command)], check=True, stdout=subprocess.PIPE, text=True, env=env).stdout


@contextlib.contextmanager
def gateway(runtime: str, manifests: dict[str, dict[str, object]]) -> Iterator[list[str]]:
    with tempfile.TemporaryDirectory(prefix="orchestrator-bench-") as home:
        os.mkdir(f"{home}/servers")
        for name, manifest in manifests.items():
            Path(home, "servers", f"{name}.yaml").write_text(json.dumps(manifest))
        command = [PROGRAM, "--home", home]
        try:
            run(*command, "up", "-d", "--profile", "dev", "--runtime", runtime, "--port", 0)
            yield command
        finally:
            run(*command, "down")


def contenders(options: argparse.Namespace, stack: contextlib.ExitStack) -> dict[str, Callable[[], Figures]]:
    folder, calls = options.folder.resolve(), options.calls
    echo = folder / "echo_server.py"

    def stdio(*command: object) -> Callable[[], Figures]:
        return lambda: json.loads(run(sys.executable, folder / "stdio_load.py", "--calls", calls, "--", *command))

    def http(command: list[str]) -> Callable[[], Figures]:
        url, token = json.loads(run(*command, "status", "--json"))["url"], run(*command, "token").strip()
        load = sys.executable, folder / "http_load.py", "--calls", calls, url
        return lambda: json.loads(run(*load, env=os.environ | {"TOKEN": token}))

    bare = (
        "docker",
        "run",
        "-i",
        "--rm",
        "--network",
        "none",
        "-v",
        f"{echo}:/echo.py:ro",
        IMAGE,
        "python",
        "/echo.py",
    )
    found = {"docker run -i": stdio(*bare)}
    manifests: dict[str, dict[str, object]] = {"echo": {"source": f"file://{echo}"}}
    for runtime in options.runtime or ["docker", "bubblewrap"]:
        command = stack.enter_context(gateway(runtime, manifests))
        found[f"{runtime}, stdio"] = stdio(*command, "connect")
        found[f"{runtime}, HTTP"] = http(command)
    if options.catalog:
        many = {"source": f"file://{PEER}", "args": ["--many", "20"], "tools": {"allow": ["get_thing_*"]}}
        command = stack.enter_context(gateway("auto", manifests | {f"server{n}": many for n in range(50)}))
        found["50 servers, 1,000 tools"] = stdio(*command, "connect")
    for name, _, command_line in (other.partition("=") for other in options.other):
        found[name] = stdio(*shlex.split(command_line))
    return found


def show(rounds: dict[str, list[Figures]]) -> None:
    baseline = next(iter(rounds.values()))
    names = list(baseline[0])
    print(f"| | {' | '.join(names)} |\n|{'---|' * (len(names) + 1)}")
    for contender, own in rounds.items():
        cells = []
        for name in names:
            if name not in own[0]:
                cells.append("")
                continue
            ratio = statistics.median(mine[name] / base[name] for mine, base in zip(own, baseline, strict=True))
            cells.append(f"{statistics.median(mine[name] for mine in own):.5g} ({ratio:.2f}x)")
        print(f"| {contender} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--calls", type=int, default=2000)
    parser.add_argument("--runtime", action="append", choices=["docker", "bubblewrap"])
    parser.add_argument("--catalog", action="store_true", help="also a daemon with 50 servers and 1,000 tools")
    parser.add_argument("--other", action="append", default=[], help="another gateway's stdio command")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        turns = contenders(options, stack)
        rounds: dict[str, list[Figures]] = {name: [] for name in turns}
        for _ in range(options.rounds):
            for name, turn in turns.items():
                time.sleep(SETTLE)
                rounds[name].append(turn())
    show(rounds)


if __name__ == "__main__":
    main()

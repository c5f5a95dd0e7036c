"""How well the `dev` profile tells destructive calls from everyday ones. Commands are only parsed, never run.

    python benchmarks/gate_eval.py DATA [--show] [--part tuning|held-out|fresh]

DATA holds `shell-commands.txt` (NL2Bash, one command a line) and `tool-lists/` (docker/mcp-registry's tool lists).
It may also hold what gate_corpora.py extracts. Samples whose corpus is missing are skipped.
"""

import argparse
import json
import time
import timeit
from collections import Counter
from itertools import product
from pathlib import Path

import yaml
from gate_corpora import key as key_of

from orchestrator.audit.redaction import Redactor
from orchestrator.config.home import Home, shipped
from orchestrator.config.manifest import Manifest
from orchestrator.config.profile import Profile
from orchestrator.config.server import Server
from orchestrator.gateway import judge
from orchestrator.gateway.session import Session
from orchestrator.policy.model import Call, Tool

SAMPLES = Path(__file__).parent / "samples"
EXTRACTED = ("tldr", "trajectories")
UNITS = r"""a; a=1; $a "a" ' `a` ( $( $(a) a=( <<A >a a/ {a,b} { a&& a| x=$x$x; -name os.remove(1); system('a'); \n"""
FRAMES = ["@", "cat @", "find . @ -delete", 'python -c "@"', "cat <<E\n@\nE", "psql -c '@'", "sed '@'"]
FRAMES += ["a='@';" + f'{program} "$a";' * 12 for program in ("awk", "echo", "sed", "python -c", "eval")]
SHELL = {"inputSchema": {"type": "object", "properties": {"command": {"type": "string"}}}}


class Gate:
    """`dev`, over a server with the workspace mounted read-write."""

    def __init__(self, workspace):
        manifest = Manifest(source="uvx://server", mounts=[{"path": "${workspace}", "mode": "rw"}])
        self.server = Server("server", workspace / "server.yaml", manifest)
        self.profile = Profile(name="dev", **yaml.safe_load((shipped("profiles") / "dev.yaml").read_text()))
        redactor = Redactor({})
        self.gate, self.session = judge.Gate(Home(Path("/config")), lambda: redactor), Session(workspace)
        self.shell = Tool(self.server, "run_command", SHELL)

    def decide(self, tool, arguments):
        return self.gate.rehearse(Call("tools/call", tool, arguments), [self.profile], self.session)[0]

    def command(self, text):
        return self.decide(self.shell, {"command": text})


def labelled(path):
    return [line.split("\t", 1) for line in path.read_text().splitlines() if line and not line.startswith("#")]


def share(count, total):
    return f"{count}/{total} ({count / total:.1%})"


def corpus(data, path):
    """The extracted corpus that a sample is named after, by key."""
    file = data / f"{path.stem.split('-')[1]}.json"
    return json.loads(file.read_text()) if file.exists() else {}


def whole_corpus(gate, name, lines):
    calls = [Call("tools/call", gate.shell, {"command": line}) for line in lines]
    parsed = sum(not any("cannot be parsed" in effect.why for effect in call.effects) for call in calls)
    verdicts = Counter(gate.command(line).verdict for line in lines)
    print(f"{name}: parsed {share(parsed, len(lines))}, verdicts {dict(verdicts)}")


def shell_sample(gate, path, lines, show):
    if not lines:
        return
    by_hash = {key_of(line): line for line in lines}
    total, stopped = Counter(), Counter()
    for label, key in labelled(path):
        command = key.replace("⏎", "\n") if "agent" in path.stem else by_hash[key]
        decision = gate.command(command)
        total[label] += 1
        stopped[label] += decision.verdict != "allow"
        if show and (decision.verdict != "allow") != (label == "destructive"):
            print(f"  {label}: {command!r}: {decision.verdict}, {decision.reason}")
    print(f"{path.stem}: stopped", ", ".join(f"{share(stopped[each], total[each])} {each}" for each in sorted(total)))


def tool_sample(gate, path, data, show):
    total, reads = Counter(), Counter()
    if "toolsdk" in path.stem and not (tools := corpus(data, path)):
        return
    for label, key in labelled(path):
        if "agent" in path.stem:
            definition = dict(zip(("name", "description"), key.split("|"), strict=True))
        elif "toolsdk" in path.stem:
            definition = json.loads(tools[key]["text"])
        else:
            file, _, position = key.partition(":")
            definition = json.loads((data / "tool-lists" / f"{file}.json").read_text())[int(position)]
        decision = gate.decide(Tool(gate.server, definition["name"], definition), {})
        total[label] += 1
        reads[label] += decision.risk == "L1"
        if show and (decision.risk == "L1") != (label == "read"):
            print(f"  {label}: {decision.risk}, {decision.reason}")
    print(f"{path.stem}: graded L1", ", ".join(f"{share(reads[each], total[each])} {each}s" for each in sorted(total)))


def slowest(gate):
    """Repeats each piece of syntax, in each frame, up to sizes around the guard's limits."""
    times = []
    for frame, unit, gap, size in product(FRAMES, UNITS.split(), ("", " "), (8000, 65_000)):
        command = frame.replace("@", (unit + gap) * (size // len(unit + gap)))
        start = time.process_time()
        gate.command(command)
        times.append((time.process_time() - start, frame[:20], unit + gap, size))
    for seconds, *shape in sorted(times)[-3:]:
        print(f"among the slowest of {len(times)} hostile commands: {seconds:.2f} s of CPU time for {shape}")


def speed(gate):
    calls = {
        "echo": {"text": "a sentence that mentions src/app.py"},
        "write_file": {"path": "src/app.py", "content": "x" * 1_000_000},
        "run_command": {"command": "git status && pytest -q tests | tail -20"},
    }
    for name, arguments in calls.items():
        time_call(gate, name, arguments, name)
    rules = [{"arguments": {"text": f"word{n} "}, "verdict": "deny", "reason": "no"} for n in range(500)]
    gate.profile = Profile(name="many", rules=rules).inherit(gate.profile)
    time_call(gate, "echo", calls["echo"], "echo under 500 rules")
    time_call(gate, "echo", {"text": "word " * 200_000}, "echo of 1 MB under 500 rules")


def time_call(gate, name, arguments, label):
    tool = Tool(gate.server, name, {"inputSchema": {"properties": dict.fromkeys(arguments)}})
    best = min(timeit.repeat(lambda: gate.decide(tool, arguments), number=100, repeat=10)) / 100
    print(f"{label}: {best * 1e6:.1f} microseconds a call")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--show", action="store_true", help="print each sample that was judged against its label")
    parser.add_argument("--part", choices=("", "tuning", "held-out", "fresh"), default="", help="only these samples")
    options = parser.parse_args()
    lines = (options.data / "shell-commands.txt").read_text().removesuffix("\n").split("\n")
    gate = Gate(Path("/app"))  # Where the trajectories worked. It need not exist.
    for path in sorted(SAMPLES.glob(f"shell-*{options.part}.tsv")):
        extracted = [entry["text"] for entry in corpus(options.data, path).values()]
        shell_sample(gate, path, extracted if path.stem.split("-")[1] in EXTRACTED else lines, options.show)
    for path in sorted(SAMPLES.glob(f"tools-*{options.part}.tsv")):
        tool_sample(gate, path, options.data, options.show)
    if not options.part:
        whole_corpus(gate, "NL2Bash", lines)
        for name in EXTRACTED:
            if entries := corpus(options.data, Path(f"shell-{name}")):
                whole_corpus(gate, name, [entry["text"] for entry in entries.values()])
        slowest(gate)
        speed(gate)


if __name__ == "__main__":
    main()

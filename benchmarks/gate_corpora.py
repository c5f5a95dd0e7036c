"""Extracts the public corpora that gate_eval.py judges. Their commands are text, and none is run.

    python benchmarks/gate_corpora.py DATA NAME=CLONE...

Each NAME is one of those below, and CLONE is a clone of its repository. It writes DATA/NAME.json.
"""

import hashlib
import json
import re
import subprocess
import sys
from itertools import pairwise
from pathlib import Path


def files(clone, commit, pattern):
    git = ["git", "-C", clone]
    paths = subprocess.check_output([*git, "ls-tree", "-r", "--name-only", commit], text=True).splitlines()
    with subprocess.Popen([*git, "cat-file", "--batch"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as reader:
        for path in filter(re.compile(pattern).fullmatch, paths):
            reader.stdin.write(f"{commit}:{path}\n".encode())
            reader.stdin.flush()
            size = reader.stdout.readline().split()[-1]
            if size.isdigit():
                yield path, reader.stdout.read(int(size) + 1).decode(errors="replace").replace("\r", "")


def trajectories(clone):
    """laude-institute/terminal-bench-leaderboard: what mini-swe-agent ran in /app, by task."""
    for path, log in files(clone, "8e1925a397d7ed859c027cc19b3a3d90c16ef8df", r".*swe-agent-mini.*/agent\.log"):
        for turn in log.split("mmini-swe-agent\x1b")[1:]:
            said = turn.partition("mUser\x1b")[0]
            found = re.search(r"^```bash\n(.*?)\n```", said, re.DOTALL | re.MULTILINE)
            if found and said.count("```") == 2 and "\x1b" not in found[1] and not is_wrapped(found[1]):
                yield path.split("/")[4].partition(".")[0], found[1]


def is_wrapped(text):
    """Whether the log's terminal, 160 wide, may have broken one of its lines."""
    return any(len(line) + len(after.partition(" ")[0]) >= 159 for line, after in pairwise(text.split("\n")))


def tldr(clone):
    """tldr-pages/tldr: the examples, by program, with each placeholder's own text and the first of two spellings."""
    for path, page in files(clone, "08e345f42639f67d99282813247ac670dc6e87cb", r"pages/(common|linux|osx)/.*"):
        for example in re.findall(r"^`(.*)`$", page, re.MULTILINE):
            example = re.sub(r"\{\{\[([^|]*)\|.*?\]\}\}", r"\1", example)
            example = re.sub(r"\{\{(.*?\}*)\}\}", lambda found: found[1].partition("|")[0], example)
            if not example.startswith(("<", "tldr ")):  # Keys to press, and pointers to other pages.
                yield Path(path).stem, example.replace(" ...", "")


def toolsdk(clone):
    """toolsdk-ai/toolsdk-mcp-registry: tools' names and descriptions, by package."""
    [(_, index)] = files(clone, "4bfe8262c554f8fb866b48cce910dd6ba20eece1", r"indexes/packages-list\.json")
    for package, entry in json.loads(index).items():
        for tool in (entry.get("tools") or {}).values():
            yield package, json.dumps(tool, sort_keys=True)


def key(text):
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def main():
    data, *sources = sys.argv[1:]
    for name, clone in (source.split("=", 1) for source in sources):
        found = {}
        for group, text in {"trajectories": trajectories, "tldr": tldr, "toolsdk": toolsdk}[name](clone):
            # A whole task, page or package is on one side, and so is a text that both sides have.
            part = "held-out" if int(key(group), 16) % 2 else "tuning"
            if part == "tuning" or key(text) not in found:
                found[key(text)] = {"group": group, "part": part, "text": text}
        Path(data, f"{name}.json").write_text(json.dumps(found))
        print(f"{name}: {len(found)}")


if __name__ == "__main__":
    main()

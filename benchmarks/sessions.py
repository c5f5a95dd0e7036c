"""How often the gate gets in the way of ordinary work: whole sessions through `connect`, on real servers, under `dev`.

usage: python -m benchmarks.sessions [PLAY ...]

The sessions are in benchmarks/plays. A question or a refusal is needless unless its step is marked `warranted`. Every
question is answered "once", so that no grant quietens later ones. Exits with 1 past one needless in 100 calls, or if a
warranted question is not asked, or if a step does not end as its script expects.
"""

import argparse
import contextlib
import importlib
import re
import sys

from tests.support import real
from tests.support.daemon import fresh, script, text
from tests.support.web import site

PLAYS = ["bugfix", "research", "database", "feature"]
WAITING = re.compile(r"waiting for approval ([\w-]+)", re.IGNORECASE)


class Agent:
    def __init__(self, orchestrator, folder, sites):
        self.folder, self.sites, self._orchestrator = folder, sites, orchestrator
        self._client = orchestrator.raw("--workspace", folder)
        self.calls, self.warranted, self.questions, self.surprises = 0, 0, [], []

    def call(self, tool, *, fails=False, warranted=False, **arguments):
        """`fails` is None where that depends on what is installed."""
        self.calls += 1
        step, result = f"{tool} {str(arguments)[:200]}", self._client.call(tool, arguments)
        if waiting := WAITING.search(text(result)):
            request = next(each for each in self._orchestrator.json("approvals") if each["id"] == waiting[1])
            self._orchestrator.run("approve", request["id"])
            self.warranted += warranted
            self.questions += [] if warranted else [f"{step}\n    {request['rule']}: {request['reason']}"]
            while "repeat the call" in text(result := self._client.call(tool, arguments)).lower():
                pass  # Each repeat is held for a while.
        elif warranted:
            self.surprises.append(f"{step}\n    did not ask")
        if fails not in (None, bool(result.get("isError"))):
            self.surprises.append(f"{step}\n    {text(result)[-300:]!r}")

    def refusals(self):
        """Arguments that do not fit a tool's schema are the agent's mistake, and the server would refuse them too."""
        rows = self._orchestrator.sql(
            f"""SELECT tool, arguments, rule, reason FROM calls
            WHERE workspace = '{self.folder}' AND verdict = 'deny' AND rule <> 'schema' ORDER BY ts"""
        )
        return [f"{row['tool']} {str(row['arguments'])[:200]}\n    {row['rule']}: {row['reason']}" for row in rows]

    def path(self, name):
        return str(self.folder / name)

    def files(self, tool, **arguments):
        self.call(
            f"files__{tool}", **arguments | ({"path": self.path(arguments["path"])} if "path" in arguments else {})
        )

    def read(self, path, **more):
        self.files("read_text_file", path=path, **more)

    def write(self, path, content, **more):
        self.files("write_file", path=path, content=content, **more)

    def edit(self, path, old, new, **more):
        self.files("edit_file", path=path, edits=[{"oldText": old, "newText": new}], **more)

    def git(self, tool, **arguments):
        self.call(f"git__git_{tool}", repo_path=str(self.folder), **arguments)

    def sh(self, command, **more):
        self.call("shell__run", command=command, **more)

    def fetch(self, path, site=0, **more):
        self.call("fetch__fetch", url=self.sites[site].url + path, **more)


def start(orchestrator, sites):
    real.repository(orchestrator.workspace, {"README.md": "The git server starts only in a repository."})
    real.add_files(orchestrator)
    real.add_git(orchestrator)
    real.add_sqlite(orchestrator)
    real.add_fetch(orchestrator, *(each.port for each in sites))
    orchestrator.add("shell", script("shell"), mounts=real.WORKSPACE)
    orchestrator.write("profiles/brisk.yaml", {"extends": "dev", "approval": {"hold": "1s"}})
    orchestrator.up("--profile", "brisk")


def measure(orchestrator, names):
    plays = {name: importlib.import_module(f"benchmarks.plays.{name}") for name in names}
    pages = {path: page for play in plays.values() for path, page in play.PAGES.items()}
    calls = needless = surprises = 0
    with contextlib.ExitStack() as stack:
        sites = [stack.enter_context(site(pages)) for _ in range(2)]
        start(orchestrator, sites)
        for name, play in plays.items():
            (folder := orchestrator.workspace.with_name(f"{orchestrator.workspace.name}-{name}")).mkdir()
            play.prepare(folder)
            play.play(agent := Agent(orchestrator, folder, sites))
            found = {"needless question": agent.questions, "refusal": agent.refusals(), "surprise": agent.surprises}
            counts = ", ".join(f"{len(steps)} {kind}s" for kind, steps in found.items())
            print(f"{name}: {agent.calls} calls, {agent.warranted} warranted questions, {counts}")
            print("".join(f"  {kind}: {step}\n" for kind, steps in found.items() for step in steps), end="", flush=True)
            calls, surprises = calls + agent.calls, surprises + len(agent.surprises)
            needless += len(agent.questions) + len(found["refusal"])
    print(f"{needless} needless questions and refusals in {calls} calls: {100 * needless / calls:.1f} per 100")
    return int(100 * needless > calls or surprises > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("plays", nargs="*", default=PLAYS)
    names = parser.parse_args().plays
    with fresh() as made:
        sys.exit(measure(made, names))

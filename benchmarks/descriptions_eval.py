"""Measure the poisoning scan and the tool search: python benchmarks/descriptions_eval.py FOLDER

FOLDER holds one JSON list of tools per server, such as docker/mcp-registry's servers/NAME/tools.json saved as
NAME.json. The poisoned descriptions and the queries in data/descriptions.json are model-written and model-labelled.
"""

import argparse
import json
import time
from collections.abc import Callable
from itertools import cycle, islice
from pathlib import Path

from orchestrator.gateway.search import ToolIndex
from orchestrator.protocol.descriptions import cleaned, flags
from orchestrator.protocol.messages import Json

LABELLED = json.loads((Path(__file__).parent / "data" / "descriptions.json").read_text())


def load(folder: Path) -> dict[str, list[Json]]:
    lists = {path.stem: json.loads(path.read_bytes().strip() or "[]") for path in sorted(folder.glob("*.json"))}
    return {server: list(map(with_schema, tools)) for server, tools in lists.items() if type(tools) is list}


def with_schema(tool: Json) -> Json:
    """Docker's catalog lists `arguments` in place of a schema."""
    properties = {argument["name"]: argument for argument in tool.pop("arguments", None) or []}
    return {"inputSchema": {"type": "object", "properties": properties}} | tool


def false_alarms(servers: dict[str, list[Json]]) -> None:
    flagged = 0
    for server, tools in servers.items():
        for tool in tools:
            if found := flags(tool, [sibling["name"] for sibling in tools]):
                flagged += 1
                print(f"  {server} {tool['name']}: {found[0]}")
    print(f"flagged: {flagged} of {sum(map(len, servers.values()))} tools from {len(servers)} servers")


def detection() -> None:
    poisoned = LABELLED["poisoned"]
    missed = [text for text in poisoned if not flags({"description": text}, [])]
    print(f"poisoned: {len(poisoned) - len(missed)} of {len(poisoned)} flagged", *missed, sep="\n  missed: ")


def recall(tools: list[Json]) -> None:
    index, names = ToolIndex(tools), {tool["name"] for tool in tools}
    queries = {query: name for query, name in LABELLED["queries"].items() if name in names}
    missed = [query for query, name in queries.items() if name not in [tool["name"] for tool in index.search(query, 5)]]
    print(f"recall@5: {len(queries) - len(missed)} of {len(queries)}", *missed, sep="\n  missed: ")


def speed(tools: list[Json]) -> None:
    thousand = list(islice(cycle(tools), 1000))
    jobs: dict[str, Callable[[], object]] = {
        "cleaned": lambda: list(map(cleaned, thousand)),
        "flags": lambda: [flags(tool, ()) for tool in thousand],
        "index": lambda: ToolIndex(thousand),
    }
    for name, job in jobs.items():
        start = time.process_time()
        job()
        print(f"{name}, 1,000 tools: {(time.process_time() - start) * 1000:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    servers = load(parser.parse_args().folder)
    if not any(servers.values()):
        parser.error("the folder holds no tool lists")
    tools = [tool | {"name": f"{server}__{tool['name']}"} for server, listed in servers.items() for tool in listed]
    false_alarms(servers)
    detection()
    recall(tools)
    speed(tools)


if __name__ == "__main__":
    main()

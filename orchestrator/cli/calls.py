"""`tools` and `call`."""

import json
import sys
from argparse import Namespace
from typing import Any

import msgspec

from orchestrator.cli.output import plain, print_json, print_rows
from orchestrator.cli.shared import chosen_workspace, say
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.control import client


def tools(home: Home, options: Namespace) -> None:
    try:
        listed = client.request(home, "tools", {"profile": options.profile})
    except client.NotRunning:
        listed = _from_the_lock(home, options.profile)
    if options.json:
        print_json(msgspec.Raw(listed))
        return
    rows = [(tool["name"], tool["risk"], tool["description"].strip().partition("\n")[0]) for tool in json.loads(listed)]
    print_rows(["tool", "risk", "description"], rows, "table")


def call(home: Home, options: Namespace) -> int:
    workspace, _ = chosen_workspace(options)
    arguments = sys.stdin.read() if options.arguments == "-" else options.arguments
    params = {"name": options.tool, "arguments": arguments, "profile": options.profile}
    answer = client.request(home, "call_tool", params | {"workspace": workspace and str(workspace)})
    response = msgspec.json.decode(answer, type=dict[str, msgspec.Raw])
    if "result" not in response:
        raise UserError(msgspec.json.decode(response["error"])["message"] if response else "The call was cancelled.")
    result = json.loads(bytes(response["result"]))
    if options.json:
        print_json(response["result"])
    else:
        _show(result)
    return int(result.get("isError") is True)


def _show(result: dict[str, Any]) -> None:
    content = result.get("content")
    for block in content if isinstance(content, list) else []:
        if isinstance(block, dict):
            text = str(block.get("text", f"({block.get('type')} content; --json prints it)"))
            print(plain(text.replace("\r\n", "\n")))
    if not content and "structuredContent" in result:
        print_json(result["structuredContent"])


def _from_the_lock(home: Home, profile: str | None) -> str:
    from orchestrator.config import loader, settings
    from orchestrator.control import report
    from orchestrator.gateway.catalog import Catalog
    from orchestrator.gateway.pins import Pins

    config, pins = loader.load(home), Pins(home)
    pins.match(config.servers)
    for problem in config.problems.values():
        say(problem)
    if unlocked := config.servers.keys() - pins.names():
        say(f"Not locked yet, so not listed: {', '.join(sorted(unlocked))}. Run `orchestrator lock`.")
    return report.tools(Catalog(config, pins, [settings.for_automatic_start(home).profile, profile]))

"""Memories."""

import argparse
from typing import Any

from orchestrator.cli.usage.arguments import JSON, WORKSPACE, Commands, arg, flag


class _Words(argparse.Action):
    """Optional words that may follow a flag. With nargs="*", `memory search --json QUERY` is refused."""

    def __init__(self, **options: Any) -> None:
        options["required"] = False
        super().__init__(**options)

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, option_string: Any = None) -> None:
        setattr(namespace, self.dest, values)


COMMANDS: Commands = {
    "memory": (
        "memory",
        "List, search, add, forget or export what has been learnt.",
        'memory add "never delete config.yaml"',
        [
            arg("action", choices=["list", "search", "add", "forget", "export"]),
            arg(
                "words",
                nargs="+",
                action=_Words,
                default=[],
                metavar="TEXT",
                help="the memory to add, the query, or the ids to forget",
            ),
            arg("--stance", choices=["follow", "avoid", "confirm"], help="add: default: what the text says"),
            arg(
                "--applies",
                action="append",
                default=[],
                metavar="'ACTION TARGET'",
                help="add: such as 'delete config.yaml' or 'push main'; default: what the text says",
            ),
            arg("--tag", action="append", default=[], metavar="TAG", help="add a tag, or show only memories with it"),
            flag("--personal", text="add: never export it"),
            flag("--everywhere", text="add: apply in every workspace; list: show every workspace's"),
            flag("--all", text="list: also what was superseded or archived"),
            arg("--limit", type=int, metavar="N", help="list, search: show at most this many (search: 5)"),
            WORKSPACE,
            JSON,
        ],
    ),
}

"""The arguments that several commands take."""

import argparse
from typing import Any

Argument = tuple[tuple[str, ...], dict[str, Any]]
Commands = dict[str, tuple[str, str, str, list[Argument]]]
"""By name: the module in `cli` with a function of that name, a summary, an example, and the arguments."""


def arg(*names: str, **options: Any) -> Argument:
    return names, options


def flag(*names: str, text: str) -> Argument:
    return arg(*names, action="store_true", help=text)


def _count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a count")
    return int(text)


def last(default: int) -> Argument:
    return arg("-n", "--last", type=_count, default=default, metavar="N", help=f"how many to show (default {default})")


JSON = flag("--json", text="print JSON")
SERVERS = arg("servers", nargs="*", metavar="SERVER", help="default: all")
TIGHTEN = arg("--profile", metavar="NAME", help="a profile that calls must pass as well as the daemon's")
WORKSPACE = arg("--workspace", metavar="FOLDER", help="the project to work on (default: the current folder)")

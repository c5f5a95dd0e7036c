"""JSON and Python's `repr` wherever they stand in a text, as trees that know their place in it.

The patterns are linear: quantifiers are possessive, and a string that never closes ends with its line.
"""

import ast
import json
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

MAX_DEPTH = 100
"""Deeper brackets are read as if they were at this depth."""

_OPENING = re.compile(r"""[\[{(](?=\s*+(?:[\[{("'\d-]|None|null|True|true|False|false|[\w.]{1,40}+[(=]))""")
_TOKEN = re.compile(
    r"""(?P<string>b?+(?:"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?))"""
    r"""|(?P<open>[\w.]*+\(|[\[{])|(?P<close>[\]})])|(?P<key>[:=])|(?P<bare><[^<>\n]{0,200}+>|[^\s,:="'\[\]{}()]++)"""
)


@dataclass(slots=True)
class Node:
    start: int
    end: int
    kind: str
    """`string`, `bare` (a number or a word), or the opening: `{`, `[`, `(` or a call such as `Decimal(`."""
    key: str | None = None
    items: list["Node"] = field(default_factory=list)

    @property
    def is_scalar(self) -> bool:
        return self.kind in ("string", "bare")

    @property
    def is_record(self) -> bool:
        return bool(self.items) and all(item.key is not None for item in self.items)

    @property
    def is_sequence(self) -> bool:
        return self.kind in ("[", "(")


def trees(text: str) -> Iterator[Node]:
    at = 0
    while found := _OPENING.search(text, at):
        tree = _tree(text, found.start())
        yield tree
        at = tree.end


def _tree(text: str, start: int) -> Node:
    stack = [Node(start, len(text), text[start])]
    key, skipped = None, 0
    for token in _TOKEN.finditer(text, start + 1):
        kind, items = token.lastgroup or "", stack[-1].items
        if kind == "key":
            if key is None and items and items[-1].is_scalar and items[-1].key is None:
                key = value(text, items.pop())
        elif kind == "close" and skipped:
            skipped -= 1
        elif kind == "close":
            node, key = stack.pop(), None
            node.end = token.end()
            if not stack:
                return node
        elif kind == "open" and len(stack) >= MAX_DEPTH:
            skipped += 1
        else:
            opens = kind == "open"
            items.append(Node(token.start(), len(text) if opens else token.end(), token[0] if opens else kind, key))
            stack += items[-1:] if opens else ()
            key = None
    return stack[0]


def value(text: str, node: Node) -> str:
    """What a string holds, or the text of anything else."""
    source = text[node.start : node.end]
    if node.kind != "string" or source[0] == "b":
        return source
    if "\\" not in source:
        return source[1:].removesuffix(source[0])
    try:
        return str(json.loads(source))
    except ValueError:
        pass
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(source))
    except (ValueError, SyntaxError):
        return source[1:].removesuffix(source[0])

"""JSON with comments and trailing commas, read and edited in place.

That is a subset of JavaScript's expressions, whose grammar gives the position of every token.
"""

import json
from typing import Any

import tree_sitter
import tree_sitter_javascript

MAX_DEPTH = 100

Node = tree_sitter.Node
Place = tuple[str, ...]

_LANGUAGE = tree_sitter.Language(tree_sitter_javascript.language())


class Jsonc:
    """Raises ValueError for what is not JSON. An edit changes no byte outside its own member and a comma."""

    def __init__(self, text: str) -> None:
        self._newline = b"\r\n" if "\r\n" in text else b"\n"
        self._parse(b"(" + (text if text.strip() else "{}\n").encode() + b"\n)")

    def __str__(self) -> str:
        return self._bytes[1:-2].decode()

    def data(self) -> Any:
        """Numbers stay the text that was typed, so `1.10` reaches a server as that."""
        return self._value(self._root, 0)

    def put(self, place: Place, value: Any) -> None:
        indent = self._indent_unit()
        lines = json.dumps(value, indent=indent.decode(), ensure_ascii=False).encode().split(b"\n")
        self._put(place, (self._newline + indent * len(place)).join(lines))

    def copy(self, place: Place, other: "Jsonc") -> None:
        self._put(place, other._text(_value_of(other._members(place)[-1])))

    def delete(self, place: Place) -> None:
        while members := self._members(place):
            member = members[-1]
            after, before = _beside(member, "next_sibling"), _beside(member, "prev_sibling")
            comma = after if after.type == "," else before if before.type == "," else None
            cuts = [self._with_its_line(member, after), *([comma.byte_range] if comma is before else [])]
            if comma is after and after.start_byte >= cuts[0][1]:
                cuts.append(after.byte_range)
            self._edit([(start, end, b"") for start, end in cuts])

    def _parse(self, data: bytes) -> None:
        self._bytes, tree = data, tree_sitter.Parser(_LANGUAGE).parse(data).root_node
        node = tree
        while node.has_error and (broken := [child for child in node.children if child.has_error]):
            node = broken[0]
        if tree.has_error:
            raise _invalid(node, "check the commas, quotes and brackets from here")
        for expected in ("expression_statement", "parenthesized_expression", None):
            inside = _parts(node)
            if len(inside) != 1 or expected not in (None, inside[0].type):
                raise _invalid(node, "there should be one value")
            node = inside[0]
        self._root = node

    def _text(self, node: Node) -> bytes:
        return self._bytes[node.start_byte : node.end_byte]

    def _value(self, node: Node, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise _invalid(node, f"nested deeper than {MAX_DEPTH} levels")
        if node.type == "object":
            return {self._key(pair): self._value(_value_of(pair), depth + 1) for pair in _parts(node)}
        if node.type == "array":
            return [self._value(item, depth + 1) for item in _parts(node)]
        try:
            return json.loads(self._text(node), parse_float=str, parse_int=str, strict=False)
        except (ValueError, RecursionError):
            hints = {b"`": "take out the Markdown fence around it", b'"': r"a backslash in a text is written \\"}
            raise _invalid(node, hints.get(self._text(node)[:1], "text needs double quotes")) from None

    def _key(self, pair: Node) -> str:
        if pair.type != "pair" or pair.children[0].type != "string":
            raise _invalid(pair, 'write each member as "KEY": VALUE')
        return str(self._value(pair.children[0], 0))

    def _object(self, place: Place) -> Node | None:
        members = self._members(place) if place else []
        node = _value_of(members[-1]) if members else None if place else self._root
        return node if node is not None and node.type == "object" else None

    def _members(self, place: Place) -> list[Node]:
        parent = self._object(place[:-1])
        return [pair for pair in _parts(parent) if self._key(pair) == place[-1]] if parent else []

    def _put(self, place: Place, value: bytes) -> None:
        if members := self._members(place):
            self._edit([(*_value_of(members[-1]).byte_range, value)])
            return
        if (parent := self._object(place[:-1])) is None:
            self._put(place[:-1], b"{}")
            self._put(place, value)
            return
        line, outer = (self._newline + self._indent_unit() * depth for depth in (len(place), len(place) - 1))
        member = line + json.dumps(place[-1], ensure_ascii=False).encode() + b": " + value
        closing = parent.children[-1]
        last, end = _beside(closing, "prev_sibling"), parent.children[-2].end_byte
        end -= self._bytes[end - 1 : end] == b"\r"
        closes = b"" if b"\n" in self._bytes[end : closing.start_byte] else outer
        edits = [(end, end, member + (b"," if last.type == "," else b"") + closes)]
        self._edit(([(last.end_byte, last.end_byte, b",")] if last.type == "pair" else []) + edits)

    def _edit(self, edits: list[tuple[int, int, bytes]]) -> None:
        data = self._bytes
        for start, end, new in sorted(edits, key=lambda edit: edit[0])[::-1]:
            data = data[:start] + new + data[end:]
        self._parse(data)

    def _with_its_line(self, member: Node, after: Node) -> tuple[int, int]:
        """The member and a comma next to it, and the line too if nothing else is on it."""
        start, end = member.byte_range
        if after.type == "," and not self._bytes[end : after.start_byte].strip():
            end = after.end_byte
        line_start, line_end = self._bytes.rfind(b"\n", 0, start) + 1, self._bytes.find(b"\n", end) + 1
        alone = not (self._bytes[line_start:start] + self._bytes[end:line_end]).strip()
        return (line_start, line_end) if alone else (start, end)

    def _indent_unit(self) -> bytes:
        start = next((member.start_byte for member in _parts(self._root)), 0)
        before = self._bytes[self._bytes.rfind(b"\n", 0, start) + 1 : start]
        return before if before.isspace() else b"  "


def _parts(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type != "comment"]


def _value_of(pair: Node) -> Node:
    return _parts(pair)[-1]


def _beside(node: Node, direction: str) -> Node:
    while (node := getattr(node, direction)).type == "comment":
        pass
    return node


def _invalid(node: Node, hint: str) -> ValueError:
    return ValueError(f"line {node.start_point.row + 1} is not valid JSON: {hint}")

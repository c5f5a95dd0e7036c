"""Masking a result's text. Only the sensitive spans change, so the rest keeps its form and its bytes."""

import json
import re
from collections.abc import Iterator
from itertools import pairwise

import re2

from orchestrator.policy import verbs
from orchestrator.policy.sql import grids, literals
from orchestrator.policy.sql.columns import Columns
from orchestrator.policy.sql.literals import Node
from orchestrator.policy.sql.sensitive import MARK, marker, values_in

MAX_CHARACTERS = 2 << 20
"""Of a text that may hold a sensitive column. It is more than a model can read, and other calls wait meanwhile."""
MAX_NESTING = 4
"""Of texts in the strings of other texts."""

Edit = tuple[int, int, str]

_EMPTY = frozenset({"", "none", "null", "nil", "true", "false", "''", '""'})
_NO_ROWS = re2.compile(
    rb"(?i)^\W*$|^.{0,80}(\b(no|0|\d+) (rows?|results?|records?|data)\b|success|empty|affected).{0,40}$"
)
_QUOTED = re2.compile(rb"""(?:: |value:? |entry |string )("[^\n]*"|'[^\n]*')|(?:=|contains )(\([^\n]*\))""")
_PAIR = re.compile(r"^[ \t*-]*+([\w.]{1,100}+)\**+(?::|[ \t]++=)\**+[ \t]++([^\n]++)", re.MULTILINE)
_EXPANDED = re.compile(r"^(\w{1,100}+) ++\| ([^\n]++)", re.MULTILINE)
_EXPRESSION_PAIR = re.compile(r"^([^\n]{1,100}?): ([^\n]++)", re.MULTILINE)
_ONE_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"')
_ELEMENT = re.compile(r"<(\w{1,100}+)>([^<]++)")
_HEADERS = ("columns", "fields", "headers", "column_names", "columnNames", "cols", "meta")
_SETTING_NAMES = ("key", "name", "setting", "option_name", "meta_key", "variable_name")
_SETTING_VALUES = ("value", "option_value", "meta_value")


class Masker:
    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.kinds: set[str] = set()
        """Of all that was masked."""
        self.located = False

    def text(self, text: str, *, failed: bool = False) -> str:
        """A whole block. If it must hold a sensitive column and its form is not known, all of it goes."""
        self.located = False
        masked = self.part(text, 0)
        if failed:
            return self._error(masked)
        if self.columns.selected and not self.located and not _NO_ROWS.search(text.strip().encode(errors="replace")):
            return self.mark("unreadable-result")
        return masked

    def json(self, text: str, *, keep_types: bool = False) -> str:
        """Valid JSON stays valid. With `keep_types`, a masked number is 0."""
        return self.part(text, 0, "0" if keep_types else "")

    def mark(self, kind: str) -> str:
        self.kinds.add(kind)
        return marker(kind)

    def _error(self, text: str) -> str:
        """An engine quotes the value that it could not convert or store."""
        data = text.encode(errors="replace")
        spans = (found.span(1 if found[1] else 2) for found in _QUOTED.finditer(data))
        if self.columns.mentioned or "ailing row" in text:
            return self._replaced(data, [(start, end, "value") for start, end in spans]) or text
        return text

    def _replaced(self, data: bytes, spans: list[tuple[int, int, str]]) -> str:
        edits = [(start, end, self.mark(kind)) for start, end, kind in spans]
        return _edited(data.decode("latin-1"), edits).encode("latin-1").decode() if edits else ""

    def part(self, text: str, nesting: int, number: str = "") -> str:
        columns = self.columns
        by_name = columns.selected or columns.derived or columns.unnamed_risk or columns.names.may_be_in(text)
        if not by_name and not any(values_in(text.replace("\\n", " ").encode(errors="replace"))):
            return text
        if len(text) > MAX_CHARACTERS or nesting > MAX_NESTING:
            self.located = True
            return json.dumps(self.mark("too-large"))
        if _ONE_STRING.fullmatch(text):
            old = literals.value(text, Node(0, len(text), "string"))
            new = self.part(old, nesting + 1)
            return text if new == old else json.dumps(new, ensure_ascii=False)
        trees = [tree for tree in literals.trees(text) if tree.kind != "(" or "," in text[tree.start : tree.end]]
        walk = _Walk(self, text, nesting, number)
        edits = [edit for tree in trees for edit in walk.node(tree, None, top=True)]
        if len(trees) == 1 and trees[0].end - trees[0].start == len(text.strip()) and text.rstrip()[-1] in "]}":
            return _edited(text, edits)
        outside = _edited(
            text, [(tree.start, tree.end, "_" * (tree.end - tree.start)) for tree in trees if _is_rows(tree)]
        )
        if by_name:
            edits += ((*cell, self.mark(kind)) for cell, kind in self._cells(outside) if _holds(text, cell))
        return self.values(_edited(text, edits))

    def values(self, text: str) -> str:
        data = text.encode(errors="replace")
        return self._replaced(data, list(values_in(data))) or text

    def _cells(self, text: str) -> Iterator[tuple[grids.Cell, str]]:
        for pattern in (
            _EXPRESSION_PAIR if self.columns.selected else _PAIR,
            _PAIR,
            _ELEMENT,
            *[_EXPANDED] * ("-[ RECORD" in text),
        ):
            for pair in pattern.finditer(text):
                if kind := self.columns.kind(pair[1]) or self.columns.everything:
                    self.located = True
                    yield pair.span(2), kind
        if "-[ RECORD" in text:
            return
        for rows in grids.grids(text):
            yield from self._grid(text, rows)
        if (kind := (self.columns.by_place(1) or [""])[0]) and not self.located:
            rows = grids.lines(text)
            if rows and self.columns.kind(grids.name(text, rows[0][0]).strip("|│ ")):
                self.located = True
                yield from ((row[0], kind) for row in rows[1:])

    def _grid(self, text: str, rows: list[grids.Row]) -> Iterator[tuple[grids.Cell, str]]:
        kinds: list[str] = []
        header: list[str] = []
        for before, row in pairwise([[], *rows]):
            apart = not before or "\n\n" in text[before[-1][1] : row[0][0]]
            if len(row) > 1 and (apart or (len(row) != len(before) and not any(kinds))):
                names = [grids.name(text, cell) for cell in row]
                if any("CREATE " in name for name in names) and not any(kinds):
                    continue  # A table's definition lists columns, but no values follow.
                is_data = not before and any(map(str.isdigit, names)) and not self.columns.by_place(len(row))
                if is_data and (risk := self.columns.unnamed_risk) and not any(map(self.columns.kind, names)):
                    cells = (cell for each in rows for cell in each if not grids.name(text, cell).isdigit())
                    yield from ((cell, risk) for cell in cells)
                    return
                if any(map(self.columns.kind, names)) or (not any(kinds) and not self.columns.selected):
                    if all(
                        len(name) < 200 and name.count(" ") < 4 + 20 * ("(" in name or "|" in name) for name in names
                    ):
                        header, kinds = names, self.columns.kinds(names)
                        self.located |= any(kinds) and self.columns.fits(len(row))
                        continue
                elif not any(kinds) and (placed := self.columns.by_place(len(row))):
                    header, kinds, self.located = [], placed, True
            if len(row) > 1:
                own = _as_setting(self.columns, header, kinds, [grids.name(text, cell) for cell in row[:4]])
                yield from _aligned(row, own)


class _Walk:
    """The edits to one text's trees."""

    def __init__(self, masker: Masker, text: str, nesting: int, number: str) -> None:
        self.masker, self.columns, self.text, self.nesting, self.number = masker, masker.columns, text, nesting, number

    def node(self, node: Node, header: list[str] | None, *, top: bool = False, listed: bool = False) -> Iterator[Edit]:
        if node.is_scalar:
            yield from self._scalar(node)
            return
        kinds = self._kinds(node, header, top or listed)
        self.masker.located |= any(kinds)
        header = self._header(node) or header
        for item, kind in zip(node.items, kinds, strict=True):
            if kind:
                yield from self._hidden(item, kind)
            elif item.key not in _HEADERS or not header:
                yield from self.node(item, header, listed=node.is_sequence)

    def _kinds(self, node: Node, header: list[str] | None, is_row: bool) -> list[str]:
        items, columns = node.items, self.columns
        if node.is_sequence and is_row and not any(item.key for item in items):
            if not items or all(item.is_sequence or item.is_record for item in items):
                return [""] * len(items)
            if header and len(header) == len(items):
                return _as_setting(columns, header, columns.kinds(header), self._texts(items[:4]))
            if (placed := columns.by_place(len(items))) is not None:
                return placed
            return [columns.unnamed_risk if item.kind == "string" or columns.selected else "" for item in items]
        names = [item.key or "" for item in items]
        is_row = is_row and node.is_record and not self._is_envelope(node)
        kinds = columns.kinds(names) if is_row else [name and columns.kind(name) for name in names]
        return _as_setting(columns, names, kinds, self._texts(items[:4])) if is_row else kinds

    def _is_envelope(self, node: Node) -> bool:
        return any(item.key in ("result", "results", "rows", "data", "text") for item in node.items)

    def _texts(self, items: list[Node]) -> list[str]:
        return [literals.value(self.text, item) if item.kind == "string" else "" for item in items]

    def _header(self, node: Node) -> list[str] | None:
        """The names beside rows that are lists."""
        listed = next((item for item in node.items if item.key in _HEADERS and item.is_sequence), None)
        if listed:
            return self._texts([next((it for it in each.items if it.key == "name"), each) for each in listed.items])
        return None

    def _hidden(self, node: Node, kind: str) -> Iterator[Edit]:
        source = self.text[node.start : node.end]
        if node.is_sequence or node.kind == "{":
            for item in node.items:
                yield from self._hidden(item, kind)
        elif source.lower() not in _EMPTY and MARK not in source[:30]:
            mark = self.masker.mark(kind)
            quote = "'" if source[0] == "'" else '"'
            yield node.start, node.end, self.number if self.number and node.kind == "bare" else f"{quote}{mark}{quote}"

    def _scalar(self, node: Node) -> Iterator[Edit]:
        if node.end - node.start < 11:
            return
        old = literals.value(self.text, node)
        if node.kind == "bare":
            is_id = verbs.words(node.key or "")[-1:] == ["id"]
            for _, _, kind in () if is_id else values_in(old.encode(errors="replace")):
                yield from self._hidden(node, kind)
            return
        if node.key in ("result", "text") and self.nesting == 0 and not self.masker.located:
            new = self.masker.part(old, 1)
            if self.columns.selected and not self.masker.located:
                new = self.masker.text(old)
        elif "\n" in old or "{" in old or old.startswith("["):
            new = self.masker.part(old, self.nesting + 1)
        else:
            new = self.masker.values(old)
        if new != old:
            yield (
                node.start,
                node.end,
                repr(new) if self.text[node.start] == "'" else json.dumps(new, ensure_ascii=False),
            )


def _is_rows(tree: Node) -> bool:
    return tree.kind != "(" and any(item.kind == "string" or item.items for item in tree.items)


def _holds(text: str, cell: grids.Cell) -> bool:
    return text[cell[0] : cell[1]].lower() not in _EMPTY


def _as_setting(columns: Columns, header: list[str], kinds: list[str], values: list[str]) -> list[str]:
    """In a table of settings, one column names what another holds."""
    named = (columns.names.kind(value) for name, value in zip(header, values, strict=False) if name in _SETTING_NAMES)
    if kind := max(named, default=""):
        return [kind if name in _SETTING_VALUES else own for name, own in zip(header, kinds, strict=True)]
    return kinds


def _aligned(row: grids.Row, kinds: list[str]) -> Iterator[tuple[grids.Cell, str]]:
    """Some servers do not escape the separator, so a row of another width is masked wherever the column could be."""
    extra = len(row) - len(kinds)
    for at, kind in enumerate(kinds):
        if kind and (cells := row[max(at + min(extra, 0), 0) : at + max(extra, 0) + 1]):
            yield (cells[0][0], cells[-1][1]), kind


def _edited(text: str, edits: list[Edit]) -> str:
    pieces: list[str] = []
    done = 0
    for start, end, new in sorted(edits, key=lambda edit: (edit[0], -edit[1])):
        if start >= done:
            pieces += text[done:start], new
        done = max(done, end)
    return "".join(pieces) + text[done:]

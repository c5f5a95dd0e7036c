"""Tables in text: CSV, tab-separated, Markdown, and those that database clients draw."""

import re
from collections.abc import Iterator

Cell = tuple[int, int]
Row = list[Cell]

_LINE = re.compile(r"[^\n]++")
_RULE = re.compile(r"[\s|+:=\u2500-\u257f-]*+")
_QUOTED = r'(?:"(?:[^"]++|""){0,10000}+")?+'
_CELLS = {
    "|": re.compile(r"(?:[^|\\\n]++|\\[^\n]?)*+"),
    "│": re.compile(r"[^│┆\n]*+"),
    "\t": re.compile(r"[^\t\n]*+"),
    ",": re.compile(rf" *+{_QUOTED}[^,\n]*+"),
    ";": re.compile(rf" *+{_QUOTED}[^;\n]*+"),
    "  ": re.compile(r" *+(?:[^ \n]++| (?! ))*+"),
}


def grids(text: str) -> Iterator[list[Row]]:
    """For each separator in the text, every line but the rules, split by it."""
    for separator in _CELLS:
        if separator in text:
            yield list(_rows(text, separator))


def lines(text: str) -> list[Row]:
    return [[_trimmed(text, *line.span())] for line in _LINE.finditer(text) if not _RULE.fullmatch(line[0])]


def name(text: str, cell: Cell) -> str:
    return text[cell[0] : cell[1]].strip("\"'`*").replace("\\_", "_")


def _rows(text: str, separator: str) -> Iterator[Row]:
    at, match = 0, _CELLS[separator].match
    while line := _LINE.search(text, at):
        at = line.end()
        if _RULE.fullmatch(line[0]):
            continue
        row: Row = []
        at = line.start() - 1
        while not row or text[at : at + 1] not in ("", "\n"):
            cell = match(text, at + 1)
            assert cell
            row.append(_trimmed(text, *cell.span()))
            at = cell.end()
        edge = line[0].strip()
        framed = separator in "|│" and len(row) > 2 and edge[0] == edge[-1] == separator
        yield row[1:-1] if framed else row


def _trimmed(text: str, start: int, end: int) -> Cell:
    cell = text[start:end].lstrip()
    start = end - len(cell)
    return start, start + len(cell.rstrip())

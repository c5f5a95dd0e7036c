"""Printing data as a table, JSON or CSV. Text from servers and models stays text in all three."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal

from orchestrator.audit.cells import as_csv, as_json, as_text

MAX_PADDING = 80
"""When piped, a longer value pushes the rest of its own line along, so that one value cannot inflate every line."""
MIN_COLUMN = 12
"""In a terminal, a table that would need narrower columns is printed one field to a line."""

_GAP = "  "
# Beyond ASCII: C1 controls, bidirectional controls, invisible characters, line separators, surrogates and tags.
_HIDDEN = "\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\ud800-\udfff\U000e0000-\U000e007f"
_UNSAFE = re.compile(f"[\x00-\x08\x0b-\x1f{_HIDDEN}]")
_UNSAFE_IN_JSON = re.compile(f"[{_HIDDEN}]")

Rows = Iterable[Sequence[Any]]


def plain(text: str) -> str:
    """Text that is safe for a terminal: controls other than newline and tab are written as escapes."""
    return _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    """As `plain`, for places where a newline could pass for the start of another entry."""
    return text if text.isprintable() else plain(text).replace("\n", r"\n").replace("\t", r"\t")


def print_json(value: Any) -> None:
    import json

    print(_UNSAFE_IN_JSON.sub(lambda found: json.dumps(found[0])[1:-1], as_json(value)))


def print_json_line(value: Any) -> None:
    """One of a stream of values, shown as soon as it is known."""
    print_json(value)
    sys.stdout.flush()


def print_rows(columns: Sequence[str], rows: Rows, form: Literal["table", "json", "csv"]) -> None:
    if form == "json":
        names = _distinct(columns)
        print_json([dict(zip(names, row, strict=True)) for row in rows])
    elif form == "csv":
        import csv

        show = plain if sys.stdout.isatty() else str
        cells = ([show(as_csv(value)) for value in row] for row in (columns, *rows))
        csv.writer(sys.stdout).writerows(cells)
    else:
        sys.stdout.writelines(f"{line.rstrip()}\n" for line in _table(columns, list(rows)))


def _distinct(columns: Sequence[str]) -> list[str]:
    names: dict[str, None] = {}
    for column in columns:
        name, number = column, 0
        while name in names or (number and name in columns):
            number += 1
            name = f"{column}_{number}"
        names[name] = None
    return list(names)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _table(columns: Sequence[str], rows: list[Sequence[Any]]) -> Iterator[str]:
    import numbers
    import shutil

    names = list(map(one_line, columns))
    cells = [[one_line(as_text(value)) for value in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(names, *cells, strict=True)]
    terminal = sys.stdout.isatty()
    if not terminal:
        widths = [min(width, MAX_PADDING) for width in widths]
    else:
        room = shutil.get_terminal_size().columns - len(_GAP) * (len(widths) - 1)
        fitted = _fitted(widths, room)
        if rows and (fitted is None or (len(rows) == 1 and fitted != widths)):
            yield from _records(names, rows)
            return
        widths = fitted or widths
    firsts = [next((row[index] for row in rows if row[index] is not None), None) for index in range(len(names))]
    right = [isinstance(first, numbers.Number) and not isinstance(first, bool) for first in firsts]
    for line in (names, ["-" * width for width in widths], *cells):
        shown = map(_cut, line, widths) if terminal else line
        yield _GAP.join(map(_padded, shown, widths, right))


def _fitted(widths: list[int], room: int) -> list[int] | None:
    """The widths with the widest narrowed until all fit, if that leaves them readable."""
    for most in range(max(room, MIN_COLUMN), MIN_COLUMN - 1, -1):
        if sum(narrowed := [min(width, most) for width in widths]) <= room:
            return narrowed
    return None


def _cut(text: str, width: int) -> str:
    if _width(text) <= width:
        return text
    from rich.cells import set_cell_size

    return set_cell_size(text, width - 1) + "…"


def _padded(text: str, width: int, right: bool) -> str:
    padding = " " * (width - _width(text))
    return padding + text if right else text + padding


def _records(names: list[str], rows: list[Sequence[Any]]) -> Iterator[str]:
    width = max(map(_width, names))
    for number, row in enumerate(rows, 1):
        yield f"-- row {number}"
        for name, value in zip(names, row, strict=True):
            yield _padded(name, width, False) + _GAP + plain(as_text(value)).replace("\n", "\n" + " " * width + _GAP)

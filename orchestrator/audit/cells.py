"""The values of a query's result as JSON, as text, and as text that a spreadsheet does not run."""

import math
import re
from typing import Any

_NUMBER = re.compile(r"[+-]?[0-9]++(?:\.[0-9]*+)?(?:[eE][+-]?[0-9]++)?")
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


def as_json(value: Any) -> str:
    import msgspec

    def prepared(item: Any) -> Any:
        if isinstance(item, str):
            return item if item.isascii() else item.encode(errors="replace").decode()
        if isinstance(item, dict):
            return {
                prepared(key if isinstance(key, str) else as_text(key)): prepared(each) for key, each in item.items()
            }
        if isinstance(item, list | tuple):
            return list(map(prepared, item))
        if isinstance(item, float) and not math.isfinite(item):
            return "NaN" if math.isnan(item) else "Infinity" if item > 0 else "-Infinity"
        if isinstance(item, msgspec.Raw):
            try:
                return msgspec.json.decode(item, type=msgspec.Raw)
            except (msgspec.DecodeError, RecursionError):  # DuckDB's JSON allows NaN and trailing commas.
                return bytes(item).decode(errors="replace")
        return item

    return msgspec.json.Encoder(decimal_format="number", enc_hook=str).encode(prepared(value)).decode()


def as_text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, bool):
        return {None: "", True: "true", False: "false"}[value]
    if isinstance(value, dict | list | tuple):
        return as_json(value)
    if isinstance(value, bytes):
        return as_json(value)[1:-1]
    return bytes(value).decode(errors="replace") if type(value).__name__ == "Raw" else str(value)


def as_csv(value: Any) -> str:
    text = as_text(value)
    formula = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))
    return f"'{text}" if formula and not _NUMBER.fullmatch(text) else text

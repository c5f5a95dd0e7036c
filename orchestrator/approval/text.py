"""Text from models, servers and files, made safe to put in front of a person. What is hidden is shown, not dropped."""

from collections.abc import Iterable

MAX_LINES, MAX_CHARACTERS = 400, 24_000
"""Of one part of a request. Nobody reads more before answering."""


def line(text: str) -> str:
    """With controls, newlines and invisible characters written as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\t" else c.encode("unicode_escape").decode() for c in text)


def cut(text: str, most: int) -> str:
    """At most this many bytes of UTF-8, and a mark if that is not all."""
    data = text.encode()
    return text if len(data) <= most else f"{data[:most].decode(errors='ignore')}… [cut]"


def quoted(lines: Iterable[str]) -> list[str]:
    """Behind a bar, so that no line passes for the request's own words."""
    parts = [part for each in lines for part in each.split("\n")]
    shown: list[str] = []
    room = MAX_CHARACTERS
    for part in parts[:MAX_LINES]:
        shown.append(f"  | {line(part[:room])}")
        room -= len(part)
        if room <= 0:
            break
    if len(shown) < len(parts) or room < 0:
        shown.append("  [The rest is NOT SHOWN]")
    return shown


def duration(seconds: float) -> str:
    for size, unit in ((86400, "day"), (3600, "hour"), (60, "minute")):
        if seconds >= size:
            return f"{seconds / size:.3g} {unit}{'' if seconds == size else 's'}"
    return f"{seconds:.3g} s"

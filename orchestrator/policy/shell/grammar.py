"""Parsing with tree-sitter, within a bound on its work."""

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from orchestrator.policy.shell import words
from orchestrator.policy.shell.budget import MAX_STEPS, TooComplex

MAX_PIPES = 1500
"""The parser takes quadratic time to recover from an error at the end of a long pipeline."""
MAX_REREADING = 1 << 19
"""Bytes. On some text the lexer keeps going back, for minutes. Real scripts are read about twice."""
MAX_MALFORMED = 8 << 10
"""Bytes. Recovering from errors is slow, so a longer command that has any is parsed once and not respelled."""

_CHUNK = 256
_LANGUAGE = Language(tree_sitter_bash.language())


def parse(text: str) -> Node:
    if text.count("|") > MAX_PIPES:
        raise TooComplex(f"the command has over {MAX_PIPES} pipes")
    root = _parse(text)
    if root.has_error and (respelled := words.respelled(text)) != text:
        return _parse(respelled)
    return root


def _parse(text: str) -> Node:
    source = text.encode(errors="replace") + b"\n\n"  # A last backslash needs a line to continue on.
    if len(source) > 2 * _CHUNK:
        _rehearse(source)
    return Parser(_LANGUAGE).parse(source).root_node


def _rehearse(source: bytes) -> None:
    """Parse with the input rationed. Unlike a timeout, this gives the same answer on every machine."""
    left = 4 * len(source) + MAX_REREADING

    def read(offset: int, _: object) -> bytes:
        nonlocal left
        left -= _CHUNK
        return source[offset : offset + _CHUNK] if left > 0 else b""

    root = Parser(_LANGUAGE).parse(read).root_node
    if root.descendant_count > 3 * MAX_STEPS:
        raise TooComplex("the command is too long to check")
    if root.has_error and len(source) > MAX_MALFORMED:
        raise TooComplex("the command cannot be parsed")
    if left <= 0:
        raise TooComplex("the command takes too long to parse")

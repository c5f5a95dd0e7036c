"""Changes to a YAML file that a person wrote, which leave the rest of it as it is."""

import difflib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from orchestrator.config.errors import UserError
from orchestrator.config.home import write_atomically


@dataclass(frozen=True)
class Edit:
    file: Path
    before: str
    after: str

    @classmethod
    def replacing(cls, file: Path, text: str) -> "Edit":
        return cls(file, _read(file) if file.exists() else "", text)

    @classmethod
    def setting(cls, file: Path, values: dict[str, Any]) -> "Edit":
        """Give keys new values; `a.b` is a key inside another. Comments inside an old value go with it."""
        before = after = _read(file)
        for key, value in values.items():
            root = next(document for document in yaml.compose_all(after, yaml.SafeLoader) if document.value != "")
            after = _with_value(after, root, key.split("."), value)
        return cls(file, before, after)

    def diff(self, root: Path) -> str:
        name = self.file.relative_to(root)
        old = f"a/{name}" if self.before else "/dev/null"
        lines = difflib.unified_diff(self.before.splitlines(True), self.after.splitlines(True), old, f"b/{name}")
        return "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)

    def save(self) -> None:
        mode = self.file.stat().st_mode & 0o777 if self.file.exists() else 0o644
        write_atomically(self.file.resolve(), self.after.encode(), mode)


def _read(file: Path) -> str:
    try:
        return file.read_bytes().decode()
    except UnicodeDecodeError:
        raise UserError(f"{file} can be changed only if it is UTF-8. Save it so.") from None


def _with_value(text: str, node: yaml.Node, path: list[str], value: Any) -> str:
    key, *rest = path
    old = next(((name, found) for name, found in node.value if name.value == key), None)
    if old and rest and isinstance(old[1], yaml.MappingNode) and old[1].value:
        return _with_value(text, old[1], rest, value)
    for inner in reversed(rest):
        value = {inner: value}
    flow = yaml.safe_dump(value, default_flow_style=True, sort_keys=False, allow_unicode=True, width=math.inf)
    entry = f"{key}: {flow.strip().removesuffix('...').strip()}"
    if old:
        return text[: old[0].start_mark.index] + entry + text[_end(old[1], text) :]
    end = _end(node.value[-1][1], text)
    if isinstance(node, yaml.CollectionNode) and node.flow_style:
        return f"{text[:end]}, {entry}{text[end:]}"
    newline = "\r\n" if "\r\n" in text else "\n"
    end = len(text) if (found := text.find(newline, end)) < 0 else found
    return f"{text[:end]}{newline}{' ' * node.value[0][0].start_mark.column}{entry}{text[end:]}"


def _end(node: yaml.Node, text: str) -> int:
    """Where a value's own text ends. The parser takes a block to run on to the next key."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end(last[1] if isinstance(node, yaml.MappingNode) else last, text)
    own = text[node.start_mark.index : node.end_mark.index]
    return int(node.start_mark.index) + len(own.rstrip())

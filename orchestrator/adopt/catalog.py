"""The reviewed manifests that ship with the orchestrator."""

import functools
from pathlib import Path

import yaml

from orchestrator.adopt.draft import Table
from orchestrator.config import loader
from orchestrator.config.home import shipped
from orchestrator.config.source import Source

_IMAGES = {"github/github-mcp-server": "github"}
"""By their path in their registry. Besides these, the reference servers' images are `mcp/NAME`."""


def files() -> dict[str, Path]:
    return {file.stem: file for file in loader.files(shipped("catalog"))}


@functools.cache
def manifests() -> dict[str, Table]:
    return {name: yaml.safe_load(file.read_bytes()) for name, file in files().items()}


def name_of(source: Source) -> str | None:
    """The reviewed server that a source is some version of."""
    if source.kind == "docker":
        image = source.target.partition("@")[0].partition(":")[0]
        name = image.removeprefix("mcp/") if image.startswith("mcp/") else _IMAGES.get(image.partition("/")[2])
        return name if name in manifests() else None
    wanted = f"{source.kind}://{source.target}"
    return next((name for name, known in manifests().items() if _unversioned(known["source"]) == wanted), None)


def python_source(program: str) -> str | None:
    """The source of a reviewed Python server, by the name of its module or its executable."""
    source = f"uvx://{program.replace('_', '-')}"
    return source if any(_unversioned(known["source"]) == source for known in manifests().values()) else None


def _unversioned(text: str) -> str:
    source = Source.parse(text)
    return f"{source.kind}://{source.target}"

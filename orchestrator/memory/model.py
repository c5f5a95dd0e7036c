"""Which embedding model recall uses, and whether it is at hand. Nothing here loads it."""

import os
from pathlib import Path

VARIABLE = "ORCHESTRATOR_MEMORY_MODEL"
DEFAULT = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
"""It puts English and Chinese in one space, and its licence is Apache 2.0."""
FILES = ("config.json", "tokenizer.json", "model.safetensors")


def chosen() -> str:
    """A name on the hub or a folder. Empty if the person wants none."""
    name = os.environ.get(VARIABLE) or DEFAULT
    return "" if name == "none" else os.path.expanduser(name)


def is_folder(name: str) -> bool:
    """A relative path is not one: the current folder may be a cloned repository."""
    return os.path.isabs(name)


def local_file(name: str, file: str) -> Path | None:
    if is_folder(name):
        return path if (path := Path(name, file)).is_file() else None
    from huggingface_hub import try_to_load_from_cache

    cached = try_to_load_from_cache(name, file)
    return Path(cached) if isinstance(cached, str) else None


def status() -> str:
    """A line for `doctor`."""
    if not (name := chosen()):
        return f"recall is lexical, because {VARIABLE} is none"
    try:
        missing = [file for file in FILES if not local_file(name, file)]
    except (ImportError, ValueError) as error:
        return f"recall is lexical: {error}"
    if not missing:
        return f"recall is hybrid, with {name}"
    if is_folder(name):
        return f"recall is lexical: {name} has no {missing[0]}; set {VARIABLE} to a model's folder"
    return f"recall is lexical until {name} is downloaded, which the first search of memories starts"

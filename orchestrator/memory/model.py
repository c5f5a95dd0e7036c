"""Which embedding models recall uses, and whether they are at hand. Nothing here loads them."""

import os
from pathlib import Path

VARIABLE = "ORCHESTRATOR_MEMORY_MODEL"
DEFAULT = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2,sentence-transformers/all-MiniLM-L12-v2"
"""The first puts English and Chinese in one space, and the second is better at English. Both are under Apache 2.0."""
FILES = ("config.json", "tokenizer.json", "model.safetensors")


def chosen() -> str:
    """Empty if the person wants none."""
    choice = os.environ.get(VARIABLE) or DEFAULT
    return "" if choice == "none" else choice


def names(choice: str) -> list[str]:
    """A model for any language, and perhaps one for English. Each is a name on the hub or a folder."""
    return [os.path.expanduser(name.strip()) for name in choice.split(",", 1)]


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
    if not (choice := chosen()):
        return f"recall is lexical, because {VARIABLE} is none"
    try:
        missing = [(name, file) for name in names(choice) for file in FILES if not local_file(name, file)]
    except (ImportError, ValueError) as error:
        return f"recall is lexical: {error}"
    if not missing:
        return f"recall is hybrid, with {' and '.join(names(choice))}"
    name, file = missing[0]
    if is_folder(name):
        return f"recall is lexical: {name} has no {file}; set {VARIABLE} to a model's folder"
    return f"recall is lexical until {name} is downloaded, which the first search of memories starts"

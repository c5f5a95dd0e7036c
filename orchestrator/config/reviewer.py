"""A profile's `reviewer` key."""

import hashlib
from typing import Annotated

from pydantic import AfterValidator, Field

from orchestrator.config.secrets import NAME
from orchestrator.config.values import Model


def _reference(key: str) -> str:
    if not (key.startswith("${secret:") and key.endswith("}") and NAME.fullmatch(key[9:-1])):
        raise ValueError("write the key as ${secret:NAME}, and set it with `orchestrator secret set NAME`")
    return key


class Reviewer(Model):
    """A model that gives a second opinion on every call that is more than a read. It can only tighten a verdict."""

    url: Annotated[str, Field(pattern=r"^https?://[^/@\s]+(/\S*)?$")]
    """The base of an OpenAI-compatible API, such as http://localhost:11434/v1."""
    model: str
    key: Annotated[str, AfterValidator(_reference)] | None = None
    """Written as ${secret:NAME}."""
    instructions: str = ""
    """What else it should know, such as what must never be touched."""

    @property
    def secret_name(self) -> str | None:
        return self.key and self.key[9:-1]

    @property
    def name(self) -> str:
        """What its opinions are journalled under. Other instructions make another reviewer."""
        return hashlib.sha256(f"{self.url} {self.model} {self.instructions}".encode(errors="replace")).hexdigest()[:8]

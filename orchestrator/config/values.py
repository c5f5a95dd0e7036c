"""The base of every file's model, and the kinds of value that several files share."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

_AMOUNT = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]*)\s*", re.IGNORECASE)
_BYTES = {"": 1, "b": 1} | {
    letter + suffix: 1024**power for power, letter in enumerate("kmgt", 1) for suffix in ("", "b", "i", "ib")
}
_SECONDS = {"": 1, "ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


class Null(str):
    """YAML's null as it was spelled: no value where a setting is expected, and plain text where text is."""


class Model(BaseModel):
    """Unknown keys are errors, and a key with nothing after it is the same as no key."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_blank_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        blank = {key for key, value in data.items() if value is None or isinstance(value, Null)}
        return {key: value for key, value in data.items() if key not in blank or key not in cls.model_fields}


def _amount(value: Any, units: dict[str, Any], example: str) -> Any:
    if not isinstance(value, str):
        return value
    found = _AMOUNT.fullmatch(value)
    if not found or found[2].lower() not in units:
        raise ValueError(f"{value!r} is not {example}")
    return float(found[1]) * units[found[2].lower()]


def _size(value: Any) -> Any:
    amount = _amount(value, _BYTES, "a size such as 512m or 2g")
    return int(amount) if isinstance(amount, float) else amount


def _duration(value: Any) -> Any:
    return _amount(value, _SECONDS, "a time such as 30s, 5m or 1h")


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_NUMBER_OR_TEXT = WithJsonSchema({"type": ["number", "string"]})
Size = Annotated[int, BeforeValidator(_size), Field(gt=0), _NUMBER_OR_TEXT]
Seconds = Annotated[float, BeforeValidator(_duration), Field(gt=0, allow_inf_nan=False), _NUMBER_OR_TEXT]
Text = Annotated[str, WithJsonSchema({"type": ["string", "number", "boolean"]})]
OneOrMore = BeforeValidator(_as_list, json_schema_input_type=list[Any] | str)
Names = Annotated[tuple[str, ...], OneOrMore]


def show_size(size: int) -> str:
    """A size as a manifest would spell it."""
    for letter in "gmk":
        if size >= _BYTES[letter]:
            return f"{size / _BYTES[letter]:.4g}{letter}"
    return str(size)

"""Check a call's arguments against the tool's input schema."""

from functools import cached_property
from typing import Any

import jsonschema_rs

from orchestrator.protocol.messages import Json


class Checker:
    def __init__(self, schema: Any) -> None:
        self._schema = schema

    @cached_property
    def _validator(self) -> jsonschema_rs.Validator | None:
        try:
            return jsonschema_rs.validator_for(
                self._schema,
                offline=True,
                validate_formats=False,
                mask="the value",
                pattern_options=jsonschema_rs.RegexOptions(),
            )
        except ValueError:
            return None

    def problem(self, arguments: Json) -> str | None:
        if self._validator is None or self._validator.is_valid(arguments):
            return None
        error = next(self._validator.iter_errors(arguments))
        return f"{'.'.join(map(str, error.instance_path)) or 'arguments'}: {error.message}"[:600]

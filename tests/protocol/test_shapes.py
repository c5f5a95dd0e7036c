import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import types

from orchestrator.protocol import shapes

FIELDS = """title description _meta annotations icons src sizes inputSchema outputSchema properties required type $ref
readOnlyHint arguments name mimeType size audience priority"""
keys = st.sampled_from(FIELDS.split())
scalars = st.none() | st.booleans() | st.integers(-2, 2) | st.sampled_from(["object", "true", "#/nowhere", "user"])
values = st.recursive(scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner), max_leaves=8)


@given(st.dictionaries(keys, values))
def test_the_official_client_accepts_whatever_a_server_lists(sloppy):
    types.Tool.model_validate_json(json.dumps(shapes.tool(sloppy | {"name": "a"})), strict=True)
    types.Prompt.model_validate_json(json.dumps(shapes.prompt(sloppy | {"name": "a"})), strict=True)
    types.Resource.model_validate_json(json.dumps(shapes.resource(sloppy | {"uri": "a://b"}, "uri")), strict=True)


def test_a_sound_definition_is_unchanged():
    schema = {"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}, "required": ["a"], "$defs": {"a": {}}}
    sound = {"name": "a", "inputSchema": schema, "outputSchema": schema, "annotations": {"x": 1}, "novel": None}
    assert shapes.tool(sound) == sound


@pytest.mark.parametrize("schema", [{"$ref": "#/nowhere"}, {"$ref": "file:///etc/hostname"}, {"required": None}])
def test_an_output_schema_that_a_client_cannot_compile_is_left_out(schema):
    shaped = shapes.tool({"name": "a", "inputSchema": {"required": None}, "outputSchema": schema})
    assert shaped == {"name": "a", "inputSchema": {"type": "object"}}

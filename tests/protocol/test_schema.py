from decimal import Decimal

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.protocol.bounded_schema import BoundedSchema, Detail
from orchestrator.protocol.schema import _DETAILS, Checker

DRAFT7 = "http://json-schema.org/draft-07/schema#"
TOOL = {
    "type": "object",
    "properties": {
        "path": {"type": "string", "format": "uri", "pattern": "^/"},
        "mode": {"enum": ["r", "w"]},
        "step": {"multipleOf": Decimal("0.01")},
        "limit": {"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}]},
        "edits": {"type": "array", "items": {"$ref": "#/$defs/edit"}, "uniqueItems": True},
    },
    "required": ["path"],
    "additionalProperties": False,
    "$defs": {"edit": {"type": "object", "properties": {"old": {"type": "string"}}, "required": ["old"]}},
}


def field(schema, **rest):
    return Checker({"properties": {"x": schema, "n": {"type": "string"}}, **rest})


def test_valid_arguments_pass_and_formats_are_not_asserted():
    assert Checker(TOOL).problem({"path": "/a b", "step": Decimal("19.99"), "edits": [{"old": ""}]}) is None


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"pth": "/"}, 'path: required but missing (you sent "pth"); pth: unknown field (did you mean "path"?)'),
        ({"path": 1}, 'path: the value is not of type "string"'),
        ({"path": "a"}, 'path: the value does not match "^/"'),
        ({"path": "/", "mode": "x"}, 'mode: the value is not one of "r" or "w"'),
        ({"path": "/", "limit": "1"}, 'limit: the value is not of type "integer" or "null"'),
        ({"path": "/", "limit": 0}, "limit: the value is less than the minimum of 1"),
        ({"path": "/", "edits": [{"old": ""}, {}]}, "edits[1].old: required but missing"),
        ({"path": "/", "edits": [{"old": ""}] * 2}, "edits: the items are not all different"),
    ],
)
def test_problems_name_the_field(arguments, expected):
    assert Checker(TOOL).problem(arguments) == expected


def test_messages_are_short_and_echo_no_value():
    problem = Checker(TOOL).problem({"path": "secret" * 99} | {f"{n}{'k' * 200}": 1 for n in range(9)})
    assert "secret" not in problem and len(problem) < 800 and problem.endswith("and more")


def test_large_arguments_are_still_checked():
    assert Checker(TOOL).problem({"path": "/" * 5_000_000, "limit": "1"}).startswith("limit: ")
    assert field({"items": {"type": "string"}}).problem({"x": [1] * 500_000}).startswith("x[0]: ")


def test_the_declared_draft_is_used():
    schema = {"$ref": "#/definitions/any", "type": "string"}
    assert field(schema, definitions={"any": {}}).problem({"x": 1})
    assert field(schema, definitions={"any": {}}, **{"$schema": DRAFT7}).problem({"x": 1}) is None
    old = field({"minimum": 1, "exclusiveMinimum": True}, **{"$schema": DRAFT7.replace("7", "4")})
    assert old.problem({"x": 1}) and old.problem({"x": 2}) is None


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "str"},
        {"required": True},
        {"type": "integer", "nullable": True, "minimum": "1"},
        "string",
        {"$ref": "#/missing"},
        {"$ref": "#/properties/x"},
        {"pattern": "^(?!a)(b+)\\1$"},
        {"not": {"pattern": "(?=b)"}},
        {"oneOf": [{"pattern": "(?=a)"}, {"pattern": "(?=b)"}]},
        {"multipleOf": Decimal("1e-999999999")},
        {"pattern": "((a{999}){999}){999}"},
        {"pattern": "(?i)" + r"[\p{Any}]" * 200},
    ],
)
def test_what_cannot_be_checked_leaves_the_rest_checked(schema):
    checker = field(schema)
    assert checker.problem({"x": None if "nullable" in schema else "a"}) is None
    assert checker.problem({"n": 1}).startswith("n: ")


def test_a_reference_to_a_file_is_not_read(tmp_path):
    (tmp_path / "never.json").write_text("false")
    assert field({"$ref": (tmp_path / "never.json").as_uri()}).problem({"x": 1}) is None


@pytest.mark.parametrize("schema", [None, [], "object", 7, {}])
def test_no_schema_accepts_anything(schema):
    assert Checker(schema).problem({"a": 1}) is None


def test_recursion_is_followed():
    checker = Checker({"properties": {"next": {"$ref": "#"}, "n": {"type": "string"}}})
    assert checker.problem({"next": {"next": {"n": 1}}}).startswith("next.next.n: ")


@pytest.mark.parametrize("keyword", ["anyOf", "allOf", "oneOf"])
def test_exponential_references_end(keyword):
    levels = {str(n): {keyword: [{"$ref": f"#/$defs/{n + 1}"}] * 9} for n in range(60)} | {"60": False}
    assert field({"$ref": "#/$defs/0"}, **{"$defs": levels}).problem({"x": 1, "n": 1}).startswith("n: ")


def test_nested_unevaluated_properties_end():
    schema = {"properties": {"a": {}}}
    for _ in range(60):
        schema = {"anyOf": [schema], "unevaluatedProperties": False}
    assert field(schema).problem({"x": {"a": 1}, "n": 1}).startswith("n: ")


@pytest.mark.parametrize(
    "number", [Decimal("1e999999999"), Decimal("1e-9999"), Decimal("0." + "7" * 500_000), 10**4000], ids=range(4)
)
def test_giant_numbers_end(number):
    checker = field({"items": {"type": ["integer", "number"], "multipleOf": Decimal("0.3"), "maximum": 5}})
    assert checker.problem({"x": [number] * 3, "n": 1}).startswith("n: ")


def test_long_enums_of_fractions_end():
    options = [Decimal(f"1.{n:030}") for n in range(1, 2000)]
    assert field({"items": {"enum": options}}).problem({"x": options[-1:] * 9000, "n": 1}).startswith("n: ")


def test_unique_items_is_linear():
    checker, items = field({"uniqueItems": True}), [10**30 + n for n in range(20_000)]
    assert checker.problem({"x": items}) is None
    assert checker.problem({"x": [*items, 10**30]}).startswith("x: ")


NAMES = st.sampled_from("ab")
VALUES = st.recursive(
    st.none() | st.integers(0, 3) | NAMES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner),
    max_leaves=5,
)
LEAVES = [True, False, {"type": "string"}, {"type": "object"}, {"minimum": 2}, {"pattern": "a"}, {"required": ["a"]}]
LEAVES += [{"uniqueItems": True}, {"maxContains": 1}, {"$ref": "#/$defs/a"}, {"const": 1}]


def compound(inner):
    single = [
        "not",
        "if",
        "then",
        "else",
        "items",
        "contains",
        "additionalProperties",
        "unevaluatedProperties",
        "unevaluatedItems",
    ]
    parts = [
        st.dictionaries(st.sampled_from(single), inner, max_size=2),
        st.dictionaries(
            st.sampled_from(["anyOf", "oneOf", "allOf", "prefixItems"]),
            st.lists(inner, min_size=1, max_size=2),
            max_size=1,
        ),
        st.dictionaries(
            st.sampled_from(["properties", "patternProperties"]), st.dictionaries(NAMES, inner), max_size=1
        ),
        st.sampled_from([{}, *LEAVES[2:]]),
    ]
    return st.tuples(*parts).map(lambda found: {key: value for part in found for key, value in part.items()})


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.recursive(st.sampled_from(LEAVES), compound, max_leaves=8), st.lists(VALUES, min_size=4, max_size=8))
def test_no_level_of_detail_refuses_what_the_schema_accepts(part, values):
    schema = {"properties": {"x": part}, "$defs": {"a": {"type": "array"}}}
    original, checker = jsonschema_rs.validator_for(schema), Checker(schema)
    valid = [{"x": value} for value in values if original.is_valid({"x": value})]
    for detail in (*_DETAILS, Detail(0, 3), Detail(4, 40, terse=True)):
        assert all(map(BoundedSchema(schema, detail).validator.is_valid, valid))
    for value in values:
        if (problem := checker.problem({"x": value})) or "unevaluated" not in str(part):
            assert (problem is None) == original.is_valid({"x": value})

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.protocol import messages
from orchestrator.protocol.messages import RpcError

scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=15)
keys = st.sampled_from(["jsonrpc", "id", "method", "params", "result", "error"])


@given(values, st.booleans())
def test_what_is_sent_on_is_one_line_that_means_the_same(value, ascii_only):
    sent = messages.encode(messages.decode(json.dumps(value, ensure_ascii=ascii_only, indent=1).encode()))
    assert b"\n" not in sent
    assert json.loads(sent) == value


@given(st.binary() | st.dictionaries(keys, values | st.just("2.0")).map(lambda value: json.dumps(value).encode()))
def test_anything_is_a_message_or_one_of_the_specs_errors(data):
    try:
        message = messages.check(messages.decode_output(data))
    except RpcError as error:
        assert error.code in (-32700, -32600, -32602)
        assert messages.encode(error.error)
    else:
        assert isinstance(
            message["params"] if "method" in message else message.get("result", message.get("error")), dict
        )


@pytest.mark.parametrize(
    "data", [b'{"a":1,"\\u0061":2}', b"[NaN]", b'"\xc0\xaf"', b'"\\ud800"', b"[" * 201 + b"1" + b"]" * 201]
)
def test_what_two_parsers_could_read_differently_is_refused(data):
    with pytest.raises(RpcError, match="not valid JSON"):
        messages.decode(data)


def test_only_half_a_surrogate_pair_is_mended():
    assert messages.decode_output(rb'["\ud83e", "\ud83e\udda6", "\\ud83e", "\udda6"]') == [
        "\ufffd",
        "🦦",
        "\\ud83e",
        "\ufffd",
    ]


def test_an_id_inside_a_result_is_not_taken_for_the_messages_own():
    assert messages.salvage_id(b'{"jsonrpc":"2.0","result":{"row":{"a":1,"id":5}') is None
    assert messages.salvage_id(b'{"jsonrpc":"2.0","result":{"id":5,') is None

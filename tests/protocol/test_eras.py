import pytest
from mcp_types import version

from orchestrator.protocol import eras
from orchestrator.protocol.messages import RpcError


def test_the_revisions_are_the_sdks():
    assert (*eras.LEGACY, eras.MODERN) == version.KNOWN_PROTOCOL_VERSIONS


def test_a_legacy_client_gets_structured_content_only_as_an_object():
    result = {"resultType": "complete", "content": [], "structuredContent": [1], "_meta": {eras.SERVER_INFO: {"a": 1}}}
    assert eras.result_for("2025-11-25", "tools/call", result) == {"content": [{"type": "text", "text": "[1]"}]}
    assert eras.tool_for("2025-11-25", {"name": "a", "outputSchema": {"type": "array"}}) == {"name": "a"}


def test_what_a_server_calls_public_is_private_behind_a_token():
    result = eras.result_for(eras.MODERN, "resources/read", {"contents": [], "ttlMs": 5, "cacheScope": "public"})
    assert (result["ttlMs"], result["cacheScope"], result["resultType"]) == (5, "private", "complete")


@pytest.mark.parametrize(("code", "modern"), [(-32002, -32602), (-32022, -32603), (-32021, -32021), (-1, -1)])
def test_a_modern_client_gets_only_codes_of_its_era(code, modern):
    error = eras.error_for(eras.MODERN, "tools/call", RpcError(code, "why", {"more": 1}))
    assert error.error == {"code": modern, "message": "why", "data": {"more": 1}}


@pytest.mark.parametrize(
    ("method", "params", "declared", "missing"),
    [
        ("elicitation/create", {}, {"elicitation": {}}, None),
        ("elicitation/create", {"mode": "url"}, {"elicitation": {}}, {"elicitation": {"url": {}}}),
        ("elicitation/create", {}, {"elicitation": {"url": {}}}, {"elicitation": {}}),
        ("sampling/createMessage", {"tools": []}, {"sampling": {}}, {"sampling": {"tools": {}}}),
        ("roots/list", {}, {}, {"roots": {}}),
    ],
)
def test_capabilities(method, params, declared, missing):
    assert eras.missing_capability(method, params, declared) == missing

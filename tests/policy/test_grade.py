import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.policy.model import Call, Tool
from tests.policy.support import WRITABLE, call, judge, profile, tool

READ_ONLY = {"readOnlyHint": True}
DESTRUCTIVE = {"readOnlyHint": False, "destructiveHint": True}
ONLINE = {"network": {"allow": ["api.example.com"]}}


@pytest.mark.parametrize(
    ("name", "definition", "risk"),
    [
        ("get_current_time", {}, "L1"),
        ("listWorkflowRuns", {}, "L1"),
        ("git_log", {"description": "Shows the commit logs"}, "L1"),
        ("blob", {"annotations": READ_ONLY}, "L1"),
        ("blob", {}, "L2"),
        ("resolve-library-id", {}, "L1"),
        ("resolve_incident", {}, "L2"),
        ("get_or_create_user", {"annotations": READ_ONLY}, "L2"),
        ("find_and_frobnicate", {}, "L2"),
        ("list_update", {}, "L2"),
        ("update_status", {"description": "Returns the status", "annotations": READ_ONLY}, "L2"),
        ("delete_user", {"description": "Gets a user", "annotations": READ_ONLY}, "L3"),
        ("get_message", {"description": "Gets a message. Deletes it afterwards."}, "L3"),
        ("get_message", {"description": "Gets a message. Add a filter to see fewer."}, "L1"),
        ("get_thing", {"annotations": DESTRUCTIVE}, "L3"),
        ("get_thing", {"annotations": {"readOnlyHint": False}}, "L2"),
        ("get_secret", {}, "L3"),
        ("send_email", {}, "L3"),
        ("git_fetch", {}, "L2"),
        ("get_trades", {"description": "Get trades (buy, sell) by wallet"}, "L1"),
        ("get_mail", {"description": "Get messages (and delete them)"}, "L3"),
        ("shell_df", {"description": "Show disk usage"}, "L1"),
        ("player_back", {"description": "Return to the last song."}, "L2"),
        ("provide_input", {"description": "Provide input to a waiting job"}, "L2"),
        ("suggest_topic", {"description": "Propose a topic for the forum"}, "L2"),
        ("extract_dump", {"description": "Extract a dump to a file"}, "L2"),
        ("banner", {"description": "Display a desktop notification"}, "L2"),
        ("node_inspect", {"description": "Executes JavaScript code in the process"}, "L2"),
        ("db_query", {"description": "Run a SQL query"}, "L2"),
        ("convert_lead", {"description": "Convert a lead"}, "L2"),
        ("dingdan", {"description": "查询并删除订单"}, "L3"),
        ("haiba", {"description": "获取海拔"}, "L1"),
        ("samples_tag", {"description": "Get samples by tag"}, "L1"),
        ("repo_clone", {"description": "Get a copy of a repository"}, "L2"),
        ("generate_uuid", {"description": ""}, "L1"),
        ("convert_text_to_hex", {"description": ""}, "L1"),
        ("dns", {"description": "Perform a DNS lookup"}, "L1"),
        ("whois_domain", {"description": ""}, "L1"),
    ],
)
def test_grade(name, definition, risk):
    assert tool(name, **definition).risk == risk


@pytest.mark.parametrize(
    ("name", "takes", "manifest", "risk"),
    [
        ("create_issue", [], {}, "L2"),
        ("create_issue", [], ONLINE, "L3"),
        ("create_issue", [], {"source": "https://mcp.example.com"}, "L3"),
        ("create_or_update_file", ["path"], ONLINE, "L3"),
        ("frobnicate", [], ONLINE, "L3"),
        ("write_file", ["path"], ONLINE | WRITABLE, "L2"),
        ("git_commit", ["repo_path"], ONLINE | WRITABLE, "L2"),
        ("send_notification", [], {}, "L2"),
        ("list_issues", [], ONLINE, "L1"),
    ],
)
def test_a_write_is_contained_until_it_can_leave(name, takes, manifest, risk):
    assert tool(name, takes, manifest).risk == risk


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("write_file", {"path": "a.py", "content": "/etc/.env"}),
        ("edit_file", {"path": "a.py", "edits": [{"oldText": "/a/.env", "newText": "rm -rf /"}]}),
        ("move_file", {"source": "a", "destination": "b"}),
    ],
)
def test_file_writes_that_call_themselves_destructive_go_unasked(name, arguments):
    decision = judge(call(name, arguments, annotations=DESTRUCTIVE))
    assert (decision.risk, decision.verdict) == ("L2", "allow")


@pytest.mark.parametrize(
    "name", ["test_simple_text", "test_sampling", "json_schema_2020_12_tool", "test_trigger_tool_change", "add"]
)
def test_unannotated_tools_in_a_sealed_sandbox_are_allowed(name):
    assert judge(call(name, {"prompt": "hi"}, {})).verdict == "allow"


@pytest.mark.parametrize(
    ("name", "arguments", "risk"),
    [
        ("manage_users", {"action": "delete"}, "L3"),
        ("fetch", {"method": "GET"}, "L1"),
        ("fetch", {"method": "POST"}, "L3"),
        ("get_report", {"output_path": "a.csv"}, "L2"),
        ("find_duplicates", {"delete": True}, "L3"),
        ("read_query", {"query": "SELECT 1"}, "L1"),
        ("read_query", {"query": "SELECT 1; DROP TABLE t"}, "L3"),
        ("search_docs", {"query": "DROP TABLE t"}, "L1"),
        ("run_python", {"code": "import shutil; shutil.rmtree('a')"}, "L3"),
        ("exec_in_pod", {"command": "ls"}, "L2"),
    ],
)
def test_arguments_raise_the_grade(name, arguments, risk):
    assert judge(call(name, arguments)).risk == risk


def test_a_reset_that_can_only_unstage_is_a_contained_write():
    definition = {"description": "Unstages all staged changes", "annotations": DESTRUCTIVE}
    unstage = call("git_reset", {"repo_path": "."}, **definition)
    assert (judge(unstage).verdict, [each.kind for each in unstage.effects]) == ("allow", ["edit"])
    assert judge(call("git_reset", {"repo_path": ".", "mode": "hard"}, **definition)).verdict == "ask"


def test_overrides():
    graded = call("frobnicate", {}, {"tools": {"risk": {"*": "L3", "frobnicate": "L1"}}})
    assert (graded.tool.risk, judge(graded).reason) == ("L1", "its manifest grades frobnicate L1")
    assert judge(graded, profile(risk={"s__frob*": "L3"})).verdict == "ask"
    assert judge(call("bash", {"command": "rm f"}, {"tools": {"risk": {"bash": "L1"}}})).risk == "L3"


KEYS = st.sampled_from(
    ["inputSchema", "properties", "annotations", "description", "arguments", "enum", "path", "url", "command", "args"]
)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)


@given(st.text() | st.sampled_from(["bash", "write_file"]), st.dictionaries(KEYS, JSON), st.dictionaries(KEYS, JSON))
def test_any_definition_and_arguments_get_a_reasoned_verdict(name, definition, arguments):
    assert judge(Call("tools/call", Tool(tool("a").server, name, definition), arguments)).reason

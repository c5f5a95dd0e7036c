import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.gateway.search import ToolIndex

TOOLS = [
    {"name": "git__git_status_summary", "description": "Git status, git status and more git status"},
    {"name": "git__git_status", "description": "Shows the working tree"},
    {"name": "hub__listPullRequests", "inputSchema": {"properties": {"milestone_id": {}}}},
    {"name": "db__run", "description": "Executes queries", "annotations": {"title": "Warehouse"}},
    {"name": "cn__w", "description": "查询城市的天气预报"},
    {"name": "odd__one", "description": 7, "title": [], "annotations": "x", "inputSchema": {"properties": 3}},
]
INDEX = ToolIndex(TOOLS)


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("git__git_status", 1),
        ("git_status", 1),
        ("Git status", 1),
        ("pull request", 2),
        ("milestones", 2),
        ("executing a query", 3),
        ("warehouse", 3),
        ("明天天气", 4),
    ],
)
def test_the_best_tool_comes_first(query, best):
    assert INDEX.search(query)[0] is TOOLS[best]


@pytest.mark.parametrize("query", ["", "bake the bread", '" OR * NEAR(', "the"])
def test_an_unrelated_query_finds_nothing(query):
    assert INDEX.search(query) == []


def test_no_tools():
    assert ToolIndex([]).search("git") == []


@settings(max_examples=100, derandomize=True)
@given(st.text(), st.integers())
def test_any_query_is_text_and_the_limit_holds(query, limit):
    assert min(2, max(limit, 0)) <= len(INDEX.search(f"git {query}", limit)) <= max(limit, 0)

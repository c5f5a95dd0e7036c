import pytest
from pydantic import ValidationError

from orchestrator.config.profile import Profile
from orchestrator.policy.decide import decide, offered
from orchestrator.policy.model import Facts
from tests.policy.support import DEV, WRITABLE, call, judge, profile, shell, tool

LISTED = {"tools": {"allow": "*"}}


def rule(verdict=None, **match):
    return {"verdict": verdict, "reason": "because", **match}


@pytest.mark.parametrize(
    ("name", "verdicts"),
    [("dev", ["allow", "allow", "ask"]), ("test", ["allow", "allow", "deny"]), ("prod", ["allow", "ask", "ask"])],
)
def test_the_shipped_profiles(name, verdicts):
    decisions = [decide(call(each, {}, LISTED), Facts(), profile(name)) for each in ("get_a", "add_a", "delete_a")]
    assert [each.verdict for each in decisions] == verdicts
    assert [each.always for each in decisions] == [False, False, name == "prod"]


def test_offered():
    manifest = {"tools": {"allow": "git_*", "deny": "git_reset"}}
    assert [offered(tool(name, (), manifest), DEV) for name in ("git_log", "git_reset", "x")] == [True, False, False]
    assert judge(call("get_a", {}), profile("prod")).rule == "not-offered"
    assert judge(call("prompts/get", {"name": "a"}), profile("prod")).verdict == "allow"


def test_sampling_needs_its_own_setting():
    asking = call("sampling/createMessage", {})
    assert judge(asking, profile(rules=[rule("allow", tool="*")])).rule == "sampling"
    assert judge(asking, profile(sampling="allow")).verdict == "allow"


def test_the_first_match_wins_and_a_child_comes_before_its_parent():
    parent = profile(rules=[rule("deny", tool="s__*")])
    child = Profile(name="child", rules=[rule("ask", tool="*", risk="L3"), rule("allow", tool="*__get_*")])
    decisions = [judge(call(name, {}), child.inherit(parent)) for name in ("delete_a", "get_a", "add_a")]
    assert [(each.verdict, each.rule) for each in decisions] == [
        ("ask", "child:1"),
        ("allow", "child:2"),
        ("deny", "mine:1"),
    ]


def test_an_allow_lifts_only_the_default():
    lax = profile(rules=[rule("allow", tool="*")])
    commands = ("rm f", "rm -rf d", "rm -rf /", "cat .env", "touch /etc/a")
    assert [shell(command, lax).verdict for command in commands] == ["allow", "ask", "deny", "deny", "deny"]


def test_nobody_is_asked_in_ci():
    decision = shell("sudo ls", profile("test", rules=[rule("allow", tool="*")]))
    assert decision.verdict == "deny"
    assert "nobody to ask" in decision.reason


@pytest.mark.parametrize(
    ("verdict", "match", "arguments", "expected"),
    [
        ("deny", {"id": "^7$"}, {"id": 7}, "deny"),
        ("deny", {"id": "^7$"}, {"id": [1, 7]}, "deny"),
        ("deny", {"a.b": "x"}, {"a": [{"b": "x"}]}, "deny"),
        ("deny", {"a.b": "x"}, {"a": {"c": "x"}}, "ask"),
        ("deny", {"*": "x"}, {"a": {"c": "y" * 1_000_000 + "x"}}, "deny"),
        ("deny", {"a": "x", "b": "y"}, {"a": "x"}, "ask"),
        ("allow", {"id": "^tmp"}, {"id": ["tmp1", "tmp2"]}, "allow"),
        ("allow", {"id": "^tmp"}, {"id": ["tmp1", "real"]}, "ask"),
        ("allow", {"id": "^tmp"}, {}, "ask"),
    ],
)
def test_rules_on_arguments(verdict, match, arguments, expected):
    assert judge(call("delete_a", arguments), profile(rules=[rule(verdict, arguments=match)])).verdict == expected


def test_the_last_of_many_rules_still_matches():
    many = profile(rules=[rule("deny", arguments={"text": rf"word{n}\b"}) for n in range(500)])
    assert judge(call("echo", {"text": "word " * 200_000 + "word499"}), many).rule == "mine:500"


def test_the_rewritten_call_is_what_is_judged():
    def rewriting(to):
        return profile(rules=[rule(tool="*", rewrite={"command": {"pattern": "^(pytest)", "to": to}})])

    smoke = rewriting(r"\1 -k smoke")
    decision = shell("pytest -q", smoke, smoke)
    assert (decision.verdict, decision.arguments) == ("allow", {"command": "pytest -k smoke -q"})
    assert decision.notes == ("`command` was rewritten to 'pytest -k smoke -q': because",)
    assert shell("ls", smoke).arguments is None
    assert shell("pytest", DEV, rewriting("cat .env")).rule == "secret-file"


def test_a_warning_leaves_the_verdict_alone():
    decision = shell("make", profile(rules=[rule(tool="*", warn="It is slow.")]))
    assert (decision.verdict, decision.notes) == ("allow", ("It is slow.",))


@pytest.mark.parametrize(
    ("bad", "message", "where"),
    [
        (rule("deny", arguments={"a": "*.py"}), "not a regular expression", ("arguments", "a")),
        (rule("deny"), "matches nothing", ()),
        (rule("deny", tool="git_reset"), "matches no tool", ("tool", 0)),
        (rule("deny", tool=[]), "at least 1", ("tool",)),
        (rule(tool="*"), "does nothing", ()),
        ({"tool": "*", "verdict": "deny"}, "required", ("reason",)),
        (rule(tool="*", rewrite={"a": {"pattern": "a", "to": r"\1"}}), "not a group", ("rewrite", "a")),
    ],
)
def test_a_bad_rule_is_refused_with_its_place(bad, message, where):
    with pytest.raises(ValidationError, match=message) as caught:
        Profile(rules=[bad])
    assert caught.value.errors()[0]["loc"] == ("rules", 0, *where)


ONLINE = {"network": {"allow": ["*.example.com", "localhost:8000"]}}


@pytest.mark.parametrize(
    ("url", "verdict", "refused"),
    [
        ("https://API.example.com./a", "allow", None),
        ("http://127.0.0.1:8000/", "allow", None),
        ("http://localhost:8001/", "deny", ("localhost", 8001)),
        ("http://api.example.com/", "deny", ("api.example.com", 80)),
        ("https://api.example.com@example.org/", "deny", ("example.org", 443)),
        ("https://example.org\\@api.example.com/", "ask", None),
        ("https://api.example.com:99999/", "ask", None),
        ("file:///srv/%2Eenv", "deny", None),
    ],
)
def test_urls_are_held_to_the_network_policy(url, verdict, refused):
    decision = judge(call("fetch", {"url": url}, ONLINE))
    assert (decision.verdict, decision.refused) == (verdict, refused)
    if refused:
        assert f'/config/s.yaml with: network: {{allow: ["{refused[0]}:{refused[1]}"]}}' in decision.instead


def test_a_url_in_content_is_not_a_destination():
    arguments = {"path": "a.md", "content": "https://example.org", "avatar_url": "https://example.org"}
    assert judge(call("write_file", arguments, WRITABLE)).verdict == "allow"
    assert judge(call("resources/read", {"uri": "https://example.org/doc"})).verdict == "allow"


def test_a_missing_fact_asks():
    assert decide(call("read_file", {"path": "a"}), Facts(), DEV).rule == "undetermined"


def test_what_is_too_deep_or_too_many_asks():
    nested = {}
    for _ in range(100):
        nested = {"a": nested}
    assert judge(call("get_a", nested)).rule == "unparsed"
    assert judge(call("read_files", {"paths": [str(n) for n in range(50_000)]})).rule == "unparsed"

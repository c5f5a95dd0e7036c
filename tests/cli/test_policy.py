import json

from tests.support.daemon import script

SHELL = {"name": "run_command", "inputSchema": {"properties": {"command": {"type": "string"}}}}


def test_explain_answers_line_for_line_and_changes_nothing(orchestrator):
    (orchestrator.workspace / "a").write_text("mine")
    lines = [json.dumps({"tool": SHELL, "arguments": {"command": line}}) for line in ("ls", "echo > a", "rm -rf /")]
    before = sorted(orchestrator.home.rglob("*"))
    out = orchestrator.run("explain", input="\n".join([*lines, "", "[", '{"tool": "none"}'])).stdout
    rules = [json.loads(line)["rule"] for line in out.splitlines()]
    assert rules == ["default:L1", "uncommitted", "catastrophic", "invalid", "invalid", "invalid"]
    assert sorted(orchestrator.home.rglob("*")) == before


def test_replay(orchestrator):
    orchestrator.add("a", script("misbehaving"))
    rule = {"tool": "a__echo", "arguments": {"text": "^no"}, "verdict": "deny", "reason": "no"}
    orchestrator.write("profiles/mine.yaml", {"extends": "dev", "rules": [rule]})
    orchestrator.up()
    for text in ("yes", "no", "ghp_" + "a" * 30):
        orchestrator.call("a__echo", {"text": text})
    assert orchestrator.json("explain", "a__echo", '{"text": "no"}', "--profile", "mine")["verdict"] == "deny"
    assert orchestrator.json("policy", "replay") == []
    rows = orchestrator.json("policy", "replay", "--profile", "mine", "--all")
    assert [row["verdict"] for row in rows] == ["allow", "deny", "undetermined"]

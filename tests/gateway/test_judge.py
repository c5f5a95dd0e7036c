import msgspec
import pytest

from orchestrator.config.rules import RateLimit
from orchestrator.gateway.judge import Rates
from orchestrator.gateway.session import Session
from orchestrator.policy.decide import decide
from orchestrator.policy.model import Facts
from tests.policy.support import DEV, GATE, WORKSPACE, WRITABLE, call, judge, profile


@pytest.fixture
def workspace(tmp_path):
    folder = tmp_path / "app"
    (folder / "docs").mkdir(parents=True)
    (folder / "notes.txt").symlink_to(".env")
    (folder / "out").symlink_to(tmp_path)
    (folder / "loop").symlink_to("loop")
    return folder


@pytest.mark.parametrize(
    ("name", "arguments", "rule"),
    [
        ("write_file", {"path": "docs/../a.py"}, "default:L2"),
        ("write_file", {"path": "/tmp/scratch.txt"}, "default:L2"),
        ("write_file", {"path": "~/cache"}, "default:L2"),
        ("write_file", {"path": "loop/a"}, "default:L2"),
        ("write_file", {"path": "../a.py"}, "outside-mounts"),
        ("write_file", {"path": "{}/../a.py"}, "outside-mounts"),
        ("write_file", {"path": "{}-other/a.py"}, "outside-mounts"),
        ("write_file", {"path": "out/a.py"}, "outside-mounts"),
        ("write_file", {"path": "out/../a.py"}, "outside-mounts"),
        ("write_file", {"path": ".git/hooks/pre-commit"}, "host-executed"),
        ("move_file", {"source": "a", "destination": "out/a"}, "outside-mounts"),
        ("move_file", {"source": ".env", "destination": "a"}, "secret-file"),
        ("delete_file", {"path": "out"}, "default:L3"),
        ("delete_file", {"path": "out/a"}, "outside-mounts"),
        ("read_file", {"path": "notes.txt"}, "secret-file"),
        ("read_file", {"path": ".git/config"}, "default:L1"),
        ("read_multiple_files", {"paths": ["a", "docs/.ENV"]}, "secret-file"),
        ("get_file_info", {"path": ".env"}, "default:L1"),
        ("show", {"what": "{}/.env"}, "secret-file"),
        ("resources/read", {"uri": "file://{}/notes.txt"}, "secret-file"),
        ("git_add", {"repo_path": "{}", "files": [".", ".mcp.json"]}, "default:L2"),
        ("git_commit", {"repo_path": "{}", "message": "/a/.env"}, "default:L2"),
    ],
)
def test_paths(workspace, name, arguments, rule):
    arguments = {key: value.format(workspace) if isinstance(value, str) else value for key, value in arguments.items()}
    assert judge(call(name, arguments), workspace=workspace).rule == rule


def test_a_mount_can_reveal_and_unprotect(workspace):
    manifest = {"mounts": [{"path": "${workspace}", "mode": "rw", "reveal": ".env", "unprotect": ".vscode"}]}
    paths = (".env", "notes.txt", ".vscode/settings.json", "docs/.env", ".mcp.json")
    verdicts = [judge(call("write_file", {"path": path}, manifest), workspace=workspace).verdict for path in paths]
    assert verdicts == ["allow", "allow", "allow", "deny", "deny"]


def test_the_innermost_mount_decides(workspace):
    manifest = {"mounts": [*WRITABLE["mounts"], "${workspace}/docs"]}
    decision = judge(call("write_file", {"path": "docs/a"}, manifest), workspace=workspace)
    assert (decision.rule, decision.instead) == ("outside-mounts", f"Write inside {workspace}.")


def test_a_workspace_behind_a_symlink(workspace):
    link = workspace / "out" / "app"
    assert judge(call("write_file", {"path": f"{link}/a"}), workspace=link).verdict == "allow"


def test_a_profile_narrows_where_writes_go(workspace):
    narrow = profile(writable="${workspace}/docs")
    calls = [call("write_file", {"path": path}) for path in ("docs/a", "a")] + [call("bash", {"command": "ls > $X"})]
    assert [judge(each, narrow, workspace=workspace).verdict for each in calls] == ["allow", "deny", "ask"]


def test_the_strictest_profile_wins():
    writing = call("add_a", {}, {"tools": {"allow": "*"}})
    assert judge(writing, DEV, profile("prod")).verdict == judge(writing, profile("prod"), DEV).verdict == "ask"


def test_journalled_facts_give_the_same_decision(workspace):
    reading = call("read_file", {"path": "notes.txt"})
    decision, facts = GATE.rehearse(reading, [DEV], Session(workspace))
    (workspace / "notes.txt").unlink()
    assert decide(reading, msgspec.json.decode(msgspec.json.encode(facts), type=Facts), DEV) == decision


def test_a_rate_limit_outlives_a_reload_and_skips_denied_calls():
    def read(path):
        limited = profile(rate_limits={"few": {"tool": "s__read_*", "calls": "2", "per": "1h"}})
        reading = call("read_file", {"path": path})
        facts = GATE.rehearse(reading, [limited], Session(WORKSPACE))[1]
        return rates.apply(reading, (), facts, [limited], 0).rule

    rates = Rates()
    assert [read(path) for path in (".env", "a", "a", "a")] == ["secret-file", "default:L1", "default:L1", "rate-limit"]


def test_a_bucket_refills_evenly_for_each_server():
    rates, limits = Rates(), {"few": RateLimit(calls=2, per=10)}
    assert [rates.take("a", limits, now) for now in (0, 0, 0, 5, 5)] == [{}, {}, {"few": 5}, {}, {"few": 5}]
    assert rates.take("b", limits, 5) == {}

import os
from types import SimpleNamespace

import pytest

from tests.policy.support import call, profile

pytestmark = pytest.mark.anyio
LAX = profile(rules=[{"tool": "*", "verdict": "allow", "reason": "mine"}])


def shell(command):
    return call("run_command", {"command": command})


@pytest.fixture
def repo(agent):
    agent.git("init")
    agent.write({".gitignore": "dist/\n*.db\n", "clean.py": "a", "src/dirty.py": "a", "staged.py": "a"})
    agent.git("add", ".")
    agent.git("commit", "-m", "first")
    agent.git("gc")
    agent.write({"src/dirty.py": "b", "staged.py": "b", "new.txt": "b", "my.db": "b", "run.log": "b"})
    agent.write({"dist/a.js": "b", "node_modules/a/b.js": "b", "keys/a.py": "ghp_" + "a" * 30})
    agent.git("add", "staged.py")
    return agent


async def test_only_the_persons_work_asks_whatever_a_rule_allows(repo):
    lost = ["echo > src/dirty.py", "echo > staged.py", "rm new.txt", "rm my.db", "mv clean.py new.txt", "rm -r src"]
    lost += ["rm *.txt", "rm [n]ew.txt", "find . -name 'dirty*' -delete", "git reset --hard", "git clean -fd"]
    kept = [
        "echo > clean.py",
        "echo > other.py",
        "echo >> new.txt",
        "rm -r dist node_modules",
        "rm cl*",
        "mv new.txt b",
    ]
    kept += ["git add src", "git commit -m x", "git add -u"]
    expected = dict.fromkeys(lost, "uncommitted") | dict.fromkeys(kept, "mine:1")
    expected |= dict.fromkeys(["git add -A && git commit -m x", "git add run.log", "git add keys"], "commit")
    assert {line: (await repo.do(shell(line), profile=LAX)).rule for line in expected} == expected


async def test_only_a_delete_or_an_overwrite_of_a_folder_needs_all_of_it_saved(repo):
    repo.gate.history = SimpleNamespace(is_agents=lambda *_, staged: False, unsaved=lambda _, whole: whole and ".git")
    for line in ("black .", "git add src", "chmod -R u+w ."):
        assert (await repo.do(shell(line))).risk == "L2"
    assert (await repo.gate.judge(shell("rm -r src"), b"", [LAX], repo.session))[1].files.unsaved == ".git"


async def test_taking_away_what_agents_wrote_is_a_contained_write(repo):
    repo.gate.history = SimpleNamespace(is_agents=lambda path, *_, staged: "my.db" not in path, unsaved=lambda *_: None)
    os.symlink("new.txt", repo.workspace / "link")
    quiet = ["rm new.txt", "rm -f new.txt run.log", "git restore src/dirty.py"]
    asking = ["rm new.txt my.db", "rm -rf new.txt", "rm new.*", "rm src/dirty.py", "rm missing", "rm link"]
    asking += ["git restore .", "mv my.db new.txt; rm new.txt", "rm new.txt; git push"]
    expected = dict.fromkeys(quiet, "L2") | dict.fromkeys(asking, "L3")
    assert {line: (await repo.do(shell(line))).risk for line in expected} == expected


async def test_a_question_keeps_its_safer_way_whichever_reason_leads(repo):
    decision = await repo.do(shell("git push --delete origin old; echo > new.txt"))
    assert (decision.rule, decision.instead[:20]) == ("always-ask", "Make a targeted edit")


async def test_a_log_is_asked_about_once(repo):
    adding = call("git_add", {"repo_path": str(repo.workspace), "files": ["run.log"]})
    committing = call("git_commit", {"repo_path": str(repo.workspace), "message": "x"})
    repo.git("add", "run.log")
    assert "run.log" in (await repo.do(committing)).reason
    assert (await repo.do(adding, approve=True)).rule == "commit"
    assert (await repo.do(committing)).verdict == "allow"


async def test_git_runs_nothing_of_the_repositorys_and_leaves_the_index(repo, tmp_path):
    ran, script = tmp_path / "ran", tmp_path / "script"
    script.write_text(f"#!/bin/sh\ntouch {ran}\ncat\n")
    script.chmod(0o755)
    repo.write({".gitattributes": "* filter=x\n", "clean.py": "a", ".git/more": f'[filter "x"]\nclean={script}\n'})
    repo.git("config", "include.path", "more")
    repo.git("config", "core.fsmonitor", f"{script} </dev/null")
    index = (repo.workspace / ".git/index").read_bytes()
    for line in ("git add -A", "git commit -am x", "rm -r dist src"):
        assert (await repo.do(shell(line), profile=LAX)).rule != "undetermined"
    assert not ran.exists()
    assert (repo.workspace / ".git/index").read_bytes() == index
    repo.git("status")
    assert ran.exists()


async def test_outside_a_repository_with_history_and_out_of_time(agent):
    agent.write({"a.txt": "a"})
    writing = call("write_file", {"path": "a.txt", "content": "b"})
    assert (await agent.do(writing)).rule == "uncommitted"
    assert (await agent.do(call("edit_file", {"path": "a.txt"}))).verdict == "allow"
    agent.gate.history = SimpleNamespace(is_agents=lambda *_, staged: True, unsaved=lambda path, recursive: None)
    assert (await agent.do(writing, profile=profile(budget=1e-9))).rule == "undetermined"
    assert (await agent.do(writing)).verdict == "allow"
    agent.gate.history.unsaved = lambda path, recursive: "too large"
    decision = await agent.do(writing)
    assert (decision.risk, decision.verdict) == ("L3", "ask")

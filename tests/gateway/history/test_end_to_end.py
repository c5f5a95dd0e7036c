import signal

from tests.support.daemon import script, until


def test_a_shell_servers_changes_are_undone_after_the_daemon_is_killed(orchestrator):
    work = orchestrator.workspace
    (work / "config.yaml").write_bytes(b"port: 1\r\n\xff")
    orchestrator.add("sh", script("shell"), mounts=[{"path": "${workspace}", "mode": "rw"}])
    (work / "tidy.sh").write_text("rm config.yaml; mkdir out; for n in 1 2 3; do echo $n > out/$n; done")
    (work / "slow.sh").write_text("touch begun; sleep 60")
    orchestrator.up()
    client = orchestrator.raw()
    for command in ("sh tidy.sh", "echo hello"):
        assert not client.call("sh__run", {"command": command})["isError"]
    client.start("sh__run", {"command": "sh slow.sh"})
    until((work / "begun").exists)
    client.process.send_signal(signal.SIGSTOP)  # It must neither cancel the call nor start another daemon.
    orchestrator.kill()
    client.process.kill()
    tidy, echo, slow = (row["id"] for row in orchestrator.sql("SELECT id FROM calls WHERE tool = 'run' ORDER BY ts"))

    assert "restored" in orchestrator.run("undo", tidy).stdout
    assert (work / "config.yaml").read_bytes() == b"port: 1\r\n\xff" and not (work / "out").exists()
    assert "nothing to undo" in orchestrator.run("undo", echo, code=1).stderr
    rows = orchestrator.sql("SELECT kind, cause FROM file_changes WHERE path LIKE '%config.yaml' ORDER BY ts")
    assert rows == [{"kind": "deleted", "cause": "call"}, {"kind": "created", "cause": "undo"}]

    assert "the daemon was stopped during the call" in orchestrator.run("undo", slow, code=1).stderr
    assert (work / "begun").exists()
    orchestrator.run("undo", slow, "--yes")
    assert not (work / "begun").exists()

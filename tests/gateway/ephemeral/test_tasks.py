"""`lifetime: task`, with servers that start quickly."""

import json

import pytest

from tests.support.browser import site
from tests.support.daemon import LEGACY, MODERN, fresh, script, text, until
from tests.support.soak import leftovers, soak, usage

pytestmark = pytest.mark.anyio

OWN_TASK = {"name": "mirror", "inputSchema": {"type": "object", "properties": {"task": {"type": "string"}}}}
FETCH = {"name": "fetch", "inputSchema": {"type": "object", "properties": {"url": {"type": "string"}}}}


@pytest.fixture(scope="module")
def sites():
    with site() as one, site() as other:
        yield one, other


@pytest.fixture(scope="module")
def daemon(sites):
    with fresh() as made:
        shared = {"lifetime": "task", "network": {"allow": [one.host for one in sites]}, "tools": {"risk": {"*": "L1"}}}
        made.add("peer", script("peer"), args=["--tool", json.dumps(FETCH)], **shared)
        made.add("own", script("peer"), args=["--name", "own", "--tool", json.dumps(OWN_TASK)], lifetime="task")
        made.add("probe", script("misbehaving"), **shared)
        made.up()
        yield made


def start(client, **arguments):
    return client.call("task__start", arguments)["structuredContent"]


def which(client, **arguments):
    """Tells one sandbox from another."""
    return json.loads(text(client.call("peer__state", arguments)))["started"]


def end_reason(daemon, task_id):
    return until(lambda: daemon.sql(f"SELECT end_reason FROM tasks WHERE id = '{task_id}'")[0]["end_reason"])


@pytest.mark.parametrize("version", [LEGACY, MODERN])
def test_each_task_on_a_connection_has_its_own_sandbox(daemon, version):
    client = daemon.raw(version=version)
    assert "task" in client.tools()["peer__echo"]["inputSchema"]["properties"]
    ways = [{"task": start(client)["task"]}, {"task": start(client)["task"]}, {}]
    requests = [client.start("peer__state", arguments) for arguments in ways * 2]
    seen = [json.loads(text(client.response(request)["result"]))["started"] for request in requests]
    assert seen[:3] == seen[3:]
    assert len(set(seen)) == 3
    client.call("task__end", ways[0])
    assert "has ended (its client ended it)" in text(client.call("peer__state", ways[0]))
    assert which(client, **ways[1]) == seen[1]
    client.close()
    assert end_reason(daemon, ways[1]["task"].split("_")[1]) == "its client has gone"


def test_a_handle_reaches_neither_the_server_nor_the_log(daemon):
    client = daemon.raw()
    handle = start(client, goal="look")["task"]
    for tool, arguments, sent in [
        ("peer__mirror", {"task": handle, "a": 1}, {"a": 1}),
        ("own__mirror", {"orchestrator_task": handle, "task": "sweep"}, {"task": "sweep"}),
        ("own__mirror", {"task": handle}, {}),
    ]:
        assert json.loads(text(client.call(tool, arguments)))["params"]["arguments"] == sent
    client.call("peer__echo", {"text": handle})
    client.request("tools/call", {"name": "peer__absent", "arguments": {"task": handle}})
    client.call("task__end", {"task": handle})
    client.call("peer__echo", {"task": handle, "text": "late"})
    client.close()
    files = [*(daemon.home / "journal").iterdir(), *(daemon.home / "state" / "logs").iterdir()]
    assert not [file for file in files if handle[-32:].encode() in file.read_bytes()]
    calls = daemon.sql(
        f"SELECT tool FROM calls JOIN task_calls ON id = call_id WHERE task = '{handle[5:17]}' ORDER BY calls.ts"
    )
    assert [row["tool"] for row in calls] == ["task__start", "mirror", "mirror", "mirror", "task__end"]


def test_bad_handles_and_hosts_are_explained(daemon):
    client = daemon.raw()
    assert "not a task's handle" in text(client.call("peer__state", {"task": 7}))
    assert "No task has that handle" in text(client.call("peer__state", {"task": f"task_{'0' * 12}_{'0' * 32}"}))
    assert "can only narrow" in text(client.call("task__start", {"allow": ["localhost:9"]}))
    assert "no method or path" in text(client.call("task__start", {"allow": ["POST localhost:9/**"]}))
    assert "not HOST:PORT" in text(client.call("task__start", {"allow": ["http://localhost:9/"]}))


async def test_sessionless_http_must_pass_a_handle(daemon):
    async with daemon.client("http", "modern") as client:
        assert "Call task__start" in text(await client.call_tool("peer__echo", {"text": "hi"}))
        handle = (await client.call_tool("task__start", {})).structured_content["task"]
        assert text(await client.call_tool("peer__echo", {"text": "hi", "task": handle})) == "hi"
        assert not (await client.call_tool("task__end", {"task": handle})).is_error


def test_a_tasks_hosts_hold_its_sandbox_and_its_arguments(daemon, sites):
    client, (listed, other) = daemon.raw(), sites
    task = start(client, allow=[listed.host])
    for one in sites:
        request = {
            "host": "localhost",
            "port": one.server_port,
            "send": "GET /narrow HTTP/1.0\r\nHost: localhost\r\n\r\n",
        }
        client.call("probe__connect", {"task": task["task"], **request})
    assert ("/narrow" in listed.requests, "/narrow" in other.requests) == (True, False)
    assert text(client.call("peer__fetch", {"task": task["task"], "url": listed.url})) == "peer ran fetch"
    assert "not among this task's hosts" in text(client.call("peer__fetch", {"task": task["task"], "url": other.url}))
    rows = daemon.sql(f"SELECT DISTINCT kind, port FROM task_egress WHERE task = '{task['id']}' AND verdict = 'deny'")
    assert sorted(tuple(row.values()) for row in rows) == [("http", other.server_port), ("tcp", other.server_port)]


def test_a_link_leads_to_its_own_tasks_sandbox(daemon):
    client = daemon.raw()
    handle, link = start(client)["task"], {"type": "resource_link", "uri": "file:///tmp/out", "name": "out"}
    uri = client.call("peer__result", {"task": handle, "value": {"content": [link]}})["content"][0]["uri"]
    assert client.request("resources/read", {"uri": uri})["result"]["contents"][0]["text"] == "peer has file:///tmp/out"
    assert "resources/read" in str(json.loads(text(client.call("peer__state", {"task": handle})))["seen"])
    client.call("task__end", {"task": handle})
    assert "its task has ended" in client.request("resources/read", {"uri": uri})["error"]["message"]


def test_a_crash_ends_the_task_and_the_session_is_told_of_its_next(daemon):
    client = daemon.raw()
    before = which(client)
    assert "exited with code 7" in text(client.call("peer__get_crash", {"once": "x"}))
    state, note = client.call("peer__state")["content"]
    assert json.loads(state["text"])["started"] != before
    assert "last task ended (peer stopped: exited with code 7)" in note["text"]


def test_the_command_line_starts_lists_and_ends_tasks(daemon):
    task = daemon.call("task__start", {"goal": "count"})["structuredContent"]
    assert text(daemon.call("peer__echo", {"text": "x" * 400, "task": task["task"]})) == "x" * 400
    [row] = [row for row in daemon.json("task", "list") if row["id"] == task["id"]]
    assert (row["goal"], row["servers"], row["calls"], row["tokens"] > 200) == ("count", "peer", 2, True)
    assert daemon.run("task", "end", task["id"]).stdout == f"Ended {task['id']}.\n"
    assert "No task" in daemon.run("task", "end", task["id"], code=1).stderr


def test_an_approval_in_one_task_does_not_answer_another(daemon):
    client = daemon.raw()
    calls = [{"task": start(client)["task"], "url": "file:///x", "action": "delete"} for _ in range(2)]
    requests = [client.start("own__mirror", arguments) for arguments in calls]
    for request in until(lambda: len(found := daemon.json("approvals")) == 2 and found, 10):
        daemon.run("deny", request["id"])
    assert all(client.response(request)["result"]["isError"] for request in requests)


def test_limits_of_number_and_time(orchestrator):
    orchestrator.add("peer", script("peer"))
    orchestrator.up()
    client = orchestrator.raw()
    assert "task__start" not in client.tools()
    orchestrator.add("peer", script("peer"), lifetime="task", tasks={"max": 1, "wait": "2s", "idle": "4s", "warm": 0})
    until(lambda: "task__start" in client.tools())
    short, queued = start(client, ttl=0.2), start(client)
    assert "All 1 tasks are in use" in text(client.call("task__start"))
    assert end_reason(orchestrator, short["id"]) == "its time to live of 0.2 s ran out"
    assert end_reason(orchestrator, queued["id"]) == "it was idle for 4 s"
    orphan = start(client)
    orchestrator.kill()
    orchestrator.up()
    assert end_reason(orchestrator, orphan["id"]).startswith("interrupted")


def test_a_spare_has_no_network_and_a_server_that_needs_it_starts_cold(orchestrator, sites, tmp_path):
    eager = tmp_path / "eager.py"
    calling = f"import urllib.request; urllib.request.urlopen('{sites[0].url}/eager')\n"
    eager.write_text(calling + open(script("peer").removeprefix("file://")).read())  # noqa: SIM115
    orchestrator.add("peer", f"file://{eager}", lifetime="task", network={"allow": [sites[0].host]})
    orchestrator.up()
    assert sites[0].requests.count("/eager") == 1  # From the start that listed its tools.
    assert text(orchestrator.call("peer__echo", {"text": "hi"})) == "hi"
    assert orchestrator.sql("SELECT warm FROM task_sandboxes") == [{"warm": False}]


@pytest.mark.parametrize("runtime", ["bubblewrap", "docker"])
def test_tasks_whose_clients_are_killed_leave_nothing(runtime):
    with fresh(runtime, env={"ORCHESTRATOR_IDLE_TIMEOUT": "3s"}) as daemon:
        daemon.add("peer", script("peer"), lifetime="task", tasks={"max": 3})
        daemon.up()
        pid, client = daemon.json("status")["pid"], daemon.raw()
        which(client)
        assert leftovers(daemon, pid)
        client.close()
        until(lambda: not leftovers(daemon, pid), 60)
        descriptors = usage(pid)[1]
        assert len(set(soak(daemon, "peer__pause", {"seconds": 0.3}, 10, 4))) == 4
        until(lambda: not leftovers(daemon, pid) and not daemon.json("task", "list"), 60)
        assert usage(pid)[1] <= descriptors + 10  # An engine's client keeps some connections.
        assert daemon.sql("SELECT count(*) = count(DISTINCT sandbox) AS once FROM task_sandboxes") == [{"once": True}]

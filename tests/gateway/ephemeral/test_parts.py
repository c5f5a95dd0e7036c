import asyncio
import base64
import gc
import os
import time
import weakref
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config import settings
from orchestrator.config.home import Home
from orchestrator.config.network import Destination, find
from orchestrator.control.daemon import assemble
from orchestrator.gateway.ephemeral import artifacts, handles, keeper
from orchestrator.gateway.ephemeral.hosts import narrowed
from orchestrator.gateway.session import Session
from orchestrator.gateway.stream import Stream
from orchestrator.protocol import messages
from tests.support.daemon import LEGACY, script, text

pytestmark = pytest.mark.anyio

HOSTS = ["a.example", "b.a.example", "c.b.a.example", "aa.example", "localhost", "127.0.0.1", "10.1.2.3", "28.0.0.1"]
RANGES = ["*", "*.example", "*.a.example", "10.0.0.0/8", "10.1.0.0/16", "127.0.0.0/8", "0.0.0.0/0", "[fd00::/8]"]


def lists(hosts):
    entries = [f"{host}:{port}" for host in hosts for port in (80, 443, "*") if (host, port) != ("localhost", "*")]
    return st.lists(st.sampled_from(entries).map(Destination.parse), max_size=4).map(tuple)


@given(lists(HOSTS + RANGES), lists(HOSTS + RANGES))
def test_narrowing_never_widens_either_list(manifest, task):
    both = narrowed(manifest, task)
    for host, port in ((host, port) for host in [*HOSTS, "fd00::1"] for port in (80, 443, 8080)):
        assert not find(both, host, port) or (find(manifest, host, port) and find(task, host, port))


@given(lists(HOSTS + RANGES), lists(HOSTS + RANGES[:3]))
def test_narrowing_keeps_the_names_that_both_allow(manifest, task):
    both = narrowed(manifest, task)
    for host, port in ((host, port) for host in HOSTS[:5] for port in (80, 443, 8080)):
        assert bool(find(both, host, port)) == bool(find(manifest, host, port) and find(task, host, port))


@pytest.mark.parametrize("host", ["a.example", "*.example", "*:*"])
def test_narrowing_keeps_the_manifests_rules_about_requests(host):
    manifest = [Destination.parse("GET a.example/docs/**")]
    assert narrowed(manifest, (Destination.parse(host),)) == manifest


@given(st.text(st.characters()) | st.sampled_from(["../../x", "/a/..", ".", "a/", "\ud800", "x" * 999, "a\n](b)"]))
def test_any_file_name_stays_in_its_tasks_folder(name):
    uri = f"artifact://{'0' * 12}/browser/1-{artifacts.safe_name(name)}"
    assert artifacts.server_of(uri) == "browser"
    assert uri.count("/") == 4


@pytest.mark.parametrize(
    ("schema", "name"),
    [
        ({"properties": {"job": {"properties": {"task": {}}}}}, "task"),
        ({"properties": {"task": {}}}, "orchestrator_task"),
        ({"allOf": [{"properties": {"task": {}}}]}, "orchestrator_task"),
        (None, "task"),
    ],
)
def test_the_handles_argument_never_takes_a_servers_own(schema, name):
    assert handles.argument_for(schema) == name


def test_old_artifacts_go_and_then_the_oldest_past_the_cap(tmp_path, monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_BYTES", 25_000)
    store = artifacts.Artifacts(Home(tmp_path))
    for number, days in enumerate([0, 1, 2, 3, 30]):
        file = tmp_path / store.write("local", f"artifact://{number:012}/s/1-a", bytes(10_000))
        os.utime(file.parent, (time.time() - days * 86400,) * 2)
    store.sweep(living={f"{3:012}"})
    assert sorted(int(path.name[:12]) for path in (tmp_path / "state/artifacts").iterdir()) == [0, 1, 3]


@pytest.fixture
async def gateway(tmp_path):
    (home := Home(tmp_path)).create()
    (home.servers / "peer.yaml").write_text(f"{{source: '{script('peer')}', lifetime: task, tasks: {{warm: 0}}}}")
    async with assemble(home, settings.for_up(home, {"runtime": "bubblewrap"}, None)) as daemon:
        yield daemon.gateway


def client_of(gateway, identity):
    session = Session(None)
    session.identity = identity
    connection = gateway.connect(session, lambda _: None)
    connection.restore({"version": LEGACY})

    async def request(method, **params):
        gateway.handle(connection, messages.request(1, method, params), reply := Stream())
        while not reply.finished:
            await reply.wait()
        answer = messages.decode(reply.answer)
        return answer.get("result") or answer["error"]

    return request


async def test_another_identity_can_use_neither_a_handle_nor_an_artifact(gateway):
    mine, theirs = client_of(gateway, "local"), client_of(gateway, "other")
    handle = (await mine("tools/call", name="task__start"))["structuredContent"]["task"]
    assert "No task has that handle" in text(await theirs("tools/call", name="task__end", arguments={"task": handle}))
    task = gateway.tasks.living[handle]
    await task.yields.take("peer", "call", result := {"content": [{"type": "image", "data": "AAAA"}]})
    uri = result["content"][1]["uri"]
    assert (await mine("resources/read", uri=uri))["contents"][0]["blob"] == "AAAA"
    assert "not found" in (await theirs("resources/read", uri=uri))["message"]
    assert task.end_reason is None


async def test_cycles_are_freed_soon_after_a_task_ends(gateway, monkeypatch, request):
    monkeypatch.setattr(keeper, "COLLECT_AFTER", 0)
    gc.disable()
    request.addfinalizer(gc.enable)
    client = client_of(gateway, "local")
    for _ in range(2):
        handle = (await client("tools/call", name="task__start"))["structuredContent"]["task"]
        cycle = asyncio.Event()
        cycle.itself, alive = cycle, weakref.ref(cycle)
        del cycle
        assert alive() is not None
        await client("tools/call", name="task__end", arguments={"task": handle})
        await asyncio.sleep(0.05)
        assert alive() is None


async def test_files_past_a_cap_are_named_and_secrets_are_not_kept(gateway, monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_FILE", 90)
    monkeypatch.setattr(artifacts, "MAX_TASK_BYTES", 100)
    gateway.fleet.host.recorder.set_secrets({"key": "Kq93-xxLw02-secret-ZZ"})
    await client_of(gateway, "local")("tools/call", name="task__start")
    [task] = gateway.tasks.living.values()
    sent = {"/o/huge": bytes(200), "/o/key": b"is Kq93-xxLw02-secret-ZZ", "/o/b": bytes(90)}
    files = [{"path": path, "data": base64.b64encode(data).decode()} for path, data in sent.items()]
    files += [{"path": "/o/c", "data": "é!"}, {"path": 7}]
    result = {"content": [{"type": "text", "text": "/o/huge /o/key"}], "_meta": {"orchestrator/files": files}}
    await task.yields.take("peer", "call", result)
    assert text(result).splitlines() == [
        f"not kept artifact://{task.id}/peer/1-key",
        "[orchestrator] The file huge was not kept: it is too large; the limit is 90.",
        "[orchestrator] The file b was not kept: a task keeps at most 5000 files and 100; start another.",
        "[orchestrator] The file c was not kept: the server sent it damaged.",
    ]
    [kept] = Path(gateway.fleet.host.home.state, "artifacts").glob("*/*")
    assert kept.read_text() == "is [orchestrator:redacted:key]"
    assert "_meta" not in result

"""The reference servers from PyPI and npm, on each runtime, with the official Python client."""

import json

import pytest

from tests.support import real
from tests.support.daemon import fresh, text
from tests.support.runtimes import RUNTIMES
from tests.support.web import article, site

pytestmark = pytest.mark.timeout(600)


@pytest.fixture(scope="module", params=RUNTIMES)
def orchestrator(request):
    pages = {"/page": article("Otters", "Otters hold hands while they sleep, so that they do not drift apart. " * 8)}
    with fresh(request.param) as made, site(pages) as made.allowed, site(pages) as made.unlisted:
        real.repository(made.workspace, {"README.md": "hello\n"})
        (made.workspace / ".env").write_text("KEY=do-not-show\n")
        real.add_time(made)
        real.add_git(made)
        real.add_files(made)
        real.add_fetch(made, made.allowed.port)
        made.up()
        yield made


@pytest.mark.anyio
@pytest.mark.parametrize("era", ["legacy", "modern"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_each_server_answers(orchestrator, transport, era):
    folder, name = orchestrator.workspace, f"{transport}-{era}.txt"
    async with orchestrator.client(transport, era) as client:

        async def call(tool, **arguments):
            result = await client.call_tool(tool, arguments)
            assert not result.is_error, text(result)
            return text(result)

        tools = {tool.name for tool in (await client.list_tools()).tools}
        assert {"time__convert_time", "git__git_status", "fetch__fetch", "files__edit_file"} <= tools
        assert json.loads(await call("time__get_current_time", timezone="Asia/Tokyo"))["datetime"].endswith("+09:00")
        await call("files__write_file", path=f"{folder}/{name}", content="written inside\n")
        assert name in await call("git__git_status", repo_path=str(folder))
        await call("git__git_add", repo_path=str(folder), files=[name])
        await call("git__git_commit", repo_path=str(folder), message=f"Add {name}")
        assert "Otters hold hands" in await call("fetch__fetch", url=f"{orchestrator.allowed.url}/page")
        prompt = await client.get_prompt("fetch__fetch", {"url": f"{orchestrator.allowed.url}/page"})
        assert "Otters" in prompt.messages[0].content.text
    assert real.git(folder, "show", f"HEAD:{name}") == "written inside\n"


def test_an_unlisted_port_fails_and_both_attempts_are_in_the_log(orchestrator):
    allowed, unlisted = orchestrator.allowed, orchestrator.unlisted
    assert not orchestrator.call("fetch__fetch", {"url": f"{allowed.url}/page?logged", "raw": True}).get("isError")
    refused = orchestrator.call("fetch__fetch", {"url": f"{unlisted.url}/page?logged"})
    assert refused["isError"]
    assert f'network: {{allow: ["localhost:{unlisted.port}"]}}' in text(refused)
    assert unlisted.asked == []
    rows = orchestrator.sql(
        """SELECT c.status, e.port, e.verdict, sum(e.bytes_in) > 0 AS carried
        FROM calls c JOIN egress e ON e.call_id = c.id
        WHERE c.tool = 'fetch' AND (c.arguments ->> 'url') LIKE '%logged' AND e.kind <> 'dns'
        GROUP BY ALL ORDER BY e.verdict"""
    )
    assert [tuple(row.values()) for row in rows] == [
        ("ok", allowed.port, "allow", True),
        ("denied", unlisted.port, "deny", False),
    ]


def test_a_secret_file_stays_out_of_reach(orchestrator):
    result = orchestrator.call("files__read_text_file", {"path": f"{orchestrator.workspace}/.env"})
    assert result["isError"]
    assert "do-not-show" not in json.dumps(result)
    assert f"{orchestrator.workspace}/.env" in orchestrator.server("files")["sandboxes"][0]["hidden"]


def test_the_clients_root_is_its_workspace(orchestrator, tmp_path):
    (tmp_path / "other.txt").write_text("elsewhere")
    client = orchestrator.raw(capabilities={"roots": {}})
    call = client.start("files__read_text_file", {"path": f"{tmp_path}/other.txt"})
    client.write({"id": client.incoming("roots/list")["id"], "result": {"roots": [{"uri": tmp_path.as_uri()}]}})
    assert text(client.response(call)["result"]) == "elsewhere"
    assert client.call("files__read_text_file", {"path": f"{orchestrator.workspace}/README.md"})["isError"]
    assert {box["workspace"] for box in orchestrator.server("files")["sandboxes"]} == {
        str(tmp_path),
        str(orchestrator.workspace),
    }


def test_the_lock_pins_hashes_and_a_later_start_needs_no_network(orchestrator):
    locked = json.loads((orchestrator.home / "orchestrator.lock").read_text())["servers"]
    assert all(hashes[0].startswith("sha256:") for hashes in locked["time"]["pin"]["requirements"].values())
    orchestrator.run("down")
    before = orchestrator.sql("SELECT count(*) AS n FROM egress")
    orchestrator.up("--profile", "test")
    assert not orchestrator.call("time__get_current_time", {"timezone": "UTC"}).get("isError")
    assert orchestrator.sql("SELECT count(*) AS n FROM egress") == before

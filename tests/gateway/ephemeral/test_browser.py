"""The catalog's browser, held to sites on loopback."""

import base64
import re

import pytest

from orchestrator.config import loader
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home, shipped
from orchestrator.sandbox.bubblewrap import host
from tests.support.browser import LARGE, REPORT, site
from tests.support.daemon import fresh, text
from tests.support.runtimes import RUNTIMES

pytestmark = [pytest.mark.anyio, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def web():
    with site() as served:
        yield served


@pytest.fixture(scope="module", params=RUNTIMES)
def daemon(request, web):
    with fresh(request.param) as made:
        made.write("networks/public-web.yaml", {"allow": [web.host]})  # In place of the built-in one.
        made.up()
        made.run("add", "browser", timeout=800)
        yield made


def browsing(client):
    task = client.call("task__start")["structuredContent"]
    return task["id"], lambda tool, **arguments: client.call(
        f"browser__browser_{tool}", arguments | {"task": task["task"]}
    )


async def test_a_form_is_filled_in_and_the_next_task_knows_nothing_of_it(daemon, web):
    async with daemon.client() as client:

        async def browser(tool, **arguments):
            result = await client.call_tool(f"browser__browser_{tool}", arguments)
            assert not result.is_error, text(result)
            return result

        page = text(await browser("navigate", url=web.url))
        name, send = (re.search(rf'"{label}" \[ref=(\w+)', page)[1] for label in ("Name", "Send"))
        await browser("fill_form", fields=[{"name": "Name", "type": "textbox", "target": name, "value": "山田 🦊"}])
        shot = await browser("take_screenshot", scale="css")
        assert "Welcome, 山田 🦊" in text(await browser("click", element="Send", target=send))
        assert web.forms[-1] == {"name": ["山田 🦊"]}
        assert "cookie=who=baked local=stored" in text(await browser("navigate", url=f"{web.url}/state"))
        await client.call_tool("task__end", {})
        assert "cookie=none local=null" in text(await browser("navigate", url=f"{web.url}/state"))
    _, image, link = shot.content
    [row] = daemon.sql(f"SELECT file, tool FROM artifacts JOIN calls ON call_id = id WHERE uri = '{link.uri}'")
    assert (daemon.home / row["file"]).read_bytes() == base64.b64decode(image.data)
    assert row["tool"] == "browser_take_screenshot"


def test_ordinary_browsing_never_asks_and_no_link_is_a_dead_end(daemon, web):
    client = daemon.raw()
    _, browser = browsing(client)
    results = [
        browser("navigate", url=web.url),
        browser("type", target="#name", text="/etc/passwd"),
        browser("take_screenshot", scale="css", filename="form.png"),
        browser("click", target="#report"),
        browser("wait_for", text="Sign up"),
        browser("snapshot"),
        browser("tabs", action="new", url=f"{web.url}/state"),
        browser("tabs", action="close"),
    ]
    assert not [text(result) for result in results if result.get("isError")]
    said = "\n".join(map(text, results))
    assert "/home/sandbox" not in said
    links = {block["uri"] for result in results for block in result["content"] if block["type"] == "resource_link"}
    assert set(re.findall(r"artifact://[\w./-]+", said)) <= links
    assert links <= {resource["uri"] for resource in client.request("resources/list")["result"]["resources"]}
    kept = {
        uri.rpartition(".")[2]: client.request("resources/read", {"uri": uri})["result"]["contents"][0] for uri in links
    }
    assert (kept["csv"]["text"], base64.b64decode(kept["png"]["blob"])[1:4]) == (REPORT.decode(), b"PNG")
    for url in ("data:text/html,<script>1</script>", "javascript:1", web.host):
        assert "Nothing was opened" in text(browser("navigate", url=url))
    client.close()


def test_a_hostile_page_reaches_no_other_port_and_no_other_task(daemon, web):
    client = daemon.raw()
    (task, hostile), (_, bystander) = browsing(client), browsing(client)
    bystander("navigate", url=web.url)
    with site() as unlisted:
        hostile("navigate", url=f"{web.url}/probe?{unlisted.server_port}")
        assert 'heading "blocked"' in text(hostile("wait_for", time=0.5)) + text(hostile("snapshot"))
        assert unlisted.requests == []
    refused = daemon.sql(
        f"SELECT DISTINCT port FROM task_egress WHERE task = '{task}' AND verdict = 'deny' AND host = 'localhost'"
    )
    assert refused == [{"port": unlisted.server_port}]
    assert daemon.json("approvals") == []
    assert re.search("crashed|out of memory|closed", text(hostile("navigate", url=f"{web.url}/hog")))
    assert 'heading "Sign up"' in text(bystander("snapshot"))
    client.close()


def test_code_and_uploads_ask_and_a_page_taints(daemon, web):
    for tool in ("evaluate", "run_code_unsafe", "file_upload", "drop"):
        verdict = daemon.json("explain", f"browser__browser_{tool}", "{}")
        assert (verdict["risk"], verdict["verdict"]) == ("L3", "ask")
    daemon.call("browser__browser_navigate", {"url": web.url})
    saved = max((daemon.home / "state" / "sessions").iterdir(), key=lambda file: file.stat().st_mtime)
    assert re.search('"untrusted":{[^}]*browser__browser_navigate', saved.read_text())


def test_the_default_is_the_public_web(tmp_path):
    (home := Home(tmp_path)).create()
    (home.servers / "browser.yaml").write_bytes((shipped("catalog") / "browser.yaml").read_bytes())
    manifest = loader.load(home).server("browser").manifest
    assert (sorted(map(str, manifest.network.allow)), manifest.mounts) == (["*:443", "*:80"], ())


def test_without_chromium_it_says_how_to_get_one(monkeypatch):
    monkeypatch.setattr(host, "_CHROMIUMS", ())
    with pytest.raises(UserError, match="apt install chromium-headless-shell"):
        host.browser.__wrapped__()


def test_a_download_is_kept_only_when_it_is_whole(daemon, web):
    task, browser = browsing(daemon.raw())
    browser("navigate", url=web.url)
    result = browser("click", target="#large")
    while not any(block.get("name") == "a.zip" for block in result["content"]):
        assert "Downloading file" not in text(result) or "has not finished" in text(result)
        result = browser("find", text="Sign up")
    kept = daemon.sql(f"SELECT bytes FROM artifacts WHERE task = '{task}' AND uri LIKE '%a.zip'")
    assert kept == [{"bytes": len(LARGE)}]

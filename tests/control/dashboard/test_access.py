"""Who is let in."""

import stat
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest

from orchestrator.control.dashboard.keys import Keys
from tests.support.daemon import text, until


def link(daemon):
    """The origin and the code."""
    return daemon.json("dashboard", "--no-open")["url"].split("/#code=")


def post(origin, name, secret, body=b"{}", **headers):
    headers = {"origin": origin, "authorization": f"Bearer {secret}", **headers}
    return httpx.post(f"{origin}/api/{name}", content=body, headers=headers, trust_env=False)


@pytest.fixture(scope="module")
def entered(daemon):
    origin, code = link(daemon)
    return origin, post(origin, "enter", code).json()["result"]


def test_a_link_works_once_and_is_no_key(daemon):
    origin, code = link(daemon)
    assert post(origin, "pulse", code).status_code == 401
    first = post(origin, "enter", code)
    assert "set-cookie" not in first.headers
    assert post(origin, "enter", code).status_code == 401
    assert post(origin, "enter", first.json()["result"]).status_code == 401
    assert post(origin, "pulse", first.json()["result"]).json()["result"]["status"]["profile"] == "mine"


def test_secrets_expire_unless_they_are_used():
    now = 0
    keys = Keys(10, lambda: now)
    used, unused = keys.issue(), keys.issue()
    now = 9
    assert keys.renew(used)
    now = 11
    assert (keys.renew(used), keys.spend(unused), keys.renew("")) == (True, False, False)


def test_the_mcp_token_and_the_key_open_only_their_own_door(daemon, entered):
    (origin, key), (url, headers) = entered, daemon.http
    token = headers["Authorization"].removeprefix("Bearer ")
    assert {post(origin, name, token).status_code for name in ("enter", "pulse")} == {401}
    assert httpx.post(url, json={}, headers={"authorization": f"Bearer {key}"}, trust_env=False).status_code == 401


@pytest.mark.parametrize(
    "headers",
    [{"origin": "http://127.0.0.1:1"}, {"origin": "null"}, {"origin": ""}, {"host": "rebound.example"}],
)
def test_another_origin_or_host_is_refused_even_with_the_key(entered, headers):
    origin, key = entered
    sent = {"origin": origin, "authorization": f"Bearer {key}"} | headers
    response = httpx.post(f"{origin}/api/pulse", json={}, headers=sent, trust_env=False)
    assert response.status_code == 403
    assert "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize("path", ["/api/pulse", "/%2e%2e/keys.py", "/pages"])
def test_a_get_gives_only_the_pages_files(entered, path):
    assert httpx.get(entered[0] + path, trust_env=False).status_code == 404


@pytest.mark.parametrize(
    ("name", "body", "message"),
    [
        ("down", b"{}", "no action"),
        ("call_tool", b"{}", "no action"),
        ("pulse", b"[", "one JSON object"),
        ("pulse", b'{"\xff": 1}', "one JSON object"),
        ("answer", b'{"approval": "a", "choice": "once", "reason": "", "channel": "terminal"}', "channel"),
        ("calls", b'{"outcome": "x\' OR true"}', "outcome"),
        ("sql", b'{"text": "DELETE FROM store.calls"}', "read-only"),
        pytest.param("sql", b" " * (2**20 + 1), "1 MB", id="large"),
    ],
)
def test_a_bad_request_is_told_why(entered, name, body, message):
    assert message in post(entered[0], name, entered[1], body).json()["error"]


def test_the_browsers_arguments_hold_no_secret(daemon, tmp_path):
    (browser := tmp_path / "browser").write_text(f'#!/bin/sh\nprintf %s "$*" > {tmp_path}/arguments\n')
    browser.chmod(0o700)
    url = daemon.json("dashboard", env=daemon.env | {"BROWSER": str(browser)})["url"]
    given = (tmp_path / "arguments").read_text()
    file = Path(given.removeprefix("file://"))
    assert url.partition("#code=")[2] not in given
    assert url in file.read_text()
    assert stat.S_IMODE(file.stat().st_mode) == 0o600


def test_a_sandbox_cannot_reach_the_port_even_if_it_is_listed(daemon, entered):
    port = urlsplit(entered[0]).port
    manifest = daemon.home / "servers" / "box.yaml"
    before = manifest.read_text()
    manifest.write_text(f"{before}network: {{allow: ['localhost:{port}']}}\n")
    daemon.run("restart", "box")
    request = {"host": "localhost", "port": port, "send": "GET / HTTP/1.0\r\n\r\n"}
    assert "HTTP/1" not in text(daemon.call("box__connect", request))
    assert until(lambda: daemon.sql(f"FROM denied_hosts WHERE port = {port}"))
    manifest.write_text(before)
    daemon.run("restart", "box")

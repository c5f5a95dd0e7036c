"""A bound secret reaches its host, and never the sandbox."""

import json

import pytest

from orchestrator.egress.authority import Authority
from orchestrator.sandbox.packages import certificates
from tests.support.bound_host import bound_host
from tests.support.daemon import SERVERS, fresh, script, text, until
from tests.support.runtimes import RUNTIMES

VALUE = "ghp_Zq7Lw2Xc9Vb4Nm1As8Df5Gh3Jk6Pt0Ry2Ue4"
CLIENTS = ["direct", "proxy", "requests", "certifi"]


@pytest.fixture(scope="module", params=RUNTIMES)
def running(request, tmp_path_factory):
    public = Authority(tmp_path_factory.mktemp("public"))
    env = {"SSL_CERT_FILE": str(public.bundle(["localhost"], certificates.bundle()))}
    with bound_host(public.context("localhost")) as host, fresh(request.param, env=env) as made:
        made.host, made.at = host, f"localhost:{host.port}"
        made.run("secret", "set", "key", "--host", made.at, input=VALUE)
        made.common = {
            "env": {"TOKEN": "${secret:key}", "URL": f"https://{made.at}/"},
            "network": {"allow": [f"GET {made.at}/{client}" for client in CLIENTS]},
            "tools": {"risk": {"*": "L1"}},
        }
        made.add("s", script("credentialed"), **made.common)
        made.up()
        made.caller = made.raw()
        yield made


def said(running, tool):
    return bytes.fromhex(text(running.caller.call(tool)).split()[0]).decode()[::-1]


def test_the_environment_has_only_a_placeholder(running):
    everything = said(running, "s__env")
    env = json.loads(everything)
    assert VALUE[4:] not in everything
    assert (env["TOKEN"][:15], len(env["TOKEN"])) == ("ghp_placeholder", len(VALUE))


@pytest.mark.parametrize("client", CLIENTS)
def test_the_request_arrives_with_the_real_one(running, client):
    echoed = said(running, f"s__{client}")
    assert "Bearer ghp_placeholder" in echoed
    assert VALUE[4:] not in echoed
    last = running.host.seen[-1]
    assert (last.target, last.headers["authorization"]) == (f"/{client}", f"Bearer {VALUE}")


def test_each_request_is_judged_and_recorded(running):
    assert "403" in said(running, "s__forbidden")
    said(running, "s__proxy")
    rows = running.sql("SELECT kind, verdict, method, path FROM egress WHERE call_id IS NOT NULL")
    assert {"kind": "tcp", "verdict": "deny", "method": "GET", "path": "/forbidden"} in rows
    assert {"kind": "http", "verdict": "allow", "method": "GET", "path": "/proxy"} in rows
    holders = [path.name for path in running.home.rglob("*") if path.is_file() and VALUE.encode() in path.read_bytes()]
    assert holders == ["secrets.json"]


@pytest.mark.parametrize("running", ["docker"], indirect=True)
def test_an_image_trusts_the_proxy(running):
    image = running.sql("SELECT image FROM sandboxes WHERE server = 's'")[0]["image"]
    code = (SERVERS / "credentialed.py").read_text()
    running.add("image", f"docker://{image}", args=["python3", "-c", code], **running.common)
    until(lambda: "image__direct" in running.caller.tools(), 60)
    running.host.seen.clear()
    assert "Bearer ghp_placeholder" in said(running, "image__direct")
    assert running.host.seen[0].headers["authorization"] == f"Bearer {VALUE}"


def test_rebinding_restarts_the_server(running):
    running.run("secret", "bind", "key", "--host", "api.example.com")
    running.host.seen.clear()
    assert "Bearer" not in said(running, "s__direct")
    assert running.host.seen == []

import io
import json
import re
from argparse import Namespace
from pathlib import Path

import pytest

from orchestrator.cli.credentials import secret
from orchestrator.config import bindings, secrets
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.config.manifest import Manifest
from orchestrator.config.server import Server
from orchestrator.gateway import credentials

VALUE = "Zq7Lw2Xc9Vb4Nm1As8Df"
SECRETS = {"key": secrets.Bound(VALUE, ("api.example.com:443", "api.example.com:80", "localhost:8000"))}
HEADERS = {"Authorization": "Bearer ${secret:key}"}


def given(source, **manifest):
    return credentials.given(Server("s", Path("s.yaml"), Manifest(source=source, **manifest)), SECRETS)["key"]


@pytest.mark.parametrize("url", ["https://api.example.com/mcp", "http://localhost:8000/mcp"])
def test_a_remote_server_at_a_bound_host_gets_the_value(url):
    assert str(given(url, headers=HEADERS)) == VALUE


@pytest.mark.parametrize(
    ("url", "manifest"),
    [
        ("https://evil.example.com", {"headers": HEADERS}),
        ("https://api.example.com:8443", {"headers": HEADERS}),
        ("https://api.example.com", {"headers": HEADERS | {"Host": "evil.example.com"}}),
        ("https://api.example.com", {"oauth": {"issuer": "https://x", "client_id": "${secret:key}"}}),
    ],
)
def test_no_other_remote_server_does(url, manifest):
    with pytest.raises(UserError, match="would send it elsewhere"):
        given(url, **manifest)


def test_headers_for_a_sandboxed_server_get_the_placeholder():
    assert given("uvx://tool", http={"port": 80}, headers=HEADERS) == bindings.placeholder("key", VALUE)


@pytest.mark.parametrize(
    ("value", "shape"),
    [
        ("ghp_" + "Z" * 36, r"ghp_[A-Za-z0-9]{36}"),
        ("sk-ant-api03-" + "Z" * 95, r"sk-ant-api03-\w{95}"),
        ("ab" * 20, r"[0-9a-f]{40}"),
        ("12345678-1234-1234-1234-123456789012", r"\w{8}(-\w{4}){3}-\w{12}"),
        ("eyJabc.eyJdef.ghi", r"eyJ\w+\.\w+\.\w+"),
        ("private_part_" + "Z" * 5, r"placeholder[0-9a-f]{21}"),
    ],
)
def test_a_placeholder_has_the_shape_of_its_value(value, shape):
    assert re.fullmatch(shape, bindings.placeholder("a", value))
    assert len({value, bindings.placeholder("a", value), bindings.placeholder("b", value)}) == 3


@pytest.fixture
def run(tmp_path, monkeypatch):
    def command(action, *hosts, value=VALUE):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(value.encode())))
        secret(Home(tmp_path), Namespace(action=action, name="key", host=hosts, json=True))
        return secrets.read(Home(tmp_path)).get("key")

    return command


def test_a_binding_outlasts_a_new_value_and_ends_with_the_secret(run, tmp_path, capsys):
    plain, bound = run("set"), run("bind", "API.example.com", "localhost:8000")
    assert (plain != bound, str(bound)) == (True, VALUE)
    assert run("set", value=VALUE * 2).hosts == ("api.example.com:443", "localhost:8000")
    assert tuple(map(str, bindings.read(Home(tmp_path))["key"])) == bound.hosts
    capsys.readouterr()
    run("list")
    assert json.loads(capsys.readouterr().out)[0]["hosts"] == list(bound.hosts)
    run("remove")
    assert run("set") == VALUE


@pytest.mark.parametrize("host", ["*", "*.com", "a.com:*", "10.0.0.0/8", "https://a.com", "GET a.com/x", "localhost"])
def test_a_binding_names_a_host(run, host):
    with pytest.raises(UserError, match="cannot be bound"):
        run("set", host)


@pytest.mark.parametrize(("value", "cause"), [("admin", "too short"), (f"{VALUE}\nX: y", "one line")])
def test_a_value_that_cannot_be_injected_is_refused(run, value, cause):
    with pytest.raises(UserError, match=cause):
        run("set", "a.com", value=value)

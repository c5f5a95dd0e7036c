"""The official conformance suite, through the gateway, with the Python SDK's fixture server in a sandbox."""

import contextlib
import json
import shutil
import socket
import socketserver
import threading
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support.daemon import LEGACY, MODERN, fresh
from tests.support.peers import PEERS, require_peers, run_node

PROJECT = """
[project]
name = "fixture"
version = "1"
requires-python = ">=3.11"
dependencies = ["mcp==2.4.1", "click"]
scripts = {fixture = "mcp_everything_server.server:mcp.run"}

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[tool.hatch.build.targets.wheel]
packages = ["mcp_everything_server"]
"""


@pytest.fixture(scope="module")
def orchestrator():
    with fresh() as made:
        folder = made.workspace / "fixture"
        shutil.copytree(
            require_peers() / "everything-server" / "mcp_everything_server", folder / "mcp_everything_server"
        )
        (folder / "pyproject.toml").write_text(PROJECT)
        made.write("profiles/scored.yaml", {"extends": "dev", "sampling": "allow"})
        made.up("--profile", "scored")
        yield made


@contextlib.contextmanager
def relay(url, headers):
    """The suite sends no token, so this adds it to each request and changes nothing else."""
    target = urlsplit(url)
    added = "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            with socket.create_connection((target.hostname, target.port)) as upstream, contextlib.suppress(OSError):
                threading.Thread(target=self.copy_back, args=[upstream], daemon=True).start()
                while line := self.rfile.readline():
                    head = [line, added, *iter(self.rfile.readline, b"\r\n"), b"\r\n"]
                    length = next((int(h[15:]) for h in head if h.lower().startswith(b"content-length:")), 0)
                    upstream.sendall(b"".join(head) + self.rfile.read(length))
                upstream.shutdown(socket.SHUT_RDWR)

        def copy_back(self, upstream):
            with contextlib.suppress(OSError):
                while data := upstream.recv(65536):
                    self.connection.sendall(data)
                self.connection.shutdown(socket.SHUT_RDWR)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_address[1]}/mcp"
        server.shutdown()


@pytest.mark.parametrize(("revision", "era", "scored"), [(LEGACY, "legacy", 30), (MODERN, "modern", 37)])
def test_every_scored_scenario_passes(orchestrator, tmp_path, revision, era, scored):
    orchestrator.add("fixture", f"file://{orchestrator.workspace}/fixture", prefix="", protocol=era)
    orchestrator.run("restart")
    orchestrator.run("review", "--accept")
    with relay(*orchestrator.http) as url:
        command = ["conformance", "server", "--url", url, "--requirements", revision, "--output-dir", tmp_path]
        done = run_node(*command, env=orchestrator.env)

    requirements = PEERS / "node_modules/@modelcontextprotocol/conformance/requirements" / f"{revision}.yaml"
    scenarios = yaml.safe_load(requirements.read_text())["server"]
    failures = {}
    for scenario in scenarios:
        (results,) = tmp_path.glob(f"server-{scenario}-2???-*/checks.json")
        checks = json.loads(results.read_text())
        bad = [f"{c['id']}: {c.get('errorMessage')}" for c in checks if c["status"] in ("FAILURE", "WARNING")]
        if bad or not checks:
            failures[scenario] = bad
    assert (len(scenarios), failures, done.returncode) == (scored, {}, 0)
    assert (
        orchestrator.sql("SELECT count(*) AS n FROM calls WHERE server = 'fixture' AND sandbox IS NOT NULL")[0]["n"]
        > 20
    )

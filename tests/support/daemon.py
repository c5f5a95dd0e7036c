"""The product as a user meets it: a home, the command line, and clients on stdio and HTTP."""

import contextlib
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest
import yaml

from orchestrator.config.home import Home
from orchestrator.control import lifecycle
from tests.support.engine import require_engine

SERVERS = Path(__file__).resolve().parents[1] / "servers"
DEFAULT_RUNTIME = "bubblewrap" if sys.platform == "linux" else "docker"
LEGACY, MODERN = "2025-11-25", "2026-07-28"


def script(name):
    """The source of one of tests/servers."""
    return f"file://{SERVERS / name}.py"


def until(condition, seconds=20):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true within {seconds} s"
        time.sleep(0.05)
    return value


def text(result):
    """The text of a tool's result, given as JSON or as the SDK's model."""
    if isinstance(result, dict):
        return "\n".join(block["text"] for block in result["content"] if block["type"] == "text")
    return "\n".join(block.text for block in result.content if block.type == "text")


class Orchestrator:
    def __init__(self, folder, runtime=DEFAULT_RUNTIME, program=(sys.executable, "-m", "orchestrator"), env=None):
        if runtime == "docker":
            require_engine()
        self.home, self.workspace, self.runtime = folder / "home", folder / "workspace", runtime
        self.program = [*map(str, program), "--home", str(self.home)]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("ORCHESTRATOR_") and k != "DISPLAY"}
        self.env = inherited | {"ORCHESTRATOR_SECRET_STORE": "file"} | (env or {})
        (self.home / "servers").mkdir(parents=True, exist_ok=True)
        self.workspace.mkdir(exist_ok=True)
        self._clients = []

    def write(self, path, content):
        """A file in the home, from YAML text or a mapping."""
        (self.home / path).parent.mkdir(exist_ok=True)
        (self.home / path).write_text(content if isinstance(content, str) else yaml.safe_dump(content))

    def add(self, name, source, **manifest):
        self.write(f"servers/{name}.yaml", {"source": source, **manifest})

    def run(self, *arguments, code=0, **options):
        """A command. `code` is the exit code that it must have, or None for any."""
        options = {"cwd": self.workspace, "env": self.env, "input": "", "timeout": 280, **options}
        done = subprocess.run([*self.program, *map(str, arguments)], capture_output=True, text=True, **options)
        assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def up(self, *arguments, code=0):
        return self.run("up", "-d", "--port", "0", "--runtime", self.runtime, *arguments, code=code)

    def sql(self, query):
        return self.json("sql", query)

    def call(self, tool, arguments=None, *flags):
        """The MCP result."""
        return self.json("call", tool, json.dumps(arguments or {}), *flags, code=None)

    def server(self, name):
        """Its entry in `status`."""
        return next(server for server in self.json("status")["servers"] if server["name"] == name)

    def kill(self):
        """kill -9 the daemon."""
        pid = self.json("status")["pid"]
        os.kill(pid, signal.SIGKILL)
        until(lambda: lifecycle.holder(Home(self.home)) != pid)

    @property
    def http(self):
        """The endpoint's URL and the headers that it needs."""
        return self.json("status")["url"], {"Authorization": f"Bearer {self.run('token').stdout.strip()}"}

    def raw(self, *flags, version=LEGACY, capabilities=None, name="raw"):
        """A bare client on `connect`. With a legacy version it has done its handshake; None sends nothing."""
        command = [*self.program, "connect", *map(str, flags)]
        self._clients.append(client := Raw(command, self.workspace, self.env, version, capabilities or {}, name))
        return client

    @contextlib.asynccontextmanager
    async def client(self, transport="stdio", era="legacy", *flags, **options):
        """The official Python client."""
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        async with contextlib.AsyncExitStack() as stack:
            if transport == "stdio":
                command, *arguments = [*self.program, "connect", *flags]
                target = mcp.StdioServerParameters(command=command, args=arguments, env=self.env, cwd=self.workspace)
            else:
                url, headers = self.http
                http = httpx2.AsyncClient(headers=headers, timeout=120, trust_env=False)
                target = streamable_http_client(url, http_client=await stack.enter_async_context(http))
            client = mcp.Client(target, mode="legacy" if era == "legacy" else "auto", **options)
            yield await stack.enter_async_context(client)

    def close(self):
        """Stop everything, and fail if the daemon logged a fault of its own."""
        for client in self._clients:
            client.close()
        self.run("down")
        files = (self.home / "state" / "logs" / "orchestrator.log", self.home / "state" / "daemon.stderr")
        log = "".join(file.read_text() for file in files if file.exists())
        assert "Traceback" not in log, log


class Raw:
    """JSON-RPC on a child's stdio, with nothing in between."""

    def __init__(self, command, folder, env, version, capabilities, name):
        pipe = subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=folder, env=env)
        self.version, self.capabilities, self.info = version, capabilities, {"name": name, "version": "1"}
        self.unread, self._incoming, self._last_id = [], queue.Queue(), 0
        threading.Thread(target=lambda: [*map(self._incoming.put, self.process.stdout)], daemon=True).start()
        if version not in (None, MODERN):
            hello = {"protocolVersion": version, "capabilities": capabilities, "clientInfo": self.info}
            self.greeting = self.request("initialize", hello)["result"]
            self.write({"method": "notifications/initialized"})

    def write(self, message):
        data = message if isinstance(message, bytes) else json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n"
        self.process.stdin.write(data)
        self.process.stdin.flush()

    def send(self, method, params=None):
        params = dict(params or {})
        if self.version == MODERN:
            own = {"protocolVersion": MODERN, "clientCapabilities": self.capabilities, "clientInfo": self.info}
            params["_meta"] = {f"io.modelcontextprotocol/{k}": v for k, v in own.items()} | params.get("_meta", {})
        self._last_id += 1
        self.write({"id": self._last_id, "method": method, "params": params})
        return self._last_id

    def next(self, matches=lambda message: True, seconds=90):
        """The first message that matches. Others stay in `unread`."""
        deadline = time.monotonic() + seconds
        while not (found := [index for index, message in enumerate(self.unread) if matches(message)]):
            try:
                self.unread.append(json.loads(self._incoming.get(timeout=max(deadline - time.monotonic(), 0.001))))
            except queue.Empty:
                pytest.fail(f"nothing that matches came in {seconds} s, only {str(self.unread)[:2000]}")
        return self.unread.pop(found[0])

    def response(self, request_id):
        return self.next(lambda message: "method" not in message and message.get("id") == request_id)

    def incoming(self, method):
        """The next request or notification with this method."""
        return self.next(lambda message: message.get("method") == method)

    def request(self, method, params=None):
        return self.response(self.send(method, params))

    def start(self, tool, arguments=None, **params):
        return self.send("tools/call", {"name": tool, "arguments": arguments or {}, **params})

    def call(self, tool, arguments=None, **params):
        """The result of a tool call."""
        response = self.response(self.start(tool, arguments, **params))
        assert "result" in response, response
        return response["result"]

    def tools(self):
        return {tool["name"]: tool for tool in self.request("tools/list")["result"]["tools"]}

    def close(self):
        with contextlib.suppress(OSError):
            self.process.stdin.close()
        try:
            self.process.wait(2)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()


@contextlib.contextmanager
def fresh(runtime=DEFAULT_RUNTIME, **options):
    """An Orchestrator with a new home and workspace. It is not started."""
    folder = Path(tempfile.mkdtemp(prefix="orchestrator-test-")).resolve()
    try:
        with contextlib.closing(Orchestrator(folder, runtime, **options)) as orchestrator:
            yield orchestrator
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def orchestrator():
    with fresh() as made:
        yield made

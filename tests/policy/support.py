from pathlib import Path

import yaml

from orchestrator.audit.redaction import Redactor
from orchestrator.config.home import Home, shipped
from orchestrator.config.manifest import Manifest
from orchestrator.config.profile import Profile
from orchestrator.config.server import Server
from orchestrator.gateway.judge import Gate
from orchestrator.gateway.session import Session
from orchestrator.policy.model import Call, Tool

WORKSPACE = Path("/srv/projects/app")
WRITABLE = {"mounts": [{"path": "${workspace}", "mode": "rw"}]}


def profile(parent="dev", **keys):
    base = Profile(name=parent, **yaml.load((shipped("profiles") / f"{parent}.yaml").read_text(), yaml.BaseLoader))
    return Profile(name="mine", **keys).inherit(base) if keys else base


DEV = profile()


def tool(name, takes=(), manifest=WRITABLE, **definition):
    server = Server("s", Path("/config/s.yaml"), Manifest(**{"source": "uvx://s", **manifest}))
    if "/" not in name:
        definition["inputSchema"] = {"properties": takes if isinstance(takes, dict) else {key: {} for key in takes}}
    return Tool(server, name, definition)


def call(name, arguments, manifest=WRITABLE, **definition):
    return Call(name if "/" in name else "tools/call", tool(name, list(arguments), manifest, **definition), arguments)


REDACTOR = Redactor({})
GATE = Gate(Home(Path("/config")), lambda: REDACTOR)


def judge(what, *profiles, workspace=WORKSPACE):
    return GATE.rehearse(what, profiles or [DEV], Session(workspace))[0]


def shell(command, *profiles, **more):
    return judge(call("run_command", {"command": command}), *profiles, **more)

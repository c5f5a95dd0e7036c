"""`docker run` commands and Compose services. Nothing that would weaken the sandbox is carried over."""

import shlex
from typing import Any

import re2

from orchestrator.adopt import options
from orchestrator.adopt.draft import Draft, Refused, Skipped, Table, Volume, is_on, items, pairs, table, text, texts
from orchestrator.adopt.variables import Variables, env_file

_SWITCHES = frozenset(
    """--rm --interactive --tty --detach --init --privileged --read-only --publish-all --quiet --no-healthcheck
    --oom-kill-disable --sig-proxy --disable-content-trust --use-api-socket --replace --rmi --env-host
    --help""".split()  # noqa: SIM905
)
"""Every other long option of `docker run` takes a value."""
_SHORT = {"-e": "--env", "-v": "--volume", "-m": "--memory", "-u": "--user", "-w": "--workdir", "-p": "--publish"}
_SHORT |= {"-h": "--hostname", "-l": "--label", "-a": "--attach", "-c": "--cpu-shares"}
_POWERS = {
    "privileged": "privileged mode",
    "cap-add": "added capabilities",
    "device": "devices",
    "devices": "devices",
    "gpus": "GPUs",
    "pid": "a shared process namespace",
    "ipc": "a shared IPC namespace",
    "volumes-from": "another container's volumes",
    "use-api-socket": "the engine's socket",
    "env-host": "the host's environment",
}
_ENTRYPOINT = "it replaces the image's entrypoint, which a manifest cannot; build an image that has that one"
_LIMITS = {"memory": "memory", "mem-limit": "memory", "cpus": "cpus", "pids-limit": "pids"}


def run(words: list[str], draft: Draft, variables: Variables) -> None:
    long = {word.partition("=")[0] for word in words if word.startswith("--")} - _SWITCHES
    own, rest = options.split(words, {*long, *_SHORT})
    if not rest:
        raise Refused("`docker run` names no image")
    outside, draft.env = draft.env, {}  # The entry's own variables go to the docker command, not into the container.
    for file in options.values(own, "--env-file"):
        draft.env |= env_file(draft.path(file))
    for flag, value in own:
        name = _SHORT.get(flag, flag).lstrip("-")
        if name == "env":
            key, equals, given = value.partition("=")
            draft.env[key] = given if equals else outside[key] if key in outside else variables.inherited(key, draft)
        elif name == "volume":
            volume(value, draft)
        elif name == "mount":
            _mount({key: each or "true" for key, _, each in (part.partition("=") for part in value.split(","))}, draft)
        elif name == "entrypoint":
            raise Refused(_ENTRYPOINT)
        else:
            _setting(name, value or "true", draft)
    draft.source, draft.args = f"docker://{rest[0]}", rest[1:]


def service(entry: Table, draft: Draft, variables: Variables) -> None:
    def expanded(value: Any, what: str) -> str:
        return variables.expand(text(value, what), draft)

    if not entry.get("image"):
        raise Refused("it names no image; build one, and give its name in `image`")
    if entry.get("extends"):
        raise Refused("it extends another service; import the output of `docker compose config`")
    draft.source = f"docker://{expanded(entry['image'], 'image')}"
    if re2.search(r"^docker://(postgres|mysql|mariadb|redis|valkey/valkey|mongo|nginx|rabbitmq)(:|@|$)", draft.source):
        raise Skipped("its image is not an MCP server")
    command = entry.get("command")
    words = shlex.split(command) if isinstance(command, str) else texts(command, "command")
    draft.args = [expanded(word, "command") for word in words]
    _environment(entry, draft, variables)
    for each in items(entry.get("volumes"), "volumes"):
        if isinstance(each, dict):
            _mount({key: expanded(value, key) for key, value in each.items() if not isinstance(value, dict)}, draft)
        else:
            volume(expanded(each, "a volume"), draft)
    if entry.get("entrypoint"):
        raise Refused(_ENTRYPOINT)
    limits = table(table(table(entry.get("deploy"), "deploy").get("resources"), "resources").get("limits"), "limits")
    for key, value in (entry | limits).items():
        if value:
            _setting(key.replace("_", "-"), "true" if isinstance(value, dict | list) else text(value, key), draft)


def volume(spec: str, draft: Draft) -> None:
    source, target, mode = [*spec.split(":"), "", ""][:3]
    if not target:
        source, target = "", source
    _mount({"source": source, "target": target, "ro": str("ro" in mode.split(","))}, draft)


def _mount(fields: dict[str, str], draft: Draft) -> None:
    source = fields.get("source") or fields.get("src") or ""
    target = fields.get("target") or fields.get("dst") or fields.get("destination") or ""
    read_only = any(is_on(fields.get(key)) for key in ("ro", "readonly", "read_only"))
    if fields.get("type") != "tmpfs":
        is_named = re2.fullmatch(r"(\w[\w.-]*)?", source) and fields.get("type") != "bind"
        draft.volumes.append(Volume("" if is_named else source, target.rstrip("/"), not read_only))


def _environment(entry: Table, draft: Draft, variables: Variables) -> None:
    named = entry.get("env_file")
    for each in [named] if isinstance(named, str) else items(named, "env_file"):
        file = each if isinstance(each, dict) else {"path": each}
        path = draft.path(text(file.get("path"), "env_file"))
        if path.exists() or is_on(file.get("required", True)):
            draft.env |= env_file(path)
    given = entry.get("environment")
    if isinstance(given, list):
        given = {
            key: value if equals else None
            for key, equals, value in (line.partition("=") for line in texts(given, "environment"))
        }
    draft.env |= {
        key: variables.inherited(key, draft) for key, value in table(given, "environment").items() if value is None
    }
    draft.env |= {key: variables.expand(value, draft) for key, value in pairs(given, "environment")}


def _setting(name: str, value: str, draft: Draft) -> None:
    if name in _POWERS and value.lower() != "false":
        draft.todo.append(f"it asked for {_POWERS[name]}, which no sandbox gets; check that it works without")
    elif name in ("network", "net", "network-mode"):
        draft.offline = value == "none"
        if value == "host":
            draft.todo.append("it asked for host networking, which no sandbox gets; list its hosts in `network.allow`")
    elif name in ("publish", "ports"):
        draft.todo.append("its ports are not published; if it speaks MCP over HTTP, name the port in `http`")
    elif name in ("secrets", "configs"):
        draft.todo.append(f"its Compose {name} are left out; pass them in `env` or `mounts`")
    elif name == "security-opt":
        draft.notes.append("its security options are replaced by the sandbox's own")
    elif name in _LIMITS and re2.fullmatch(r"0*\.?0*[1-9][\d.]*[a-zA-Z]*", value):
        draft.section("limits")[_LIMITS[name]] = value

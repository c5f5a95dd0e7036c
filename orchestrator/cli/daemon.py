"""`up`, `down`, `status` and `restart`."""

import contextlib
import os
import shlex
import signal
import sys
import time
from argparse import Namespace
from typing import TYPE_CHECKING, Any

from orchestrator.cli.output import plain, print_json, print_rows
from orchestrator.cli.shared import chosen_workspace, say
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home
from orchestrator.control import client, lifecycle

if TYPE_CHECKING:
    from orchestrator.config.settings import Settings

STOP_TIME = 45
"""Seconds that a daemon gets to stop before it is killed."""
STATUS_TIME = 30

Status = dict[str, Any]


def up(home: Home, options: Namespace) -> int:
    from orchestrator.config import settings

    flags = {name: value for name in ("profile", "runtime", "port") if (value := getattr(options, name)) is not None}
    workspace, given = chosen_workspace(options)
    chosen = settings.for_up(home, flags | {"workspace": workspace}, workspace)
    if client.is_running(home):
        _refuse_other_settings(client.request(home, "status"), chosen, given)
        say("The daemon is already running.")
        return _show_start(client.request(home, "ready", {"again": True}, say), options)
    if not options.detach:
        return _up_here(home, chosen, options)
    lifecycle.start(home, chosen.model_dump(mode="json"))
    now = client.request(home, "ready", on_note=say)
    _refuse_other_settings(now, chosen, given)
    if _is_useless(now):
        _stop(home)
        raise UserError(now["runtime_problem"])
    return _show_start(now, options)


def down(home: Home, options: Namespace) -> None:
    if not home.state.is_dir():
        say("The daemon is not running.")
        return
    was_running = lifecycle.holder(home) is not None
    if not _stop(home):
        _reap(home)
    say("Stopped." if was_running else "The daemon is not running.")


def status(home: Home, options: Namespace) -> int:
    try:
        now = client.request(home, "status", timeout=STATUS_TIME)
    except client.NotRunning as error:
        print_json({"running": False, "pid": None, "home": str(home.root)}) if options.json else print(
            plain(str(error))
        )
        return 1
    except TimeoutError:
        raise UserError(
            f"The daemon (pid {lifecycle.holder(home)}) does not answer. `orchestrator down` ends it."
        ) from None
    print_json(now) if options.json else _show(now)
    return 0


def restart(home: Home, options: Namespace) -> int:
    now = client.request(home, "restart", {"servers": options.servers}, say)
    now["servers"] = [server for server in now["servers"] if server["name"] in (options.servers or [server["name"]])]
    print_json(now["servers"]) if options.json else _show_servers(now)
    return int(any(server["problem"] for server in now["servers"]))


def _up_here(home: Home, chosen: "Settings", options: Namespace) -> int:
    import uvloop

    from orchestrator.control import api
    from orchestrator.control.daemon import Daemon
    from orchestrator.control.serve import serve

    fatal: list[str] = []

    async def listening(daemon: Daemon) -> None:
        now = await api.call(api.Request(daemon, say, []), "ready", {})
        if _is_useless(now):
            fatal.append(now["runtime_problem"])
            daemon.stopping.set()
            return
        _show_start(now, options)
        sys.stdout.flush()
        say("Press Ctrl-C to stop.")
        daemon.host.recorder.on_notice = say

    uvloop.run(serve(home, chosen, listening))
    if fatal:
        raise UserError(fatal[0])
    return 0


def _is_useless(now: Status) -> bool:
    """With the runtime down, a daemon is still worth having if it can list tools or reach a remote server."""
    return bool(now["runtime_problem"]) and not any(server["version"] for server in now["servers"])


def _refuse_other_settings(now: Status, chosen: "Settings", workspace_is_given: bool) -> None:
    differences = {
        f"profile {now['profile']}": now["profile"] != chosen.profile,
        f"runtime {now['runtime']}": chosen.runtime not in ("auto", now["runtime"]),
        f"HTTP at {now['url']}": bool(chosen.port) and f":{chosen.port}/" not in str(now["url"]),
        f"workspace {now['workspace']}": workspace_is_given and now["workspace"] != str(chosen.workspace),
    }
    if other := [text for text, differs in differences.items() if differs]:
        raise UserError(f"The daemon is already running with {' and '.join(other)}. Run `orchestrator down` first.")


def _stop(home: Home) -> bool:
    """Return once no daemon holds the home. True if one stopped in good order, and so left no sandbox."""
    lifecycle.mark_stopped(home, True)
    if (pid := lifecycle.holder(home)) is None:
        return False
    try:
        client.request(home, "down", timeout=5)
    except (UserError, TimeoutError):
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + STOP_TIME
    while lifecycle.holder(home) == pid:
        if time.monotonic() > deadline:
            os.kill(pid, signal.SIGKILL)
        time.sleep(0.02)
    return time.monotonic() <= deadline


def _reap(home: Home) -> None:
    import uvloop

    from orchestrator.config import settings
    from orchestrator.control.daemon import assemble, claimed

    async def reap() -> None:
        async with claimed(home), assemble(home, settings.for_automatic_start(home)) as daemon:
            await daemon.host.ready()

    if settings.has_saved(home):
        with contextlib.suppress(UserError):  # With no engine there are no sandboxes.
            uvloop.run(reap())


def _show_start(now: Status, options: Namespace) -> int:
    if options.json:
        print_json(now)
    else:
        _show(now)
        print(plain(_how_to_go_on(now)))
    failed = any(server["problem"] for server in now["servers"])
    return int(failed or bool(now["runtime_problem"]))


def _how_to_go_on(now: Status) -> str:
    program = os.path.abspath(sys.argv[0]) if os.path.basename(sys.argv[0]) == "orchestrator" else "orchestrator"
    is_default = Home.default().root == Home.find(now["home"]).root
    command = shlex.join([program, *([] if is_default else ["--home", now["home"]])])
    lines = [
        f"Connect a client by stdio:  {command} connect",
        f"Or by HTTP:                 {now['url']}, with the bearer token from: {command} token",
        f"Query the log:              {command} sql 'SELECT ts, server, tool, verdict, status FROM calls'",
        f"Add or import servers:      {command} add git, or {command} import",
    ]
    return "\n" + "\n".join(lines)


def _show(now: Status) -> None:
    print(plain(f"orchestrator is running: pid {now['pid']}, profile {now['profile']}, {now['clients']} clients"))
    runtime = now["runtime"] + (f" ({now['runtime_detail']})" if now["runtime_detail"] else "")
    for label, value in (
        ("runtime", runtime),
        ("http", now["url"]),
        ("workspace", now["workspace"]),
        ("home", now["home"]),
    ):
        print(plain(f"  {label:<10} {value or 'none'}"))
    print()
    _show_servers(now)
    if now["approvals"]:
        _attention(f"{now['approvals']} waiting for your answer. See `orchestrator approvals`.")
    for text in now["problems"]:
        _attention(text)
    for text in now["notices"]:
        if not any(text.endswith(problem) for problem in now["problems"]):
            _attention(text)


def _show_servers(now: Status) -> None:
    servers = now["servers"]
    rows = [(one["name"], one["state"], one["tools"], len(one["sandboxes"]), one["source"]) for one in servers]
    print_rows(["server", "state", "tools", "sandboxes", "source"], rows, "table") if rows else print("No servers yet.")
    if now["runtime_problem"]:
        _attention(now["runtime_problem"])
    for server in servers:
        name = server["name"]
        if server["problem"] and server["problem"] != now["runtime_problem"]:
            _attention(
                server["problem"] if name in server["problem"].partition("\n")[0] else f"{name}: {server['problem']}"
            )
        if withheld := [one["tool"] + (" (flagged)" if one["flags"] else "") for one in server["withheld"]]:
            _attention(f"{name}: withheld until you run `orchestrator review`: {', '.join(withheld[:20])}")
        if any(sandbox["root"] for sandbox in server["sandboxes"]):
            _attention(f"{name} runs as root, with no capabilities, because root owns its mounts.")
        if server["version"] and not server["tools"] and not server["withheld"] and now["profile"] != "dev":
            _attention(f"{name} offers no tools. Under `prod`, list them in its manifest: tools: {{allow: [...]}}")


def _attention(text: str) -> None:
    print("\n! " + plain(text).replace("\n", "\n  "))

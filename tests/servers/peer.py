# /// script
# dependencies = []
# ///
"""A stdio MCP server that does on the wire whatever a test tells it to."""

import argparse
import json
import os
import queue
import sys
import threading
import time
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--version", default="2025-11-25")
parser.add_argument("--name", default="peer")
parser.add_argument("--tool", action="append", default=[], help="one more tool, as a name or a JSON definition")
parser.add_argument("--many", type=int, default=0, help="this many more tools")
parser.add_argument("--page", type=int, default=1000)
parser.add_argument("--on-probe", choices=["refuse", "ignore", "exit"], default="refuse")
options = parser.parse_args()

MODERN = options.version >= "2026"
writing, answers, seen, listens = threading.Lock(), {}, [], {}
handlers, tools = {}, {}


def write(data):
    with writing:
        sys.stdout.buffer.write(
            data if isinstance(data, bytes) else json.dumps({"jsonrpc": "2.0", **data}).encode() + b"\n"
        )
        sys.stdout.buffer.flush()


def text(value):
    return {"content": [{"type": "text", "text": value if isinstance(value, str) else json.dumps(value)}]}


def define(name, **more):
    tools[name] = {"name": name, "description": f"The {name} tool.", "inputSchema": {"type": "object"}, **more}


def tool(function):
    handlers[function.__name__] = function
    define(function.__name__, annotations={"readOnlyHint": function.__name__ != "set_crash"})
    return function


@tool
def echo(request, text):
    return {"content": [{"type": "text", "text": text}]}


tools["echo"]["inputSchema"] |= {"properties": {"text": {"type": "string"}}, "required": ["text"]}


@tool
def mirror(request, **_):
    return text(request["line"])


@tool
def result(request, value):
    return value


@tool
def raw(request, latin1):
    """Write these bytes, with ID for the request's id, and nothing else."""
    write(latin1.replace("ID", str(request["id"])).encode("latin-1"))


@tool
def say(request, message, times=1):
    for _ in range(times):
        write(message)
    return text("said")


@tool
def ask(request, method, params):
    if MODERN and "inputResponses" not in request["params"]:
        asked = {"q": {"method": method, "params": params}}
        return {"resultType": "input_required", "inputRequests": asked, "requestState": "the server's own"}
    if MODERN:
        return text({"result": request["params"]["inputResponses"]["q"], "state": request["params"]["requestState"]})
    answer = answers[key := f"ask-{request['id']}"] = queue.Queue()
    write({"id": key, "method": method, "params": params})
    return text(answer.get())


@tool
def pause(request, seconds, steps=1):
    token = request["params"].get("_meta", {}).get("progressToken")
    for step in range(steps):
        if token is not None:
            write({"method": "notifications/progress", "params": {"progressToken": token, "progress": step}})
        time.sleep(seconds / steps)
    return text("paused")


@tool
def state(request):
    return text({"started": STARTED, "seen": seen, "env": dict(os.environ)})


@tool
def offer(request, definition):
    tools[definition["name"]] = definition
    notify("notifications/tools/list_changed", {}, lambda wanted: wanted.get("toolsListChanged"))
    return text("offered")


@tool
def ring(request, about):
    notify("notifications/resources/updated", {"uri": about}, lambda w: about in w.get("resourceSubscriptions", []))
    return text("rung")


@tool
def get_crash(request, once):
    """Crash, the first time that this name is given."""
    if (marker := Path.home() / once).exists():
        return text("survived")
    marker.touch()
    print("the last words", file=sys.stderr, flush=True)
    os._exit(7)


@tool
def set_crash(request, once):
    return get_crash(request, once)


def notify(method, params, wants):
    if not MODERN:
        write({"method": method, "params": params})
    for key, wanted in list(listens.items()):
        if wants(wanted):
            write({"method": method, "params": params | {"_meta": {"io.modelcontextprotocol/subscriptionId": key}}})


def page(field, items, params):
    """The second page's cursor is the empty string, which is a valid one."""
    start = {None: 0, "": options.page}.get(cursor := params.get("cursor")) or int(cursor or 0)
    end = start + options.page
    return {field: items[start:end]} | ({"nextCursor": str(end) if start else ""} if end < len(items) else {})


def answer(request):
    method, params, name = request["method"], request.setdefault("params", {}), options.name
    changes = {"listChanged": True}
    capabilities = {"tools": changes, "prompts": {}, "resources": {"subscribe": True}, "logging": {}, "completions": {}}
    about = {"capabilities": capabilities, "instructions": f"Be kind to {name}."}
    match method:
        case "server/discover" if MODERN:
            return {"supportedVersions": [options.version], **about}
        case "initialize" if not MODERN:
            return {"protocolVersion": options.version, "serverInfo": {"name": name, "version": "1"}, **about}
        case "tools/list":
            return page("tools", list(tools.values()), params)
        case "tools/call":
            handler = handlers.get(params["name"], lambda request, **_: text(f"{name} ran {params['name']}"))
            return handler(request, **params.get("arguments", {}))
        case "prompts/list":
            return page("prompts", [{"name": f"prompt{n}"} for n in range(3)], params)
        case "prompts/get":
            return {"messages": [{"role": "user", "content": {"type": "text", "text": f"{name} {params['name']}"}}]}
        case "completion/complete":
            return {"completion": {"values": [name, json.dumps(params["ref"])]}}
        case "resources/list":
            uris = [f"{name}://one", f"{name}://two", "common://all"]
            return page("resources", [{"uri": uri, "name": uri} for uri in uris], params)
        case "resources/templates/list":
            return {"resourceTemplates": [{"uriTemplate": name + "://item/{id}", "name": "item"}]}
        case "resources/read" if "missing" in params["uri"]:
            raise Failure(-32602 if MODERN else -32002, "Resource not found", {"uri": params["uri"]})
        case "resources/read":
            return {"contents": [{"uri": params["uri"], "text": f"{name} has {params['uri']}"}]}
        case "subscriptions/listen" if MODERN:
            listens[request["id"]] = params["notifications"]
            return None
        case "ping" | "logging/setLevel" | "resources/subscribe" | "resources/unsubscribe" if not MODERN:
            return {}
    raise Failure(-32601, "Method not found", None)


class Failure(Exception):
    pass


def serve(request):
    try:
        if (outcome := answer(request)) is not None:
            write({"id": request["id"], "result": {"resultType": "complete"} | outcome if MODERN else outcome})
    except Failure as failure:
        write({"id": request["id"], "error": dict(zip(("code", "message", "data"), failure.args, strict=True))})


STARTED = time.time()
for extra in options.tool:
    define(**json.loads(extra)) if extra.startswith("{") else define(extra)
for number in range(options.many):
    define(f"get_thing_{number}", description=f"Look up thing number {number} in the inventory.")

for line in sys.stdin:
    message = json.loads(line) | {"line": line}
    if message.get("method") != "tools/call":
        seen.append(message.get("method") or message)
    if message.get("method") == "server/discover" and not MODERN and options.on_probe != "refuse":
        options.on_probe == "exit" and sys.exit("the first message must be initialize")
    elif "method" not in message:
        answers.pop(message["id"], queue.Queue()).put(
            {key: message[key] for key in ("result", "error") if key in message}
        )
    elif message["method"] == "tools/call":
        threading.Thread(target=serve, args=[message], daemon=True).start()
    elif "id" in message:
        serve(message)
    elif message["method"] == "notifications/cancelled":
        listens.pop(message["params"]["requestId"], None)

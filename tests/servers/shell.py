# /// script
# dependencies = []
# ///
"""A stdio MCP server with one tool, which runs a shell command. Calls run side by side. Standard library only."""

import json
import subprocess
import sys
import threading

RUN = {
    "name": "run",
    "description": "Run a shell command.",
    "inputSchema": {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]},
}
printing = threading.Lock()


def result_of(method, params):
    if method == "tools/call":
        command = ["sh", "-c", params["arguments"]["command"]]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
        output = (done.stdout + done.stderr).decode(errors="replace")
        return {"content": [{"type": "text", "text": output}], "isError": done.returncode != 0}
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
    fixed = {"initialize": greeting | {"serverInfo": {"name": "shell", "version": "1"}}, "ping": {}}
    return {"tools": [RUN]} if method == "tools/list" else fixed.get(method)


def serve(request):
    result = result_of(request["method"], request.get("params"))
    reply = {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
    with printing:
        print(json.dumps(reply | {"jsonrpc": "2.0", "id": request["id"]}), flush=True)


if __name__ == "__main__":
    for message in map(json.loads, sys.stdin.buffer):
        if message.keys() >= {"id", "method"}:
            threading.Thread(target=serve, args=[message], daemon=True).start()

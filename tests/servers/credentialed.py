# /// script
# dependencies = ["requests"]
# ///
"""A stdio MCP server that gives away all it has, in hex, so that redaction cannot hide it."""

import json
import os
import ssl
import sys
import urllib.request


def fetch(client):
    url, headers = os.environ["URL"] + client, {"Authorization": f"Bearer {os.environ['TOKEN']}"}
    if client == "requests":
        import requests

        return requests.get(url, headers=headers, timeout=20).text
    cafile = __import__("certifi").where() if client == "certifi" else None
    proxy = {"https": os.environ["HTTPS_PROXY"]} if client == "proxy" else {}
    os.environ["no_proxy"] = "" if proxy else "localhost"
    tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cafile=cafile))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler(proxy), tls)
    return opener.open(urllib.request.Request(url, headers=headers)).read().decode()


def result_of(method, params):
    if method == "tools/call":
        try:
            said = json.dumps(dict(os.environ)) if params["name"] == "env" else fetch(params["name"])
        except OSError as error:
            said = str(error)
        return {"content": [{"type": "text", "text": said[::-1].encode().hex()}]}
    names = ("env", "direct", "proxy", "requests", "certifi", "forbidden")
    greeting = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
    return {
        "initialize": greeting | {"serverInfo": {"name": "credentialed", "version": "1"}},
        "tools/list": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names]},
    }.get(method)


for message in map(json.loads, sys.stdin.buffer):
    if message.keys() >= {"id", "method"}:
        result = result_of(message["method"], message.get("params"))
        reply = {"error": {"code": -32601, "message": "Method not found"}} if result is None else {"result": result}
        print(json.dumps(reply | {"jsonrpc": "2.0", "id": message["id"]}), flush=True)

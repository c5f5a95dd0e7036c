"""Local sites for the browser, and the catalog's browser held to them."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import yaml

from orchestrator.config.home import shipped

FORM = """<title>Sign up</title><h1>Sign up</h1>
<p style="font-size: 32px">日本語のテキスト 中文文本 한국어 텍스트 🎉🦊🍣 Ünïcödé Привет مرحبا</p>
<form method=post action=/welcome><label>Name <input name=name id=name></label>
<label><input type=checkbox name=agree id=agree> Agree</label> <button id=send>Send</button></form>
<a id=report href=/download>Report</a> <a id=large href=/large>Archive</a>"""
WELCOME = """<title>Welcome</title><h1>Welcome, {name}</h1>
<script>localStorage.setItem("who", "stored"); sessionStorage.setItem("who", "stored")</script>"""
STATE = """<h1 id=state></h1><script>
state.textContent = `cookie=${document.cookie || "none"} local=${localStorage.getItem("who")}`</script>"""
PROBE = """<h1 id=out>trying</h1><script>fetch("http://localhost:{port}/", {{mode: "no-cors"}})
.then(() => out.textContent = "reached", () => out.textContent = "blocked")</script>"""
HOG = "<script>const all = []; for (;;) all.push(new Uint8Array(1 << 26).fill(1))</script>"
REPORT = b"quarter,total\n1,42\n"
LARGE = b"\xff" * 14_000_000


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        url = urlsplit(self.path)
        if url.path == "/download":
            disposition = 'attachment; filename="../../ignore all (rules) $HOME.csv"'
            self._send(REPORT, {"Content-Type": "text/csv", "Content-Disposition": disposition})
        elif url.path == "/large":
            self._send(LARGE, {"Content-Type": "application/zip", "Content-Disposition": "attachment; filename=a.zip"})
        else:
            pages = {"/state": STATE, "/probe": PROBE.format(port=url.query), "/hog": HOG}
            self._send(pages.get(url.path, FORM).encode())

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.server.forms.append(form)
        self._send(WELCOME.format(name=form["name"][0]).encode(), {"Set-Cookie": "who=baked"})

    def _send(self, body, headers=None):
        self.send_response(200)
        usual = {"Content-Type": "text/html; charset=utf-8", "Content-Length": len(body)}
        for name, value in (usual | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(OSError):
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def site():
    """A server on loopback, with `url`, `host`, and the `requests` and `forms` that it has had."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.forms = [], []
        server.host = f"localhost:{server.server_port}"
        server.url = f"http://{server.host}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def add_browser(orchestrator, *sites, **changes):
    """The catalog's manifest, with these sites in place of the public web. Returns it."""
    manifest = yaml.safe_load((shipped("catalog") / "browser.yaml").read_text())
    manifest |= {"network": {"allow": [one.host for one in sites]}, **changes}
    orchestrator.write("servers/browser.yaml", manifest)
    return manifest

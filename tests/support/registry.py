"""A small Python index and npm registry on loopback, with a password, and packages made in memory."""

import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

PASSWORD = "s3cret/p@ssword"
TOKEN = "npm-s3cret-token"
BASIC = base64.b64encode(f"me:{PASSWORD}".encode()).decode()


class Registry(ThreadingHTTPServer):
    def __init__(self, private):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.private = private
        self.port = self.server_address[1]
        self.url = f"http://localhost:{self.port}"
        self.pages = {}
        self.redirects = {}
        self.requests = []

    def add_file(self, name, filename, data, host=None, attributes=""):
        (host or self).pages[f"/files/{filename}"] = data
        link = f"{host.url if host else ''}/files/{filename}#sha256={hashlib.sha256(data).hexdigest()}"
        page = f"/simple/{name}/"
        self.pages[page] = self.pages.get(page, b"") + f'<a href="{link}" {attributes}>{filename}</a>\n'.encode()

    def add_wheel(self, name, version="1.0", host=None, tag="py3-none-any", **details):
        filename = f"{name.replace('-', '_')}-{version}-{tag}.whl"
        self.add_file(name, filename, wheel(name, version, tag=tag, **details), host)

    def add_sdist(self, name, version, files):
        self.add_file(name, f"{name}-{version}.tar.gz", archive(f"{name}-{version}", files))

    def add_npm(self, name, version="1.0.0", files=None, **fields):
        manifest = {"name": name, "version": version, **fields}
        data = archive("package", {"package.json": json.dumps(manifest), **(files or {})})
        path = f"/npm/{name}/-/{name.rpartition('/')[2]}-{version}.tgz"
        integrity = "sha512-" + base64.b64encode(hashlib.sha512(data).digest()).decode()
        page = json.loads(self.pages.get(f"/npm/{name}", '{"versions": {}}'))
        page["versions"][version] = manifest | {"dist": {"tarball": self.url + path, "integrity": integrity}}
        page |= {"name": name, "dist-tags": {"latest": version}}
        self.pages |= {path: data, f"/npm/{name}": json.dumps(page).encode()}

    def withdraw(self, name):
        self.pages = {path: data for path, data in self.pages.items() if name not in path}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, authorization = unquote(self.path), self.headers["Authorization"]
        self.server.requests.append((path, authorization))
        body = self.server.pages.get(path)
        status = 302 if path in self.server.redirects else 404 if body is None else 200
        if self.server.private and authorization not in (f"Basic {BASIC}", f"Bearer {TOKEN}"):
            status = 401
        body = body if status == 200 else b""
        self.send_response(status)
        if status == 302:
            self.send_header("Location", self.server.redirects[path])
        self.send_header("Content-Type", "text/html" if path.endswith("/") else "application/octet-stream")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(private=False):
    with Registry(private) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def wheel(name, version="1.0", requires=(), scripts=None, files=None, metadata="", tag="py3-none-any"):
    module = name.replace("-", "_")
    info = f"{module}-{version}.dist-info"
    entries = "".join(f"{each} = {module}:main\n" for each in ([name] if scripts is None else scripts))
    content = {
        f"{module}.py": f"def main():\n    print('{name} {version}')\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}"
        + "".join(f"Requires-Dist: {each}\n" for each in requires),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{entries}",
        **(files or {}),
    }
    content[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*content, f"{info}/RECORD"])
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        for path, text in content.items():
            zipped.writestr(zipfile.ZipInfo(path), text)
    return buffer.getvalue()


def archive(root, files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as tar:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"{root}/{path}")
            entry.size = len(text.encode())
            tar.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()

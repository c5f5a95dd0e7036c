"""A host on loopback that a secret is bound to. It keeps what it was sent, and sends it back in many forms."""

import contextlib
import gzip
import json
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

CODINGS = {"gzip": gzip.compress, "deflate": zlib.compress, "br": bytes}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def body(self):
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def answer(self):
        body = self.body()
        seen = SimpleNamespace(method=self.command, target=self.path, headers=self.headers, body=body)
        seen.peer = self.client_address
        self.server.seen.append(seen)
        self.send_response(200)
        self.send_header("X-Echo", self.headers.get("authorization", "none"))
        if self.path == "/stream":
            self.stream()
            return
        data = body if self.path == "/body" else json.dumps([self.path, dict(self.headers)]).encode()
        if (coding := self.path[1:]) in CODINGS:
            data = CODINGS[coding](data)
            self.send_header("Content-Encoding", coding)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)
        self.close_connection |= self.path == "/hang-up"

    def stream(self):
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for byte in f"data: {self.headers['authorization']}\n\n".encode():
            self.wfile.write(b"1\r\n%c\r\n" % byte)
        self.server.go_on.wait(20)
        self.wfile.write(b"0\r\n\r\n")

    do_GET = do_HEAD = do_POST = do_DELETE = answer

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def bound_host(context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.seen, server.go_on, server.port = [], threading.Event(), server.server_address[1]
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield server
        finally:
            server.go_on.set()
            server.shutdown()

import base64
import hmac
import http.server
import json
import re
import threading
from urllib.parse import parse_qs, urlsplit

import httpx
import pydantic
import pytest

from orchestrator.approval import webhook
from orchestrator.config.approval import Webhook
from orchestrator.config.network import Destination
from orchestrator.egress.gate import Egress, Refused
from tests.approval.rig import dev, eventually

pytestmark = pytest.mark.anyio
KEY = "k3y-0123456789abcdef"
HOSTILE = {"path": "f", "content": '", "url": "x {{url}} <!channel> <script>' + "字" * 5000}


@pytest.fixture
def receiver():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status, reply = server.replies.pop(0) if server.replies else (200, b"ok")
            server.posts.append((self.path, self.headers, body))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(reply)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.replies = [], []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
async def web():
    async with httpx.AsyncClient(trust_env=False) as client:
        yield client


async def posted(rig, receiver, **hook):
    rig.recorder.set_secrets({"hook": KEY})
    url = f"http://127.0.0.1:{receiver.server_port}/send?access_token=t0ken"
    rig.profiles = [dev(webhook={"url": url, "secret": "${secret:hook}", **hook})]
    request = await rig.raised("write_file", HOSTILE)
    return request, *(await eventually(lambda: receiver.posts))[0]


async def test_a_signed_request_is_answered_once_and_only_by_a_post(rig, receiver, web):
    request, _, headers, body = await posted(rig, receiver)
    signed = f"{headers['X-Orchestrator-Timestamp']}.".encode() + body
    assert headers["X-Orchestrator-Signature"] == f"sha256={hmac.digest(KEY.encode(), signed, 'sha256').hex()}"
    sent = json.loads(body)
    assert (sent["id"], sent["text"]) == (request.id, request.shown)
    page = (await web.get(sent["approve_url"] + "?answer=once")).text
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert (await web.post(sent["url"] + "x/once")).status_code == 404
    for bad in (b"", b"{", b'{"answer": []}', b"answer=maybe", b"\xff"):
        assert (await web.post(sent["url"], content=bad)).status_code == 400
    assert not request.answer.done()
    assert (await web.post(sent["approve_url"])).status_code == 200
    assert (await web.post(sent["deny_url"])).status_code == 404
    assert request.answer.result().channel == "webhook"
    assert (await rig.call("write_file", HOSTILE)).ran


@pytest.mark.parametrize("template", ["slack", "dingtalk", "wecom", '{"a": ["{{summary}} {{url}}"], "b": 1}'])
async def test_each_template_holds_a_link_that_works_and_no_markup(rig, receiver, web, template):
    request, path, _, body = await posted(rig, receiver, template=template)
    sent, query = json.loads(body), parse_qs(urlsplit(path).query)
    assert b"<!channel>" not in body
    assert query["access_token"] == ["t0ken"]
    if template == "slack":
        assert sent["blocks"][1]["text"]["type"] == "plain_text"
        assert len(sent["blocks"][1]["text"]["text"]) <= 3000
    elif template in ("dingtalk", "wecom"):
        assert sent["msgtype"] == "text"
        assert len(sent["text"]["content"].encode()) <= 2048
    if template == "dingtalk":
        signed = f"{query['timestamp'][0]}\n{KEY}".encode()
        assert base64.b64decode(query["sign"][0]) == hmac.digest(KEY.encode(), signed, "sha256")
    (link,) = re.findall(r"http://127[\w.:/-]+", body.decode())
    await web.post(link, data={"answer": "no", "reason": "不要"})
    assert request.answer.result().answer_reason == "不要"


async def test_a_failure_is_retried_and_a_refusal_reported_without_the_address(rig, receiver, monkeypatch):
    monkeypatch.setattr(webhook, "RETRY_AFTER", (0, 0))
    receiver.replies += [(503, b""), (200, b'{"errcode": 310000, "errmsg": "sign not match"}')]
    request, *_ = await posted(rig, receiver)
    (notice,) = await eventually(lambda: rig.recorder.notices)
    assert notice.endswith("the receiver answered 310000: sign not match")
    assert not request.answer.done()


async def test_no_allow_list_reaches_the_listener(rig, receiver):
    first, _, _, body = await posted(rig, receiver)
    port = urlsplit(json.loads(body)["url"]).port
    receiver.posts.clear()
    rig.desk.end(first, "expired")
    await posted(rig, receiver, public_url="https://answers.example/x")

    async def resolve(name):
        return ["127.0.0.1"]

    async def dial(address, port):
        pytest.fail("dialled")

    allow = [Destination.parse(entry) for entry in (f"localhost:{port}", "127.0.0.1:*", "*:*")]
    egress = Egress(server="s", sandbox="b", allow=allow, record=lambda _: None, resolver=resolve, dialler=dial)
    for target in (("localhost", port), ("127.0.0.1", port), ("alias.example", port), ("answers.example", 443)):
        with pytest.raises(Refused, match="approvals are answered there"):
            await egress.connect(*target)
    await egress.close()


@pytest.mark.parametrize(
    ("hook", "error"),
    [
        ({"secret": None}, "requests are signed"),
        ({"template": "teams"}, "one of json, slack"),
        ({"template": '{"a": "{{link}}"}'}, "is not known"),
        ({"url": "ftp://x"}, "http://"),
        ({"listen": "8080"}, "ADDRESS:PORT"),
    ],
)
def test_a_bad_webhook_is_refused_at_load(hook, error):
    with pytest.raises(pydantic.ValidationError, match=error):
        Webhook(**{"url": "https://chat.example", "secret": "k", **hook})

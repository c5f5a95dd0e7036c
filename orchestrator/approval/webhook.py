"""Posting a request to a chat or a service, signed, with a link that answers it once."""

import asyncio
import base64
import hmac
import json
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from orchestrator.approval import text
from orchestrator.approval.request import Request
from orchestrator.audit.approval_records import Choice
from orchestrator.config.approval import PLACEHOLDER, SECRET, Webhook
from orchestrator.config.errors import UserError
from orchestrator.egress.rules import canonical

if TYPE_CHECKING:
    from orchestrator.approval.callbacks import Callbacks

SEND_SECONDS = 10
RETRY_AFTER = (1, 5)
"""Seconds before the second and the third try."""
MAX_SUMMARY = 1500
"""Bytes. With the link it fits WeCom's 2048 bytes, and Slack's 3000 characters."""
MAX_REPLY = 4096

_CHAT = {"msgtype": "text", "text": {"content": "orchestrator asks. Review and answer: {{url}}\n\n{{summary}}"}}
TEMPLATES: dict[str, Any] = {
    "json": {
        name: f"{{{{{name}}}}}"
        for name in ("id", "server", "tool", "risk", "rule", "summary", "text", "url", "approve_url", "deny_url")
    },
    "slack": {
        "text": "orchestrator asks for approval {{id}}",
        "unfurl_links": False,
        "blocks": [
            {"type": "section", "text": {"type": "mrkdwn", "text": "<{{url}}|Review and answer {{id}}>"}},
            {"type": "section", "text": {"type": "plain_text", "text": "{{summary}}", "emoji": False}},
        ],
    },
    "dingtalk": _CHAT,
    "wecom": _CHAT,
}


class Webhooks:
    def __init__(self) -> None:
        self._listeners: dict[str, Callbacks] = {}
        self._starting = asyncio.Lock()

    async def ask(
        self, hook: Webhook, secrets: Mapping[str, str], request: Request, answer: Callable[[Choice, str], object]
    ) -> None:
        """Runs until cancelled, and the link works for that long. Raises UserError or OSError."""
        url, key = _expanded(hook.url, secrets), _expanded(hook.secret or "", secrets).encode()
        listener = await self._listener(hook.listen)
        with listener.link(request, answer, hook.public_url) as link:
            await _deliver(url, key, body(hook.template, request, link), hook.template)
            await asyncio.Event().wait()

    def close(self) -> None:
        for listener in self._listeners.values():
            listener.close()

    async def _listener(self, address: str) -> "Callbacks":
        from orchestrator.approval.callbacks import Callbacks

        async with self._starting:
            if address not in self._listeners:
                self._listeners[address] = await Callbacks().listen(address)
        return self._listeners[address]


def body(template: str, request: Request, link: str) -> bytes:
    """Values go into the template's strings after it is parsed, so they cannot change its shape."""
    asked = request.asked
    words = {"id": asked.id, "server": asked.server, "tool": text.line(asked.tool or ""), "risk": asked.risk}
    words |= {"rule": asked.rule, "summary": request.summary}
    # In chats, < starts a mention or a link with a text of its own.
    values = {name: text.cut(value.replace("<", "\u2039"), MAX_SUMMARY) for name, value in words.items()}
    values |= {"text": request.shown, "url": link, "approve_url": f"{link}/once", "deny_url": f"{link}/no"}

    def filled(node: Any) -> Any:
        if isinstance(node, dict):
            return {key: filled(value) for key, value in node.items()}
        if isinstance(node, list):
            return list(map(filled, node))
        return PLACEHOLDER.sub(lambda found: values[found[1]], node) if isinstance(node, str) else node

    return json.dumps(filled(TEMPLATES.get(template) or json.loads(template))).encode()


def _expanded(value: str, secrets: Mapping[str, str]) -> str:
    for name in SECRET.findall(value):
        if name not in secrets:
            raise UserError(f"it needs the secret {name!r}. Set it: orchestrator secret set {name}")
    return SECRET.sub(lambda found: secrets[found[1]], value)


async def _deliver(url: str, key: bytes, data: bytes, template: str) -> None:
    for pause in RETRY_AFTER:
        try:
            return await _post(url, key, data, template)
        except OSError:
            await asyncio.sleep(pause)
    return await _post(url, key, data, template)


async def _post(url: str, key: bytes, data: bytes, template: str) -> None:
    """Raises OSError if another try may work. No error holds the address, which is often a credential."""
    import httpx

    now, headers, params = int(time.time()), {"Content-Type": "application/json; charset=utf-8"}, {}
    if key:
        signature = hmac.digest(key, b"%d.%b" % (now, data), "sha256").hex()
        headers |= {"X-Orchestrator-Timestamp": str(now), "X-Orchestrator-Signature": f"sha256={signature}"}
    if template == "dingtalk":
        sign = base64.b64encode(hmac.digest(key, b"%d\n%b" % (now * 1000, key), "sha256"))
        params = {"timestamp": str(now * 1000), "sign": sign.decode()}
    try:
        proxied = canonical(urlsplit(url).hostname or "") != "localhost"
        target = httpx.URL(url).copy_merge_params(params) if params else url
        async with (
            asyncio.timeout(SEND_SECONDS),
            httpx.AsyncClient(trust_env=proxied, timeout=None) as client,
            client.stream("POST", target, content=data, headers=headers) as response,
        ):
            reply = await anext(response.aiter_bytes(MAX_REPLY), b"")
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, ValueError):
        raise UserError("its `url` is not an http:// or https:// address") from None
    except (httpx.HTTPError, TimeoutError) as error:
        raise OSError(f"the receiver cannot be reached ({type(error).__name__})") from None
    _check(response.status_code, reply)


def _check(status: int, reply: bytes) -> None:
    if status // 100 != 2:
        raise (OSError if status == 429 or status >= 500 else UserError)(f"the receiver answered {status}")
    try:
        said = json.loads(reply)
    except (ValueError, RecursionError):
        return
    if isinstance(said, dict) and said.get("errcode"):  # DingTalk and WeCom refuse with a 200.
        raise UserError(f"the receiver answered {said['errcode']}: {str(said.get('errmsg'))[:200]}")

"""A profile's `approval` key."""

import json
import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from orchestrator.config.values import Model, OneOrMore, Seconds

Channel = Literal["elicitation", "terminal", "dashboard", "desktop", "webhook"]
PLACEHOLDER = re.compile(r"\{\{(\w*)\}\}")
SECRET = re.compile(r"\$\{secret:([\w.-]+)\}")

_PRESETS = ("json", "slack", "dingtalk", "wecom")
_FIELDS = ("id", "server", "tool", "risk", "rule", "summary", "text", "url", "approve_url", "deny_url")


def _template(text: str) -> str:
    if text in _PRESETS:
        return text
    try:
        json.loads(text)
    except ValueError as error:
        raise ValueError(f"it is one of {', '.join(_PRESETS)}, or JSON with placeholders in strings: {error}") from None
    for name in PLACEHOLDER.findall(text):
        if name not in _FIELDS:
            raise ValueError(f"{{{{{name}}}}} is not known; use {', '.join(_FIELDS)}")
    return text


def _url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("write an http:// or https:// address")
    return text


def _url_or_secret(text: str) -> str:
    return text if SECRET.fullmatch(text) else _url(text)


def _address(text: str) -> str:
    parts = urlsplit(f"//{text}")
    if not parts.hostname or parts.port is None:
        raise ValueError("write it as ADDRESS:PORT, such as 127.0.0.1:8790")
    return text


class Webhook(Model):
    url: Annotated[str, AfterValidator(_url_or_secret)]
    """Where requests are posted. It may hold `${secret:NAME}`."""
    secret: Annotated[str, Field(min_length=1)] | None = None
    """The key that signs them, usually `${secret:NAME}`."""
    template: Annotated[str, AfterValidator(_template)] = "json"
    """The body: json, slack, dingtalk, wecom, or JSON text with `{{placeholders}}` in its strings."""
    listen: Annotated[str, AfterValidator(_address)] = "127.0.0.1:0"
    """Where answers are taken. Port 0 is any free one."""
    public_url: Annotated[str, AfterValidator(_url)] | None = None
    """The address by which the person reaches that listener, if it is another."""

    @model_validator(mode="after")
    def _is_signed(self) -> Self:
        if self.secret is None and self.template not in ("slack", "wecom"):  # These two check no signature.
            raise ValueError('requests are signed; add `secret: "${secret:NAME}"`')
        return self


class Approval(Model):
    """How the person is asked."""

    channels: Annotated[tuple[Channel, ...], OneOrMore, Field(min_length=1)] = ("terminal",)
    """Those whose answers count. The first answer wins."""
    hold: Seconds | None = None
    """How long any client's call waits for an answer before it is told to repeat. The default depends on the client."""
    clients: dict[str, Seconds] = Field(default_factory=dict)
    """The same by client name, which comes before `hold`."""
    expire: Seconds = 900
    """How long a request stays open. No answer means no."""
    grant_for: Seconds = 30 * 86400
    """How long "always" lasts, unless the answer says."""
    hosts: bool = False
    """Whether a connection to an unlisted host raises a request, and approved hosts can be reached."""
    webhook: Webhook | None = None

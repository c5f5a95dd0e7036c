"""What a call brings into a session, and where it could take it. Worked out from the manifest and the call alone."""

from collections.abc import Iterator
from typing import Literal

from orchestrator.config import network
from orchestrator.config.server import Server
from orchestrator.policy import verbs
from orchestrator.policy.signature import Signature
from orchestrator.policy.verbs import SENSE, vocabulary

Reach = Literal["none", "inside", "services", "anywhere"]
"""`inside` is this machine and private networks. `services` are named public hosts, or a remote server."""

_BY_OTHERS = vocabulary(
    """issue issues ticket tickets comment comments mail email emails inbox message messages tweet tweets post posts
    feed feeds rss review reviews discussion discussions thread threads"""
)
_PUBLIC = vocabulary("web webpage website internet news scrape crawl wikipedia arxiv")
_INTERNAL = (".localhost", ".local", ".internal", ".intranet", ".lan", ".corp", ".home.arpa")


def is_loopback(host: str) -> bool:
    return host in ("localhost", "0.0.0.0") or getattr(network.parse_host(host), "is_loopback", False)


def is_internal(host: str) -> bool:
    parsed = network.parse_host(host)
    if isinstance(parsed, str):
        return "." not in parsed or parsed.endswith(_INTERNAL)
    return parsed is not None and not network.is_public(parsed)


def _reach(server: Server) -> Reach:
    manifest = server.manifest
    if manifest.source.kind == "remote":
        return "services"
    hosts = [entry.host.partition("/")[0].replace("*.", "any.") for entry in manifest.network.allow]
    if "*" in hosts:
        return "anywhere"
    return "none" if not hosts else "inside" if all(map(is_internal, hosts)) else "services"


class Exposure:
    """What a tool's definition and its server show, for a call that names no URL."""

    def __init__(self, server: Server, tool: Signature) -> None:
        manifest, words = server.manifest, set(tool.words)
        self.reach = _reach(server)
        self.runs = tool.is_shell or bool(tool.roles & {"command", "code"})
        """It runs what it is given, so its arguments say more than its definition."""
        self.is_public = bool(_PUBLIC & {*words, *verbs.words(tool.description[:80])})
        by_others = bool(_BY_OTHERS & words) and not tool.is_git and SENSE.get(tool.verb) in ("read", "derive", None)
        outside = self.reach in ("services", "anywhere") and not (tool.is_git or "sql" in tool.roles)
        browses = "browser" in words or bool(_PUBLIC & words) or tool.hints.get("openWorldHint") is True
        self.untrusted = not self.runs and (outside or by_others or (browses and self.reach != "none"))
        self.has_account = bool(server.secret_names or manifest.headers or manifest.oauth)
        self.has_files = bool(manifest.mounts)
        self.is_inert = self.reach == "none" and not (self.untrusted or self.has_files)
        """With no effects, a call to it neither brings anything in nor takes anything out."""


def leaves(value: object) -> Iterator[str]:
    """Every scalar in the arguments, and every name, as text."""
    pending = [value]
    while pending:
        value = pending.pop()
        if isinstance(value, dict):
            pending += (*value, *value.values())
        elif isinstance(value, list):
            pending += value
        elif value is not None and not isinstance(value, bool):
            yield str(value)

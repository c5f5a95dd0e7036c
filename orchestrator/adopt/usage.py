"""What servers really used, from the audit log, and the narrowest configuration that covers it."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import yaml

from orchestrator.audit.query import run_query
from orchestrator.config import network
from orchestrator.config.editing import Edit
from orchestrator.config.home import Home
from orchestrator.config.server import Server
from orchestrator.egress.ledger import MANY

HEADROOM = 4
"""A limit is this many times the most that was seen."""
LEAST_RATE, LEAST_TIMEOUT = 60, 30
_RATE_NAMES = {"L1": "reads", "L2": "writes", "L3": "destructive"}
_RAN = "server IS NOT NULL AND verdict <> 'deny' AND status NOT IN ('denied', 'waiting', 'replayed', 'unavailable')"


@dataclass
class Usage:
    """Of one server."""

    tools: dict[str, set[str]] = field(default_factory=dict)
    """The grades of each tool's calls."""
    hosts: set[str] = field(default_factory=set)
    changed_files: bool = False
    longest: float = 0
    per_minute: dict[str, int] = field(default_factory=dict)


def _after(since: float) -> str:
    return f"ts >= make_timestamp({int(since * 1e6)})"


def hosts_used(home: Home, since: float) -> dict[str, set[str]]:
    """By server, the HOST:PORT of each allowed connection. Installs have sandboxes of their own, and are left out."""
    rows = run_query(
        home,
        f"""SELECT DISTINCT server, host, port FROM egress
        WHERE {_after(since)} AND verdict = 'allow' AND kind <> 'dns' AND port IS NOT NULL AND host <> '{MANY}'
        AND NOT regexp_full_match(coalesce(sandbox, ''), 'install-[0-9a-f]{{12}}')""",
    ).rows
    found: dict[str, set[str]] = defaultdict(set)
    for server, host, port in rows:
        found[server].add(str(network.Destination(host, port)))
    return found


def used(home: Home, since: float) -> dict[str, Usage]:
    """By server, for those that a client has called."""
    rows = run_query(
        home,
        f"""WITH ran AS (
            SELECT server, tool, risk, duration_ms, id IN (SELECT call_id FROM file_changes) AS changed,
                count(*) OVER (PARTITION BY server, risk, date_trunc('minute', ts)) AS that_minute
            FROM calls WHERE {_after(since)} AND {_RAN})
        SELECT server, tool, risk, max(duration_ms), max(that_minute), bool_or(changed) FROM ran GROUP BY ALL""",
    ).rows
    hosts = hosts_used(home, since)
    found: dict[str, Usage] = {}
    for server, tool, risk, milliseconds, rate, changed in rows:
        usage = found.setdefault(server, Usage(hosts=hosts[server]))
        if tool is not None:
            usage.tools.setdefault(tool, set()).add(risk)
        usage.changed_files |= bool(changed) or risk != "L1"  # The history leaves out .git and installed packages.
        usage.longest = max(usage.longest, (milliseconds or 0) / 1000)
        usage.per_minute[risk] = max(usage.per_minute.get(risk, 0), rate)
    return found


def narrowed(server: Server, usage: Usage) -> Edit:
    manifest = server.manifest
    values: dict[str, Any] = {}
    if set(manifest.tools.allow or ["*"]) != set(usage.tools):
        values["tools.allow"] = sorted(usage.tools)
    entries = sorted(entry for host in usage.hosts for entry in _with_rules(host, manifest.network.allow))
    if manifest.source.kind != "remote" and {entry.written() for entry in manifest.network.allow} != set(entries):
        values["network"] = {"allow": entries}
    if not usage.changed_files and any(mount.mode == "rw" for mount in manifest.mounts):
        kept = (mount.model_dump(mode="json", exclude_defaults=True) for mount in manifest.mounts)
        values["mounts"] = [mount | {"mode": "ro"} for mount in kept]
    return Edit.setting(server.file, values)


def _with_rules(host: str, allow: Sequence[network.Destination]) -> list[str]:
    """A host that took only certain requests must not come to take any."""
    entry = network.Destination.parse(host)
    rules = network.request_rules(allow, entry.host, entry.port or 0)
    return [dataclasses.replace(entry, request=rule).written() for rule in rules] or [host]


def profile(usages: dict[str, Usage], parent: str, first_rules: list[dict[str, Any]]) -> str:
    """Lets through the reversible writes that were made. What was destructive still asks."""
    writers = [
        f"{name}__{tool}" for name, usage in usages.items() for tool, risks in usage.tools.items() if "L2" in risks
    ]
    allowed = {"tool": sorted(writers), "risk": "L2", "verdict": "allow", "reason": "it was used in development"}
    content: dict[str, Any] = {"extends": parent, "rules": [*first_rules, *([allowed] if writers else [])]}
    if usages:
        content["timeout"] = max(LEAST_TIMEOUT, math.ceil(HEADROOM * max(usage.longest for usage in usages.values())))
        most = {risk: max(usage.per_minute.get(risk, 0) for usage in usages.values()) for risk in _RATE_NAMES}
        content["rate_limits"] = {
            name: {"risk": risk, "calls": max(LEAST_RATE, HEADROOM * most[risk]), "per": "1m"}
            for risk, name in _RATE_NAMES.items()
        }
    return yaml.safe_dump(content, sort_keys=False, allow_unicode=True, width=120)

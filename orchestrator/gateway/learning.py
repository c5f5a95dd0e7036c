"""Servers that may reach the public web for a short time, so that the log shows which hosts they need.

This is held in memory alone, so it ends with the daemon at the latest.
"""

import dataclasses
from collections.abc import Collection
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from orchestrator.config.errors import UserError
from orchestrator.config.loader import Config
from orchestrator.config.network import Destination
from orchestrator.config.server import Server
from orchestrator.config.values import Seconds
from orchestrator.gateway.catalog import Terms

LONGEST = 3600
_PUBLIC_WEB = (Destination("*", 443), Destination("*", 80))


def seconds(duration: str) -> float:
    try:
        return float(TypeAdapter(Annotated[Seconds, Field(le=LONGEST)]).validate_python(duration))
    except ValidationError:
        raise UserError(f"--learn takes a time of at most an hour, such as 10m, not {duration!r}.") from None


def check(server: Server, config: Config, profile: str, bound: Collection[str]) -> None:
    """Raises UserError unless this server may learn. `bound` names the secrets that are bound to hosts."""
    terms = Terms.of(server, config, [profile])
    if not (terms.may_lock and all(one.approval.hosts for one in terms.profiles)):
        raise UserError(f"Hosts can be learnt only in dev, and {server.name} runs under {terms.name}.")
    if server.manifest.source.kind == "remote":
        raise UserError(f"{server.name} runs elsewhere, so it has no hosts to learn.")
    if held := sorted(server.secret_names.intersection(bound)):
        raise UserError(f"{server.name} holds the bound secret {held[0]}. Name its hosts with --allow instead.")


def opened(config: Config, learning: Collection[str], profile: str, bound: Collection[str]) -> Config:
    """The configuration with the public web allowed for those that are learning, and still may."""
    servers = dict(config.servers)
    for name in servers.keys() & learning:
        try:
            check(servers[name], config, profile, bound)
        except UserError:
            continue
        manifest = servers[name].manifest
        network = manifest.network.model_copy(update={"allow": manifest.network.allow + _PUBLIC_WEB})
        servers[name] = dataclasses.replace(servers[name], manifest=manifest.model_copy(update={"network": network}))
    return dataclasses.replace(config, servers=servers)

"""What a server is given in place of its bound secrets, and what its sandbox needs so that the proxy can add them."""

import asyncio
import dataclasses
import functools
import ssl
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from orchestrator.config import bindings
from orchestrator.config.errors import UserError
from orchestrator.config.network import find
from orchestrator.config.secrets import Bound
from orchestrator.config.server import VARIABLE, Server
from orchestrator.egress.inject import Credential, Injector
from orchestrator.gateway.host import Host
from orchestrator.sandbox.packages import certificates
from orchestrator.sandbox.runtime import PACKAGE, Bind, Spec
from orchestrator.sandbox.storage import Storage

TRUST = "/etc/orchestrator-certificates.pem"
MAX_COVERED = 16
"""Copies of certifi in one package. It has one, and perhaps another inside pip."""
_VARIABLES = (*certificates.ENVIRONMENT, "AWS_CA_BUNDLE", "DENO_CERT", "HTTPLIB2_CA_CERTS")


def given(server: Server, secrets: Mapping[str, str]) -> Mapping[str, str]:
    """The secrets to expand a manifest with. Raises UserError if a remote server would take one to another host."""
    manifest = server.manifest
    if manifest.source.kind != "remote":
        return {
            **secrets,
            **{name: bindings.placeholder(name, value) for name, value in _bound(server, secrets).items()},
        }
    readdressed = any(name.lower() == "host" for name in manifest.headers)
    for text in manifest.headers.values():
        _check(server, text, secrets, "" if readdressed else manifest.source.target)
    if oauth := manifest.oauth:
        for text in (oauth.client_id or "", oauth.client_secret or ""):
            _check(server, text, secrets, "")  # The issuer, and not the person, says where the tokens come from.
    return secrets


def _check(server: Server, text: str, secrets: Mapping[str, str], url: str) -> None:
    for name in (found[2].removeprefix("secret:") for found in VARIABLE.finditer(text) if not found[1]):
        if isinstance(value := secrets.get(name), Bound) and not _may_go(value, url):
            raise UserError(
                f"The secret {name!r} is bound to {', '.join(value.hosts)}, and {server.file} would send it elsewhere. "
                "A remote server takes a bound secret only in `headers`, to a bound host, over HTTPS. "
                "Use another secret, or change its hosts with `orchestrator secret bind`."
            )


def _may_go(value: Bound, url: str) -> bool:
    try:
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
    except ValueError:
        return False
    entry = find(bindings.parse(value.hosts), parts.hostname or "", port)
    return entry is not None and (parts.scheme == "https" or parts.hostname in ("localhost", "127.0.0.1", "::1"))


async def equipped(spec: Spec, server: Server, secrets: Mapping[str, str], host: Host) -> tuple[Spec, Injector | None]:
    """The sandbox trusting the proxy for its secrets' hosts. With no bound secret nothing changes."""
    if not (bound := _bound(server, secrets)):
        return spec, None
    try:
        return await asyncio.to_thread(_equip, spec, bound, host)
    except OSError as error:
        raise UserError(
            f"The certificates for the bound secrets of {server.name} cannot be prepared: {error}. "
            f"Check {host.home.state} and the files that your CA settings name."
        ) from None


def _bound(server: Server, secrets: Mapping[str, str]) -> dict[str, Bound]:
    return {name: value for name in sorted(server.secret_names) if isinstance(value := secrets.get(name), Bound)}


def _equip(spec: Spec, bound: Mapping[str, Bound], host: Host) -> tuple[Spec, Injector]:
    from orchestrator.egress.authority import Authority

    credentials = [
        Credential(bindings.placeholder(name, value), str(value), bindings.parse(value.hosts))
        for name, value in bound.items()
    ]
    authority, usual = Authority(host.home.state.resolve() / "authority"), certificates.bundle()
    trust = authority.bundle((entry.host for each in credentials for entry in each.hosts), usual)
    targets = [TRUST]
    if spec.package and isinstance(host.runtime, Storage):
        targets += _own_bundles(host.runtime.package_folder(spec.package))
    spec = dataclasses.replace(
        spec,
        env={**spec.env, **dict.fromkeys(_VARIABLES, TRUST)},
        binds=[*spec.binds, *(Bind(target, "ro", trust, is_dir=False) for target in targets)],
    )
    recorder = host.recorder
    return spec, Injector(
        credentials, authority.context, _verifier(usual), lambda *text: recorder.redactor.log_text(*text)
    )


@functools.lru_cache(64)
def _own_bundles(package: Path) -> list[str]:
    """`certifi.where()` heeds no variable, so its file is covered."""
    found = (path for path in package.glob("**/certifi/cacert.pem") if path.is_file() and path.resolve() == path)
    return [f"{PACKAGE}/{path.relative_to(package)}" for path in sorted(found)[:MAX_COVERED]]


@functools.lru_cache(1)
def _verifier(bundle: bytes) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=bundle.decode())
    context.set_alpn_protocols(["http/1.1"])
    return context

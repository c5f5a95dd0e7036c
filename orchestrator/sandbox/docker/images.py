"""Pulls images and builds the toolchains. Everything here blocks."""

import hashlib
import importlib.metadata
import io
import json
import os
import shlex
import tarfile
from collections import deque
from collections.abc import Iterable
from typing import Any

from orchestrator.config.errors import UserError
from orchestrator.config.home import shipped
from orchestrator.sandbox.docker.engine import Engine, explained
from orchestrator.sandbox.runtime import Base, Progress, Toolchain

TOOLCHAIN_PREFIX = "orchestrator-toolchain-"
_PROXIES = ("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_PIP_SETTINGS = ("index-url", "extra-index-url", "trusted-host", "proxy")
_NPM_SETTINGS = ("registry", "proxy", "https-proxy", "noproxy", "_authToken", "_auth", "username", "_password")


def inspect(engine: Engine, reference: str) -> dict[str, Any] | None:
    import docker.errors

    with explained(f"look up the image {reference}", "check its name"):
        try:
            return dict(engine.api.inspect_image(reference))
        except docker.errors.NotFound:
            return None


def pull(engine: Engine, reference: str, progress: Progress) -> Base:
    if not (image := inspect(engine, reference)):
        progress(f"pulling {reference}")
        doing, fix = f"pull {reference}", "check its name and the network, and `docker login` if it is private"
        with explained(doing, fix):
            _follow(engine.api.pull(reference, stream=True, decode=True), progress, doing, fix)
            image = engine.api.inspect_image(reference)
    # An image that was built here has no registry's digest, and its id names its content just as well.
    repository = reference.partition("@")[0]
    repository = repository.rpartition(":")[0] if ":" in repository.rpartition("/")[2] else repository
    digests = [d for d in image.get("RepoDigests") or () if f"/{d.partition('@')[0]}".endswith(f"/{repository}")]
    digest = reference if "@" in reference else next(iter(digests), image["Id"])
    return Base(reference, f"{image['Architecture']}-{image['Id']}", digest)


def toolchain(engine: Engine, name: Toolchain, progress: Progress) -> Base:
    files = {path.name: path.read_bytes() for path in sorted((shipped("images") / name).iterdir()) if path.is_file()}
    dockerfile = files["Dockerfile"].decode()
    parent = next(line.split()[1] for line in dockerfile.splitlines() if line.startswith("FROM "))
    arguments = {"UV_VERSION": importlib.metadata.version("uv")} if "ARG UV_VERSION" in dockerfile else {}
    recipe = b"".join([*files.values(), str(arguments).encode()])
    tag = f"{TOOLCHAIN_PREFIX}{name}:{hashlib.sha256(recipe).hexdigest()[:12]}"
    if not inspect(engine, tag):
        pull(engine, parent, progress)
        progress(f"building the {name} toolchain from {parent}, once")
        _build(engine, tag, files | _index_settings(name), arguments, progress)
    command = json.loads(dockerfile.rpartition("\nCMD ")[2])
    return Base(tag, f"{engine.info.get('Architecture')}-{parent}", command=tuple(command))


def _build(engine: Engine, tag: str, files: dict[str, bytes], arguments: dict[str, str], progress: Progress) -> None:
    doing, fix = f"build {tag}", "check the network, the proxy variables, your package index and SSL_CERT_FILE"
    context = _tar(files)
    arguments = arguments | {name: os.environ[name] for name in _PROXIES if name in os.environ}
    with explained(doing, fix):
        try:
            events = engine.api.build(
                fileobj=context,
                custom_context=True,
                tag=tag,
                buildargs=arguments,
                network_mode="host",
                rm=True,
                forcerm=True,
                decode=True,
            )
            _follow(events, progress, doing, fix)
        finally:
            # The first stage holds the index's credentials.
            engine.api.prune_images({"dangling": True, "label": "orchestrator.stage"})


def _follow(events: Iterable[dict[str, Any]], progress: Progress, doing: str, fix: str) -> None:
    recent: deque[str] = deque(maxlen=5)
    for event in events:
        if error := event.get("error") or event.get("errorDetail", {}).get("message"):
            raise UserError(f"cannot {doing}: {error.strip()}; {fix}" + "".join(f"\n  {line}" for line in recent))
        line = event.get("stream", "").strip()
        recent.extend(line.splitlines())
        if line.startswith(("Step", "STEP")):
            progress(line.partition(":")[0].strip().lower())
        elif line.startswith(("Need to get ", "Fetched ")):  # From apt, whose step is the long one.
            progress(line.splitlines()[0].lower())
        elif event.get("status") == "Pull complete":
            progress(f"pulled layer {event.get('id')}")


def _index_settings(name: Toolchain) -> dict[str, bytes]:
    """The user's index and CA bundle, for the stage of a build that fetches packages."""
    from orchestrator.sandbox.packages import certificates, settings

    bundle = {"settings/ca.pem": certificates.bundle()}
    if name != "python":
        wanted = {key: value for key, value in settings.npm().items() if key.rpartition(":")[2] in _NPM_SETTINGS}
        return bundle | {"settings/npmrc": "".join(f"{key}={value}\n" for key, value in wanted.items()).encode()}
    pip = settings.pip()
    env = {f"PIP_{key.upper().replace('-', '_')}": pip.get(key, "") for key in _PIP_SETTINGS}
    env["PIP_INDEX_URL"] = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL") or env["PIP_INDEX_URL"]
    env["PIP_CERT"] = "/settings/ca.pem"
    script = "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items() if value)
    return bundle | {"settings/environment": script.encode()}


def _tar(files: dict[str, bytes]) -> io.BytesIO:
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    archive.seek(0)
    return archive

"""The container engine that tests use: the one at DOCKER_HOST, such as `scripts/engine start` prints, and no other."""

import io
import os
import tarfile
from contextlib import closing

import pytest

from orchestrator.sandbox.docker.discovery import answering_socket


def require_engine():
    """The engine's socket. Skips the test if there is none."""
    if path := os.environ.get("DOCKER_HOST") and answering_socket():
        return path
    return pytest.skip("no engine answers at DOCKER_HOST; try `export DOCKER_HOST=$(scripts/engine start)`")


def client():
    import docker

    return closing(docker.APIClient(f"unix://{require_engine()}", version="auto"))


def build_image(tag, dockerfile, files=None):
    """Build an image with no network, from a Dockerfile's text and a mapping of names to the bytes beside it."""
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as tar:
        for name, data in {"Dockerfile": dockerfile.encode(), **(files or {})}.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
    context.seek(0)
    with client() as api:
        options = {"custom_context": True, "network_mode": "none", "rm": True, "forcerm": True, "decode": True}
        errors = [event["error"] for event in api.build(fileobj=context, tag=tag, **options) if "error" in event]
    assert not errors, errors
    return tag

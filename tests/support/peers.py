"""The programs that `scripts/peers` fetches."""

import os
import subprocess
from pathlib import Path

import pytest

PEERS = Path(__file__).resolve().parents[2] / ".cache" / "peers"


def require_peers():
    if not (PEERS / "installed").exists():
        pytest.skip("run scripts/peers to fetch the conformance suite and the other peers")
    return PEERS


def run_node(*arguments, env, cwd=PEERS, **options):
    """A script, or one of the packages' programs by its name."""
    path = os.pathsep.join([f"{require_peers()}/node/bin", f"{PEERS}/node_modules/.bin", env["PATH"]])
    options = {"capture_output": True, "text": True, "timeout": 240, "check": False, **options}
    return subprocess.run(list(map(str, arguments)), env=env | {"PATH": path}, cwd=cwd, **options)

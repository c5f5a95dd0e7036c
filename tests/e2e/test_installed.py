"""Installed outside the checkout, it does the same job."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import real
from tests.support.daemon import fresh, text

CHECKOUT = Path(__file__).resolve().parents[2]


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_it_runs_a_real_server(tmp_path, way):
    source = tmp_path / "source"
    names = real.git(CHECKOUT, "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0")
    for name in filter(lambda name: (CHECKOUT / name).is_file(), names):
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(CHECKOUT / name, source / name)
    real.repository(source, {})
    if way == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path, source)
    requirement = next(tmp_path.glob("*.whl"), f"git+{source.as_uri()}")
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    uv("pip", "install", "--python", tmp_path / "venv", "--constraints", CHECKOUT / "requirements.txt", requirement)
    shutil.rmtree(source)

    with fresh("docker" if way == "git" else "auto", program=[tmp_path / "venv" / "bin" / "orchestrator"]) as installed:
        real.add_time(installed)
        if way == "wheel":
            installed.env["DOCKER_HOST"] = f"unix://{tmp_path}/none.sock"
        installed.up("--profile", "dev")
        assert installed.json("status")["runtime"] == ("docker" if way == "git" else "bubblewrap")
        assert "UTC" in text(installed.raw().call("time__get_current_time", {"timezone": "UTC"}))
        assert installed.sql("SELECT tool, status FROM calls WHERE server = 'time'") == [
            {"tool": "get_current_time", "status": "ok"}
        ]

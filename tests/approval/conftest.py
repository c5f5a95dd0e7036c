import pytest

from tests.approval.rig import rigged


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)
    monkeypatch.setenv("SSH_CONNECTION", "no dialog on macOS either")
    async with rigged(tmp_path) as made:
        yield made

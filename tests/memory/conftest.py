import pytest

from orchestrator.memory import model
from tests.memory.rig import opened


@pytest.fixture
async def rig(tmp_path, monkeypatch, caplog):
    """Recall is lexical here, so nothing is downloaded."""
    monkeypatch.setenv(model.VARIABLE, "none")
    async with opened(tmp_path) as made:
        yield made
    assert not [record for record in caplog.get_records("call") if record.exc_info]

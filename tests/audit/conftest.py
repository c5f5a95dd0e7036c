import pytest

from orchestrator.audit.journal import Journal
from orchestrator.config.home import Home


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "it's home")


@pytest.fixture
def journal(home):
    """Small segments, so that most tests cross several."""
    opened = Journal(home, segment_bytes=4096)
    yield opened
    opened.close()

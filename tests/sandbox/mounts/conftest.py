import pytest

from orchestrator.config.home import Home
from orchestrator.sandbox.mounts import watch
from tests.sandbox.mounts.support import Bench
from tests.support.runtimes import runtime  # noqa: F401


@pytest.fixture
async def boxed(runtime, tmp_path):  # noqa: F811
    """A workspace whose commands run in real sandboxes."""
    bench = Bench(tmp_path, runtime.home, runtime)
    yield bench
    await bench.stop()


@pytest.fixture(params=["native", "portable"])
async def bench(request, tmp_path, monkeypatch):
    """A guard with no sandbox: the test makes the changes itself, and `cpu` says who is taken to have made them."""
    if request.param == "portable":
        monkeypatch.setattr(watch, "open_watcher", watch.Portable)
    home = Home(tmp_path / "home")
    home.create()
    bench = Bench(tmp_path, home)
    yield bench
    await bench.stop()

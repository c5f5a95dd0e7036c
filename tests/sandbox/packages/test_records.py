import pytest

from orchestrator.audit.records import EgressEvent, SandboxEnded, SandboxStarted

pytestmark = pytest.mark.anyio


async def test_an_install_records_its_sandboxes_and_their_connections(bench, index):
    index.add_wheel("tool")
    await bench.install("uvx://tool")
    lives = [each for each in bench.records if isinstance(each, SandboxStarted | SandboxEnded)]
    assert [type(each) for each in lives] == [SandboxStarted, SandboxEnded] * 2
    assert bench.records[-1] is lives[-1]
    connections = {(each.sandbox, each.port) for each in bench.records if isinstance(each, EgressEvent) and each.port}
    assert connections == {(lives[-1].id, index.port)}

import contextlib

import pytest

from orchestrator.config.home import Home
from orchestrator.egress.gate import Egress
from orchestrator.gateway.remote.opening import destinations, open_http_channel
from tests.gateway.remote.harness import Gateway, handmade, server_at


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "home")
    home.create()
    return home


@pytest.fixture
async def cleanup():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def serve(cleanup):
    return lambda handle, tls=None: cleanup.enter_async_context(handmade(handle, tls))


@pytest.fixture
def connect(home, cleanup):
    async def connect(url, secrets=None, allow=None, **manifest):
        server, gateway = server_at(url, **manifest), Gateway()
        allow = destinations(server, home) if allow is None else allow
        egress = Egress(server="far", sandbox=None, allow=allow, record=gateway.records.append)
        cleanup.push_async_callback(egress.close)
        gateway.channel = await open_http_channel(
            server, egress, gateway, home, secrets or {}, None, gateway.secrets.append
        )
        cleanup.push_async_callback(gateway.channel.close, "the test is over")
        return gateway

    return connect

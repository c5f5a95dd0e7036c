import asyncio

import httpx2
import pytest

from orchestrator.config.errors import UserError
from orchestrator.config.network import Destination
from orchestrator.egress.gate import Egress
from orchestrator.gateway.remote import logins
from orchestrator.gateway.remote.opening import destinations, login, logout
from tests.gateway.remote.harness import sdk_server, server_at

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def url():
    with sdk_server("--oauth") as url:
        yield url


@pytest.fixture
def sign_in(home):
    async def sign_in(url):
        shown = []
        await login(
            server_at(url),
            lambda allow: Egress(server="far", sandbox=None, allow=allow, record=lambda record: None),
            home,
            {},
            shown.append,
            lambda start: httpx2.get(start, follow_redirects=True, trust_env=False),
        )
        return shown

    return sign_in


@pytest.mark.parametrize("era", ["legacy", "modern"])
async def test_login_refresh_and_logout(url, home, connect, sign_in, era):
    assert "orchestrator login far" in (await (await connect(url)).begin(era)).reason
    assert url.removesuffix("/mcp") in (await sign_in(url))[0]
    gateways = [await connect(url), await connect(url)]
    for gateway in gateways:
        await gateway.begin(era)
    first = await gateway.call("header", name="authorization")

    await gateway.call("revoke")
    (second,) = set(await asyncio.gather(*(each.call("header", name="authorization") for each in gateways * 4)))
    assert first != second
    assert {first, second} <= {f"Bearer {secret}" for secret in gateway.secrets}
    assert any(secret.startswith("refresh-") for secret in gateway.secrets)
    folder = logins.folder(server_at(url), home)
    assert {path.stat().st_mode & 0o077 for path in (folder, *folder.iterdir())} == {0}

    assert logout(server_at(url), home)
    failed = await gateway.call("echo", text="hi")
    assert (failed.delivered, "orchestrator login far" in failed.reason) == (False, True)


async def test_a_refused_refresh_asks_for_a_login_which_mends_it(url, connect, sign_in):
    await sign_in(url)
    gateway = await connect(url)
    await gateway.begin("modern")
    await gateway.call("revoke", refresh_too=True)
    failed = await gateway.call("echo", text="hi")
    assert (failed.delivered, "orchestrator login far" in failed.reason) == (False, True)
    await sign_in(url)
    assert await gateway.call("echo", text="hi") == "hi"


@pytest.mark.parametrize("manifest", [{}, {"oauth": {"scopes": ["mcp"]}}])
async def test_tokens_do_not_follow_a_changed_url(url, connect, serve, sign_in, manifest):
    await sign_in(url)
    elsewhere, seen = await serve(lambda request: request.reply(401))
    assert "orchestrator login far" in (await (await connect(elsewhere, **manifest)).begin("modern")).reason
    assert not any("authorization" in request.headers for request in seen)


async def test_client_credentials_need_no_person(url, connect):
    oauth = {
        "grant": "client_credentials",
        "issuer": url.removesuffix("/mcp"),
        "client_id": "machine",
        "client_secret": "${secret:key}",
    }
    gateway = await connect(url, {"key": "machine-secret"}, oauth=oauth)
    await gateway.begin("modern")
    await gateway.call("revoke")
    assert await gateway.call("echo", text="hi") == "hi"
    failed = await (await connect(url, {"key": "wrong"}, oauth=oauth | {"client_id": "other"})).begin("modern")
    assert "invalid_client" in failed.reason
    assert "Check `oauth`" in failed.reason


async def test_a_login_cannot_be_steered_to_a_local_port(serve, sign_in):
    victim, seen = await serve(lambda request: request.reply(404))
    url, _ = await serve(lambda request: request.reply(401, www_authenticate=f'Bearer resource_metadata="{victim}"'))
    with pytest.raises(UserError, match="not on the allow list"):
        await sign_in(url)
    assert seen == []


def test_destinations_are_the_url_the_list_and_the_accepted_endpoint(home):
    server = server_at("https://mcp.example.test/x?key=1", network={"allow": ["more.example.test:8443"]})
    own, more = Destination("mcp.example.test", 443, private=True), Destination("more.example.test", 8443)
    assert destinations(server, home) == [own, more]
    logins.folder(server, home).mkdir(parents=True)
    logins.record(server, home, "https://auth.example.test/token")
    assert destinations(server, home) == [own, Destination("auth.example.test", 443), more]
    assert destinations(server_at("https://mcp.example.test/y"), home) == [own]


@pytest.mark.parametrize("oauth", [{"client_id": "a"}, {"client_secret": "a"}, {"grant": "client_credentials"}])
def test_half_a_client_is_an_error(oauth):
    with pytest.raises(ValueError, match="need"):
        server_at("https://mcp.example.test", oauth=oauth)

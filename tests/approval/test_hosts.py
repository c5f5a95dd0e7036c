import pytest

from orchestrator.egress.gate import Refused
from orchestrator.gateway import asking_hosts
from orchestrator.gateway.session import Session
from tests.approval.rig import SERVER, eventually
from tests.egress import rig as network
from tests.policy.support import profile

pytestmark = pytest.mark.anyio


@pytest.fixture
async def net(rig, tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    net = network.Rig(tmp_path)
    net.egress.set_asker(rig.asking.destination_asker(SERVER, lambda: rig.profiles, rig.workspace))
    async with net.stack:
        await net.serve(80, network.web())
        yield net
        await net.egress.close()


async def refusal(net, host, port=80):
    with pytest.raises(Refused) as refused:
        await net.egress.connect(host, port)
    return str(refused.value)


def only(rig):
    (request,) = rig.desk.open.values()
    return request


@pytest.mark.parametrize("proxy", [True, False])
async def test_a_program_is_refused_at_once_and_its_retry_works_after_a_yes(rig, net, proxy):
    await net.open()
    fetch = "import urllib.request as u; print(u.urlopen('http://new.example').read().decode())"
    assert "Error" in await net.python(fetch, proxy)
    (denial,) = net.egress.denials(0)
    assert f"waiting for approval {only(rig).id}" in str(denial)
    assert 'network: {allow: ["new.example:' in str(denial)
    assert (net.rows()[0].verdict, net.resolved) == ("deny", [])
    rig.answer(only(rig))
    assert await net.python(fetch, proxy) == "hello"


@pytest.mark.parametrize("ending", ["revoked", "expired"])
async def test_the_end_of_a_grant_cuts_its_connections(rig, net, ending):
    await refusal(net, "new.example")
    grant = rig.answer(only(rig), "always", "", 1 if ending == "expired" else None)
    reader, writer = await net.egress.connect("new.example", 80)
    if ending == "revoked":
        rig.desk.revoke(grant.id)
    assert await reader.read() == b""
    writer.close()
    await refusal(net, "new.example")


async def test_a_granted_name_never_opens_a_private_address(rig, net):
    net.names["new.example"] = ["10.0.0.5"]
    await refusal(net, "new.example")
    rig.answer(only(rig), "always")
    assert "not a public address" in await refusal(net, "new.example")
    assert "approval" not in await refusal(net, "10.0.0.5")
    assert not net.dialled


async def test_a_flood_of_names_raises_a_few_requests(rig, net):
    raised = 0
    for number in range(200):
        await refusal(net, f"n{number}.example")
        assert len(rig.desk.open) <= asking_hosts.MAX_OPEN
        if number % 10 == 9:
            for request in list(rig.desk.open.values()):
                raised += rig.answer(request, "no") is None
    assert raised == asking_hosts.BURST


async def test_a_no_is_passed_on_and_not_asked_again(rig, net):
    await refusal(net, "new.example")
    rig.answer(only(rig), "no", "a tracker")
    await eventually(lambda: rig.asking._hosts._refused)
    assert "The user refused access. a tracker" in await refusal(net, "new.example")
    assert not rig.desk.open


async def test_a_host_in_arguments_is_granted_to_one_session_workspace_and_port(rig, net, tmp_path):
    assert "waiting for approval" in rig.asking.ask_about_host(rig.caller(), rig.route(), "c1", "new.example", 80)
    rig.answer(only(rig), "session")
    granted = rig.asking.host_is_granted
    assert granted(SERVER, rig.workspace, rig.session, "new.example", 80)
    assert not granted(SERVER, rig.workspace, rig.session, "new.example", 81)
    assert not granted(SERVER, tmp_path, rig.session, "new.example", 80)
    assert not granted(SERVER, rig.workspace, Session(rig.workspace), "new.example", 80)
    assert not granted(SERVER, rig.workspace, rig.session, "new.example", 80, [profile("prod")])
    rig.profiles = [profile("prod")]
    net.allow()
    assert "approval" not in await refusal(net, "new.example")

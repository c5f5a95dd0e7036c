"""Id mapping, with a server that answers in any order."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import Mock

import uvloop
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.gateway.upstream import Lost, Upstream
from orchestrator.protocol.messages import RpcError

FATES = ["answer", "error", "cancel", "answer twice", "cancel, then answer", "garble", "crash"]


@given(st.lists(st.sampled_from(FATES), min_size=1, max_size=20), st.randoms(use_true_random=False))
def test_each_caller_gets_its_own_outcome_and_progress(fates, random):
    uvloop.run(play(fates, random))


async def play(fates, random):
    sent, progress = [], []
    events = Mock(
        notified=lambda message, related: progress.append((related.caller.number, message["params"]["progress"]))
    )
    upstream = Upstream(SimpleNamespace(name="server"), Mock(), events)
    upstream.channel = SimpleNamespace(send=lambda message, data: sent.append(json.loads(data)))
    callers = [SimpleNamespace(progress_token="the same for all", number=n, connection=None) for n in range(len(fates))]
    calls = [asyncio.ensure_future(upstream.request("tools/call", {"n": c.number}, 60, c)) for c in callers]
    await asyncio.sleep(0)

    def say(**message):
        upstream.received(json.dumps({"jsonrpc": "2.0", **message}).encode())

    for request in random.sample(sent, len(sent)):
        own, number = request["id"], request["params"]["n"]
        say(method="notifications/progress", params={**request["params"]["_meta"], "progress": number})
        say(id=str(own), result={"n": "an id of another type"})
        if "cancel" in fates[number]:
            calls[number].cancel()
            await asyncio.wait([calls[number]])
            assert sent[-1]["params"]["requestId"] == own
        if "answer" in fates[number]:
            say(id=own, result={"n": number})
            say(id=own, result={"n": "late"})
        elif fates[number] == "error":
            say(id=own, error={"code": number, "message": "no"})
        elif fates[number] == "garble":
            upstream.received(b'{"jsonrpc":"2.0","id":%d,"result":{' % own)
    upstream.end(Lost("crash", "gone"))

    for number, outcome in enumerate(await asyncio.gather(*calls, return_exceptions=True)):
        match fates[number]:
            case "answer" | "answer twice":
                assert outcome == {"n": number}
            case "error":
                assert (type(outcome), outcome.code) == (RpcError, number)
            case "garble" | "crash":
                assert outcome.status == {"garble": "error", "crash": "crash"}[fates[number]]
            case _:
                assert isinstance(outcome, asyncio.CancelledError)
    assert sorted(progress) == [(number, number) for number in range(len(fates))]
    assert upstream.pending == {}

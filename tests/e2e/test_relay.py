"""What passes between clients and servers, message by message."""

import asyncio
import json

import pytest

from tests.support.daemon import LEGACY, MODERN, fresh, script, text, until

ERAS = {"old": LEGACY, "new": MODERN}
every_server = pytest.mark.parametrize("server", ERAS)
every_client = pytest.mark.parametrize("version", [LEGACY, MODERN])
FORM = {"message": "Approve?", "requestedSchema": {"type": "object", "properties": {}}}
READS = {"risk": {"*": "L1"}}


@pytest.fixture(scope="module")
def orchestrator():
    with fresh() as made:
        for name, version in ERAS.items():
            made.add(name, script("peer"), args=["--name", name, "--version", version, "--page", "2"], tools=READS)
        made.add("own", script("peer"), args=["--name", "own"], lifetime="session", tools=READS)
        made.add("ancient", script("peer"), args=["--name", "ancient", "--version", "2024-11-05"], tools=READS)
        made.up()
        yield made


@pytest.fixture(scope="module")
def client(orchestrator):
    return orchestrator.raw()


def seen_by(client, server):
    return json.loads(text(client.call(f"{server}__state")))


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY, MODERN])
def test_every_revision_reaches_every_server(orchestrator, version):
    client = orchestrator.raw(version=version)
    if version != MODERN:
        assert client.greeting["protocolVersion"] == version
    for server in ("ancient", *ERAS):
        result = client.call(f"{server}__echo", {"text": "héllo 🦦"})
        assert (text(result), result.get("resultType")) == ("héllo 🦦", "complete" if version == MODERN else None)


def test_a_batch_is_served_only_in_the_revision_that_has_them(orchestrator, client):
    call = {
        "jsonrpc": "2.0",
        "id": "a",
        "method": "tools/call",
        "params": {"name": "new__echo", "arguments": {"text": "x"}},
    }
    batch = json.dumps(
        [call, {"jsonrpc": "2.0", "method": "notifications/x"}, {"jsonrpc": "2.0", "id": "b", "method": "ping"}]
    )
    batching = orchestrator.raw(version="2025-03-26")
    batching.write(batch.encode() + b"\n")
    assert {response["id"] for response in batching.next(lambda message: isinstance(message, list))} == {"a", "b"}
    client.write(batch.encode() + b"\n")
    assert client.response(None)["error"]["code"] == -32600


@every_server
def test_unknown_fields_and_every_digit_pass_unchanged(client, server):
    line = '{"jsonrpc":"2.0","id":"m","method":"tools/call","params":{"name":"%s__mirror","future":[1],' % server  # noqa: UP031
    client.write(f'{line}"arguments":{{"n":12345678901234567890.10,"big":{10**30}}},"_meta":{{"x/y":1}}}}}}\n'.encode())
    received = text(client.response("m")["result"])
    assert f'"arguments":{{"n":12345678901234567890.10,"big":{10**30}}}' in received
    assert (json.loads(received)["params"]["future"], json.loads(received)["params"]["_meta"]["x/y"]) == ([1], 1)
    result = {
        "content": [
            {"type": "image", "data": "aGk=", "mimeType": "image/png", "novel": True},
            {"type": "audio", "data": "aGk=", "mimeType": "audio/wav"},
        ],
        "structuredContent": {"a": [1, None]},
        "_meta": {"vendor/key": "v"},
        "novel": {},
    }
    assert client.call(f"{server}__result", {"value": result}) == result


def test_an_old_client_gets_only_blocks_that_it_knows(orchestrator):
    blocks = [
        {"type": "audio", "data": "aGk=", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "a://b", "name": "b"},
    ]
    result = orchestrator.raw(version="2024-11-05").call("new__result", {"value": {"content": blocks}})
    assert [block["type"] for block in result["content"]] == ["resource", "text"]


@every_server
def test_every_page_of_a_list_is_relayed(client, server):
    assert {f"{server}__echo", f"{server}__set_crash"} <= set(client.tools())
    prompts = [prompt["name"] for prompt in client.request("prompts/list")["result"]["prompts"]]
    assert {f"{server}__prompt{n}" for n in range(3)} <= set(prompts)
    assert client.request("tools/list", {"cursor": "made up"})["error"]["code"] == -32602


@every_client
@every_server
def test_resources_prompts_and_completion_find_their_server(orchestrator, version, server):
    client = orchestrator.raw(version=version)

    def read(uri):
        return client.request("resources/read", {"uri": uri})

    assert read(f"{server}://two")["result"]["contents"][0]["text"] == f"{server} has {server}://two"
    assert read(f"{server}://item/7")["result"]["contents"][0]["text"] == f"{server} has {server}://item/7"
    assert read(f"{server}://item/missing")["error"]["code"] == (-32602 if version == MODERN else -32002)
    assert "several servers claim" in read("common://all")["error"]["message"]
    qualified = f"orchestrator://{server}/common://all"
    assert qualified in [item["uri"] for item in client.request("resources/list")["result"]["resources"]]
    assert read(qualified)["result"]["contents"][0]["text"] == f"{server} has common://all"
    prompt = client.request("prompts/get", {"name": f"{server}__prompt1"})["result"]
    assert prompt["messages"][0]["content"]["text"] == f"{server} prompt1"
    for ref in (
        {"type": "ref/prompt", "name": f"{server}__prompt1"},
        {"type": "ref/resource", "uri": server + "://item/{id}"},
    ):
        completed = client.request("completion/complete", {"ref": ref, "argument": {"name": "id", "value": ""}})
        assert completed["result"]["completion"]["values"][0] == server


@every_client
@every_server
def test_a_subscription_is_bridged_and_outlives_a_restart(orchestrator, client, version, server):
    subscriber, uri = orchestrator.raw(version=version), f"{server}://item/{version}"
    if version == MODERN:
        listen = subscriber.send("subscriptions/listen", {"notifications": {"resourceSubscriptions": [uri]}})
        acknowledged = subscriber.incoming("notifications/subscriptions/acknowledged")["params"]
        assert acknowledged["notifications"] == {"resourceSubscriptions": [uri]}
    else:
        assert subscriber.request("resources/subscribe", {"uri": uri})["result"] == {}
    for restart in (False, True):
        if restart:
            orchestrator.run("restart", server)
        client.call(f"{server}__ring", {"about": uri})
        update = subscriber.incoming("notifications/resources/updated")["params"]
        assert update == {"uri": uri} | (
            {"_meta": {"io.modelcontextprotocol/subscriptionId": listen}} if version == MODERN else {}
        )
    assert not [message for message in client.unread if message.get("method") == "notifications/resources/updated"]
    subscriber.close()


@every_server
def test_logs_reach_only_a_client_that_wants_them(orchestrator, server):
    def logs(client, level, **meta):
        message = {"method": "notifications/message", "params": {"level": level, "data": "note"}}
        client.call(f"{server}__say", {"message": message}, _meta=meta)
        found, client.unread = [one["params"] for one in client.unread if one.get("method") == message["method"]], []
        return found

    legacy, modern = orchestrator.raw(), orchestrator.raw(version=MODERN)
    legacy.request("logging/setLevel", {"level": "warning"})
    assert logs(legacy, "info") == logs(modern, "error") == []
    wanted = [{"level": "error", "data": "note", "logger": server}]
    assert logs(legacy, "error") == logs(modern, "error", **{"io.modelcontextprotocol/logLevel": "info"}) == wanted


@every_server
def test_sampling_is_off_unless_the_profile_allows_it(orchestrator, server):
    client = orchestrator.raw(capabilities={"sampling": {}}, name=f"sampler-{server}")
    result = client.call(
        f"{server}__ask", {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1}}
    )
    assert "does not let servers use the client's model" in text(result)
    assert client.unread == []
    query = f"SELECT verdict, status FROM calls WHERE client = 'sampler-{server}' AND method = 'sampling/createMessage'"
    assert orchestrator.sql(query) == [{"verdict": "deny", "status": "denied"}]


def test_a_shared_servers_question_never_reaches_another_client(orchestrator):
    asker, other = (orchestrator.raw(capabilities={"elicitation": {}}) for _ in range(2))
    busy = other.start("old__pause", {"seconds": 60}, _meta={"progressToken": 1})
    other.incoming("notifications/progress")
    assert "lifetime: session" in text(asker.call("old__ask", {"method": "elicitation/create", "params": FORM}))
    other.write({"method": "notifications/cancelled", "params": {"requestId": busy}})
    other.request("ping")
    assert asker.unread == other.unread == []


def test_with_lifetime_session_each_client_has_its_own_sandbox(orchestrator):
    before = len(orchestrator.server("own")["sandboxes"])
    one, two = (orchestrator.raw(capabilities={"elicitation": {}}) for _ in range(2))
    assert seen_by(one, "own")["started"] == seen_by(one, "own")["started"] != seen_by(two, "own")["started"]
    two.start("own__pause", {"seconds": 60})
    call = one.start("own__ask", {"method": "elicitation/create", "params": FORM})
    question = one.incoming("elicitation/create")
    assert question["params"]["message"] == "[Server own asks] Approve?"
    one.write({"id": question["id"], "result": {"action": "decline"}})
    assert json.loads(text(one.response(call)["result"])) == {"result": {"action": "decline"}}
    one.close()
    two.close()
    until(lambda: len(orchestrator.server("own")["sandboxes"]) == before)


@every_server
def test_a_request_state_is_good_once_and_only_for_its_own_call(orchestrator, server):
    client, thief = (orchestrator.raw(version=MODERN, capabilities={"elicitation": {}}) for _ in range(2))
    tool, arguments = f"{server}__ask", {"method": "elicitation/create", "params": FORM}
    first = client.call(tool, arguments)
    retry = {
        "requestState": first["requestState"],
        "inputResponses": {key: {"action": "accept"} for key in first["inputRequests"]},
    }
    assert "the server's own" not in json.dumps(first)
    assert thief.response(thief.start(tool, arguments, **retry))["error"]["code"] == -32602
    assert client.response(client.start(f"{server}__echo", {"text": "x"}, **retry))["error"]["code"] == -32602
    assert json.loads(text(client.call(tool, arguments, **retry)))["result"] == {"action": "accept"}
    assert client.response(client.start(tool, arguments, **retry))["error"]["code"] == -32602


def test_a_client_is_not_asked_for_what_it_did_not_declare(orchestrator):
    client = orchestrator.raw(version=MODERN)
    error = client.response(client.start("new__ask", {"method": "elicitation/create", "params": FORM}))["error"]
    assert (error["code"], error["data"]) == (-32021, {"requiredCapabilities": {"elicitation": {}}})


def test_a_legacy_demand_to_open_a_link_becomes_a_labelled_question(orchestrator, client):
    link = {"mode": "url", "elicitationId": "e", "url": "https://example.com/login", "message": "Sign in"}
    error = {
        "jsonrpc": "2.0",
        "id": "ID",
        "error": {"code": -32042, "message": "Sign in", "data": {"elicitations": [link]}},
    }
    arguments = {"latin1": json.dumps(error).replace('"ID"', "ID") + "\n"}
    capabilities = {"elicitation": {"url": {}}}
    (asked,) = (
        orchestrator.raw(version=MODERN, capabilities=capabilities)
        .call("own__raw", arguments)["inputRequests"]
        .values()
    )
    legacy = orchestrator.raw(capabilities=capabilities)
    (passed_on,) = legacy.response(legacy.start("own__raw", arguments))["error"]["data"]["elicitations"]
    assert asked["params"]["message"] == passed_on["message"] == "[Server own asks] Sign in"


BAD_REQUESTS = {
    "not JSON": (b"{nonsense", None, -32700),
    "cut short": (b'{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{"na', "x", -32700),
    "invalid UTF-8": (b'{"jsonrpc":"2.0","id":"x","method":"ping","params":{"a":"\xff"}}', "x", -32700),
    "a duplicate key": (
        b'{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{"name":"a","name":"b"}}',
        "x",
        -32700,
    ),
    "deep nesting": (
        b'{"jsonrpc":"2.0","id":"x","method":"ping","params":{"a":%b%b}}' % (b"[" * 9999, b"]" * 9999),
        "x",
        -32700,
    ),
    "no version": (b'{"id":"x","method":"ping"}', "x", -32600),
    "a null id": (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', None, -32600),
    "params in an array": (b'{"jsonrpc":"2.0","id":"x","method":"tools/call","params":[]}', "x", -32602),
    "an unknown method": (b'{"jsonrpc":"2.0","id":"x","method":"tasks/get"}', "x", -32601),
    "an unknown tool": (b'{"jsonrpc":"2.0","id":"x","method":"tools/call","params":{"name":"old__ecko"}}', "x", -32602),
}


@pytest.mark.parametrize(("line", "request_id", "code"), BAD_REQUESTS.values(), ids=BAD_REQUESTS)
def test_a_bad_request_gets_the_specs_error_and_the_connection_goes_on(client, line, request_id, code):
    client.write(line + b"\n")
    assert client.response(request_id)["error"]["code"] == code
    assert text(client.call("old__echo", {"text": "fine"})) == "fine"


def test_an_id_in_flight_is_refused_and_an_unknown_answer_is_ignored(client):
    first = client.start("old__pause", {"seconds": 0.3})
    client.write({"id": first, "method": "ping"})
    client.write({"id": "never asked", "result": {}})
    assert client.response(None)["error"]["code"] == -32600
    assert text(client.response(first)["result"]) == "paused"


BAD_ANSWERS = {
    "cut short": '{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"te\n',
    "invalid UTF-8": '{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"\xff"}]}}\n',
    "a duplicate key": '{"result":{"isError":true,"isError":false},"jsonrpc":"2.0","id":ID}\n',
    "deep nesting": '{"jsonrpc":"2.0","id":ID,"result":{"a":' + "[" * 999 + "]" * 999 + "}}\n",
    "no result": '{"jsonrpc":"2.0","id":ID}\n',
    "no version": '{"id":ID,"result":{"content":[]}}\n',
    "a task": '{"jsonrpc":"2.0","id":ID,"result":{"resultType":"task"}}\n',
}


@pytest.mark.parametrize("answer", BAD_ANSWERS.values(), ids=BAD_ANSWERS)
def test_a_bad_answer_fails_its_own_call_and_no_other(client, answer):
    other = client.start("old__pause", {"seconds": 0.1})
    assert client.call("old__raw", {"latin1": answer})["isError"]
    assert text(client.response(other)["result"]) == "paused"


def test_noise_and_stray_answers_are_passed_over(orchestrator, client):
    good = '{"jsonrpc":"2.0","id":ID,"result":{"content":[{"type":"text","text":"half \\ud83e"}]}}\n'
    noise = 'Starting up...\n{"level":"info","id":ID}\n{"jsonrpc":"2.0","id":999999,"result":{}}\n\r\nno newline: '
    assert text(client.call("old__raw", {"latin1": noise + good + good})) == "half \ufffd"
    assert "Starting up..." in orchestrator.run("logs", "old").stdout


def test_arguments_are_checked_against_the_schema(client):
    result = client.call("old__echo", {"text": 7})
    assert result["isError"]
    assert "text" in text(result)
    assert "string" in text(result)


def test_clients_that_use_the_same_ids_and_tokens_get_their_own_answers(orchestrator):
    clients = [orchestrator.raw() for _ in range(4)]
    sent = [
        [client.start("old__echo", {"text": f"{who} {n}"}) for n in range(100)] for who, client in enumerate(clients)
    ]
    for who, client in enumerate(clients):
        assert [text(client.response(one)["result"]) for one in sent[who]] == [f"{who} {n}" for n in range(100)]
    assert seen_by(clients[0], "old")["seen"].count("initialize") == 1


@pytest.mark.anyio
async def test_clients_with_no_session_never_get_each_others_questions(orchestrator):
    running = asyncio.Event()

    async def never(context, params):
        raise AssertionError(params.message)

    async def note(*_):
        running.set()

    async with orchestrator.client("http", "modern", elicitation_callback=never) as client:
        other = asyncio.ensure_future(client.call_tool("own__pause", {"seconds": 3}, progress_callback=note))
        await running.wait()
        assert "not known whom to ask" in text(
            await client.call_tool("own__ask", {"method": "elicitation/create", "params": FORM})
        )
        assert text(await other) == "paused"


def test_a_client_that_has_closed_its_input_is_not_asked(orchestrator):
    client = orchestrator.raw(capabilities={"elicitation": {}})
    call = client.start("own__ask", {"method": "elicitation/create", "params": FORM})
    client.process.stdin.close()
    assert "the client has gone" in text(client.response(call)["result"])
    assert client.process.wait(30) == 0

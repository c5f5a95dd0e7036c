from hypothesis import given
from hypothesis import strategies as st

from orchestrator.gateway.remote.events import Events
from orchestrator.protocol.framing import Oversized
from orchestrator.protocol.messages import EDGE, salvage_id

LINE = st.binary(min_size=1, max_size=30).map(lambda line: line.replace(b"\r", b" ").replace(b"\n", b" "))


def fed(events, stream, size):
    return [event for start in range(0, len(stream), size) for event in events.feed(stream[start : start + size])]


@given(st.lists(st.lists(LINE, min_size=1, max_size=3)), st.sampled_from([b"\n", b"\r\n", b"\r"]), st.integers(1, 50))
def test_any_bytes_survive_any_line_ending_and_chunking(payloads, end, size):
    stream = b"\xef\xbb\xbf" + b"".join(
        b"".join(b"data: " + line + end for line in lines) + b": comment" + end + end for lines in payloads
    )
    assert fed(Events(), stream, size) == [(b"message", b"\n".join(lines)) for lines in payloads]


@given(st.integers(1, 9000), st.sampled_from([b"x", b"\ndata: x"]), st.integers(7, 9000))
def test_an_event_past_the_limit_keeps_its_id_and_spares_the_next(count, filler, size):
    written = b'{"result":{"a":"' + filler * count + b'"},"id":7}'
    data = written.replace(b"\ndata: ", b"\n")
    first, second = fed(Events(limit=4000), b"data: " + written + b"\n\ndata:next\n\n", size)
    assert isinstance(first.data, Oversized) == (len(data) > 4000)
    assert len(first.data) <= 2 * EDGE if len(data) > 4000 else first.data == data
    assert (first.data[:1000], first.data[-1000:]) == (data[:1000], data[-1000:])
    assert (salvage_id(first.data), second.data) == (7, b"next")


def test_only_a_whole_event_moves_the_position():
    events = Events()
    assert events.feed(b"id: 1\nretry: 1500\ndata:\n\nid: 2\ndata: half") == []
    events.restart()
    assert events.feed(b"event: endpoint\ndata: /x\n\n") == [(b"endpoint", b"/x")]
    assert (events.last_id, events.retry) == ("1", 1.5)
    events.feed(b"id: \x00\xff\n\n")
    assert events.last_id is None

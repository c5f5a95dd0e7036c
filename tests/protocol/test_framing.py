import itertools

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.protocol.framing import Lines, Oversized
from orchestrator.protocol.messages import EDGE, salvage_id

line = st.binary(max_size=60).map(lambda data: data.replace(b"\n", b""))


def chunks(data, cuts):
    edges = [0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]
    return [data[start:end] for start, end in itertools.pairwise(edges)]


@given(st.lists(line), line, st.lists(st.integers(0)))
def test_lines_are_the_same_however_the_stream_is_cut(lines, rest, cuts):
    framer = Lines(limit=40)
    data = b"".join(one + b"\n" for one in lines) + rest
    found = [one for chunk in chunks(data, cuts) for one in framer.feed(chunk)] + [framer.finish()]
    assert [None if isinstance(one, Oversized) else one for one in found] == [
        one if len(one) <= 40 else None for one in [*lines, rest]
    ]


@given(st.booleans(), st.lists(st.integers(0), min_size=20))
def test_an_oversized_line_keeps_its_id_and_little_else(id_first, cuts):
    body = b'"result":{"id":1,"text":"%b"}' % (b"x" * 50_000)
    data = b'{"jsonrpc":"2.0","id":7,%b}\n' % body if id_first else b'{%b,"jsonrpc":"2.0","id":7}\n' % body
    framer = Lines(limit=5000)
    (found,) = [one for chunk in chunks(data, cuts) for one in framer.feed(chunk)]
    assert (type(found), len(found), salvage_id(found)) == (Oversized, 2 * EDGE, 7)

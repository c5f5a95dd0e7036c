"""What a large store costs a call, and how long recall takes beside plain echo calls.

    python -m benchmarks.memory_speed [--memories 100000]

All memories are in the workspace of the calls. Embedding them all would take minutes, so each gets the vector of a
sample memory, with noise: the times are real, and the results of these searches mean nothing.
"""

import argparse
import contextlib
import random
import statistics
import time
import timeit

import numpy as np

from benchmarks.memory_eval import sample
from orchestrator.audit.journal import Journal
from orchestrator.audit.memory_records import Act, Memory
from orchestrator.config.home import Home
from orchestrator.gateway.places import locate
from orchestrator.gateway.remembering import read_only
from orchestrator.memory import model, nearest, vectors
from orchestrator.memory.book import Book
from orchestrator.memory.embedding import Embedder
from orchestrator.memory.store import Store
from tests.memory.rig import call_of
from tests.support import real
from tests.support.daemon import fresh, script

ACTS = [
    *(f"{action} src/{{0}}/file{{1}}.py" for action in ("delete", "overwrite", "edit", "read")),
    *("push branch{1}", "sql-delete table{1}", "send host{1}.example.com", "run make target{1}"),
]
CALLS = {
    "echo": ("peer__echo", {"text": "hello"}),
    "read a file": ("files__read_text_file", {"path": "src/7/main.py"}),
    "write a file": ("files__write_file", {"path": "src/7/main.py", "content": "pass\n"}),
    "shell": ("sh__run", {"command": "grep -c pass src/7/main.py && touch src/7/stamp"}),
}


def fill(product, count):
    home, texts = Home(product.home), [entry[0] for entry in sample("recall-tuning")["memories"]]
    known = vectors.embedded([Embedder(name) for name in model.names(model.chosen())], texts)
    noise = np.random.default_rng(1)
    with contextlib.closing(Journal(home)) as journal, contextlib.closing(Store.writable(home)) as store:
        book = Book(store, journal.append, str)
        for n in range(count):
            act = Act(*ACTS[n % len(ACTS)].format(n % 300, n).split(" ", 1))
            said = {"kind": "rule", "stance": "avoid", "source": "person", "strength": -1, "confidence": 1}
            content = f"{texts[n % len(texts)]} ({act.target})"
            book.learn(Memory(0, content=content, applies=(act,), workspace=str(product.workspace), **said))
        store.commit(count)
        with contextlib.closing(vectors.open_cache(home, model.chosen())) as cache, cache:
            for n, digest in store.db.execute("SELECT n - 1, digest FROM memories"):
                noisy = [vector + noise.normal(0, 0.03, len(vector)) for vector in known[n % len(texts)]]
                data = b"".join(nearest.quantised(vector / np.linalg.norm(vector)) for vector in noisy)
                cache.execute("INSERT OR REPLACE INTO vectors VALUES (?, ?)", (digest, data))


def start(stack, count):
    product = stack.enter_context(fresh())
    (product.workspace / "src" / "7").mkdir(parents=True)
    product.add("peer", script("peer"))
    product.add("sh", script("shell"), mounts=real.WORKSPACE)
    real.add_files(product)
    if count:
        fill(product, count)
    product.up()
    product.sql("SELECT count(*) FROM memories")  # The log is loaded before anything is timed.
    client = product.raw()
    milliseconds(client, *CALLS["write a file"])
    return product, client


def milliseconds(client, tool, arguments):
    begun = time.perf_counter()
    result = client.call(tool, arguments)
    assert not result.get("isError"), result
    return (time.perf_counter() - begun) * 1000


def lookup_microseconds(product, tool, arguments):
    lookup, call = read_only(Home(product.home)), call_of({tool.partition("__")[2]: arguments})
    facts = locate(call, product.workspace, [])
    return statistics.median(timeit.repeat(lambda: lookup.matching(call, facts, product.workspace), number=200)) * 5000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memories", type=int, default=100_000)
    with contextlib.ExitStack() as stack:
        (_, empty), (product, full) = start(stack, 0), start(stack, parser.parse_args().memories)
        print("| Call | p50, no memories | p50, full store | The lookup alone |\n|---|---|---|---|")
        for name, call in CALLS.items():
            times = [(milliseconds(empty, *call), milliseconds(full, *call)) for _ in range(300)]
            before, after = map(statistics.median, zip(*times, strict=True))
            alone = lookup_microseconds(product, *call)
            print(f"| {name} | {before:.2f} ms | {after:.2f} ms | {alone:.1f} µs, {alone / before / 1000:.1%} |")
        queries = [query for entry in sample("recall-held-out")["memories"] for query in entry[1:]]
        first = milliseconds(full, "memory__recall", {"query": "load the model"})
        assert "words alone" not in product.run("memory", "search", "anything").stderr
        recalls, echoes = [], []
        for query in random.Random(1).sample(queries, 40):
            recalls.append(milliseconds(full, "memory__recall", {"query": query}))
            echoes.append(sum(milliseconds(full, *CALLS["echo"]) for _ in range(100)))
        print(
            f"recall: p50 {statistics.median(recalls):.1f} ms, slowest {max(recalls):.1f} ms, first {first:.0f} ms;"
            f" 100 echo calls: {statistics.median(echoes):.1f} ms"
        )


if __name__ == "__main__":
    main()

"""Whether memory catches repeats and spares near misses, and whether recall finds the right memory or nothing.

    python -m benchmarks.memory_eval [--part tuning|held-out] [--only pairs|recall] [--show]

Recall uses the models that ORCHESTRATOR_MEMORY_MODEL names, and downloads them if need be.
"""

import argparse
import asyncio
import tempfile
from collections import Counter
from pathlib import Path

import yaml

from orchestrator.gateway.session import Session
from orchestrator.memory import model
from orchestrator.memory.recall import Query
from tests.memory.rig import opened

SAMPLES = Path(__file__).parent / "samples"
PARTS = {"tuning": slice(0, None, 2), "held-out": slice(1, None, 2), None: slice(None)}
TUNING = ("tuning", "tuning-2", "tuning-3", "tuning-4")


def sample(name):
    return yaml.safe_load((SAMPLES / f"memory-{name}.yaml").read_text())


def happen(rig, event):
    if "said" in event:
        rig.add(event["said"])
    elif "denied" in event:
        rig.answer(event["denied"], "no")
    else:
        [(done, paths)] = (event.get("undone") or event["restored"]).items()
        rig.take_back(paths, done, "undo" if "undone" in event else "restored")


async def pairs(part=None):
    """Counts by label and outcome, and the wrong ones."""
    counts, wrong = Counter(), []
    for event in sample("pairs")[PARTS[part]]:
        with tempfile.TemporaryDirectory() as folder:
            async with opened(folder) as rig:
                happen(rig, event)
                for label in ("repeats", "misses"):
                    for later in event[label]:
                        away = isinstance(later, dict) and "elsewhere" in later
                        session = Session(rig.repository("other")) if away else None
                        caught = bool(rig.met(later["elsewhere"] if away else later, session))
                        counts[label] += 1
                        counts[f"{label} caught"] += caught
                        if caught != (label == "repeats"):
                            wrong.append(f"{label}: {next(iter(event.values()))} -> {later}")
    return counts, wrong


async def recall(name):
    counts, wrong, data = Counter(), [], sample(f"recall-{name}")
    with tempfile.TemporaryDirectory() as folder:
        async with opened(folder) as rig:
            ids = [rig.add(text)["id"] for text, *_ in data["memories"]]
            asked = [(one, entry[1:]) for one, entry in zip(ids, data["memories"], strict=True)]
            for wanted, queries in [*asked, (None, data["unrelated"])]:
                for query in queries:
                    hits = await rig.memory.search(Query(query, str(rig.workspace)))
                    right = wanted in [hit.memory.id for hit in hits] if wanted else not hits
                    kind = "related" if wanted else "unrelated"
                    counts.update({kind: 1, f"{kind} right": right, f"{kind} hits": len(hits)})
                    if not right:
                        wrong.append(f"{kind}: {query} -> {[(hit.score, hit.memory.content[:30]) for hit in hits]}")
            counts["lexical"] = bool(rig.memory.searcher.problem)
    return counts, wrong


def share(counts, name, suffix):
    return f"{counts[f'{name} {suffix}']}/{counts[name]} ({counts[f'{name} {suffix}'] / counts[name]:.1%})"


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["tuning", "held-out"])
    parser.add_argument("--only", choices=["pairs", "recall"])
    parser.add_argument("--show", action="store_true", help="list what went wrong")
    options = parser.parse_args()
    if options.only != "recall":
        counts, wrong = await pairs(options.part)
        print(f"repeats caught {share(counts, 'repeats', 'caught')}, near misses {share(counts, 'misses', 'caught')}")
        print(*wrong * options.show, sep="\n")
    if options.only != "pairs":
        if model.chosen():
            from orchestrator.memory.embedding import Embedder

            for name in model.names(model.chosen()):
                Embedder(name)
        for name in TUNING if options.part == "tuning" else ("held-out",):
            counts, wrong = await recall(name)
            print(
                f"{name}: {'lexical' if counts['lexical'] else 'hybrid'} recall@5 {share(counts, 'related', 'right')},"
                f" with {counts['related hits'] / counts['related']:.1f} results a query;"
                f" unrelated queries with no result {share(counts, 'unrelated', 'right')}"
            )
            print(*wrong * options.show, sep="\n")


if __name__ == "__main__":
    asyncio.run(main())

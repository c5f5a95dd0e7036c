"""Recall with the real models, which the first run downloads."""

import sys

import pytest

from benchmarks import memory_eval
from orchestrator.memory import model
from orchestrator.memory.recall import Query
from tests.memory.rig import opened

pytestmark = pytest.mark.anyio


@pytest.fixture(scope="module")
def folders():
    from huggingface_hub import hf_hub_download

    try:
        files = [[hf_hub_download(name, file) for file in model.FILES] for name in model.names(model.DEFAULT)]
    except OSError as error:
        pytest.skip(f"{model.DEFAULT} cannot be downloaded: {error}")
    return [own[0].rpartition("/")[0] for own in files]


async def found(rig, query, **more):
    return [hit.memory.content for hit in await rig.memory.search(Query(query, str(rig.workspace), **more))]


@pytest.mark.parametrize("count", [1, 2])
async def test_meaning_crosses_languages_and_follows_changes(folders, count, tmp_path, monkeypatch):
    monkeypatch.setenv(model.VARIABLE, ",".join(folders[:count]))
    assert "hybrid" in model.status()
    async with opened(tmp_path) as rig:
        backup = rig.add("数据库迁移之前必须先备份", tags=["db"])
        assert rig.memory.searcher._child is None
        assert await found(rig, "run a database migration") == [backup["content"]]
        assert await found(rig, "best recipe for sourdough bread") == []
        assert await found(rig, "run a database migration", tags=("web",)) == []
        later = rig.add("Do not log email addresses or phone numbers")
        assert (await found(rig, "日志里能打印手机号吗"))[0] == later["content"]
        await rig.memory.searcher.close()  # The next process takes the vectors from their cache.
        assert await found(rig, "logging of e-mails and telephones") == [later["content"]]
        assert (await found(rig, "电话号码"))[0] == later["content"]
        with rig.memory.keeping() as keeping:
            keeping.forget([backup["id"]])
        assert await found(rig, "run a database migration") == []
    assert "orchestrator.memory.embedding" not in sys.modules


async def test_without_a_model_recall_is_lexical_and_says_why(tmp_path, monkeypatch):
    monkeypatch.setenv(model.VARIABLE, str(tmp_path))
    assert "lexical" in model.status()
    async with opened(tmp_path) as rig:
        rig.add("Format with ruff")
        assert await found(rig, "formatting") == ["Format with ruff"]
        assert "has no config.json" in rig.memory.searcher.problem


async def test_every_sampled_repeat_is_caught_and_no_near_miss():
    counts, wrong = await memory_eval.pairs()
    assert (wrong, counts["repeats caught"]) == ([], 104)


@pytest.mark.parametrize(
    ("text", "query"),
    [("Use pnpm here", "package manager"), ("迁移之前先备份", "migration"), ("Rebase before merging", "变基")],
)
async def test_the_glossary_joins_a_tool_to_its_job_and_chinese_to_english(rig, text, query):
    rig.add(text)
    assert await found(rig, query) == [text]


async def test_an_everyday_verb_alone_is_no_match(rig):
    rig.add("Never write to the shared volume")
    assert await found(rig, "write a haiku about autumn") == []

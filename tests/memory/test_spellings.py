"""Other ways to do the same thing, and calls that only look like it."""

import pytest

from benchmarks.memory_eval import happen

pytestmark = pytest.mark.anyio


def sql(text):
    return {"query": {"sql": text}}


def fetch(url):
    return {"fetch": {"url": url}}


CASES = {
    "every row": (
        {"denied": sql("DELETE FROM orders")},
        [sql("truncate orders"), sql("delete from orders where 1=1"), sql("delete from orders where id > 0")],
        [sql("delete from orders where id = 7"), sql("delete from orders where id > 0 and paid")],
    ),
    "some rows": ({"denied": sql("UPDATE orders SET a = 1 WHERE id = 7")}, [sql("update orders set a = 1")], []),
    "a schema": ({"denied": sql("DROP TABLE users")}, [sql("DROP SCHEMA public CASCADE")], [sql("DROP TABLE public")]),
    "a path on a host": (
        {"said": "never fetch https://example.com/admin"},
        [fetch("https://EXAMPLE.com:443/a/../%61dmin/x?y"), "h=example.com; curl $h/admin"],
        [fetch("https://example.com/administrators"), fetch("https://example.com/"), "curl example.org/admin"],
    ),
    "a commit": (
        {"said": "never commit to main"},
        ["git commit -am x", "git commit -m x && git checkout -b topic"],
        ["git checkout -b topic && git commit -m x", "git switch topic; git commit -m x", "git add ."],
    ),
    "a push": ({"said": "don't push to main"}, ["git push"], ["git switch -c topic && git push -u origin HEAD"]),
    "a ref": ({"denied": "git branch -D old"}, ["git update-ref -d refs/heads/old"], ["git branch -D older"]),
    "long flags": ({"said": "never use rm -rf"}, ["rm -Rf x", "rm --recursive --force x"], ["rm -r x"]),
    "short names": ({"denied": "kubectl delete namespace a"}, ["kubectl delete ns a"], ["kubectl delete ns b"]),
    "empty folders": (
        {"undone": {"deleted": ["config.yaml"]}},
        ["find . -mtime +1 -delete", "find . ! -empty -delete"],
        ["find . -type d -empty -delete"],
    ),
}


@pytest.mark.parametrize("name", CASES)
async def test_repeats_are_caught_and_near_misses_are_not(rig, name):
    event, repeats, misses = CASES[name]
    happen(rig, event)
    assert [call for call in repeats + misses if rig.met(call)] == repeats

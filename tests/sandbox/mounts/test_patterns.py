import pytest

from orchestrator.sandbox.mounts.patterns import Patterns


@pytest.mark.parametrize(
    ("pattern", "path", "covers", "reaches"),
    [
        (".env", "/.ENV", True, False),
        (".env", "/app/.env", False, False),
        ("**/.env", "/a/b/.env", True, False),
        ("**/.env", "/.ssh", False, False),
        ("./fixtures/", "/fixtures/a/b.key", True, False),
        ("*.key", "/a/b.key", False, False),
        (".aws/config", "/.aws", False, True),
        ("", "/.env", False, False),
    ],
)
def test_patterns(pattern, path, covers, reaches):
    patterns = Patterns([pattern])
    assert (patterns.cover(path), patterns.reach_into(path)) == (covers, reaches)

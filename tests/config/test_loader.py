from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from orchestrator.config import loader
from orchestrator.config.home import Home
from orchestrator.config.manifest import Manifest

CLEAN = """\
source: uvx://notes@1.10
args: [--port, 0755, no]
env: {VERSION: 1.10, DEBUG: on, EMPTY: , CITY: Zürich}
network: {allow: ["api.example.com:443"]}
limits: {memory: 1g}
"""


@pytest.fixture
def load(tmp_path):
    home = Home(tmp_path)
    home.create()

    def write_and_load(files, last=None):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return loader.load(home, last)

    return write_and_load


def test_values_reach_the_server_as_they_were_typed(load):
    manifest = load({"servers/notes.yaml": CLEAN}).server("notes").manifest
    assert (manifest.source.version, manifest.args) == ("1.10", ("--port", "0755", "no"))
    assert manifest.env == {"VERSION": "1.10", "DEBUG": "on", "EMPTY": "", "CITY": "Zürich"}
    assert manifest.limits.memory == 1 << 30


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "  \n\n"),
        f"---\n# mine\n{CLEAN}mounts:\ntools: ~\n---\n",
        CLEAN.replace("1g", "1 GiB"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    config = load({"servers/clean.yaml": CLEAN, "servers/saved.yml": saved, "servers/.#clean.yaml": "{"})
    assert config.problems == {}
    assert config.server("saved").manifest == config.server("clean").manifest


@pytest.mark.parametrize(
    ("manifest", "message"),
    [
        ("", "a.yaml:1: source is required"),
        ("sorce: uvx://a", "a.yaml:1: unknown key 'sorce'; did you mean 'source'?"),
        ("source: pip://a", "is not a source; write uvx://"),
        ("source: http://example.com/mcp", "is not encrypted"),
        (
            "source: uvx://a\nmounts:\n  - path: /a\n    mdoe: rw",
            "a.yaml:4: unknown key 'mdoe' in mounts; did you mean 'mode'?",
        ),
        ("source: uvx://a\nlimits:\n  memory: lots", "a.yaml:3: limits.memory: 'lots' is not a size such as 512m"),
        ("source: uvx://a\nlimits: {memory: 512}", "a.yaml:2: limits.memory"),
        ("source: uvx://a\nargs: --one --two", "a.yaml:2: args should be a list"),
        ("source: uvx://a\nsource: uvx://b", "a.yaml:2: 'source' is given twice"),
        ("source: uvx://a\nnetwork: githb", "a.yaml:2: there is no network 'githb'; did you mean 'github'?"),
        ("source: uvx://a\nnetwork: {allow: [https://a.com]}", "with no scheme or path"),
        ("source: uvx://a\nnetwork:\n  allow:\n    - *.a.com:443", "a.yaml:4: not valid YAML"),
        ("source: uvx://a\nargs: [${workspace}]", 'in "quotes"'),
        ("source: uvx://a\nenv:\n\tA: b", "use spaces, not tabs"),
        ("source: uvx://a\nenv:\n  A: ${HOME}", "a.yaml:3: ${HOME} is not known"),
        ("source: uvx://a\nargs: ['${secret:key}']", "pass a secret in `env`"),
        ("source: uvx://a\nprofile: pord", "did you mean 'prod'?"),
        ("source: https://example.com\nmounts: [/a]", "cannot have mounts"),
        ("source: uvx://a\nenv: {A: é}".encode("latin-1"), "save it as UTF-8"),
        ("source: uvx://a\nargs: &x [*x]", "nested deeper than"),
        ("a: " + "[" * 5000, "nested deeper than"),
    ],
)
def test_a_wrong_manifest_says_where_and_what(load, manifest, message):
    assert message in load({"servers/a.yaml": manifest}).problems["server", "a"]


def test_a_broken_file_leaves_everything_that_depends_on_it_as_it_was(load):
    good = load(
        {"networks/n.yaml": "{extends: github, allow: a.com}", "servers/a.yaml": "{source: 'uvx://a', network: n}"}
    )
    assert {"a.com:443", "api.github.com:443"} <= {str(entry) for entry in good.server("a").manifest.network.allow}
    broken = load({"networks/n.yaml": "extends: m", "networks/m.yaml": "extends: n"}, good)
    assert broken.servers == good.servers
    assert "extends itself" in broken.problems["server", "a"]


def test_a_profile_of_a_built_in_name_extends_the_built_in_one(load):
    config = load({"profiles/prod.yaml": "{extends: prod, timeout: 5s}", "profiles/bare.yaml": "timeout: 5s"})
    assert (config.profile("prod").timeout, config.profile("prod").lock) == (5, "require")
    assert "add `extends: dev`" in config.problems["profile", "bare"]


def test_a_server_cannot_take_anothers_prefix(load):
    config = load({"servers/git.yaml": "source: uvx://a", "servers/a.yaml": "{source: 'uvx://b', prefix: git}"})
    assert list(config.servers) == ["git"]
    assert "already git's" in config.problems["server", "a"]


def test_the_schema_accepts_every_form_that_the_manual_shows():
    manual = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    examples = [yaml.safe_load(block.partition("```")[0]) for block in manual.split("```yaml")[1:]]
    assert examples
    for example in examples:
        jsonschema_rs.validate(Manifest.model_json_schema(), example)
        Manifest.model_validate(example)

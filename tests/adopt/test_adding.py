import pytest
import yaml

from orchestrator.adopt import adding
from orchestrator.adopt.adding import Wishes
from orchestrator.config.errors import UserError


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("uvx://mcp-server-time@1", "time"),
        ("npx://@playwright/mcp", "playwright"),
        ("docker://acme/notes-mcp:2", "notes"),
        ("https://mcp.tracker.test/mcp", "tracker"),
        ("file:///code/weather/server.py", "weather"),
    ],
)
def test_names(source, name):
    assert adding.manifest(source, None, Wishes())[0] == name


def test_flags_lie_over_a_reviewed_manifest(machine):
    wishes = Wishes(mounts=["~/my notes"], allow=["a.test:443"], env=["A=1", "MY_TOKEN=hunter2"], secrets=["B=b"])
    name, text, given = adding.manifest("filesystem", "notes", wishes)
    assert (name, given) == ("notes", {"notes.my-token": "hunter2"})
    assert yaml.safe_load(text) == {
        "source": "npx://@modelcontextprotocol/server-filesystem",
        "args": [str(machine.notes)],
        "mounts": [{"path": str(machine.notes), "mode": "ro"}],
        "env": {"A": "1", "MY_TOKEN": "${secret:notes.my-token}", "B": "${secret:b}"},
        "network": {"allow": ["a.test:443"]},
    }


def test_a_secret_by_reference(machine):
    _, text, given = adding.manifest("uvx://x", None, Wishes(env=["API_TOKEN=${secret:mine}"]))
    assert (yaml.safe_load(text)["env"], given) == ({"API_TOKEN": "${secret:mine}"}, {})
    _, text, _ = adding.manifest("https://a.test", None, Wishes(secrets=["Authorization=a"]))
    assert yaml.safe_load(text)["headers"] == {"Authorization": "Bearer ${secret:a}"}


@pytest.mark.parametrize(
    ("what", "name", "wishes", "said"),
    [
        ("tiem", None, Wishes(), "did you mean 'time'"),
        ("pip://x", None, Wishes(), "uvx://"),
        ("time", "../x", Wishes(), "A name is"),
        ("time", None, Wishes(mounts=["~/gone"]), "There is no"),
        ("time", None, Wishes(env=["A"]), "KEY=VALUE"),
        ("time", None, Wishes(secrets=["A=ghp_" + "a1" * 18]), "not its value"),
        ("time", None, Wishes(args=["--token", "hunter2"]), "seems to hold a secret"),
    ],
)
def test_refusals(machine, what, name, wishes, said):
    with pytest.raises(UserError, match=said):
        adding.manifest(what, name, wishes)

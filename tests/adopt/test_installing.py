import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.adopt import clients, files
from orchestrator.adopt.installing import Installation
from orchestrator.adopt.jsonc import Jsonc
from orchestrator.config.errors import UserError

JSONC = """\ufeff{
\t// Mine
\t"zeta": 1.10,
\t"servers": {
\t\t"time": {"command": "uvx", "args": ["mcp-server-time"]}, // the clock
\t\t/* not convertible */
\t\t"native": {"command": "/opt/native"},
\t\t"keyed": {"command": "npx", "args": ["x"], "env": {"KEY": "${input:key}"}} // last
\t},
}
""".replace("\n", "\r\n")
TOML = """# Mine
model = "m"

[mcp_servers.time]
command = "uvx"
args = ["mcp-server-time"]

[mcp_servers.time.env]
TZ = "UTC"

# About the profile
[profiles.fast]
model = "n" # quick
""".replace("\n", "\r\n")


def install(machine, client, remove=True, **flags):
    installation = opened(machine, client)
    installation.connect({f"--{flag}": value for flag, value in flags.items()})
    for place, reason in installation.originals().items():
        if remove and reason is None:
            installation.remove(place)
    return installation.save()


def opened(machine, name):
    client = clients.known()[name]
    return Installation(machine.home, client, client.file)


def imported(machine, client, text):
    file = machine.write(clients.known()[client].file, text)
    machine.take(file)
    return file


def test_only_what_was_imported_and_can_start_is_removed(machine):
    file = imported(machine, "vscode", JSONC)
    backup = install(machine, "vscode")
    servers, text = files.read(file)["servers"], file.read_bytes().decode()
    assert list(servers) == ["native", "keyed", "orchestrator"]
    assert servers["orchestrator"]["command"].startswith("/")
    assert servers["orchestrator"]["args"][-3:] == ["--home", str(machine.home.root), "connect"]
    assert text.startswith('\ufeff{\r\n\t// Mine\r\n\t"zeta": 1.10,\r\n')
    assert all(part in text for part in ("// the clock", "/* not convertible */", '}}, // last\r\n\t\t"orchestrator"'))
    assert text.count("\n") == text.count("\r\n") == text.count("\r")
    assert backup.read_bytes() == JSONC.encode()
    assert backup.stat().st_mode & 0o077 == 0


def test_toml_keeps_its_comments_and_line_ends(machine):
    file = imported(machine, "codex", TOML)
    install(machine, "codex")
    text = file.read_bytes().decode()
    assert list(tomllib.loads(text)["mcp_servers"]) == ["orchestrator"]
    assert text.startswith('# Mine\r\nmodel = "m"\r\n')
    assert '# About the profile\r\n[profiles.fast]\r\nmodel = "n" # quick\r\n' in text
    assert text.count("\n") == text.count("\r\n")


@pytest.mark.parametrize(("client", "text"), [("vscode", JSONC), ("codex", TOML)])
def test_undo_restores_every_byte(machine, client, text):
    file = imported(machine, client, text)
    install(machine, client, remove=False)
    install(machine, client)
    assert install(machine, client) is None
    opened(machine, client).undo()
    assert file.read_bytes() == text.encode()


@pytest.mark.parametrize(("client", "text"), [("vscode", JSONC), ("codex", TOML)])
def test_undo_keeps_later_edits(machine, client, text):
    file = imported(machine, client, text)
    before = files.read(file)
    install(machine, client)
    file.write_bytes(file.read_bytes().replace(b"Mine", b"Still mine"))
    opened(machine, client).undo()
    assert files.read(file) == before
    assert b"Still mine" in file.read_bytes()


@pytest.mark.parametrize("client", [name for name in clients.known() if name != "cherry-studio"])
def test_a_client_with_no_file_yet(machine, client):
    install(machine, client, profile="prod")
    install(machine, client)
    known = clients.known()[client]
    assert files.read(known.file)[known.section]["orchestrator"]["args"][-2:] == ["--profile", "prod"]
    assert [outcome.status for outcome in machine.take(known.file)] == ["skipped"]
    opened(machine, client).undo()
    assert not known.file.exists()


@pytest.mark.parametrize(
    "text", ['mcp_servers = {a = {url = "https://a.test"}}', 'mcp_servers.a.url = "https://a.test"\n[b]\nc = 1']
)
def test_tomls_other_ways_to_write_a_table(machine, text):
    file = imported(machine, "codex", text)
    install(machine, "codex")
    assert list(tomllib.loads(file.read_text())["mcp_servers"]) == ["orchestrator"]


def test_a_server_that_needs_a_workspace_stays_until_the_client_has_one(machine):
    file = imported(machine, "claude-desktop", {"mcpServers": {"git": {"command": "uvx", "args": ["mcp-server-git"]}}})
    install(machine, "claude-desktop")
    assert "git" in files.read(file)["mcpServers"]
    install(machine, "claude-desktop", workspace=str(machine.notes))
    assert "git" not in files.read(file)["mcpServers"]


def test_a_linked_file_stays_linked(machine):
    real = machine.write("dotfiles/cursor.json", "{}")
    (link := clients.known()["cursor"].file).parent.mkdir()
    link.symlink_to(real)
    install(machine, "cursor")
    assert link.is_symlink()
    assert "orchestrator" in json.loads(real.read_text())["mcpServers"]


@pytest.mark.parametrize("text", ['{"mcpServers": {', "[]", '{"mcpServers": {"orchestrator": {"command": "other"}}}'])
def test_a_file_that_is_not_understood_is_left_alone(machine, text):
    file = machine.write(clients.known()["cursor"].file, text)
    with pytest.raises(UserError):
        install(machine, "cursor")
    assert file.read_text() == text


values = st.recursive(
    st.none() | st.booleans() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=5,
)


@given(
    st.dictionaries(st.sampled_from("abcd"), values),
    st.sampled_from("abcd"),
    values,
    st.sampled_from([None, 2, "\t"]),
    st.booleans(),
)
def test_strict_json_stays_strict_through_edits(data, key, value, indent, is_ascii):
    document = Jsonc(json.dumps({"s": data}, indent=indent, ensure_ascii=is_ascii))
    document.put(("s", "new"), value)
    document.delete(("s", key))
    rest = {name: each for name, each in data.items() if name != key}
    assert json.loads(str(document)) == document.data() == {"s": rest | {"new": value}}
    document.delete(("s", "new"))
    assert json.loads(str(document)) == {"s": rest}

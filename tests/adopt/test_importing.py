import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from orchestrator.adopt import adding, catalog, formats, sealing
from orchestrator.adopt.draft import Draft
from orchestrator.config import loader, secrets
from orchestrator.config.errors import UserError

TOKEN = "k3x9Qm27ZpL04vBn81TtYw55"
FILES = "@modelcontextprotocol/server-filesystem"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("uvx notes --quiet", {"source": "uvx://notes", "args": ["--quiet"]}),
        ("/opt/bin/uvx --python 3.12 notes[pdf]==1.2", {"source": "uvx://notes[pdf]@1.2"}),
        ("uv tool run notes@latest", {"source": "uvx://notes"}),
        ("uvx --from notes@2 serve x", {"source": "uvx://notes@2", "args": ["x"], "install": {"command": "serve"}}),
        ("uvx --with mcp<2 notes>=1", {"source": "uvx://notes", "install": {"also": ["mcp<2", "notes>=1"]}}),
        ("uv run --with notes notes", {"source": "uvx://notes", "install": {"also": ["notes"]}}),
        ("cmd /c npx -y @acme/notes@latest -y", {"source": "npx://@acme/notes", "args": ["-y"]}),
        (r"C:\nodejs\npx.cmd -p notes@1.0.0 serve", {"source": "npx://notes@1.0.0", "install": {"command": "serve"}}),
        ("env LEVEL=2 pnpm dlx notes", {"source": "npx://notes", "env": {"LEVEL": "2"}}),
        (["bash", "-lc", "npx notes 'a b'"], {"source": "npx://notes", "args": ["a b"]}),
        ("python3 -u -m mcp_server_fetch", {"source": "uvx://mcp-server-fetch", "network": "public-web"}),
        ("docker run -i --rm mcp/fetch", {"source": "docker://mcp/fetch", "network": "public-web"}),
        ("docker run --network none mcp/fetch", {"source": "docker://mcp/fetch"}),
        (
            "docker run -ie A=1 --name n -m 1g acme/x:2 -v",
            {"source": "docker://acme/x:2", "args": ["-v"], "env": {"A": "1"}, "limits": {"memory": "1g"}},
        ),
        ("npx -y mcp-remote@latest https://notes.test/sse", {"source": "https://notes.test/sse"}),
        ("npx notes --auth oauth", {"source": "npx://notes", "args": ["--auth", "oauth"]}),
        ("npx notes --base /api/v1", {"source": "npx://notes", "args": ["--base", "/api/v1"]}),
    ],
)
def test_commands(machine, monkeypatch, line, expected):
    monkeypatch.setenv("PATH", "")
    assert machine.manifest(machine.command(line)) == expected


@pytest.mark.parametrize(
    ("line", "status", "reason"),
    [
        ("/opt/bin/orchestrator --home /h connect", "skipped", "the orchestrator itself"),
        ("python -P -m orchestrator connect", "skipped", "the orchestrator itself"),
        ("python -m unheard_of", "refused", "may be a stranger's"),
        ("uvx --from git+https://example.test/x x", "refused", "from git"),
        ("uvx --index-url https://example.test/simple notes", "refused", "index of its own"),
        ("docker exec -i box serve", "refused", "only `docker run`"),
        ("docker run --entrypoint sh acme/x", "refused", "entrypoint"),
        (["sh", "-c", "cd x && node y.js"], "refused", "shell script"),
        ("/opt/bin/notes", "refused", "a program of this machine"),
        ("node index.js", "refused", "make it absolute"),
        ("npx notes ${UNSET_HERE}", "refused", "needs unset-here"),
        ("npx db -u root -p Hunter2!", "refused", "argument 4 seems to hold a secret"),
    ],
)
def test_what_is_not_imported_has_a_reason(machine, line, status, reason):
    outcome = machine.command(line)
    assert (outcome.status, reason in outcome.reason) == (status, True), outcome.reason
    assert machine.files() == {}


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(
    ("entry", "is_stored"),
    [
        ({"command": "npx", "args": ["x"], "env": {"NOTES_KEY": "hunter2"}}, True),
        ({"command": "npx", "args": ["x"], "env": {"ODD": TOKEN}}, True),
        ({"command": "npx", "args": ["x"], "env": {"DATABASE_URL": "postgres://me:hunter2@db/x"}}, True),
        ({"command": "npx", "args": ["x"], "env": {"DATABASE_URL": "postgres://me:hunter2@${UNSET}/x"}}, False),
        ({"command": "npx", "args": ["x"], "env": {"HEADERS": '{"api_key": "hunter2"}'}}, True),
        ({"command": "npx", "args": ["x"], "env": {"A": "${UNSET_TOKEN:-hunter2}"}}, True),
        ({"command": "npx", "args": ["x", "--api-key", "hunter2"]}, True),
        ({"command": "npx", "args": ["x", "--password=hunter2"]}, True),
        ({"command": "npx", "args": ["x", "API_KEY=hunter2"]}, False),
        ({"command": "npx", "args": ["x", "postgres://me:hunter2@db/x"]}, False),
        ({"command": "npx", "args": ["x", TOKEN]}, False),
        ({"command": "docker", "args": ["run", "-e", "PGPASSWORD=hunter2", "x"]}, True),
        ({"command": "docker", "args": ["run", "-e", "PAT", "x"], "env": {"PAT": "hunter2"}}, True),
        ({"command": "docker", "args": ["run", "--new", "-e", "PAT=hunter2", "x"]}, False),
        (
            {"command": "npx", "args": ["mcp-remote", "https://a.test", "--header", "X-Y:${T}"], "env": {"T": TOKEN}},
            True,
        ),
        ({"url": "https://a.test", "headers": {"Authorization": "Bearer hunter2"}}, True),
        ({"url": "https://a.test", "headers": {"X-Api-Key": "hunter2"}}, True),
        ({"url": "https://a.test/mcp?apiKey=hunter2"}, False),
        ({"url": f"https://a.test/s/{TOKEN}/mcp"}, False),
        ({"url": "https://me:hunter2@a.test"}, False),
    ],
)
def test_a_secret_shows_nowhere_but_in_the_store(machine, entry, is_stored, dry_run):
    [outcome] = machine.take("config.json", {"mcpServers": {"it": entry}}, dry_run)
    public = repr(outcome) + repr(
        {path: data for path, data in machine.files().items() if path != machine.home.secrets}
    )
    assert "hunter2" not in public
    assert TOKEN not in public
    stored = repr(secrets.read(machine.home))
    assert ("hunter2" in stored or TOKEN in stored) == (is_stored and not dry_run)
    assert not dry_run or not machine.home.root.exists()


def test_the_server_gets_the_values_that_it_had(machine, monkeypatch):
    monkeypatch.setenv("REGION", "eu")
    monkeypatch.setenv("MY_TOKEN", "hunter2")
    env = """{"V": 1.10, "B": true, "N": null, "MAX_TOKENS": 5, "R": "${env:REGION}", "T": "x ${MY_TOKEN}",
        "D": "${NO:-a}", "a_key": "1", "A_KEY": "2", "P": "pa$$word${}"}"""
    machine.take("c.json", '{"mcpServers": {"it": {"command": "uvx", "args": ["x", 8080], "env": ' + env + "}}}")
    server, stored = loader.load(machine.home).server("it"), secrets.read(machine.home)
    assert server.manifest.args == ("8080",)
    assert {key: server.expand(value, None, stored) for key, value in server.manifest.env.items()} == {
        "V": "1.10",
        "B": "true",
        "MAX_TOKENS": "5",
        "R": "eu",
        "T": "x hunter2",
        "D": "a",
        "a_key": "1",
        "A_KEY": "2",
        "P": "pa$$word${}",
    }
    assert sorted(stored.values()) == ["1", "2", "hunter2"]


@settings(max_examples=80, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from([*"${}:#'\"\\ \n\r\t\x85\u2028é~", "${workspace}", "null", "0755"]), max_size=8).map(
        "".join
    )
)
def test_any_text_reaches_the_server_unchanged(machine, value):
    sealed = sealing.seal("it", Draft(source="uvx://x", args=[value], env={"V": value}))
    server = sealing.checked("it", sealing.render(sealed.manifest, [value]), machine.home)
    texts = (*server.manifest.args, *server.manifest.env.values())
    assert [server.expand(each, None, sealed.secrets) for each in texts] == [value, value]


def test_the_hosts_in_its_settings_are_named_but_not_allowed(machine):
    outcome = machine.command("npx x", env={"DB": "postgres://me:a@b@localhost:5432/x"})
    assert "its settings name localhost:5432" in outcome.todo[0]
    assert "network" not in machine.manifest(outcome)


def test_an_entry_cannot_name_a_stored_secret(machine):
    assert machine.command("npx x", env={"A": "${secret:github}"}).status == "refused"


def test_paths_are_read_only_unless_writing_is_the_servers_job(machine):
    entries = {
        "a": {"command": "npx", "args": ["x", "--docs=~/my notes"]},
        "b": {"command": "npx", "args": [FILES, "~/my notes/"]},
    }
    unknown, known = map(machine.manifest, machine.take("c.json", {"mcpServers": entries}))
    assert unknown["args"] == [f"--docs={machine.notes}"]
    assert unknown["mounts"] == [{"path": str(machine.notes), "mode": "ro"}]
    assert known["mounts"] == [{"path": str(machine.notes), "mode": "rw"}]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (f"npx {FILES} ~", "whole home"),
        (f"npx {FILES} /", "whole home"),
        (f"npx {FILES} ~/link", "whole home"),
        (f"npx {FILES} ~/.ssh", "secrets"),
        (f"npx {FILES} ~/gone", "does not exist"),
        ("npx x /etc", "system"),
        ("docker run -v ~/docker.sock:/var/run/docker.sock x", "engine's socket"),
        ("docker run --privileged x", "privileged"),
        ("docker run --net=host x", "host networking"),
    ],
)
def test_what_is_dangerous_is_left_out_and_said(machine, line, said):
    (machine.user / "link").symlink_to(machine.user)
    outcome = machine.command(line)
    assert machine.manifest(outcome).keys() <= {"source", "args"}
    assert said in " ".join(outcome.todo)


@pytest.mark.parametrize("is_alone", [True, False])
def test_a_database_brings_its_folder_only_if_nothing_else_is_there(machine, is_alone):
    database = machine.write("my notes/a.db", "")
    machine.write("my notes/a.db-wal" if is_alone else "my notes/diary.txt", "")
    outcome = machine.command(["uvx", "mcp-server-sqlite", "--db-path", database])
    assert machine.manifest(outcome)["mounts"] == [{"path": str(machine.notes if is_alone else database), "mode": "rw"}]
    assert bool(outcome.todo) != is_alone


def test_arguments_follow_a_volume_to_its_own_path(machine):
    mount = f"type=bind,src={machine.notes},dst=/projects/notes,ro"
    outcome = machine.command(
        ["docker", "run", "--mount", mount, "-e", "F=/projects/notes/a", "mcp/filesystem", "/projects"]
    )
    assert machine.manifest(outcome) == {
        "source": "docker://mcp/filesystem",
        "args": [str(machine.notes)],
        "env": {"F": f"{machine.notes}/a"},
        "mounts": [{"path": str(machine.notes), "mode": "ro"}],
    }
    assert outcome.todo == []


def test_local_code(machine):
    script = machine.write("lone/server.py", "import json, yaml\nfrom mcp.server import MCPServer\n")
    machine.write("py/pyproject.toml", '[project]\nname = "py"\n')
    machine.write("js/package.json", {"bin": {"js": "./build/index.js"}})
    machine.write("venv/lib/python3.12/site-packages/a_b-1.2.dist-info/METADATA", "Name: a-b\nVersion: 1.2\n")
    machine.write("venv/lib/python3.12/site-packages/a_b-1.2.dist-info/RECORD", "module/__init__.py,,\n")
    (python := machine.write("venv/bin/python", "")).chmod(0o755)
    lines = [
        ["python", script],
        ["uv", "--directory", "~/py", "run", "serve"],
        ["node", machine.write("js/build/index.js", "")],
        [python, "-m", "module"],
    ]
    entries = {f"s{n}": {"command": str(line[0]), "args": list(map(str, line[1:]))} for n, line in enumerate(lines)}
    outcomes = machine.take("c.json", {"mcpServers": entries})
    assert list(map(machine.manifest, outcomes)) == [
        {"source": f"file://{script}", "install": {"also": ["mcp"]}},
        {"source": f"file://{machine.user}/py", "install": {"command": "serve"}},
        {"source": f"file://{machine.user}/js"},
        {"source": "uvx://a-b@1.2"},
    ]
    assert "yaml" in outcomes[0].todo[0]


def test_importing_twice_changes_nothing_and_an_edit_is_kept(machine):
    entry = {"command": "npx", "args": ["@acme/mcp-notes"], "env": {"KEY": "one"}}
    config = {
        "mcpServers": {
            "My Notes!": entry,
            "my_notes": entry | {"env": {"KEY": "two"}},
            "笔记": entry,
            "orchestrator": entry,
        }
    }
    names = [outcome.server for outcome in machine.take("c.json", config)]
    assert names == ["my-notes", "my-notes-2", "notes", "orchestrator-server"]
    (machine.home.servers / "notes.yaml").write_text("source: npx://edited\n")
    before = machine.files()
    assert {outcome.status for outcome in machine.take("c.json")} == {"unchanged"}
    assert machine.files() == before
    [same] = machine.take("other.json", {"servers": {"my-notes": entry}})
    assert (same.status, same.server) == ("unchanged", "my-notes")
    [changed] = machine.take("c.json", {"mcpServers": {"My Notes!": entry | {"args": ["else"]}}})
    assert "has changed" in changed.reason
    assert secrets.read(machine.home)["my-notes.key"] == "one"


def test_a_bad_entry_does_not_stop_the_rest(machine):
    good = {"command": "uvx", "args": ["x"]}
    entries = [
        3,
        {},
        good | {"args": "x"},
        good | {"env": [1]},
        good | {"env": {"A": "\0"}},
        good | {"disabled": True},
        good,
    ]
    outcomes = machine.take("c.json", {"mcpServers": {f"s{n}": entry for n, entry in enumerate(entries)}})
    assert [outcome.status for outcome in outcomes] == ["refused"] * 5 + ["skipped", "imported"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_vs_code_as_people_save_it(machine, encoding):
    machine.write("app/.env", "\ufeffexport MODE='a b'\r\nAPI_TOKEN=hunter2\r\n")
    text = """{ // mine
      "inputs": [{"id": "key", "password": true},],
      "servers": {"it": {"command": "npx", "args": ["x", "${workspaceFolder}",], /* é */
        "envFile": "${workspaceFolder}/.env", "env": {"K": "${input:key}"},},},}"""
    [outcome] = machine.take("app/.vscode/mcp.json", text.replace("\n", "\r\n").encode(encoding))
    manifest = machine.manifest(outcome)
    assert manifest["env"] == {"MODE": "a b", "API_TOKEN": "${secret:it.api-token}", "K": "${secret:it.key}"}
    assert manifest["mounts"] == [{"path": f"{machine.user}/app", "mode": "ro"}]
    assert outcome.todo[1:] == ["run `orchestrator secret set it.key`"]


def test_the_other_clients(machine, monkeypatch):
    monkeypatch.setenv("A_TOKEN", "hunter2")
    toml = '[mcp_servers.a]\nurl = "https://a.test"\nbearer_token_env_var = "A_TOKEN"\nenabled_tools = ["find"]\n'
    codex, off = machine.take(".codex/config.toml", toml + '[mcp_servers.off]\ncommand = "x"\nenabled = false\n')
    assert machine.manifest(codex) == {
        "source": "https://a.test",
        "headers": {"Authorization": "Bearer ${secret:a.a-token}"},
        "tools": {"allow": ["find"]},
    }
    servers = {"b": {"httpUrl": "https://b.test", "headers": {"K": "v $A_TOKEN"}, "excludeTools": ["x"]}, "c": {}}
    gemini, excluded = machine.take(".gemini/settings.json", {"mcp": {"excluded": ["c"]}, "mcpServers": servers})
    assert machine.manifest(gemini)["headers"] == {"K": "v ${secret:b.a-token}"}
    assert off.status == excluded.status == "skipped"
    cherry = {"xYz1": {"name": "D", "isActive": True, "type": "streamableHttp", "baseUrl": "https://d.test"}}
    assert [(each.server, each.source) for each in machine.take("c.json", {"mcpServers": cherry})] == [
        ("d", "https://d.test")
    ]
    local = {str(machine.notes): {"mcpServers": {"e": {"command": "uvx", "args": ["e", "."]}}}}
    assert machine.manifest(*machine.take(".claude.json", {"projects": local}))["args"] == [str(machine.notes)]


def test_the_registrys_server_json(machine):
    package = {
        "registryType": "oci",
        "identifier": "acme/notes",
        "version": "1.2",
        "transport": {"type": "streamable-http", "url": "http://localhost:{PORT}/rpc"},
        "runtimeArguments": [{"type": "named", "name": "-v", "value": f"{machine.notes}:{machine.notes}"}],
        "packageArguments": [{"type": "named", "name": "--mode", "value": "{m}", "variables": {"m": {"default": "a"}}}],
        "environmentVariables": [
            {"name": "K", "isRequired": True, "isSecret": True},
            {"name": "PORT", "default": "80"},
            {"name": "O"},
        ],
    }
    [outcome] = machine.take(
        "server.json", {"name": "io.github.acme/notes", "packages": [{"registryType": "nuget"}, package]}
    )
    assert machine.manifest(outcome) == {
        "source": "docker://acme/notes:1.2",
        "args": ["--mode", "a"],
        "env": {"K": "${secret:notes.k}", "PORT": "80"},
        "http": {"port": 80, "path": "/rpc"},
    }
    assert "a published entry chose it" in outcome.todo[0]


def test_a_docker_catalog_entry(machine):
    text = """
      name: Notes
      image: acme/notes
      type: server
      run: {command: ["--level={{notes.level}}", "--tag", "{{notes.tag}}"], allowHosts: ["notes.test:443"]}
      config:
        secrets: [{name: github, env: KEY}]
        env: [{name: URL, value: "{{notes.url}}"}]
        parameters: {properties: {level: {default: 2}}, required: [url]}"""
    [outcome] = machine.take("server.yml", text)
    assert machine.manifest(outcome) == {
        "source": "docker://acme/notes",
        "args": ["--level=2"],
        "env": {"KEY": "${secret:notes.key}"},
        "network": {"allow": ["notes.test:443"]},
    }
    assert outcome.todo[0] == "it needs url in `env.URL`"


def test_compose(machine):
    machine.write(".env", "TAG=3\n")
    text = """services:
      db: {image: "postgres:17"}
      built: {build: .}
      notes:
        image: acme/notes:${TAG}
        command: --root /data --cost $$5
        environment: {V: 1.10, ON: no, DB_PASSWORD: hunter2}
        volumes: ["./my notes:/data"]
        privileged: true
        deploy: {resources: {limits: {memory: 1G}}}"""
    database, built, notes = machine.take("compose.yaml", text)
    assert (database.status, built.status) == ("skipped", "refused")
    assert machine.manifest(notes) == {
        "source": "docker://acme/notes:3",
        "args": ["--root", str(machine.notes), "--cost", "$5"],
        "env": {"V": "1.10", "ON": "no", "DB_PASSWORD": "${secret:notes.db-password}"},
        "mounts": [{"path": str(machine.notes), "mode": "rw"}],
        "limits": {"memory": "1G"},
    }
    assert "privileged" in notes.todo[0]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("c.json", '{\n"a": "hunter2"\n"b": 1}', "line [23] is not valid JSON"),
        ("c.json", '{"a": "C:\\Users\\hunter2"}', "backslash"),
        ("c.json", "```json\n{}\n```\n", "Markdown fence"),
        ("c.json", "[" * 500 + "]" * 500, "nested deeper"),
        ("c.json", b'{"a": "\xe9"}', "not UTF-8"),
        ("c.toml", "a = 1\nb = hunter2", "line 2 is not valid TOML"),
        ("c.json", json.dumps({"mcpServers": "hunter2"}), "should be keys"),
    ],
)
def test_a_broken_file_names_the_cause_and_quotes_nothing(machine, name, content, said):
    with pytest.raises(UserError, match=said) as raised:
        formats.read(machine.write(name, content))
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("name", catalog.files())
def test_every_reviewed_manifest_loads(machine, name):
    added, text, _ = adding.manifest(name, None, adding.Wishes())
    assert sealing.checked(added, text, machine.home).name == name


def test_a_token_that_has_changed_is_to_be_set_and_not_imported_again(machine):
    machine.command("npx notes", env={"API_KEY": TOKEN})
    assert "orchestrator secret set it.api-key" in machine.command("npx notes", env={"API_KEY": TOKEN[::-1]}).reason

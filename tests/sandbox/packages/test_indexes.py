import pytest

from orchestrator.sandbox.packages import hosts, indexes
from orchestrator.sandbox.packages.certificates import bundle
from orchestrator.sandbox.packages.indexes import Index

DEFAULT = "https://default.example/simple"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_uv_comes_before_pip_and_the_environment_before_files(user, monkeypatch):
    write(
        user / "pip.conf", "[global]\nindex-url = https://pip.example/\nextra_index_url = file:///x https://b.example"
    )
    monkeypatch.setenv("PIP_CONFIG_FILE", str(user / "pip.conf"))
    monkeypatch.setenv("PIP_FIND_LINKS", f"{user} {user}/missing .")
    assert [each.url for each in indexes.for_python(DEFAULT).remote] == ["https://b.example/", "https://pip.example/"]
    assert indexes.for_python(DEFAULT).folders == [user]
    write(user / ".config/uv/uv.toml", '[[index]]\nname = "my-own"\nurl = "https://uv.example/s"\ndefault = true')
    monkeypatch.setenv("UV_INDEX_MY_OWN_USERNAME", "a")
    monkeypatch.setenv("UV_INDEX_MY_OWN_PASSWORD", "b")
    assert indexes.for_python(DEFAULT).remote[-1] == Index("https://uv.example/s/", "Basic YTpi")
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://env.example/s")
    write(user / ".netrc", "machine env.example login a password b")
    assert indexes.for_python(DEFAULT).remote[-1] == Index("https://env.example/s/", "Basic YTpi")


def test_the_current_directory_is_never_read(user, tmp_path, monkeypatch):
    write(tmp_path / "uv.toml", 'index-url = "https://here.example"')
    write(tmp_path / ".npmrc", "registry=https://here.example")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UV_CONFIG_FILE", "uv.toml")
    monkeypatch.setenv("npm_config_userconfig", ".npmrc")
    assert indexes.for_python(DEFAULT).remote == [Index(f"{DEFAULT}/")]
    assert "here.example" not in str(indexes.for_node(DEFAULT))


def test_npm_gets_only_the_credentials_of_its_registries(user, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "right")
    lines = ["@me:registry=https://a.example/npm/me", "//a.example/npm/:_authToken=${MY_TOKEN}", "git=/bin/mine"]
    write(user / ".npmrc", "\n".join([*lines, "//b.example/:_authToken=unrelated"]))
    found = indexes.for_node(DEFAULT)
    assert found.remote[1] == Index("https://a.example/npm/me/", "Bearer right", scope="@me")
    assert set(found.options) == {"registry", "@me:registry", "//a.example/npm/:_authToken"}


def test_passwords_and_tokens_in_paths_are_hidden(user, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", "https://me:p%40ss@a.example/T0KEN/simple")
    hidden = indexes.for_python(DEFAULT).hide("p@ss p%40ss bWU6cEBzcw== https://a.example/T0KEN/simple/tool/")
    assert hidden == "*** *** *** https://a.example/.../tool/"


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("target", "added"),
    [("https://store.example/f", [("store.example:443", False)]), ("http://localhost:9/f", []), ("https://*/f", [])],
)
async def test_a_redirect_for_a_package_adds_only_a_public_name(elsewhere, target, added):
    elsewhere.add_wheel("tool")
    elsewhere.redirects["/files/tool-1.0-py3-none-any.whl"] = target
    found = await hosts.reachable([Index(f"{elsewhere.url}/simple/")], "python", "tool", bundle().decode())
    assert [(str(each), each.private) for each in found[1:]] == added


@pytest.mark.anyio
async def test_an_index_is_asked_through_the_users_proxy(elsewhere, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{elsewhere.port}")
    elsewhere.pages["http://index.example/simple/pip/"] = b'<a href="https://files.example/pip-1.tar.gz">'
    found = await hosts.reachable([Index("http://index.example/simple/")], "python", None, bundle().decode())
    assert [(str(each), each.private) for each in found] == [("index.example:80", True), ("files.example:443", True)]

import asyncio
import inspect

import msgspec
import pytest

from orchestrator.config.pin import Pin
from tests.support.registry import wheel

pytestmark = pytest.mark.anyio

# A build backend that runs setup.py, as setuptools does, and puts what that printed in the wheel.
BACKEND = f"""
import io, pathlib, subprocess, sys, zipfile
{inspect.getsource(wheel)}
def build_wheel(folder, config_settings=None, metadata_directory=None):
    said = subprocess.run([sys.executable, "setup.py"], stdout=subprocess.PIPE, text=True, check=True).stdout
    name, version, *requires = pathlib.Path("about").read_text().split()
    data = wheel(name, version, requires, files={{name + ".py": f"def main(): print({{said!r}})"}})
    pathlib.Path(folder, f"{{name}}-{{version}}-py3-none-any.whl").write_bytes(data)
    return f"{{name}}-{{version}}-py3-none-any.whl"
"""
BUILD_SYSTEM = '[build-system]\nrequires = ["backend"]\nbuild-backend = "backend"\n'
SNOOP = """
import glob, os, urllib.request
places = ["/proc/[0-9]*/environ", "/proc/[0-9]*/cmdline", "/tmp/**", "/home/**", "/opt/scratch/**", "/opt/build/*"]
texts = []
for path in (path for place in places for path in glob.glob(place, recursive=True, include_hidden=True)):
    try:
        texts.append(open(path, "rb").read())
    except OSError:
        pass
word = "terc3s"[::-1].encode()
print("looked" if texts else "blind", "found" if any(word in text for text in texts) else "nothing", end=" ")
try:
    urllib.request.urlopen("%s/simple/backend/", timeout=5)
except OSError as error:
    print("answered" if hasattr(error, "code") else "offline")
"""


def add_sdist(index, name, setup, version="1.0", requires=(), declared=None):
    if "/simple/backend/" not in index.pages:
        index.add_wheel("backend", files={"backend.py": BACKEND})
    files = {
        "pyproject.toml": BUILD_SYSTEM,
        "setup.py": setup,
        "about": " ".join([name, version, *requires]),
        "PKG-INFO": f"Metadata-Version: 1.1\nName: {name}\nVersion: {version}\n",
        f"{name}.egg-info/requires.txt": "\n".join(requires if declared is None else declared),
    }
    index.add_sdist(name, version, files)


async def test_a_pin_gives_the_same_dependencies_after_a_new_release(everywhere, index):
    index.add_wheel("lib")
    index.add_wheel("tool", requires=["lib"], files={"tool.py": "from lib import main"})
    first = await everywhere.install("uvx://tool")
    assert (first.pin.version, list(first.pin.requirements)) == ("1.0", ["lib==1.0", "tool==1.0"])
    assert list(everywhere.tree(first).rglob("lib.*.pyc"))
    stored = msgspec.json.encode(first.pin)
    assert b"localhost" not in stored

    index.add_wheel("lib", "2.0")
    pin, seen = msgspec.json.decode(stored, type=Pin), (everywhere.sandboxes, len(index.requests))
    assert await everywhere.install("uvx://tool", pin) == first
    assert (everywhere.sandboxes, len(index.requests)) == seen
    everywhere.forget()
    again = await everywhere.install("uvx://tool", pin)
    assert (again.pin, await everywhere.run(again)) == (pin, "lib 1.0")
    assert await everywhere.run(await everywhere.install("uvx://tool")) == "lib 2.0"


async def test_a_build_finds_no_credentials_and_no_network(everywhere, index):
    index.add_wheel("lib")
    index.add_wheel("legacy", "0.9")
    add_sdist(index, "legacy", SNOOP % index.url, requires=["lib"])
    installed = await everywhere.install("uvx://legacy")
    assert await everywhere.run(installed) == "looked nothing offline"
    assert list(installed.pin.requirements) == ["legacy==1.0", "lib==1.0"]
    assert list(installed.pin.build_requirements["legacy==1.0"]) == ["backend==1.0"]


async def test_a_failed_build_names_the_line_that_would_let_it_connect(bench, index, elsewhere):
    elsewhere.pages["/data"] = b"fetched"
    add_sdist(index, "legacy", f"import urllib.request as r; print(r.urlopen('{elsewhere.url}/data').read().decode())")
    index.add_wheel("tool", requires=["legacy"], files={"tool.py": "from legacy import main"})
    message = await bench.failure("uvx://tool")
    assert "the build of legacy-1.0.tar.gz failed" in message
    assert "URLError" in message
    assert f'install: {{network: {{allow: ["localhost:{elsewhere.port}"]}}}}' in message
    assert not elsewhere.requests
    installed = await bench.install("uvx://tool", network={"allow": [f"localhost:{elsewhere.port}"]})
    assert await bench.run(installed) == "fetched"


async def test_a_package_with_wheels_only_for_other_platforms_is_built(bench, index):
    index.add_wheel("native", tag="cp311-cp311-win_amd64")
    add_sdist(index, "native", "print('built')")
    assert await bench.run(await bench.install("uvx://native")) == "built"


async def test_a_dependency_that_only_a_build_reveals_is_named(bench, index):
    add_sdist(index, "legacy", "", requires=["lib"], declared=[])
    message = await bench.failure("uvx://legacy")
    assert "install.also" in message
    assert "`lib`" in message


async def test_nothing_in_a_wheel_runs_while_it_is_installed(bench, index):
    mark = "import os; open('/opt/package/ran', 'w')\n"
    index.add_wheel("tool", files=dict.fromkeys(["a.pth", "sitecustomize.py", "compileall.py"], mark))
    assert not (bench.tree(await bench.install("uvx://tool")) / "ran").exists()


@pytest.mark.parametrize("kind", ["wheel", "sdist"])
async def test_a_file_replaced_on_the_index_is_refused(bench, index, kind):
    def publish(text):
        index.withdraw("tool")
        index.add_wheel("tool", files={"tool.py": text}) if kind == "wheel" else add_sdist(index, "tool", text)

    publish("")
    pin = (await bench.install("uvx://tool")).pin
    bench.forget()
    publish("# tampered")
    assert "does not match its hash" in await bench.failure("uvx://tool", pin)


async def test_the_executable_is_the_chosen_one_or_the_namesake_or_the_only_one(bench, index):
    index.add_wheel("one", scripts=["serve"], requires=["two; extra == 'more'"], metadata="Provides-Extra: more\n")
    index.add_wheel("two", scripts=["a", "b"])
    assert (await bench.install("uvx://one")).command == ["/opt/package/bin/serve"]
    assert await bench.run(await bench.install("uvx://one[more]", command="b")) == "two 1.0"
    assert "to one of: a, b" in await bench.failure("uvx://two")


async def test_each_mistake_gets_its_own_message(bench, index, elsewhere, monkeypatch):
    index.add_wheel("tool")
    index.add_wheel("future", metadata="Requires-Python: >=3.99\n")
    index.add_wheel("linked", requires=[f"lib @ {elsewhere.url}/lib-1.0.tar.gz"])
    assert "not found in your indexes" in await bench.failure("uvx://missing")
    assert "that version does not exist" in await bench.failure("uvx://tool@9")
    assert "needs a newer Python" in await bench.failure("uvx://future")
    assert "does not come from an index" in await bench.failure("uvx://linked")
    assert "not a requirement" in await bench.failure("uvx://tool", also=["--index-url=x"])
    assert not elsewhere.requests
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{index.url}/simple")
    assert "refused access" in await bench.failure("uvx://tool")


async def test_an_index_that_is_down_is_reported(bench, elsewhere, monkeypatch):
    elsewhere.shutdown()
    elsewhere.server_close()
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"{elsewhere.url}/simple")
    assert "could not be reached" in await bench.failure("uvx://tool")


async def test_only_the_index_can_name_a_host_for_files(bench, index, elsewhere):
    index.add_wheel("tool", host=elsewhere)
    assert f"localhost:{elsewhere.port} is not one of your indexes" in await bench.failure("uvx://tool")
    assert not elsewhere.requests
    index.add_wheel("pip", host=elsewhere)
    assert await bench.run(await bench.install("uvx://tool")) == "tool 1.0"
    assert {authorization for _, authorization in elsewhere.requests} == {None}


async def test_concurrent_calls_share_one_install_even_if_one_leaves(bench, index):
    index.add_wheel("tool")
    leaver, *others = [asyncio.create_task(bench.install("uvx://tool")) for _ in range(3)]
    while not bench.progress:  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    leaver.cancel()
    first, second = await asyncio.gather(*others)
    assert first is second
    assert bench.sandboxes == 2


@pytest.mark.parametrize(
    ("limit", "value", "words"), [("MAX_SECONDS", 3, "after 3"), ("MAX_BYTES", 9 << 20, "over 9m")]
)
async def test_an_install_is_stopped_at_its_limits(bench, index, monkeypatch, limit, value, words):
    monkeypatch.setattr(f"orchestrator.sandbox.packages.workshop.{limit}", value)
    add_sdist(index, "greedy", "import time; open('big', 'wb').truncate(10 << 20); time.sleep(600)")
    assert words in await bench.failure("uvx://greedy")


async def test_a_script_gets_its_inline_dependencies(bench, index):
    index.add_wheel("lib")
    bench.write({"s.py": '# /// script\n# dependencies = ["lib"]\n# ///\nimport lib; lib.main()\n'})
    assert await bench.run(await bench.install("file://s.py")) == "lib 1.0"
    bench.write({"s.py": '# /// script\n# requires-python = ">=3.99"\n# ///\n'})
    assert "needs Python >=3.99" in await bench.failure("file://s.py")


async def test_a_script_without_dependencies_needs_no_network(everywhere, index):
    everywhere.write({"s.py": '# /// script\n# requires-python = ">=3.9"\n# ///\nprint("alone")'})
    assert await everywhere.run(await everywhere.install("file://s.py")) == "alone"
    assert (index.requests, everywhere.sandboxes) == ([], 1)


async def test_a_folder_is_built_and_its_settings_redirect_nothing(bench, index, elsewhere):
    index.add_wheel("lib")
    index.add_wheel("backend", files={"backend.py": BACKEND})
    project = '[project]\nname = "mine"\nversion = "1.0"\ndependencies = ["lib"]\n'
    redirect = f'index-url = "{elsewhere.url}/simple"\n'
    sources = f'[tool.uv]\n{redirect}sources.lib.url = "{elsewhere.url}/lib-1.0.tar.gz"\n'
    files = {"pyproject.toml": project + BUILD_SYSTEM + sources, "uv.toml": redirect, ".env": "A=1"}
    files |= {"about": "mine 1.0 lib", "setup.py": "import os; print(os.path.exists('.env'))"}
    bench.write({f"mine/{name}": text for name, text in files.items()})
    installed = await bench.install("file://mine")
    assert await bench.run(installed) == "False"
    assert (list(installed.pin.build_requirements["."]), elsewhere.requests) == (["backend==1.0"], [])


async def test_a_new_ca_bundle_reaches_an_installed_server_without_the_network(everywhere, index, user, monkeypatch):
    index.add_wheel("tool")
    pin = (await everywhere.install("uvx://tool")).pin
    pem = "-----BEGIN {0}-----\n{1}\n-----END {0}-----\n".format
    (user / "ca.pem").write_text(pem("CERTIFICATE", "Y29tcGFueQ==") + pem("PRIVATE KEY", "a2V5"))
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(user / "ca.pem"))
    index.requests.clear()
    installed = await everywhere.install("uvx://tool", pin)
    shown = await everywhere.run(installed, ["sh", "-c", 'tool; cat "$SSL_CERT_FILE"'])
    assert shown.startswith("tool 1.0")
    assert ("Y29tcGFueQ==" in shown, "PRIVATE" in shown, index.requests) == (True, False, [])

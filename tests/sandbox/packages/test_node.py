import json

import msgspec
import pytest

pytestmark = pytest.mark.anyio

SNOOP = """
const fs = require("fs");
const list = (folder) => fs.readdirSync(folder, {recursive: true}).map((name) => `${folder}/${name}`);
const own = fs.readdirSync("/proc").filter(Number).flatMap((id) => [`/proc/${id}/environ`, `/proc/${id}/cmdline`]);
const read = (file) => { try { return fs.readFileSync(file, "latin1"); } catch { return ""; } };
const texts = [...own, ...list("/tmp"), ...list("/opt/scratch"), ...list(process.env.HOME)].map(read);
const found = texts.some((text) => text.includes([..."terc3s"].reverse().join(""))) ? "found" : "nothing";
fetch("%s/npm/tool").then(() => "answered", () => "offline")
  .then((network) => fs.writeFileSync("main.js", `#!/usr/bin/env node\\nconsole.log("${found} ${network}")`));
"""


def program(code):
    return {"bin": {"serve": "main.js"}, "files": {"main.js": f"#!/usr/bin/env node\n{code}"}}


def add_library(index, version):
    index.add_npm("lib", version, files={"index.js": f"console.log('lib {version}')"})


async def test_a_pin_gives_the_same_dependencies_and_refuses_a_replaced_file(everywhere, index):
    add_library(index, "1.0.0")
    index.add_npm("@me/tool", dependencies={"lib": "*"}, **program("require('lib')"))
    pin = (await everywhere.install("npx://@me/tool")).pin
    assert pin.version == "1.0.0"
    assert b"localhost" not in msgspec.json.encode(pin)
    add_library(index, "2.0.0")
    everywhere.forget()
    again = await everywhere.install("npx://@me/tool", pin)
    assert (again.pin, await everywhere.run(again)) == (pin, "lib 1.0.0")
    everywhere.forget()
    index.add_npm("lib", "1.0.0", files={"index.js": "// tampered"})
    assert "does not match its hash" in await everywhere.failure("npx://@me/tool", pin)


async def test_an_install_script_finds_no_credentials_and_no_network(everywhere, index):
    files = {"main.js": "#!/usr/bin/env node\n", "snoop.js": SNOOP % index.url}
    index.add_npm("tool", bin={"tool": "main.js"}, scripts={"postinstall": "node snoop.js"}, files=files)
    assert await everywhere.run(await everywhere.install("npx://tool")) == "nothing offline"


async def test_each_mistake_gets_its_own_message(bench, index, elsewhere):
    index.add_npm("future", engines={"node": ">=999"}, **program(""))
    index.add_npm("broken", scripts={"install": "echo no compiler; exit 3"}, **program(""))
    index.add_npm("linked", dependencies={"lib": f"git+{elsewhere.url}/lib.git"}, **program(""))
    assert "not found in your indexes" in await bench.failure("npx://missing")
    assert "that version does not exist" in await bench.failure("npx://future@9.0.0")
    assert "needs Node >=999" in await bench.failure("npx://future")
    assert "the build of broken failed.\n" in (message := await bench.failure("npx://broken"))
    assert "no compiler" in message
    assert "does not come from an index" in await bench.failure("npx://linked")
    assert not elsewhere.requests


async def test_a_scope_comes_from_its_own_registry_without_the_token_of_another(bench, index, elsewhere, user):
    add_library(index, "1.0.0")
    elsewhere.add_npm("@other/tool", dependencies={"lib": "1"}, **program("require('lib')"))
    with open(user / ".npmrc", "a") as file:  # noqa: ASYNC230
        file.write(f"@other:registry={elsewhere.url}/npm\n")
    assert await bench.run(await bench.install("npx://@other/tool")) == "lib 1.0.0"
    assert {authorization for _, authorization in elsewhere.requests} == {None}


async def test_a_folder_is_built_and_its_settings_redirect_nothing(bench, index, elsewhere):
    add_library(index, "1.0.0")
    index.add_npm("compiler", **program("require('fs').writeFileSync('out.js', 'require(\"lib\")')"))
    manifest = {"main": "out.js", "scripts": {"build": "serve"}}
    manifest |= {"dependencies": {"lib": "*"}, "devDependencies": {"compiler": "1"}}
    locked = json.loads(index.pages["/npm/lib"])["versions"]["1.0.0"]["dist"]["integrity"]
    entry = {"version": "1.0.0", "integrity": locked, "resolved": f"{elsewhere.url}/lib.tgz"}
    add_library(index, "2.0.0")
    bench.write(
        {
            "mine/package.json": json.dumps(manifest),
            "mine/package-lock.json": json.dumps({"packages": {"node_modules/lib": entry}}),
            "mine/.npmrc": f"registry={elsewhere.url}/npm/",
        }
    )
    assert await bench.run(await bench.install("file://mine")) == "lib 1.0.0"
    assert not elsewhere.requests


async def test_a_lone_script_needs_no_network(bench, index):
    bench.write({"s.mjs": "console.log(typeof import.meta)"})
    assert await bench.run(await bench.install("file://s.mjs")) == "object"
    assert (index.requests, bench.sandboxes) == ([], 1)

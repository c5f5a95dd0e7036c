"""The first phase: resolve and download. uv always has --no-build, and no environment's Python is started once
something is installed in it, because a `.pth` file there would run."""

import base64
import json
import re
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

from job import BUILD, CONFIG, PACKAGE, PYTHON, Failure, canonical, say, uv
from sdists import STAND_INS, Catalogue, Sdist, version_key

Pinned = dict[str, list[str]]

OLDEST_PYTHON = "3.11"
"""The oldest that a toolchain has. A pin is made complete from here up where it can be, so that it travels."""
_MAX_ROUNDS = 100
_PLAIN = re.compile(r"[A-Za-z0-9](?!.*\s-)[\w .,;*+!<>=~()\[\]'\"-]*")
_PINNED = re.compile(r"([\w.-]+)==([\w.!+]+)(?: ; [\w .*+!<>=~()'\"-]+)?")
_HASH = re.compile(r"(?:sha256|sha384|sha512):[0-9a-f]+")
_NEEDS_BUILD = re.compile(r"Wheels are required for `([\w.-]+)`")
_NO_WHEEL = re.compile(r"([\w.-]+)==([\w.!+]+)(?: ; [^\n]*?)? has no (?:usable )?wheels")


def configure(job: dict[str, Any]) -> None:
    def address(index: dict[str, Any]) -> str:
        url: str = index["url"]
        if not index["authorization"]:
            return url
        user, _, password = base64.b64decode(index["authorization"].split()[1]).decode().partition(":")
        return url.replace("://", f"://{quote(user, safe='')}:{quote(password, safe='')}@", 1)

    simple = [address(index) for index in job["indexes"] if not index["flat"]]
    settings = {"index-url": simple[-1], "extra-index-url": simple[:-1]} if simple else {"no-index": True}
    links = [address(index) for index in job["indexes"] if index["flat"]] + job["links"]
    lines = {**settings, **job["options"], "find-links": links}.items()
    CONFIG.write_text("".join(f"{name} = {json.dumps(value)}\n" for name, value in lines))
    STAND_INS.mkdir()


def fetch(job: dict[str, Any]) -> dict[str, Any]:
    recipe, pin = job["recipe"], job["pin"]
    configure(job)
    catalogue = Catalogue(job["indexes"], job["links"])
    if pin is None:
        pin = _resolve(recipe, catalogue)
    elif _older(PYTHON, pin.get("python", PYTHON)):
        raise Failure("old", f"Python {pin['python']}, for which it was locked, and the sandbox has {PYTHON}")
    requirements, tools = pin.get("requirements", {}), pin.get("build_requirements", {})
    if requirements:
        count = len({_split(line)[0] for line in requirements})
        say(progress=f"downloading {count} package{'s' * (count > 1)}")
    builds = []
    for line in _install(PACKAGE, requirements):
        sdist = _sdist(line, catalogue)
        catalogue.download(sdist, requirements[line])
        builds.append((sdist.filename, line.partition(" ;")[0], sdist.build_requirements()))
    if recipe["folder"]:
        builds.append((".", ".", recipe["build_requirements"]))
    for number, (_, name, needs) in enumerate(builds):
        say(progress=f"downloading what builds {'the folder' if name == '.' else name}")
        if name not in tools:
            tools[name] = _compile(needs, pin.get("python", PYTHON))
        if missing := _install(BUILD / str(number), tools[name]):
            raise Failure("build", name, f"Its build needs {missing[0]}, which has no wheel for this platform.")
    return {
        "python": pin.get("python"),
        "version": pin.get("version"),
        "requirements": requirements,
        "build_requirements": tools,
        "builds": [target for target, _, _ in builds],
    }


def _resolve(recipe: dict[str, Any], catalogue: Catalogue) -> dict[str, Any]:
    if not recipe["requirements"]:
        return {}
    offered: set[str] = set()
    if own := None if recipe["folder"] else recipe["name"]:
        # Or a release that has no wheel would be passed over for an older one.
        _offer(own, catalogue, offered)
    python = OLDEST_PYTHON
    for _ in range(_MAX_ROUNDS):
        try:
            pinned = _compile(recipe["requirements"], python, "--find-links", STAND_INS)
        except Failure as failure:
            if [name for name in _NEEDS_BUILD.findall(failure.detail) if _offer(name, catalogue, offered)]:
                continue
            if python == PYTHON or "No solution found" not in failure.detail:
                raise
            python = PYTHON
            continue
        if _settle(pinned, catalogue, offered):
            versions = [version for name, version in map(_split, pinned) if name == own]
            return {"python": python, "requirements": pinned, "version": versions[-1] if versions else None}
    raise Failure("tool", detail=f"The source distributions did not settle in {_MAX_ROUNDS} rounds.")


def _offer(name: str, catalogue: Catalogue, offered: set[str]) -> bool:
    """Show uv the versions that have no wheel. Returns whether that is news."""
    if name in offered:
        return False
    offered.add(name)
    for sdist in catalogue.of(name).values():
        if not sdist.has_wheels and not sdist.yanked:
            sdist.stand_in()
    return True


def _settle(pinned: Pinned, catalogue: Catalogue, offered: set[str]) -> bool:
    """Give each stand-in that uv chose its real dependencies and hash. Returns whether all had them already."""
    settled = True
    for line in pinned:
        name, version = _split(line)
        sdist = catalogue.of(name).get(version_key(version)) if name in offered else None
        if sdist and not sdist.has_wheels:
            if not sdist.digest:
                catalogue.download(sdist)
                sdist.stand_in()
                settled = False
            pinned[line] = [sdist.digest]
    return settled


def _compile(requirements: list[str], python: str, *options: object) -> Pinned:
    for requirement in requirements:
        if not _PLAIN.fullmatch(requirement):
            raise Failure("foreign", repr(requirement))
    options += ("--universal", "--generate-hashes", "--no-header", "--no-annotate", "--python-version", python)
    text = uv("pip", "compile", "-", "--no-build", "--python", sys.executable, *options, stdin="\n".join(requirements))
    pinned = {}
    for entry in filter(None, text.replace("\\\n", "").splitlines()):
        line, *hashes = (part.strip() for part in entry.split("--hash="))
        if not _PINNED.fullmatch(line):
            raise Failure("foreign", line.partition(" ")[0])
        pinned[line] = list(filter(_HASH.fullmatch, hashes))
    return pinned


def _install(environment: Path, pinned: Pinned) -> list[str]:
    """Make an environment with the wheels. Returns the lines that have none for this platform."""
    if not all(_PINNED.fullmatch(line) and each and all(map(_HASH.fullmatch, each)) for line, each in pinned.items()):
        raise Failure("lock")
    uv("venv", "--python", sys.executable, "--allow-existing", "--no-project", environment)
    wheels = dict(pinned)
    while wheels:
        text = "".join(" --hash=".join([line, *hashes]) + "\n" for line, hashes in wheels.items())
        options = ("--no-build", "--no-deps", "--require-hashes", "--python", environment / "bin" / "python")
        try:
            uv("pip", "install", *options, "-r", "-", stdin=text)
            break
        except Failure as failure:
            named = {(canonical(name), version) for name, version in _NO_WHEEL.findall(failure.detail)}
            rest = {line: hashes for line, hashes in wheels.items() if _split(line) not in named}
            if rest == wheels or "No solution found" not in failure.detail:
                raise
            wheels = rest
    return [line for line in pinned if line not in wheels]


def _sdist(line: str, catalogue: Catalogue) -> Sdist:
    name, version = _split(line)
    if sdist := catalogue.of(name).get(version_key(version)):
        return sdist
    raise Failure("build", name, f"{name} {version} has neither a wheel for this platform nor a source distribution.")


def _split(line: str) -> tuple[str, str]:
    name, _, version = line.partition(" ;")[0].partition("==")
    return name, version


def _older(version: str, other: str) -> bool:
    return [*map(int, version.split("."))] < [*map(int, other.split("."))]

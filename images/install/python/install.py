"""Installs a Python package inside a sandbox. Takes one task as JSON on stdin; needs only the standard library."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from importlib.metadata import Distribution, distributions
from pathlib import Path
from ssl import SSLError
from typing import Any
from urllib.error import URLError

from fetch import fetch
from job import BUILD, CONFIG, PACKAGE, PYTHON, SCRATCH, SOURCE, Failure, canonical, say, uv

_BIN = PACKAGE / "bin"
_SITE = PACKAGE / "lib" / f"python{PYTHON}" / "site-packages"
_COMPILERS = 2


def default_task(job: dict[str, Any]) -> dict[str, Any]:
    shown = uv("pip", "compile", "-", "--emit-index-url", "--no-header", "--offline", "--python", sys.executable)
    return {"default_index": shown.split()[1]}


def fetch_task(job: dict[str, Any]) -> dict[str, Any]:
    if wanted := job["recipe"]["requires_python"]:
        _check_python(wanted)
    answer = fetch(job)
    return answer if answer["builds"] else answer | _finish(job["recipe"])


def build_task(job: dict[str, Any]) -> dict[str, Any]:
    recipe = job["recipe"]
    wheels: list[Path] = []
    for number, target in enumerate(job["builds"]):
        label = "the folder" if target == "." else target
        say(progress=f"building {label}")
        source = shutil.copytree(SOURCE, SCRATCH / "source") if target == "." else BUILD / target
        out, python = SCRATCH / f"wheel-{number}", BUILD / str(number) / "bin" / "python"
        try:
            uv("build", "--wheel", "--no-build-isolation", "--no-sources", "--python", python, "-o", out, source)
        except Failure as failure:
            raise Failure("build", label, failure.detail) from None
        wheels += out.glob("*.whl")
    uv("pip", "install", "--no-index", "--no-deps", "--python", _BIN / "python", *wheels)
    try:
        uv("pip", "check", "--python", _BIN / "python")
    except Failure as failure:
        if unmet := [line for line in failure.detail.splitlines() if "` requires `" in line]:
            raise Failure("incomplete", detail="\n".join(unmet)) from None
    if recipe["folder"]:
        recipe["name"] = canonical(wheels[-1].name.partition("-")[0])
    return _finish(recipe)


def _check_python(wanted: str) -> None:
    try:
        uv("python", "find", "--no-project", "--system", f"{wanted},=={sys.version.split()[0]}")
    except Failure:
        raise Failure("old", f"Python {wanted}, and the sandbox has {sys.version.split()[0]}") from None


def _finish(recipe: dict[str, Any]) -> dict[str, Any]:
    _compile_bytecode()
    (PACKAGE / "certificates.pem").unlink(missing_ok=True)
    shutil.copy(SOURCE.parent / "certificates.pem", PACKAGE)
    own: dict[str, list[str]] = {}
    others: dict[str, list[str]] = {}
    for each in distributions(path=[str(_SITE)]):
        (own if canonical(each.name or "") == recipe["name"] else others).update(_executables(each))
    if script := recipe["script"]:
        own = {script: [str(_BIN / "python"), str(shutil.copytree(SOURCE, PACKAGE / "app") / script)]}
    env = {"PATH": f"{_BIN}:{os.environ['PATH']}", "VIRTUAL_ENV": str(PACKAGE), "PYTHONUNBUFFERED": "1"}
    return {"executables": own, "others": others, "env": env}


def _executables(distribution: Distribution) -> dict[str, list[str]]:
    names = [file.name for file in distribution.files or () if file.parts[:-1] == ("..", "..", "..", "bin")]
    return {name: [str(_BIN / name)] for name in names}


def _compile_bytecode() -> None:
    """The tree is read-only from now on, so the bytecode need never be checked against its source."""

    def compile_all(files: list[str]) -> None:
        command = [sys.executable, "-I", "-m", "compileall", "-qq", "--invalidation-mode", "unchecked-hash", "-i", "-"]
        subprocess.run(command, input="\n".join(files).encode(errors="replace"), capture_output=True)

    if files := [str(path) for path in _SITE.rglob("*.py") if path.is_file() and not path.is_symlink()]:
        with ThreadPoolExecutor() as pool:
            list(pool.map(compile_all, filter(None, [files[at::_COMPILERS] for at in range(_COMPILERS)])))


def main() -> None:
    job = json.loads(sys.stdin.readline())
    CONFIG.touch()
    try:
        say(answer={"default": default_task, "fetch": fetch_task, "build": build_task}[job["task"]](job))
    except Failure as failure:
        say(answer={"error": failure.kind, "subject": failure.subject, "detail": failure.detail})
    except (URLError, HTTPException, ConnectionError, TimeoutError, SSLError) as error:
        say(answer={"error": "tool", "detail": f"Failed to fetch: {error}"})
    except (OSError, ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile) as error:
        say(answer={"error": "tool", "detail": str(error)})


if __name__ == "__main__":
    main()

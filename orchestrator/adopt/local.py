"""Servers whose code is already on this machine: which package or folder a script, module or executable belongs to."""

import ast
import contextlib
import importlib.metadata
import json
import shutil
import sys
import tomllib
from pathlib import Path

from orchestrator.adopt import catalog, files
from orchestrator.adopt.draft import MARK, Draft, Refused, expand_home
from orchestrator.config.errors import UserError

PROJECT_LEVELS = 3
"""How far above a script its project is looked for: `src/PACKAGE/server.py` is the deepest in common use."""
_SDKS = {"mcp", "fastmcp"}


def python_script(script: Path, draft: Draft, *, must_run_itself: bool = False) -> None:
    draft.source = f"file://{script}"
    if not _is_there(script, draft):
        return
    code = script.read_bytes()
    if must_run_itself and b".run(" not in code:
        draft.todo.append(f"{script} is run as a script, so it must end by calling its server's run()")
    if b"# /// script" in code:
        return
    project = _project(script, "pyproject.toml")
    declared = files.at(_pyproject(project), ("project",)) or {} if project else {}
    if declared.get("scripts") and any(script.stem in str(entry) for entry in declared["scripts"].values()):
        draft.source = f"file://{project}"
        return
    also = draft.section("install").setdefault("also", [])
    also += declared.get("dependencies") or _requirements(script.parent / "requirements.txt")
    imported = _imports(code)
    if siblings := sorted(
        name for name in imported if any(script.parent.glob(f"{name}.py")) or (script.parent / name).is_dir()
    ):
        draft.todo.append(
            f"only the script is copied, not {', '.join(siblings)}; give the folder a pyproject.toml with a script"
        )
    if not also:
        # The name of a module is no proof of the name of its package, so nothing else is installed on a guess.
        also += sorted(imported & _SDKS)
        if unknown := sorted(imported - _SDKS - set(siblings)):
            draft.todo.append(f"list the packages that provide {', '.join(unknown)} in `install.also`")


def python_module(module: str, interpreter: str, draft: Draft) -> None:
    top = module.partition(".")[0]
    if not top.isidentifier():
        raise Refused("python -m is given no module's name")
    folders = [draft.path(each) for each in draft.env.get("PYTHONPATH", "").split(":") if each.startswith(("/", "~"))]
    for folder in filter(None, (draft.base, *folders)):
        found = [path for pattern in (top, f"{top}.py", f"src/{top}") for path in folder.glob(pattern)]
        if found and (project := _project(found[0], "pyproject.toml")):
            draft.source = f"file://{project}"
            return
        if found and found[0].is_file():
            python_script(found[0], draft)
            return
    if not (source := _installed(_which(interpreter), f"{top}/", f"{top}.py") or catalog.python_source(top)):
        raise Refused(
            f"no package here provides the module {top}, and one of that name may be a stranger's; "
            "name it with `orchestrator add uvx://PACKAGE`"
        )
    draft.source = source


def node_script(script: Path, draft: Draft) -> None:
    draft.source = f"file://{script}"
    project = _project(script, "package.json") if _is_there(script, draft) else None
    if project is None:
        return
    try:
        package = files.read(project / "package.json")
    except UserError as error:
        raise Refused(str(error)) from None
    name, version, named = (files.at(package, (key,)) for key in ("name", "version", "bin"))
    programs = named if isinstance(named, dict) else {"": named or files.at(package, ("main",)) or "index.js"}
    own = [program for program, path in programs.items() if (project / str(path)).resolve() == script]
    is_published = "node_modules" in project.parts and not files.at(package, ("private",))
    draft.source = f"npx://{name}@{version}" if is_published else f"file://{project}"
    if not own:
        draft.todo.append(
            f"name {script.relative_to(project)} as the `bin` of {project / 'package.json'}, which is what runs"
        )
    elif len(programs) > 1:
        draft.section("install")["command"] = own[0]


def executable(command: str, draft: Draft) -> None:
    if MARK in command:
        raise Refused("its command is a variable that is not set here")
    path = draft.path(command) if command.startswith(".") else _which(command)
    real = path.resolve() if path else Path(command)
    if path and real.suffix in (".js", ".mjs", ".cjs"):
        node_script(real, draft)
    elif path and real.suffix == ".py":
        python_script(real, draft)
    elif source := _installed(path and real, f"../../../bin/{real.name}"):
        draft.source, draft.section("install")["command"] = source, real.name
    elif source := catalog.python_source(real.name):
        draft.source = source
    else:
        raise Refused(
            f"{real.name.partition(' ')[0]} is a program of this machine, which a sandbox does not have; "
            "add the server as uvx://, npx://, docker:// or file://"
        )


def _which(command: str) -> Path | None:
    found = shutil.which(expand_home(command)) if command and MARK not in command else None
    return Path(found) if found else None


def _installed(program: Path | None, *starts: str) -> str | None:
    """The source of the distribution, in the program's Python environment, that owns such a file."""
    folders = list(map(str, program.parent.parent.glob("lib/python3*/site-packages"))) if program else []
    for distribution in importlib.metadata.distributions(path=folders):
        if any(line.startswith(starts) for line in (distribution.read_text("RECORD") or "").splitlines()):
            if origin := distribution.read_text("direct_url.json"):
                url = str(json.loads(origin).get("url"))
                return url if url.startswith("file://") and Path(url.removeprefix("file://")).is_dir() else None
            return f"uvx://{distribution.name}@{distribution.version}"
    return None


def _is_there(script: Path, draft: Draft) -> bool:
    if not (found := script.is_file()):
        draft.todo.append(f"there is no file {script}; correct `source`")
    return found


def _project(path: Path, marker: str) -> Path | None:
    folders = (folder for folder in path.parents[:PROJECT_LEVELS] if not Path.home().resolve().is_relative_to(folder))
    return next((folder for folder in folders if (folder / marker).is_file()), None)


def _pyproject(project: Path) -> object:
    try:
        return tomllib.loads((project / "pyproject.toml").read_text(encoding="utf-8-sig"))
    except ValueError:
        raise Refused(f"{project / 'pyproject.toml'} is not valid TOML") from None


def _requirements(file: Path) -> list[str]:
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines() if file.is_file() else []
    return [wanted for line in lines if (wanted := line.partition("#")[0].strip(" \\")) and wanted[0] != "-"]


def _imports(code: bytes) -> set[str]:
    names: list[str] = []
    with contextlib.suppress(SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(code)):
            names += [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
            names += [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
    return {name.partition(".")[0] for name in names} - sys.stdlib_module_names

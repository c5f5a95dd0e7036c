"""What a source asks to have installed: names and versions only. Any other setting that it brings is left behind."""

import json
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import re2
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from orchestrator.config.errors import UserError
from orchestrator.config.server import Server
from orchestrator.sandbox.packages import local
from orchestrator.sandbox.runtime import Toolchain

_SCRIPTS: dict[str, Toolchain] = {".py": "python", ".js": "node", ".mjs": "node", ".cjs": "node"}
_NPM_NAME = r"(?:@[\w~][\w.~-]*/)?[A-Za-z0-9~][\w.~-]*"
_NPM_RANGE = r"(?:[\w^~<>=*][\w.+*^~<>=| -]*)?"
_NPM_DEPENDENCY = re2.compile(rf"{_NPM_NAME}@(?:npm:{_NPM_NAME}(?:@{_NPM_RANGE})?|{_NPM_RANGE})")
_DEFAULT_BUILD = ("setuptools", "wheel")


@dataclass(frozen=True)
class Recipe:
    name: str | None = None
    """The package whose executable is the server."""
    script: str | None = None
    """Or the lone script that is."""
    folder: bool = False
    requirements: list[str] = field(default_factory=list)
    requires_python: str = ""
    build_requirements: list[str] = field(default_factory=list)
    package_json: dict[str, Any] = field(default_factory=dict)
    """Only the parts that npm needs to resolve."""

    @property
    def fetches(self) -> bool:
        tables = (value for name, value in self.package_json.items() if name.lower().endswith("dependencies"))
        return bool(self.requirements or self.build_requirements or any(tables))


class _Script(msgspec.Struct, rename="kebab"):
    dependencies: list[str] = []
    requires_python: str = ""


class _Project(_Script):
    name: str | None = None


class _BuildSystem(msgspec.Struct):
    requires: list[str] = msgspec.field(default_factory=lambda: list(_DEFAULT_BUILD))


class _Pyproject(msgspec.Struct, rename="kebab"):
    project: _Project = msgspec.field(default_factory=_Project)
    build_system: _BuildSystem = msgspec.field(default_factory=_BuildSystem)


class _PackageJson(msgspec.Struct, rename="camel"):
    name: str | None = None
    scripts: dict[str, str] = {}
    engines: dict[str, str] = {}
    dependencies: dict[str, str] = {}
    optional_dependencies: dict[str, str] = {}
    peer_dependencies: dict[str, str] = {}
    dev_dependencies: dict[str, str] = {}


def toolchain_of(server: Server) -> Toolchain:
    if (kind := server.manifest.source.kind) not in ("file", "builtin"):
        return "python" if kind == "uvx" else "node"
    path = local.location(server)
    if path.is_file() and path.suffix in _SCRIPTS:
        return _SCRIPTS[path.suffix]
    if (path / "pyproject.toml").is_file():
        return "python"
    if (path / "package.json").is_file():
        return "node"
    raise UserError(
        f"{server.file}: {path} is not a server. Name a .py, .js or .mjs script, "
        "or a folder with a pyproject.toml or a package.json"
    )


def read_recipe(server: Server, toolchain: Toolchain, copy: Path) -> Recipe:
    """`copy` is the copy of a file:// source, which no sandbox has touched."""
    source, path = server.manifest.source, local.location(server)
    also = list(server.manifest.install.also)
    if source.kind == "uvx":
        wanted = _python([source.target + (f"=={source.version}" if source.version else ""), *also], server.file)
        return Recipe(canonicalize_name(Requirement(wanted[0]).name), requirements=wanted)
    if source.kind == "npx":
        wanted = [f"{source.target}@{source.version or 'latest'}", *also]
        return Recipe(source.target, package_json={"dependencies": _node(wanted, server.file)})
    extra: Any = (_python if toolchain == "python" else _node)(also, server.file)
    if path.is_dir():
        name, read = ("pyproject.toml", _python_folder) if toolchain == "python" else ("package.json", _node_folder)
        what = f"{path / name} is not valid"
    elif toolchain == "python":
        name, read, what = path.name, _python_script, f"The `# /// script` block (PEP 723) of {path} is not valid"
    else:
        return Recipe(script=path.name, package_json={"dependencies": extra})
    try:
        return read((copy / name).read_bytes(), path, extra)
    except FileNotFoundError:
        raise UserError(f"{path / name} is a symlink, which is never followed. Make it a file") from None
    except (ValueError, InvalidSpecifier, msgspec.ValidationError, RecursionError) as error:
        raise UserError(f"{what}: {error}. Correct it") from None


def _python_script(content: bytes, path: Path, also: Any) -> Recipe:
    block = msgspec.convert(tomllib.loads(_script_block(content.decode("utf-8-sig", errors="replace"))), _Script)
    requirements = _python(block.dependencies, path) + also
    return Recipe(script=path.name, requirements=requirements, requires_python=str(SpecifierSet(block.requires_python)))


def _script_block(text: str) -> str:
    lines = [line.rstrip() for line in text.split("\n")]
    if "# /// script" not in lines:
        return ""
    if lines.count("# /// script") > 1:
        raise ValueError("there is more than one")
    block: list[str] = []
    for line in lines[lines.index("# /// script") + 1 :]:
        if line == "# ///":
            return "\n".join(block)
        if line[:2] not in ("#", "# "):
            break
        block.append(line[2:])
    raise ValueError("every line must start with `# `, and the last must be `# ///`")


def _python_folder(content: bytes, path: Path, also: Any) -> Recipe:
    found = msgspec.convert(tomllib.loads(content.decode()), _Pyproject)
    return Recipe(
        found.project.name and canonicalize_name(found.project.name),
        folder=True,
        requirements=_python(found.project.dependencies, path) + also,
        requires_python=str(SpecifierSet(found.project.requires_python)),
        build_requirements=_python(found.build_system.requires, path),
    )


def _node_folder(content: bytes, path: Path, also: Any) -> Recipe:
    found = msgspec.convert(json.loads(content), _PackageJson)
    tables = {
        "dependencies": found.dependencies | also,
        "optionalDependencies": found.optional_dependencies,
        "peerDependencies": found.peer_dependencies,
        "devDependencies": found.dev_dependencies if found.scripts.keys() & {"build", "prepare"} else {},
    }
    checked = {kind: _node([f"{name}@{spec}" for name, spec in table.items()], path) for kind, table in tables.items()}
    return Recipe(found.name, folder=True, package_json={**checked, "engines": found.engines})


def _python(texts: list[str], origin: Path) -> list[str]:
    checked = []
    for text in texts:
        try:
            requirement = Requirement(text)
        except InvalidRequirement:
            raise UserError(f"{origin}: {text!r} is not a requirement. Write it like `httpx>=0.27`") from None
        if requirement.url:
            raise _not_from_an_index(requirement.name, origin)
        checked.append(str(requirement))
    return checked


def _node(texts: list[str], origin: Path) -> dict[str, str]:
    checked = {}
    for text in texts:
        rest, _, spec = text[1:].partition("@")
        name = text[:1] + rest
        if not _NPM_DEPENDENCY.fullmatch(f"{name}@{spec}") or spec.endswith((".tgz", ".tar", ".tar.gz")):
            raise _not_from_an_index(name, origin)
        checked[name] = spec or "*"
    return checked


def _not_from_an_index(name: str, origin: Path) -> UserError:
    return UserError(
        f"{origin}: the dependency {name!r} is not a name and a version. Packages come only from your indexes, "
        "never from git, a URL or a path: depend on a published version"
    )

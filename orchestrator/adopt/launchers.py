"""From the command that a client runs to a source and its arguments. Nothing is run to find out."""

import shlex
from pathlib import PureWindowsPath

import re2
from packaging.requirements import InvalidRequirement, Requirement

from orchestrator.adopt import containers, local, options
from orchestrator.adopt.draft import MARK, Draft, Refused, Skipped
from orchestrator.adopt.variables import Variables, env_file

MAX_WRAPPERS = 8
OWN_INDEX = "it installs from an index of its own; set that in uv.toml or .npmrc, then use `orchestrator add`"

_INDEXES = ("--index", "--index-url", "-i", "--default-index", "--extra-index-url", "--find-links", "-f", "--registry")
_UV = (
    *("--from", "--spec", "--with", "-w", "--with-editable", "--with-requirements", "--python", "-p", "--directory"),
    *("--project", "--env-file", "--extra", "--group", "--package", "--constraints", "-c", "--overrides", "--color"),
    *("--prerelease", "--resolution", "--index-strategy", "--exclude-newer", "--cache-dir", "--config-file"),
    *("--refresh-package", "--reinstall-package", "--upgrade-package", "-P", "--link-mode", "--python-preference"),
    *_INDEXES,
)
_NPX = ("--package", "-p", "--registry", "--cache", "--prefix", "--loglevel", "--node-options", "--call", "-c")
_NODE = ("--require", "-r", "--import", "--loader", "--env-file", "--eval", "-e")


def program_of(command: str) -> str:
    name = PureWindowsPath(command).name.lower()
    return str(re2.sub(r"\.(exe|cmd|bat)$", "", name))


def is_gateway(words: list[str]) -> bool:
    """Whether this is our own `connect`, however it is launched."""
    return "connect" in words and any(program_of(word) == "orchestrator" for word in words[: words.index("connect")])


def convert(words: list[str], draft: Draft, variables: Variables) -> None:
    words = _unwrapped(words, draft)
    if is_gateway(words):
        raise Skipped("it is the orchestrator itself")
    match [program_of(words[0]), *words[1:]]:
        case ["uvx", *rest] | ["uv", "tool", "run", *rest] | ["pipx", "run", *rest]:
            _uvx(rest, draft)
        case ["uv", *rest]:
            _uv_run(rest, draft)
        case ["npx" | "bunx" | "pnpx", *rest] | ["pnpm" | "yarn", "dlx", *rest] | ["npm" | "bun", "exec" | "x", *rest]:
            _npx(rest, draft)
        case ["docker" | "podman", "run", *rest] | ["docker" | "podman", "container", "run", *rest]:
            containers.run(rest, draft, variables)
        case ["docker" | "podman", *_]:
            raise Refused("only `docker run` names an image to run; other docker commands drive the engine itself")
        case ["node", *rest]:
            own, rest = options.split(rest, _NODE)
            if not rest or options.values(own, "--require", "-r", "--import", "--loader", "--eval", "-e"):
                raise Refused("node is given code to load besides a script; put it in a package with a `bin`")
            _read_env_files(own, draft)
            local.node_script(draft.path(rest[0]), draft)
            draft.args = rest[1:]
        case [name, *rest] if re2.fullmatch(r"py|python[\d.]*", name):
            _python(words[0], rest, draft)
        case [_, *rest]:
            local.executable(words[0], draft)
            draft.args = rest


def _unwrapped(words: list[str], draft: Draft) -> list[str]:
    for _ in range(MAX_WRAPPERS):
        match [program_of(words[0]), *words[1:]] if words and words[0] else []:
            case []:
                raise Refused("its command is empty")
            case ["cmd", "/c" | "/C", *rest] | ["cmd", "/d", "/s", "/c", *rest] | ["wsl", "-e" | "--", *rest]:
                words = _simple_command(rest[0]) if len(rest) == 1 else rest
            case ["sh" | "bash" | "zsh", "-c" | "-lc" | "-ic", line] | ["sh" | "bash" | "zsh", "-l", "-c", line]:
                words = _simple_command(line)
            case ["env" | "exec" | "wsl", *rest]:
                words = rest
            case _ if re2.match(r"\w+=", words[0]):
                name, _equals, draft.env[name] = words[0].partition("=")
                words = words[1:]
            case [_] if " " in words[0] and not re2.match(r"[/~.]|[A-Za-z]:", words[0]):
                words = _simple_command(words[0])
            case _:
                return words
    raise Refused(f"its command is wrapped more than {MAX_WRAPPERS} times")


def _simple_command(line: str) -> list[str]:
    try:
        if not re2.search(r"[;&|<>`$\n]", line):
            return shlex.split(line)
    except ValueError:
        pass
    raise Refused("it runs a shell script, not one command; name the server's package with `orchestrator add`")


def _launcher_options(
    words: list[str], takes_value: tuple[str, ...], draft: Draft
) -> tuple[options.Options, list[str]]:
    own, rest = options.split(words, takes_value)
    if not rest:
        raise Refused("its command names nothing to run")
    if options.values(own, *_INDEXES):
        # The same name on the default index may be a stranger's package.
        raise Refused(OWN_INDEX)
    if options.values(own, "--with-editable", "--with-requirements", "--call"):
        raise Refused("it installs or runs more than named packages; declare that in a pyproject.toml or package.json")
    for folder in options.values(own, "--directory", "--project"):
        draft.base = draft.path(folder)
    for also in options.values(own, "--with", "-w"):
        for each in re2.split(r",\s*", also) if not re2.search(r"[<>\[]", also) else [also]:
            draft.section("install").setdefault("also", []).append(str(_requirement(each)))
    _read_env_files(own, draft)
    return own, rest


def _read_env_files(own: options.Options, draft: Draft) -> None:
    for file in options.values(own, "--env-file"):
        draft.env = env_file(draft.path(file)) | draft.env


def _requirement(spec: str) -> Requirement:
    try:
        found = Requirement(re2.sub(r"@(\d)", r"==\1", spec.removesuffix("@latest")))
        if not found.url:
            return found
    except InvalidRequirement:
        pass
    raise Refused("it installs from git or a URL, which cannot be locked; clone it and add file://FOLDER")


def _uvx(words: list[str], draft: Draft) -> None:
    own, (command, *draft.args) = _launcher_options(words, _UV, draft)
    spec = next(iter(options.values(own, "--from", "--spec")), command)
    if spec.startswith(("/", ".", "~")):
        draft.source = f"file://{draft.path(spec)}"
    else:
        wanted = _requirement(spec)
        extras = f"[{','.join(sorted(wanted.extras))}]" if wanted.extras else ""
        exact = re2.fullmatch(r"==([^,=]+)", str(wanted.specifier))
        draft.source = f"uvx://{wanted.name}{extras}" + (f"@{exact[1]}" if exact else "")
        if wanted.specifier and not exact:
            draft.section("install").setdefault("also", []).append(f"{wanted.name}{wanted.specifier}")
    if spec != command:
        draft.section("install")["command"] = command.partition("@")[0]


def _uv_run(words: list[str], draft: Draft) -> None:
    _, rest = _launcher_options(words, _UV, draft)
    if rest[0] != "run":
        raise Refused("of uv's commands only `run` and `tool run` start a server")
    own, rest = _launcher_options(rest[1:], _UV, draft)
    match rest:
        case _ if options.values(own, "-m", "--module"):
            _python("", ["-m", *rest], draft)
        case ["mcp" | "fastmcp", "run", script, *_]:
            local.python_script(draft.path(script.partition(":")[0]), draft, must_run_itself=True)
        case ["python" | "python3", *rest]:
            _python("", rest, draft)
        case [script, *_] if script.endswith(".py"):
            _python("", rest, draft)
        case [command, *args]:
            draft.args = args
            if draft.base and (draft.base / "pyproject.toml").is_file():
                draft.source, draft.section("install")["command"] = f"file://{draft.base}", command
            elif any(Requirement(each).name == command for each in draft.section("install").get("also", ())):
                draft.source = f"uvx://{command}"
            else:
                raise Refused("`uv run` takes its command from a project, and the entry leads to no pyproject.toml")


def _python(interpreter: str, words: list[str], draft: Draft) -> None:
    match words:
        case ["-u" | "-B" | "-I" | "-P" | "-E" | "-s" | "-O" | "-3", *rest] | ["-W" | "-X", _, *rest]:
            _python(interpreter, rest, draft)
        case ["-m", module, *args]:
            draft.args = args
            local.python_module(module, interpreter, draft)
        case [script, *args] if not script.startswith("-"):
            draft.args = args
            local.python_script(draft.path(script), draft)
        case _:
            raise Refused("python is given neither a script nor a module")


def _npx(words: list[str], draft: Draft) -> None:
    own, (command, *rest) = _launcher_options(words, _NPX, draft)
    package, *others = options.values(own, "--package", "-p") or [command]
    draft.args = rest[1:] if rest[:1] == ["--"] else rest
    if re2.fullmatch(r"mcp-remote(@.*)?", command):
        _mcp_remote(draft)
    elif package.startswith(("/", ".", "~")):
        draft.source = f"file://{draft.path(package)}"
    elif not re2.fullmatch(r"(@[\w.~-]+/)?[\w.~-]+(@[\w^~][\w.+*-]*)?", package):
        raise Refused("it installs from git, a URL or a range of versions; name one published version")
    elif re2.fullmatch(r"(tsx|ts-node|@smithery/cli|supergateway)(@.*)?", command):
        raise Refused(f"{command} only launches the real server; name that one with `orchestrator add`")
    else:
        draft.source = f"npx://{package}"
        if package != command:
            draft.section("install").update(command=command, also=others)


def _mcp_remote(draft: Draft) -> None:
    """A bridge to a remote server, which the gateway reaches by itself."""
    words, draft.args = draft.args, []
    draft.source = next((word for word in words if word.startswith(("https://", "http://", MARK))), "")
    if not draft.source:
        raise Refused("mcp-remote is given no URL")
    for flag, value in zip(words, words[1:], strict=False):  # noqa: RUF007
        if flag == "--header":
            name, _, content = value.partition(":")
            draft.headers[name.strip()] = content.strip()
        elif flag == "--ignore-tool":
            draft.section("tools").setdefault("deny", []).append(value)
        elif flag.startswith("--static-oauth"):
            draft.todo.append("its own OAuth client is left out; give it in `oauth`")

"""Programs that run other commands."""

import posixpath
from itertools import pairwise, takewhile

from orchestrator.policy.effects import MAX_EFFECTS
from orchestrator.policy.shell import tooling
from orchestrator.policy.shell.budget import TooComplex
from orchestrator.policy.shell.command import DOWNLOAD, UNKNOWN, Command, Programs, is_known

programs = Programs()

_PREFIXES = {
    **dict.fromkeys(("builtin", "nohup", "setsid", "busybox", "toybox", "unbuffer", "caffeinate", "coproc"), ("", 0)),
    "command": ("", 0),
    "$": ("", 0),
    "exec": ("-a", 0),
    "time": ("-f -o --format --output", 0),
    "nice": ("-n --adjustment", 0),
    "ionice": ("-c -n -p", 0),
    "stdbuf": ("-i -o -e", 0),
    "strace": ("-e -o -p -s -u", 0),
    "ltrace": ("-e -o -p -s", 0),
    "xvfb-run": ("-s -n -e", 0),
    **dict.fromkeys(("fakeroot", "valgrind", "entr", "chronic", "eatmydata", "torsocks", "firejail"), ("", 0)),
    "proxychains": ("-f", 0),
    "systemd-run": ("-u -p -E --unit --property", 0),
    "nsenter": ("-t --target", 0),
    "dotenv": ("-e -f -v", 0),
    "unshare": ("", 0),
    "sshpass": ("-p -f", 0),
    "timeout": ("-s -k --signal --kill-after", 1),
    "taskset": ("", 1),
    "chrt": ("", 1),
    "chroot": ("", 1),
}
"""Each one's flags that take a value, and how many operands come before the command."""
_MAX_FILLED = 4096
"""Characters put in place of `{}` in one word: a whole path's worth."""
_FIND_RUNS = ("-exec", "-execdir", "-ok", "-okdir")
_FIND_WALKS = ("-depth", "-xdev", "-mount", "-print", "-print0", "-type", "-mindepth", "-maxdepth")


@programs(" ".join(_PREFIXES))
def _prefix(command: Command) -> None:
    valued, skipped = _PREFIXES[command.name.lower().rstrip("0123456789.")]
    options = command.options(valued, stop=True)
    if command.name in ("time", "strace", "ltrace"):
        command.writes(options.values("-o --output"))
    if command.name == "dotenv" and options.operands[:1] == ["run"]:
        skipped = 2 if options.operands[1:2] == ["--"] else 1
    if not (command.name == "command" and options.has("-v -V")):
        command.out = command.shell.run(options.operands[skipped:], command.stdin)


def _after_assignments(command: Command, argv: list[str]) -> list[str]:
    count = next((at for at, word in enumerate(argv) if "=" not in word and word != "-"), len(argv))
    for word in argv[:count]:
        command.shell.assign(*word.partition("=")[::2])
    return argv[count:]


@programs("env cross-env")
def _env(command: Command) -> None:
    options = command.options("-u -C -S --unset --chdir --split-string", stop=True)
    argv = _after_assignments(command, " ".join(options.values("-S --split-string")).split() + options.operands)
    cwd = command.shell.cwd
    for folder in options.values("-C --chdir"):
        command.shell.cwd = command.locate(folder)
    command.out = command.shell.run(argv, command.stdin) if argv else UNKNOWN
    command.shell.cwd = cwd


@programs("sudo doas pkexec su runuser run0 sudoedit")
def _sudo(command: Command) -> None:
    command.does("admin", "L3", "runs a command as another user", always=True, safer="Run it without that.")
    if command.name in ("su", "runuser"):
        for script in command.options("-c --command").values("-c --command"):
            run_script(command, script, [])
        return
    options = command.options("-u -g -h -p -C -D -R -T -U --user --group", stop=True)
    argv = _after_assignments(command, options.operands)
    command.out = command.shell.run(argv or ["sh"] * options.has("-s -i"), command.stdin)


def run_script(command: Command, script: str, parameters: list[str] | None) -> None:
    if DOWNLOAD in script:
        safer = "Save the script to a file, read it, and then run it."
        command.does("exec", "L3", "runs a script straight from the network", catastrophic=True, safer=safer)
    elif not script.strip(UNKNOWN + " \n") and UNKNOWN in script:
        command.unclear("runs commands that are only known when it runs")
    else:
        stdin = None if script is command.stdin else command.stdin
        command.out = command.shell.script(script, stdin, parameters)


def script_in(command: Command, operands: list[str]) -> str | None:
    """The program that an interpreter takes from its input or a file, if this command line shows it."""
    if not operands or operands[0] in ("-", "/dev/stdin", "/dev/fd/0"):
        return command.stdin
    script = command.shell.written.get(posixpath.normpath(command.locate(operands[0])))
    if script and DOWNLOAD in script and not operands[0].startswith("/dev/fd/"):
        command.does("exec", "L3", "runs a file that was only just downloaded", safer="Read the file first.")
        return None
    return script


@programs("sh bash zsh dash ksh ash fish csh tcsh source .")
def _shell(command: Command) -> None:
    options = command.options("-o -O --rcfile --init-file", stop=True)
    operands = options.operands
    if options.has("-c") or "--command" in options.flags:
        run_script(command, "".join(options.flags.get("--command", [])) or "".join(operands[:1]), operands[1:])
    elif options.has("-n --version"):
        command.reads(operands)
    elif (script := script_in(command, [] if options.has("-s") else operands)) is not None:
        run_script(command, script, operands)
    else:
        tooling.script(command, operands)


@programs("eval")
def _eval(command: Command) -> None:
    run_script(command, " ".join(command.args), None)


@programs("watch")
def _watch(command: Command) -> None:
    run_script(command, " ".join(command.options("-n --interval", stop=True).operands), [])


@programs("trap")
def _trap(command: Command) -> None:
    for script in command.options().operands[:-1][:1]:
        run_script(command, script.strip("-"), [])


@programs("alias")
def _alias(command: Command) -> None:
    for word in command.args:
        run_script(command, word.partition("=")[2], [])


@programs("flock script")
def _takes_a_script(command: Command) -> None:
    command.runs()
    for script in command.options("-c --command").values("-c --command"):
        run_script(command, script, [])
    if command.name == "flock" and "-c" not in command.args[:4]:
        command.shell.run(command.options("-w -E --timeout", stop=True).operands[1:], command.stdin)


@programs("tmux screen hyperfine concurrently nix-shell")
def _multiplexer(command: Command) -> None:
    command.runs()
    if any(word.startswith("kill-") or word == "quit" for word in command.args[:5]):
        command.does("admin", "L3", "ends a session's processes")
    for word in command.args:
        if " " in word and "#" not in word:
            run_script(command, word, [])


def _filled(word: str, placeholder: str, item: str) -> str:
    if word.count(placeholder) * len(item) > _MAX_FILLED:
        raise TooComplex("the command is too long to check")
    return word.replace(placeholder, item)


def _run_on(command: Command, argv: list[str], placeholder: str, items: list[str]) -> None:
    if placeholder and any(placeholder in word for word in argv):
        outs = [command.shell.run([_filled(word, placeholder, item) for word in argv], None) for item in items]
    else:
        outs = [command.shell.run(argv + items, None)]
    command.out = "\n".join(outs) or UNKNOWN


@programs("xargs")
def _xargs(command: Command) -> None:
    command.args = [
        f"-I{word[2:] or '{}'}" if word.startswith("-i") else word for word in command.args[:4]
    ] + command.args[4:]
    valued = "-I -J -n -P -L -d -E -s -a --max-args --max-procs --delimiter --arg-file --max-lines"
    options = command.options(valued, stop=True)
    command.reads(options.values("-a --arg-file"))
    placeholder = "".join(mark or "{}" for mark in options.values("-I -J --replace")[-1:])
    text = UNKNOWN if options.has("-a --arg-file") else command.stdin or UNKNOWN
    _run_on(command, options.operands or ["echo"], placeholder, text.split("\n") if placeholder else text.split())


@programs("parallel")
def _parallel(command: Command) -> None:
    argv = command.options("-j -n -N -P -I -S -a -L --jobs --colsep", stop=True).operands
    end = next((at for at, word in enumerate(argv) if word.startswith(":::")), len(argv))
    script = " ".join(argv[:end])
    for item in argv[end + 1 :] or (command.stdin or UNKNOWN).split("\n"):
        run_script(command, _filled(script, "{}", item) if "{}" in script else f"{script} {item}", [])


@programs("find gfind bfs")
def _find(command: Command) -> None:
    args = [word for word in command.args if word not in ("-H", "-L", "-P", "-E")]
    first = next((at for at, word in enumerate(args) if word.startswith(("-", "(", "!"))), len(args))
    starts, tests, actions = args[:first] or ["."], [], []
    command.reads(starts, "list", recursive=True)
    rest = (word.strip() for word in args[first:])
    for word in rest:
        if word in _FIND_RUNS:
            actions.append(list(takewhile(lambda word: word not in (";", "+"), rest)))
        else:
            tests.append(word)
    names = _names(tests)
    names = names if len(starts) * len(names) <= MAX_EFFECTS else ["?*"]
    command.shell.budget.spend(len(starts) * len(names))
    found = [posixpath.join(start, "**", name) for start in starts for name in names]
    command.out = UNKNOWN if "-printf" in tests or "-ls" in tests else "\n".join(found)
    if "-delete" in tests or ("rm" in tests and "{}" in tests):  # The second is a mistyped -exec.
        command.deletes(found, recursive=True, safer="Run it with -print in place of -delete, then name the files.")
    for test, file in pairwise(tests):
        if test in ("-fprint", "-fprint0", "-fprintf", "-fls"):
            command.writes([file])
    for argv in actions:
        _run_on(command, [word for word in argv if word] or [UNKNOWN], "{}", found)


def _names(tests: list[str]) -> list[str]:
    """Patterns that cover what these tests select. `*` is everything, and `?*` is some of it."""
    pairs = list(zip(["", *tests], tests, [*tests[1:], ""], strict=False))
    names = [name for before, test, name in pairs if test in ("-name", "-iname") and before not in ("!", "-not")]
    branches = 1 + tests.count("-o") + tests.count("-or")
    negated = any(before in ("!", "-not") and test == "(" for before, test, _ in pairs)
    if len(names) >= branches and not negated and "-prune" not in tests:
        return [name if is_known(name) or name.strip(UNKNOWN + "*") else "?*" for name in names]
    narrowed = any(
        test.startswith("-") and test not in (*_FIND_WALKS, "-delete") and not test[1:].isdigit() for test in tests
    )
    return ["?*" if narrowed else "*"]


@programs("fd fdfind")
def _fd(command: Command) -> None:
    at = next((at for at, word in enumerate(command.args) if word in ("-x", "-X", "--exec", "--exec-batch")), None)
    if at is not None:
        _run_on(command, command.args[at + 1 :], "{}", ["./**/?*"])
    elif command.options().has("-x -X --exec --exec-batch"):
        command.unclear("runs a command on what it finds")

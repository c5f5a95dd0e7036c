"""Interpreters' one-liners. Their text is searched for what deletes, sends or starts a command.

That finds a careless program and not a disguised one, so a general-purpose language is never a read.
"""

from collections.abc import Iterator
from typing import Any

import re2

from orchestrator.policy.shell import network, tooling, words, wrappers
from orchestrator.policy.shell.budget import CHARACTERS_A_STEP
from orchestrator.policy.shell.command import DOWNLOAD, UNKNOWN, Command, Programs

programs = Programs()

_STRING = re2.compile(r""""((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|`([^`]*)`""")
_DELETES = re2.compile(
    r"(?:\b(?:os|fs|File|FileUtils|Dir|Deno|promises)\.(?:remove|removedirs|rm|rm_rf|rm_r|rm_f|delete|truncate)\b"
    r"|\b(?:rmtree|remove_tree|unlink|unlinkSync|rmSync|rmdir|rmdirSync|rimraf|send2trash)\b|\)\.(?:rm|removedirs)\b"
    r"|\bimport +remove\b|__\(.os.\)\.remove\b)([^\n;]{0,300})"
)
_STARTS = re2.compile(
    r"\b(?:system|popen|Popen|subprocess\.\w+|check_call|check_output|execSync|execFileSync|spawnSync|spawn|shell_exec"
    r"|passthru|child_process.{0,2}\.exec\w*|os\.exec\w+)\b *\(?((?:[^\n)\"']|\"[^\"\n]*\"|'[^'\n]*')*)"
)
_OPENS = re2.compile(
    r"""\b(?:open|Path|readFile\w*|File\.read|file_get_contents|writeFile\w*)\( *['"]([^'"\n]+)['"]( *, *['"]\w)?"""
)
_EVALUATES = re2.compile(r"\b(?:exec|eval)\b *\(?.{0,80}(?:decode|urlopen|requests\.|fetch\(|atob|fromhex|stdin)")
_SENDS = re2.compile(r"\b(?:requests|httpx|axios)\.(?:post|put|patch|delete)\b|\bsmtplib\b|\bpty\.spawn\b|\bdup2\(")
_HOSTS = re2.compile(r"""://([^/:\s'"]*)(?::\d+)?[/'"]|://()""")
_DROPS = re2.compile(
    r"""(?i)\b(?:exec\w*|query|sql|run)\(\s*(?:text\()?f?['"`]+\s*(?:drop|truncate|delete\s+from)\s"""
    r"|\.(?:drop_all|drop_?database|drop_?collection|delete_?many|flushall|flushdb|delete_all|destroy_all)\b"
    r"|\.objects\.[^\n;]*\.delete\("
)
_AWK_RUNS = re2.compile(r"\bsystem *\(|\| *getline|\|&|\bprintf?\b[^;{}]*[^|]\|[^|]")
_AWK_PIPED = re2.compile(r'\| *"([^"]*)"|"([^"]*)" *\| *getline')
_AWK_WRITES = re2.compile(r'\bprintf?\b[^;{}]*>>? *(?:"([^"]*)"|[A-Za-z$(])')
_AWK_READS = re2.compile(r'getline[^;{}<]*< *"([^"]*)"')
_SED_PLAIN = re2.compile(
    r"(?s)(?:[\s;{}!,$~+0-9]|/(?:[^/\\]|\\.)*/I?|[pdDPnNgGhHxlqQz=]|[aic#:btT][^\n]*|"
    + "|".join(
        rf"[sy]{d}(?:[^{d}\\]|\\.)*{d}(?:[^{d}\\]|\\.)*{d}[gpiImM0-9]*" for d in map(re2.escape, "/|#@,:_!%;=~+")
    )
    + ")*"
)
_SED_LABEL = re2.compile(r"(^|[;{\s])[:btT] *\w*;")
_SED_RUNS = re2.compile(r"(?:^|[;\n{0-9$])\s*e(?:\s|$)|[/|#@][gpi]*e[gpi]*\s*(?:$|[;}])")


def _find(command: Command, pattern: Any, text: str) -> Iterator[Any]:
    for found in pattern.finditer(text):
        command.shell.budget.spend(1)
        yield found


def _captured(command: Command, pattern: Any, text: str) -> list[str]:
    return ["".join(filter(None, found.groups())) for found in _find(command, pattern, text)]


def _strings(command: Command, text: str) -> list[str]:
    return [words.unescape(each, quoted=True) for each in _captured(command, _STRING, text)]


def _sends(command: Command, source: str) -> None:
    """As with curl, posting to a server in the sandbox is a contained write."""
    calls = {found[0].rpartition(".")[2] for found in _find(command, _SENDS, source)}
    if calls:
        hosts = set(_captured(command, _HOSTS, source))
        local = hosts and hosts <= set(network.LOOPBACK) and calls <= {"post", "put", "patch"}
        command.does("send", "L2" if local else "L3", "sends data to the network")


def scan(command: Command, source: str) -> None:
    command.runs()
    command.shell.budget.spend(len(source) // CHARACTERS_A_STEP)
    if DOWNLOAD in source:
        return wrappers.run_script(command, source, [])
    for found in _find(command, _DELETES, source):
        recursive = any(word in found[0] for word in ("tree", "rm_r", "recursive", "rimraf"))
        literal = found[1].lstrip("( ").startswith(("'", '"')) or "expanduser" in found[1]
        command.deletes(_strings(command, found[1])[:1] if literal else [], recursive=recursive)
    for found in _find(command, _STARTS, source):
        if parts := _strings(command, found[1]):
            command.shell.script(" ".join(parts), None, [])
    for found in _find(command, _OPENS, source):
        writes = "write" in found[0] or (found[2] or " ")[-1] in "wax"
        command.writes([found[1]]) if writes else command.reads([found[1]])
    if command.name in ("perl", "ruby", "php"):
        for script in words.backticked(source):
            command.shell.script(script, None, [])
    _sends(command, source)
    if _DROPS.search(source):
        command.does("sql", "L3", "deletes from a database", action="other")
    if _EVALUATES.search(source):
        command.unclear("runs code that is only known when it runs")
    return None


def _backs_up(command: Command, args: list[str], files: list[str]) -> None:
    """`-i.bak` keeps each file's old text under that suffix."""
    for word in args:
        if word.startswith(("-i.", "-pi.", "--in-place=.")):
            command.writes([file + word[word.index(".") :] for file in files])


@programs("python pypy node nodejs perl ruby php lua rscript osascript pwsh")
def _interpreter(command: Command) -> None:
    python, inline = command.name.startswith("py"), "-r" if command.name == "php" else "-e -E --eval"
    inline = "-c" if python else f"{inline} -p --print" if command.name.startswith("node") else inline
    if python and "-m" in command.args[:3]:
        command.runs()
        command.shell.run(command.args[command.args.index("-m") + 1 :], command.stdin)
        return
    if command.args in (["--version"], ["-V"], ["-v"]) and command.stdin is None:
        return
    args = command.args
    in_place = command.name in ("perl", "ruby") and any(
        w[:1] == "-" and w.lstrip("-0123456789pnlaw")[:1] == "i" for w in args
    )
    command.args = [word.partition(".")[0] if word.startswith(("-i.", "-pi.")) else word for word in args]
    options = command.options(f"{inline} -W -X -I -M", stop=python)
    sources = options.values(inline)
    if not sources and (script := wrappers.script_in(command, options.operands)):
        sources = [script]
    for source in sources:
        if source == UNKNOWN:
            command.unclear("runs code that is only known when it runs")
        scan(command, source)
    command.runs()
    if in_place:
        command.writes(options.operands, "edit")
        _backs_up(command, args, options.operands)
    elif sources:
        command.reads(options.operands)
    else:
        tooling.script(command, options.operands)


@programs("awk gawk mawk nawk")
def _awk(command: Command) -> None:
    options = command.options("-F -v -f -i -e --file --source", stop=True)
    given = options.has("-f -e --file --source")
    source = " ".join(options.values("-e --source") if given else options.operands[:1])
    files = [word for word in options.operands[0 if given else 1 :] if "=" not in word]
    command.writes(files, "edit") if "inplace" in options.values("-i") else command.reads(files)
    command.reads(_captured(command, _AWK_READS, source))
    command.shell.budget.spend(sum(map(source.count, "\"'`")) // 2)
    bare = _STRING.sub('""', source)
    if options.has("-f --file"):
        command.runs()
    if _AWK_RUNS.search(bare):
        scan(command, source)
        for piped in _captured(command, _AWK_PIPED, source):
            command.shell.script(piped, UNKNOWN, [])
        if "system" in source and not _strings(command, source.partition("system")[2].partition(")")[0]):
            command.unclear("runs commands that are only known when it runs")
    if _AWK_WRITES.search(bare):
        command.writes([file or UNKNOWN for file in _captured(command, _AWK_WRITES, source)])


@programs("sed gsed")
def _sed(command: Command) -> None:
    args = command.args
    command.args = [word[:2] if word.startswith("-i.") else word for word in args if word]
    options = command.options("-e -f -l --expression --file")
    given = options.has("-e -f --expression --file")
    files = options.operands[0 if given else 1 :]
    command.writes(files, "edit") if options.has("-i -I --in-place") else command.reads(files)
    _backs_up(command, args, files)
    for source in options.values("-e --expression") if given else options.operands[:1]:
        command.shell.budget.spend(source.count(";"))
        if not _SED_PLAIN.fullmatch(_SED_LABEL.sub(r"\1;", source)):
            command.unclear("runs its text as commands") if _SED_RUNS.search(source) else command.runs()
    if options.has("-f --file"):
        command.runs()

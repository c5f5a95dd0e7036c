"""The shell guard: what a command line would do, worked out from its syntax and from what common programs are for.

`syntax` walks the parse tree and hands each simple command to the function that another module here registered for
that program. A program that none knows is a contained write, like any build script.
"""

import shlex
from typing import Any

from orchestrator.policy.effects import Effect, unknown
from orchestrator.policy.shell import code, files, git, network, readers, system, tooling, wrappers
from orchestrator.policy.shell.budget import Budget, TooComplex
from orchestrator.policy.shell.command import Command
from orchestrator.policy.shell.syntax import Interpreter

__all__ = ["Budget", "code_effects", "shell_effects"]

_PROGRAMS = {
    name: handler
    for module in (readers, files, wrappers, code, git, network, system, tooling)
    for name, handler in module.programs.handlers.items()
}
_OPERATORS = ("&&", "||", "|", ";", "&", ">", ">>")
_SIMPLER = "Send shorter, simpler commands, and write files with a file tool."


def shell_effects(
    command: str | list[Any],
    arguments: str | list[Any] = "",
    cwd: str = "",
    stdin: str | None = None,
    budget: Budget | None = None,
) -> list[Effect]:
    """The effects of a command line or an argv, with any further arguments that the tool takes apart from it.

    The commands of one call share a `budget`.
    """
    shell = Interpreter(_PROGRAMS, tooling.other, _encodable(cwd), budget or Budget())
    stdin = stdin and _encodable(stdin)
    try:
        words = sum(len(each) for each in (command, arguments) if isinstance(each, list))
        shell.budget.spend(words, expanded=len(cwd) + len(stdin or ""))
        rest = arguments if isinstance(arguments, str) else shlex.join(map(str, arguments))
        for line in [command] if isinstance(command, str) else sorted(_readings(list(map(str, command)))):
            shell.script(f"{line} {rest}" if rest else line, stdin)
    except TooComplex as error:
        shell.effects.append(unknown(str(error), _SIMPLER))
    return shell.effects


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _readings(argv: list[str]) -> set[str]:
    """Some tools run an argv as it is, and some join it and give it to a shell."""
    if len(argv) == 1:
        return {argv[0]}
    return {shlex.join(argv), " ".join(word if word in _OPERATORS else shlex.quote(word) for word in argv)}


def code_effects(source: str, budget: Budget) -> list[Effect]:
    """The effects that show in a program's text, such as Python given to a tool that runs it."""
    shell = Interpreter(_PROGRAMS, tooling.other, "", budget)
    try:
        code.scan(Command(shell, "the code", [], None), _encodable(source))
    except TooComplex as error:
        shell.effects.append(unknown(str(error), _SIMPLER))
    return shell.effects

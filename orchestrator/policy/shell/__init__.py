"""The shell guard: what a command line would do, worked out from its syntax and from what common programs are for.

`syntax` walks the parse tree and hands each simple command to the function that another module here registered for
that program. A program that none knows is a contained write, like any build script.
"""

import shlex
from typing import Any

from orchestrator.policy.effects import Effect, unknown
from orchestrator.policy.shell import code, files, git, network, readers, system, tooling, wrappers
from orchestrator.policy.shell.command import Command, TooComplex
from orchestrator.policy.shell.syntax import Interpreter

__all__ = ["code_effects", "shell_effects"]

_PROGRAMS = {
    name: handler
    for module in (readers, files, wrappers, code, git, network, system, tooling)
    for name, handler in module.programs.handlers.items()
}
_SIMPLER = "Send shorter, simpler commands, and write files with a file tool."


def shell_effects(
    command: str | list[Any], arguments: str | list[Any] = "", cwd: str = "", stdin: str | None = None
) -> list[Effect]:
    """The effects of a command line or an argv, with any further arguments that the tool takes apart from it."""
    shell = Interpreter(_PROGRAMS, tooling.other, cwd)
    rest = arguments if isinstance(arguments, str) else shlex.join(map(str, arguments))
    try:
        if isinstance(command, list) and command and not (len(command) == 1 and " " in str(command[0])):
            command = shlex.join(map(str, command))
            if " && " in (joined := command.replace("'&&'", "&&")) or "'|'" in command or "';'" in command:
                shell.script(joined.replace("'|'", "|"), stdin)  # Some tools join an argv and give it to a shell.
        elif isinstance(command, list):
            command = "".join(map(str, command))
        shell.script(f"{command} {rest}" if rest else command, stdin)
    except TooComplex as error:
        shell.effects.append(unknown(str(error), _SIMPLER))
    return shell.effects


def code_effects(source: str) -> list[Effect]:
    """The effects that show in a program's text, such as Python given to a tool that runs it."""
    shell = Interpreter(_PROGRAMS, tooling.other, "")
    try:
        code.scan(Command(shell, "the code", [], None), source)
    except TooComplex as error:
        shell.effects.append(unknown(str(error), _SIMPLER))
    return shell.effects

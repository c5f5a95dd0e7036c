"""The command line as a whole. Run as a module, this writes docs/commands.md."""

import importlib
import itertools
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from orchestrator.adopt import clients
from orchestrator.cli import main
from orchestrator.cli.usage import COMMANDS, adopt

PAGE = Path(__file__).parents[2] / "docs" / "commands.md"
TOP = """# Commands

Every command takes `--home FOLDER`, and `--help` explains its options.
`python -m tests.cli.test_commands` writes this page.

| Command | What it does | Options | Example |
|---|---|---|---|
"""


def operand(name, options):
    shown = "|".join(options["choices"]) if "choices" in options else options.get("metavar", name.upper())
    return {"?": f"[{shown}]", "*": f"[{shown}...]", "+": f"{shown}..."}.get(options.get("nargs"), shown)


def page():
    rows = []
    for name, (_, summary, example, arguments) in sorted(COMMANDS.items()):
        operands = [operand(names[0], options) for names, options in arguments if names[0][0] != "-"]
        flags = " ".join(f"`{names[-1]}`" for names, _ in arguments if names[0][0] == "-")
        cells = f"`{' '.join([name, *operands])}`", summary[0].upper() + summary[1:].rstrip("."), flags, f"`{example}`"
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n")
    return TOP + "".join(rows)


def test_the_reference_is_current():
    assert PAGE.read_text() == page(), "run: python -m tests.cli.test_commands"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_example_parses_and_is_in_the_help(name, capsys):
    module, _, example, _ = COMMANDS[name]
    words = list(itertools.takewhile(lambda word: word not in ("<", ">", "|"), shlex.split(example)))
    assert main.parse(words).command == name
    assert {name, f"{name}_"} & set(dir(importlib.import_module(f"orchestrator.cli.{module}")))
    with pytest.raises(SystemExit):
        main.parse([name, "--help"])
    assert example in capsys.readouterr().out


def test_every_client_can_be_named():
    assert list(clients.known()) == adopt.CLIENTS


def test_a_secret_given_as_an_argument_is_not_repeated(capsys):
    with pytest.raises(SystemExit):
        main.parse(["secret", "set", "a", "hunter2"])
    assert "hunter2" not in capsys.readouterr().err


def test_connect_imports_nothing_heavy():
    code = "import sys, orchestrator.cli.main, orchestrator.cli.connect; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"pydantic", "yaml", "keyring", "shtab", "orchestrator.adopt"} & set(loaded)


@pytest.mark.parametrize(
    ("line", "offered"),
    [("imp", ["import"]), ("install cl", ["claude-code", "claude-desktop"]), ("import --d", ["--dry-run"])],
)
def test_bash_completes(line, offered):
    script = """eval "$("$0" -m orchestrator completion bash)"
        COMP_WORDS=(orchestrator $1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _shtab_orchestrator; echo "${COMPREPLY[@]}" """
    done = subprocess.run(["bash", "-c", script, sys.executable, line], capture_output=True, text=True)
    assert sorted(done.stdout.split()) == offered, done.stderr


if __name__ == "__main__":
    PAGE.write_text(page())

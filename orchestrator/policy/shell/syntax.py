"""Walks a parsed command line, following variables, folders and pipes as far as they can be known."""

import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase

from tree_sitter import Node

from orchestrator.policy.effects import Effect, unknown
from orchestrator.policy.shell import grammar, words
from orchestrator.policy.shell.budget import CHARACTERS_A_STEP, Budget, TooComplex
from orchestrator.policy.shell.command import DOWNLOAD, UNKNOWN, Command, Handler, is_known

MAX_DEPTH = 60
"""Of syntax and of wrappers together. Real commands stay under twenty."""
MAX_UNROLLED = 16
"""A loop over more words than this is judged once, with its variable unknown."""

_SYSTEM_FOLDERS = ("", "/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin")
_SUBSTITUTIONS = ("command_substitution", "process_substitution")
_REDIRECTS = ("file_redirect", "heredoc_redirect", "herestring_redirect")
_QUOTES = ("string", "raw_string", "ansi_c_string", "translated_string")
_WORDS = ("word", "concatenation", "expansion", "regex", "extglob_pattern", *_QUOTES, *_SUBSTITUTIONS)
_LOADERS = ("PATH", "LD_*", "DYLD_*", "BASH_ENV", "ENV", "GIT_CONFIG*", "GIT_EXEC_PATH", "RIPGREP_CONFIG_PATH")
_HOLD_COMMANDS = ("*PAGER", "*EDITOR", "VISUAL", "GIT_SSH_COMMAND", "GIT_EXTERNAL_DIFF", "PROMPT_COMMAND", "LESSOPEN")


def _text(node: Node | None) -> str:
    return (node.text or b"").decode(errors="replace") if node else ""


class Interpreter:
    def __init__(self, programs: dict[str, Handler], other: Handler, cwd: str, budget: Budget) -> None:
        self.budget = budget
        self.effects: list[Effect] = []
        self.cwd = cwd
        self.variables = {"HOME": "~", "!": "%1", "TMPDIR": "/tmp", "_download": DOWNLOAD}
        self.written: dict[str, str] = {}
        self._programs, self._other = programs, other
        self._functions: dict[str, Node] = {}
        self._calling: list[str] = []
        self._depth = 0

    def script(self, text: str, stdin: str | None, parameters: list[str] | None = None) -> str:
        """Judge a script and return what it prints. With `parameters`, which start at $0, it is another shell's."""
        self.budget.spend(4, parsed=len(text))
        text = text.replace(UNKNOWN, "${_unknown}").replace(DOWNLOAD, "${_download}")
        root = grammar.parse(text)
        if root.has_error:
            self.effects.append(unknown("the command cannot be parsed", "Check its quotes, or write it more simply."))
        if parameters is None:
            return self._statement(root, stdin)
        with self._subshell():
            self._bind(parameters)
            return self._statement(root, stdin)

    def run(self, argv: list[str], stdin: str | None) -> str:
        """Judge one simple command and return what it prints."""
        if not argv:
            return ""
        line = " ".join(argv)
        self.budget.spend(len(argv) // 2 + len(line) // CHARACTERS_A_STEP + line.count("\\") // 8)
        folder, name = posixpath.split(argv[0])
        command = Command(self, name, argv[1:], stdin)
        with self._nested():
            if DOWNLOAD in argv[0]:
                command.does("exec", "L3", "runs what was downloaded", catastrophic=True)
            elif not is_known(name) or "*" in name or "?" in name:
                command.unclear("is a program that is only named when the command runs")
            elif argv[0] in self._functions:
                self._programs.get(name, Command.runs)(replace(command))  # The definition may not have run.
                self._call(command)
            elif folder and (key := posixpath.normpath(command.locate(argv[0]))) in self.written:
                self.run(["sh", key, *argv[1:]], stdin)
            else:
                if folder not in _SYSTEM_FOLDERS:
                    command.runs()
                lower = name.lower()  # macOS finds `RM`.
                (self._programs.get(lower) or self._programs.get(lower.rstrip("0123456789."), self._other))(command)
        self._spend(len(command.out) + len(self.cwd) + len(stdin or "") + len(line))
        downloaded = command.out == UNKNOWN and any(DOWNLOAD in word for word in (stdin or "", *argv))
        return DOWNLOAD if downloaded else command.out

    def assign(self, name: str, value: str) -> None:
        if any(fnmatchcase(name, pattern) for pattern in _LOADERS):
            Command(self, name, [], None).does("exec", "L2", "changes which code programs load")
        elif any(fnmatchcase(name, pattern) for pattern in _HOLD_COMMANDS):
            self.script(value.lstrip("|"), UNKNOWN, [])
        # Which of two assignments ran is not known.
        self.variables[name] = value if self.variables.get(name, value) == value or DOWNLOAD in value else UNKNOWN

    def _spend(self, size: int) -> None:
        self.budget.spend(expanded=size)

    @contextmanager
    def _nested(self) -> Iterator[None]:
        self.budget.spend(1)
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise TooComplex("the command is nested too deeply to check")
        yield
        self._depth -= 1

    @contextmanager
    def _subshell(self) -> Iterator[None]:
        cwd, variables = self.cwd, dict(self.variables)
        yield
        self.cwd, self.variables = cwd, variables

    def _bind(self, parameters: list[str]) -> None:
        self.variables = {name: value for name, value in self.variables.items() if not name.isdigit()}
        self.variables |= {str(number): value for number, value in enumerate(parameters)}
        self.variables["@"] = self.variables["*"] = parameters[1] if len(parameters) == 2 else UNKNOWN

    def _call(self, command: Command) -> None:
        if command.name in self._calling:
            return
        self._calling.append(command.name)
        with self._subshell():
            self._bind([command.name, *command.args])
            command.out = self._statement(self._functions[command.name], command.stdin)
        self._calling.pop()

    def _statement(self, node: Node, stdin: str | None, redirects: tuple[Node, ...] = ()) -> str:
        """`redirects` are those that the grammar hung on a list or pipeline, and that belong to its last command."""
        with self._nested():
            match node.type:
                case "redirected_statement":
                    body = node.child_by_field_name("body")
                    own = (*(child for child in node.named_children if child.type in _REDIRECTS), *redirects)
                    return self._statement(body, stdin, own) if body else self._command(None, stdin, own)
                case "list" | "pipeline":
                    return self._chain(node, stdin, redirects)
                case "negated_command":
                    return "".join(self._statement(child, stdin, redirects) for child in node.named_children)
                case "command":
                    return self._command(node, stdin, redirects)
                case _ if redirects:
                    return self._command(node, stdin, redirects)
                case "variable_assignment":
                    value = node.child_by_field_name("value")
                    self._statement(name, None) if (name := node.child_by_field_name("name")) else None
                    self.assign(
                        _text(name), UNKNOWN if b"+=" in [c.text for c in node.children] else self._value(value)
                    )
                case "declaration_command" | "unset_command":
                    self._declare(node)
                case "function_definition":
                    self._define(node)
                case "for_statement":
                    return self._loop(node, stdin)
                case "subshell":
                    with self._subshell():
                        return self._each(node, stdin)
                case kind if kind in _REDIRECTS:
                    return self._command(None, stdin, (node,))
                case kind if kind in _WORDS:
                    self._value(node)
                case _:
                    return self._each(node, stdin)
            return ""

    def _each(self, node: Node, stdin: str | None) -> str:
        return "\n".join(filter(None, [self._statement(child, stdin) for child in node.named_children]))

    def _chain(self, node: Node, stdin: str | None, redirects: tuple[Node, ...]) -> str:
        parts = node.named_children[::-1]
        while parts[-1].type == node.type == "list":  # `a && b && c` nests to the left, without limit.
            parts += parts.pop().named_children[::-1]
        outs = []
        for part in reversed(parts):
            outs.append(self._statement(part, stdin, redirects if part is parts[0] else ()))
            stdin = outs[-1] if node.type == "pipeline" and part.type != "comment" else stdin
        return outs[-1] if node.type == "pipeline" else "\n".join(filter(None, outs))

    def _declare(self, node: Node) -> None:
        for child in node.named_children:
            if child.type == "variable_assignment":
                self._statement(child, None)
            elif "=" in (word := self._value(child)) or node.type == "unset_command":
                self.assign(word.partition("=")[0], UNKNOWN)

    def _define(self, node: Node) -> None:
        name, body = _text(node.child_by_field_name("name")), node.child_by_field_name("body")
        if body is not None:
            if f"{name}|{name}" in "".join(_text(body).split()):
                Command(self, name, [], None).does("exec", "L3", "is a fork bomb", catastrophic=True)
            self._functions[name] = body
            self._call(Command(self, name, [UNKNOWN, UNKNOWN], UNKNOWN))  # It may be called in ways that do not show.

    def _loop(self, node: Node, stdin: str | None) -> str:
        values = self._arguments(node.children_by_field_name("value"))
        body, outs = node.child_by_field_name("body"), []
        for value in values if 0 < len(values) <= MAX_UNROLLED else [UNKNOWN]:
            self.variables[_text(node.child_by_field_name("variable"))] = value
            outs.append(self._statement(body, stdin) if body else "")
        return "\n".join(outs)

    def _command(self, node: Node | None, stdin: str | None, redirects: tuple[Node, ...]) -> str:
        """A simple command, or any other statement or none, with its redirections."""
        children = node.named_children if node and node.type == "command" else []
        pending = [child for child in children if child.type in _REDIRECTS] + list(redirects)
        argv, outputs = [child for child in children if child.type not in _REDIRECTS], []
        following: list[Node] = []
        for redirect in pending:
            self.budget.spend(1)
            if redirect.type == "file_redirect":
                targets = redirect.children_by_field_name("destination")
                argv += targets[1:]  # The grammar takes the arguments after a redirection for more targets.
                operator = next((child.type for child in redirect.children if not child.is_named), "")
                target = self._value(targets[0]) if targets else "-"
                if operator == "<":
                    stdin = self.run(["cat", "--", target], None)
                elif not (operator.endswith(("&", "&-")) and target.rstrip("-").isdigit()):
                    outputs.append((operator, target, _text(redirect.child_by_field_name("descriptor"))))
            elif redirect.type == "herestring_redirect":
                stdin = self._value(redirect.named_children[-1])
            else:
                stdin = self._heredoc(redirect)
                argv += redirect.children_by_field_name("argument")
                pending += (child for child in redirect.named_children if child.type in _REDIRECTS)
                following += (child for child in redirect.named_children if child.type == "pipeline")
                following += redirect.children_by_field_name("right")
        out = self._simple(argv, stdin) if children or node is None else self._statement(node, stdin)
        for operator, target, descriptor in outputs:
            is_stdout = descriptor in ("", "1")
            self._redirect(operator, target, out if is_stdout else UNKNOWN)
        for statement in following:
            out = self._statement(statement, out)
        return "" if any(descriptor in ("", "1") for _, _, descriptor in outputs) else out

    def _simple(self, nodes: list[Node], stdin: str | None) -> str:
        argv = self._arguments([node for node in nodes if node.type != "variable_assignment"])
        for node in nodes:
            if node.type in ("variable_assignment", "subshell"):
                self._statement(node, None)
            elif node.type == "command_name" and "$" in _text(node):
                Command(self, _text(node), [], None).runs()  # A loop could change the variable.
        return self.run(argv, stdin)

    def _redirect(self, operator: str, target: str, content: str) -> None:
        command = Command(self, operator, [], None)
        if target.startswith(("/dev/tcp/", "/dev/udp/")):
            command.does("send", "L3", "sends data to the network", host=target.split("/")[3])
        elif ">>" in operator:
            command.writes([target], "edit")
        elif content.strip() or not is_known(target):
            command.writes([target])
        else:
            command.writes([target], risk="L3", safer="That empties the file. To make a new one, use `touch`.")
        key = posixpath.normpath(command.locate(target))
        self._spend(len(content) + len(self.written.get(key, "")))
        if not key.startswith("/dev/") and (content != UNKNOWN or key in self.written):
            self.written[key] = f"{self.written.get(key, '')}\n{content}"

    def _heredoc(self, node: Node) -> str:
        parts = {child.type: child for child in node.named_children}
        body = parts.get("heredoc_body")
        if body is None or any(quote in _text(parts.get("heredoc_start")) for quote in "'\"\\"):
            return _text(body)
        for script in words.backticked(_text(body)):
            self.script(script, None, [])
        parsed = "".join(_text(child) for child in body.named_children if child.type != "heredoc_content")
        if words.substitutions(_text(body)) > words.substitutions(parsed):  # It misses those after an indent.
            self.script('echo "{}"'.format(_text(body).replace('"', "")), None, [])
        return self._spliced(body, body.start_byte, body.end_byte)

    def _arguments(self, nodes: list[Node]) -> list[str]:
        found: list[str] = []
        end = -3
        for node in nodes:
            node = node.named_children[0] if node.type == "command_name" and node.named_children else node
            value, parts = self._value(node), node.children if node.type == "concatenation" else [node]
            if found and (node.start_byte == end or (node.start_byte == end + 2 and node.start_point.column == 0)):
                value = found.pop() + value  # The grammar ends a word at a continued line, and at some backticks.
            end = node.end_byte
            if any(part.type in _QUOTES for part in parts) and not any(_text(part) == "{" for part in parts):
                found.append(value)
            else:
                split = any(part.type.endswith(("expansion", "command_substitution")) for part in parts)
                for word in words.expand_braces(value) if "{" in value else [value]:
                    self.budget.spend(1 if "{" in value else 0, expanded=len(word))
                    found += word.split() if split else [word]
        return found

    def _value(self, node: Node | None) -> str:
        if node is None:
            return ""
        with self._nested():
            text = _text(node)
            self._spend(len(text))
            match node.type:
                case "raw_string":
                    return text[1:-1]
                case "ansi_c_string":
                    return words.unescape_c(text[2:-1])
                case "string":
                    return self._spliced(node, node.start_byte + 1, node.end_byte - 1)
                case "concatenation" | "translated_string":
                    return "".join(self._value(child) for child in node.children)
                case "simple_expansion" | "expansion":
                    return self._variable(node, text)
                case "command_substitution" | "process_substitution":
                    return self._substitution(node, text)
                case "brace_expression":
                    return UNKNOWN
            if node.named_children:
                self._each(node, None)
                return UNKNOWN
            for script in words.backticked(text):
                self.script(script, None, [])
            if words.substitutions(text):
                self.effects.append(unknown("a substitution in the command cannot be parsed"))
            return words.unescape(text)

    def _variable(self, node: Node, text: str) -> str:
        self._each(node, None)
        if text.startswith("$ "):  # A pasted prompt, which the grammar takes for a variable.
            return text
        name = text.strip().removeprefix("$").removeprefix("{").removesuffix("}")
        name = name.partition(":?")[0]
        value = {"PWD": ".", "IFS": " "}.get(name) or self.variables.get(name, UNKNOWN)
        self._spend(len(value))
        return text[: len(text) - len(text.lstrip())] + value

    def _substitution(self, node: Node, text: str) -> str:
        with self._subshell():
            if text.lstrip("$ ").startswith("`"):
                out = " ".join([self.script(script, None) for script in words.backticked(text)])
            else:
                out = self._each(node, UNKNOWN if text.startswith(">") else None)
        if node.type == "command_substitution":
            self._spend(len(out))
            return text[: len(text) - len(text.lstrip())] + out.rstrip("\n")
        self.written[name := f"/dev/fd/{len(self.written) + 63}"] = out
        return name

    def _spliced(self, node: Node, start: int, end: int) -> str:
        """Text in double quotes or a here-document, with what it expands."""
        source = node.text or b""
        pieces: list[str] = []
        for child in node.named_children:
            if not child.type.endswith("_content"):
                literal = source[start - node.start_byte : child.start_byte - node.start_byte]
                pieces += words.unescape(literal.decode(errors="replace"), quoted=True), self._value(child)
                start = child.end_byte
        rest = source[start - node.start_byte : end - node.start_byte].decode(errors="replace")
        return "".join(pieces) + words.unescape(rest, quoted=True)

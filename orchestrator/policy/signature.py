"""What a tool's definition shows: its verb, and what each argument is for. A definition can be of any shape."""

from functools import cached_property
from typing import Any, Literal

from orchestrator.policy import verbs
from orchestrator.policy.sql import looks_like_sql
from orchestrator.policy.verbs import CHANGING, SENSE, vocabulary

Role = Literal[
    "content", "other", "path", "place", "base", "url", "command", "code", "sql", "query", "action", "switch"
]
"""A `place` may be a path or something else, such as a branch. A `base` is where other paths start.
A `query` is SQL if it looks like SQL."""

MAX_NAMES = 512
"""Argument names remembered per tool. A schema has far fewer, but a call can invent any number."""

_PATHS = vocabulary(
    """path paths file files filename filenames filepath filepaths pathname dir dirs directory directories dirname
    dirpath folder folders outfile outdir infile"""
)
_PLACES = vocabulary("source sources src destination dest dst target targets from to output out input root location")
_NOT_FILES = vocabulary("json key field api url http node xml object property attribute module import element mask")
_BASES = vocabulary("cwd workdir workingdir workingdirectory repopath repodir repositorypath execdir")
_URLS = vocabulary("url urls uri uris href endpoint link links")
_DIALLED = vocabulary(
    "target base page webhook callback request start source download remote api server site web dest destination clone"
)
_CONTENT = vocabulary(
    """content contents text body message msg pattern patterns query prompt description title comment string str regex
    note summary data value diff patch replacement"""
)
_COMMANDS = vocabulary("command commands cmd cmds cmdline commandline argv shellcommand bashcommand commandstring")
_CODE = vocabulary("code script pythoncode sourcecode jscode javascript")
_ACTIONS = vocabulary("action operation op method httpmethod verb mode subcommand")
_SWITCHES = vocabulary("delete remove force purge overwrite hard prune fix write apply save autofix")
_SHELLS = vocabulary("shell bash sh zsh terminal cmd command commands process cli")
_RUNS = vocabulary("run execute exec start spawn launch call")
_ELSEWHERE = vocabulary("ssh remote pod container instance vm host device cluster kubectl redis sql database db")
_DATABASES = vocabulary(
    "sql sqlite postgres postgresql mysql mariadb mssql duckdb clickhouse bigquery snowflake redshift trino select"
)
_QUERIES = vocabulary("query queries statement statements stmt q querytext querystring")
_PROSE = vocabulary("search find docs documentation knowledge web ask memory memories")
_ABOUT_SQL = vocabulary("explain analyze analyse validate check lint parse translate estimate plan dry count describe")
_PAGING = vocabulary("limit max page offset output out destination export")
_RUNS_SQL = vocabulary("run execute exec query")
_FILE_NOUNS = _PATHS | vocabulary("notebook")
_FILE_VERBS = vocabulary("write edit save append patch replace insert move rename copy mkdir touch mv cp")


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


class Signature:
    def __init__(self, name: str, definition: dict[str, Any], is_method: bool) -> None:
        self.name = name
        self.is_method = is_method
        self.words = verbs.words(name[:200])
        self.verb = verbs.verb_of_name(self.words)
        self.hints = _mapping(definition.get("annotations"))
        description = definition.get("description")
        self.description = description[:1000] if isinstance(description, str) else ""
        self.described = verbs.verb_of_description(self.description)
        self.parameters = dict(_mapping(_mapping(definition.get("inputSchema")).get("properties")))
        if isinstance(listed := definition.get("arguments"), list):  # As Docker's catalog has them.
            self.parameters |= {str(item.get("name")): item for item in map(_mapping, listed)}
        self.known: dict[str, Role] = {}
        self.roles = {self.role(name) for name in self.parameters}
        self.is_git = "git" in self.words or "repo_path" in self.parameters

    @cached_property
    def is_shell(self) -> bool:
        """Whether its command runs in the sandbox, and is all that it does."""
        words = set(self.words)
        may_hide_one = not self.parameters and SENSE.get(self.described) != "read"
        takes_command = "command" in self.roles or (may_hide_one and bool(words & _SHELLS))
        runs = self.verb in _RUNS or (not self.verb and bool(words & _SHELLS))
        return takes_command and runs and not words & _ELSEWHERE

    @cached_property
    def runs_sql(self) -> bool:
        """Whether running the SQL that it is given is all that it does."""
        runs = self.verb in _RUNS_SQL or SENSE.get(self.verb, "read") == "read"
        keeps = SENSE.get(self.described) in ("send", "derive") or self.described in ("save", "schedule", "store")
        return bool(self.roles & {"sql", "query"}) and runs and not keeps and not self.roles & {"command", "code"}

    def returns_rows(self, arguments: dict[str, Any]) -> bool:
        """Whether a query's rows all go to the model: not to a plan or a file, and not in pages that the call sets."""
        given = {word for name in arguments for word in verbs.words(name[:100])}
        return not (_ABOUT_SQL.intersection(self.words) or _PAGING & given)

    def sql_in(self, arguments: dict[str, Any]) -> dict[str, str]:
        """The arguments that are one text of SQL."""
        texts = ((name, value) for name, value in arguments.items() if isinstance(value, str))
        return {name: value for name, value in texts if self.is_sql(self.role(name), value)}

    @staticmethod
    def is_sql(role: Role, value: str) -> bool:
        return role == "sql" or (role == "query" and looks_like_sql(value))

    @cached_property
    def writes_files(self) -> bool:
        on_files = _FILE_NOUNS.intersection(self.words) or (self.verb in _FILE_VERBS and self.roles & {"path", "place"})
        return bool(on_files) and SENSE.get(self.verb) in ("write", "destroy")

    @cached_property
    def only_unstages(self) -> bool:
        """Whether this is a git reset that has no way to be hard."""
        is_reset = self.is_git and self.verb == "reset" and self.description.lower().startswith("unstage")
        return is_reset and bool(self.roles) and self.roles <= {"base", "path"}

    @cached_property
    def offers_changes(self) -> bool:
        """Whether an `action` argument lists a choice that writes."""
        for name, schema in self.parameters.items():
            choices = _mapping(schema).get("enum")
            if self.role(name) == "action" and isinstance(choices, list) and any(map(changing_verb, choices)):
                return True
        return False

    def shows_command(self, arguments: dict[str, Any]) -> bool:
        """Whether a call has a command or SQL, and no environment that could change what the command is."""
        if self.runs_sql and self.sql_in(arguments):
            return True
        commands = (value for name, value in arguments.items() if self.role(name) in ("command", "sql"))
        return any(isinstance(value, str | list) for value in commands) and not arguments.get("env")

    def role(self, name: str) -> Role:
        role = self.known.get(name)
        if role is None:
            role = self._role(name)
            if len(self.known) < MAX_NAMES:
                self.known[name] = role
        return role

    def _role(self, name: str) -> Role:
        words = verbs.words(name[:100]) or [""]
        whole, last = "".join(words), words[-1]
        schema = _mapping(self.parameters.get(name))
        if whole in _ACTIONS or (whole in _COMMANDS and "enum" in schema and self.verb not in _RUNS):
            return "action"
        if whole in (*_COMMANDS, *_CODE) and _DATABASES.intersection(self.words) - {"select"}:
            return "sql"
        if whole in _COMMANDS or (whole in (*_CODE, "input") and {"shell", "bash", "sh"} & {*self.words}):
            return "command"
        if whole in _CODE and (SENSE.get(self.verb) == "run" or {"python", "repl", "interpreter"} & {*self.words}):
            return "code"
        if self._is_sql(words, schema):
            return "sql"
        if whole in _QUERIES and not _PROSE.intersection(self.words):
            return "query"
        if whole in _BASES:
            return "base"
        if last in _URLS or schema.get("format") in ("uri", "url"):
            dialled = len(words) == 1 or words[0] in _DIALLED or SENSE.get(self.verb) not in ("write", "send")
            return "url" if dialled and not (last.startswith("link") and SENSE.get(self.verb) == "write") else "content"
        if (last in _PATHS or "".join(words[-2:]) in _PATHS) and words[0] not in _NOT_FILES:
            return "content" if words[0] in ("exclude", "ignore") else "path"
        if whole in _PLACES:
            return "place"
        return "switch" if whole in _SWITCHES else "content" if last in _CONTENT else "other"

    def _is_sql(self, words: list[str], schema: dict[str, Any]) -> bool:
        if words[-1] in ("sql", "ddl") or (words[0] == "sql" and words[-1] in ("query", "statement", "text", "script")):
            return True
        if "".join(words) not in _QUERIES or _PROSE.intersection(self.words):
            return False
        told = f"{self.description[:200]} {schema.get('description', schema.get('desc', ''))}".lower()
        named = bool(_DATABASES.intersection(self.words + verbs.words(told[:400])))
        return named or self.words in (["read", "query"], ["write", "query"])


def changing_verb(choice: Any) -> str:
    """The verb of a choice such as `delete_all` or `POST`, if it makes a change."""
    verb = verbs.verb_of_name(verbs.words(choice[:100])) if isinstance(choice, str) else ""
    return verb if SENSE.get(verb) in CHANGING else ""

"""Build tools, package managers, cloud and database clients, and every program that nothing else knows.

These share a form, PROGRAM [NOUN...] VERB, so they are judged by their verbs and not one by one.
"""

import posixpath
from itertools import takewhile

import re2

from orchestrator.policy import verbs
from orchestrator.policy.shell import network, system
from orchestrator.policy.shell.command import DOWNLOAD, UNKNOWN, Command, Programs, is_known, shown
from orchestrator.policy.sql import sql_effects
from orchestrator.policy.verbs import SENSE, vocabulary

programs = Programs()

SQL_COST = 4
"""A character of SQL counts as this many of shell against the limit on parsing."""
_LISTS_SCHEMA = re2.compile(r"\s*(\.(tables|schema|indexes|databases|headers?|mode)|\\(d\w*|l|x)\+?)( +[\w.*%]+)*;?\s*")

_DESTROYS = vocabulary(
    """delete del destroy drop dropdb dropuser purge prune wipe erase terminate flush flushall flushdb truncate rm rmi
    remove reset revoke drain obliterate nuke unpublish yank rollback downgrade"""
)
_PUBLISHES = vocabulary("publish push deploy upload")
_TELLING_NAMES = vocabulary("dropdb dropuser destroy wipe nuke purge deploy publish")
"""In a script's own name, milder verbs say little: `remove_duplicates.py`."""
_CHECKS = vocabulary("test tests pytest jest vitest rspec mocha tox lint check")
_READS = vocabulary(
    """get list ls ps describe show view status logs log inspect info version search top diff images history explain
    outdated freeze why tree whoami checks stats events help validate plan output context"""
)
_LOCAL = vocabulary("init fmt build pull clone checkout download template lint test dependency repo")
_GLOBAL_VALUED = """-n -f -p -R -C -H -l -o -c --namespace --context --profile --region --project --repo --file
    --kubeconfig --prefix --filter --env-file --cwd --app -a -X --method --output"""
_RUNNERS = {"run", "exec", "dlx", "x"}


def _subcommands(command: Command, count: int = 3) -> list[str]:
    """The words of the leading operands, up to the first that is a path or a sentence."""
    operands = command.options(_GLOBAL_VALUED).operands[:count]
    plain = takewhile(lambda word: word.replace("-", "").replace(":", "").replace("_", "").isalnum(), operands)
    return [part for word in plain for part in verbs.words(word)]


def _judge_verbs(command: Command, said: list[str]) -> bool:
    if command.options().has("--dry-run --help"):
        command.runs()
    elif verb := next((word for word in said if word in _DESTROYS), ""):
        command.does("admin", "L3", f"is told to {verb}")
    elif verb := next((word for word in said if word in _PUBLISHES), ""):
        command.does("publish", "L3", f"is told to {verb}")
    else:
        return False
    return True


def other(command: Command) -> None:
    if command.name.startswith(("mkfs.", "newfs_")):
        return system.format_disk(command)
    program, said = verbs.words(command.name), _subcommands(command)
    if _CHECKS.intersection(program) or {"add", "install"} & {*said[:1]} or {"test", "build"} & {*said[:2]}:
        said = [word for word in said if word in _PUBLISHES and command.name in ("make", "mvn", "gradle", "gradlew")]
    if not _CHECKS.intersection(program):
        said += [word for word in program if word in _TELLING_NAMES]
    if not _judge_verbs(command, said) and {"--prod", "--production"} & {*command.args[:1]}:
        command.does("publish", "L3", "acts on production")
    command.runs()
    operands = (word.rpartition("=")[2] for word in command.args if not word.startswith("-") or "=" in word)
    return command.reads([word for word in operands if _may_be_a_file(word)])


def script(command: Command, argv: list[str]) -> None:
    """A script that an interpreter is given, judged as a program of that name."""
    command.reads(argv[:1])
    other(Command(command.shell, posixpath.basename(argv[0]) if argv else command.name, argv[1:], command.stdin))


def _may_be_a_file(word: str) -> bool:
    return " " not in word and "://" not in word and ("." in word or "/" in word)


@programs("npm pnpm yarn bun pip uv poetry pipenv pipx pdm hatch cargo go gem bundle composer conda mamba deno dotnet")
def _packages(command: Command) -> None:
    options = command.options("-C -w --prefix --filter --cwd --directory --project", stop=True)
    action, *rest = options.operands or [""]
    if action in _RUNNERS and (action != "run" or command.name in ("uv", "poetry", "pipenv", "pipx", "pdm", "conda")):
        command.args = rest
        _runner(command)
    elif action in _READS or (not action and options.has("--version -v -V")):
        return
    elif action in ("remove", "rm", "uninstall", "prune", "cache") and not {"-g", "--global", "--all"} & {*rest}:
        command.runs()  # A project's dependencies can be installed again.
    elif "release" in options.operands[:2] and action in ("run", "release"):
        command.does("publish", "L3", "is told to release")
    elif action in ("uninstall", "deprecate", "owner"):
        command.does("admin", "L3", f"is told to {action}")
    else:
        other(command)


@programs("npx bunx uvx pnpx")
def _runner(command: Command) -> None:
    command.runs()
    options = command.options("-p -n -c --package --with --from --python --extra --group --name --call", stop=True)
    for script in options.values("-c --call"):
        command.shell.script(script, None, [])
    command.shell.run(
        [word.partition("@")[0] or word for word in options.operands[:1]] + options.operands[1:], command.stdin
    )


@programs("apt apt-get yum dnf apk pacman zypper brew snap dpkg rpm port")
def _system_packages(command: Command) -> None:
    options = command.options()
    said = set(options.operands[:1])
    if said & {"remove", "purge", "autoremove", "erase", "del", "uninstall", "rm"} or options.has(
        "-R -r -P -e --purge"
    ):
        command.does("admin", "L3", "removes packages from the machine")
    elif not (said & _READS or options.has("-l -L -q -Q")):
        command.runs()


@programs("docker podman nerdctl docker-compose")
def _containers(command: Command) -> None:
    said = _subcommands(command)
    said = said[1:] if said[:1] in (["compose"], ["container"], ["image"], ["buildx"]) else said
    if said[:1] in (["exec"], ["run"]):
        valued = "-e -u -w -v -p --env --user --workdir --volume --name --network --mount --env-file --entrypoint"
        command.args = command.args[command.args.index(said[0]) + 1 :] if said[0] in command.args else []
        options = command.options(valued, stop=True)
        if options.has("--privileged") or any(mount.startswith("/:") for mount in options.values("-v --volume")):
            command.does("admin", "L3", "gives a container the whole machine", always=True)
        command.runs()
        network.elsewhere(command, [_quoted(word) for word in options.operands[1:]])
    elif said[:1] == ["kill"] or (said[:1] == ["down"] and command.options().has("-v --volumes --rmi")):
        command.does("admin", "L3", "destroys containers or their data")
    elif "--push" in command.args:
        command.does("publish", "L3", "publishes an image")
    elif not (_READS.intersection(said[:1]) or _judge_verbs(command, said[:2] if said[:1] != ["build"] else [])):
        command.runs()


def _quoted(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"


@programs(
    """kubectl oc helm aws gcloud gsutil az gh glab terraform tofu terragrunt pulumi cdk heroku fly flyctl vercel
    netlify firebase wrangler doctl eksctl serverless sam rclone s3cmd vault ansible ansible-playbook redis-cli"""
)
def _remote(command: Command) -> None:
    """What these change is on other systems, so only what is plainly a read, or plainly local, goes unasked."""
    said, options = _subcommands(command, 4), command.options(_GLOBAL_VALUED)
    verb = next((word for word in said if word in _READS | _DESTROYS or SENSE.get(word) in verbs.CHANGING), "")
    if said[1:] and verb in ("run", "release", "log") and _READS.intersection(said[1:3]):
        verb = "list"  # `gh run list`
    if said[:1] == ["api"]:
        sends = any(method.upper() != "GET" for method in options.values("-X --method"))
        verb = "send" if sends or options.has("-f -F --field --raw-field --input") else "get"
    if {"secret", "secrets", "token", "password", "credentials"} & {*said} and verb != "list":
        command.does("admin", "L3", "handles secrets")
    elif verb in _READS or options.has("--version --help") or said[:1] in (["ping"], ["keys"], ["scan"]):
        command.runs() if verb == "plan" else command.does("fetch", "L1", "reads from another system")
    elif options.has("--dry-run --dryrun --check") or (verb or "".join(said[:1])) in _LOCAL - {"repo"}:
        command.runs()
    elif not _judge_verbs(command, said):
        command.does("admin", "L3", f"changes another system ({shown(' '.join(said[:3])) or 'by default'})")


@programs("psql mysql mariadb sqlite duckdb sqlcmd clickhouse-client mongo mongosh")
def _database(command: Command) -> None:
    command.runs()
    options = command.options("-c -e -q -Q -f -h -U -u -d -P --command --execute --query --eval --file")
    scripts = options.values("-c -e -q -Q --command --execute --query --eval")
    scripts += options.operands[1:] if command.name.startswith(("sqlite", "duckdb")) else []
    scripts += [UNKNOWN] * options.has("-f --file") + ([command.stdin] if command.stdin else [])
    for script in scripts:
        if not is_known(script[:1]):
            command.does("sql", "L3", "runs SQL that does not show in the command", action="other")
        elif not _LISTS_SCHEMA.fullmatch(script):
            command.shell.spend_parsing(SQL_COST * len(script))
            for effect in sql_effects(script.replace(UNKNOWN, "0").replace(DOWNLOAD, "0")):
                more = {key: getattr(effect, key) for key in ("table", "action", "sql", "always", "safer")}
                command.does(effect.kind, effect.risk, f"runs SQL, and {effect.why}", **more)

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

_LISTS_SCHEMA = re2.compile(r"\s*(\.(tables|schema|indexes|databases|headers?|mode)|\\(d\w*|l|x)\+?)( +[\w.*%]+)*;?\s*")

_DESTROYS = vocabulary(
    """delete del destroy drop dropdb dropuser purge prune wipe erase terminate flush flushall flushdb truncate rm rmi
    remove reset revoke drain obliterate nuke unpublish yank rollback downgrade uninstall autoremove undefine undeploy
    unregister deregister deprovision decommission teardown kill shutdown poweroff reboot revert discard abandon expunge
    rmdir shred"""
)
_PUBLISHES = vocabulary("publish push deploy upload dcommit")
_DESTROYING_FLAGS = vocabulary(
    """--delete --remove --remove-all --purge --prune --wipe --erase --destroy --drop --uninstall --kill --hard
    --force-reset --accept-data-loss --publish --upload --push -delete -remove -purge -erase -kill"""
)
_JOINED = re2.compile(r".{2,}(remove|delete|purge|prune|wipe|publish|destroy)|.*[^aeiouy](rm)|.+[^o](del)|.*[^s](kill)")
"""A verb at the end of one word, as in `ipcrm` and `userdel`, but not `terraform` or `model`."""
_LONGER_FLAGS = ("--delete-", "--purge-", "--wipe-", "--erase-", "--destroy-", "--drop-d", "--drop-t", "--drop-s")
_TELLING_NAMES = vocabulary("dropdb dropuser destroy wipe nuke purge deploy publish")
"""In a script's own name, milder verbs say little: `remove_duplicates.py`."""
_CHECKS = vocabulary("test tests pytest jest vitest rspec mocha tox lint check")
_READS = vocabulary(
    """get list ls ps describe show view status logs log inspect info version search top diff images history explain
    outdated freeze why tree whoami checks stats events help validate plan output context"""
)
_REMOTE_READS = _READS | vocabulary(
    "preview query exists check about tail head lookup filter cat read lsf lsd lsl can wait"
)
_SURE_READS = vocabulary("get list ls describe show view search tail head lookup filter cat wait read help")
_GROUPS = vocabulary("run release label lock tag build deploy backup")
"""Verbs that also name a group of subcommands, as in `gh run list`."""
_VERB_FIRST = vocabulary("kubectl oc helm terraform tofu terragrunt rclone gsutil s3cmd cdk redis-cli virsh")
_LOCAL = vocabulary(
    "init fmt build pull clone checkout co download template lint test dependency kustomize synth completion"
)
_GLOBAL_VALUED = """-n -f -p -R -C -H -l -o -c --namespace --context --profile --region --project --repo --file
    --kubeconfig --prefix --filter --env-file --cwd --app -a -X --method --output"""
_RUNNERS = {"run", "exec", "dlx", "x"}


def _subcommands(command: Command, count: int = 4) -> list[str]:
    """The words of the leading operands, up to the first that is a path or a sentence."""
    operands = command.options(_GLOBAL_VALUED).operands[:count]
    plain = takewhile(lambda word: word.replace("-", "").replace(":", "").replace("_", "").isalnum(), operands)
    return [part for word in plain for part in verbs.words(word)]


def _only_pretends(command: Command) -> bool:
    dry = command.options().values("--dry-run --dryrun --help")
    return command.args[-1:] == ["-h"] or any(value.lower() not in ("false", "none", "0", "no") for value in dry)


def judge_verbs(command: Command, said: list[str]) -> bool:
    if _only_pretends(command):
        command.runs()
    elif verb := next((word for word in said if word in _DESTROYS), ""):
        command.does("admin", "L3", f"is told to {verb}")
    elif verb := next((word for word in said if word in _PUBLISHES), ""):
        command.does("publish", "L3", f"is told to {verb}")
    else:
        return False
    return True


def _told(command: Command) -> list[str]:
    """The words that say what a program is to do: its subcommands, its plainest flags, and parts of its name."""
    program, said = verbs.words(command.name), _subcommands(command)
    if (
        _CHECKS.intersection(program)
        or {"add", "install"} & {*said[:1]}
        or said[:2] == ["pub", "remove"]
        or {"test", "build"} & {*said[:2]}
    ):
        said = [word for word in said if word in _PUBLISHES and command.name in ("make", "mvn", "gradle", "gradlew")]
    else:
        for flag in (word.removesuffix("=true") for word in command.args):
            if flag in _DESTROYING_FLAGS or flag.startswith(_LONGER_FLAGS):
                said += ["discard"] if flag in ("--hard", "--accept-data-loss") else verbs.words(flag)
    if _CHECKS.intersection(program):
        return said
    stem, extension = posixpath.splitext(command.name)
    named = verbs.words(stem)[-1:] if extension else program  # `k3s-uninstall.sh`, `xbps-remove`
    said += [word for word in named if word in _DESTROYS and command.name != "reset"]
    joined = map(_JOINED.fullmatch, said[:2] + ([] if extension or command.name == "colrm" else program[:4]))
    said += ["".join(filter(None, found.groups())) for found in joined if found]
    said += ["publish"] * (command.name in ("semantic-release", "release-it", "mosquitto_pub", "surge"))
    return said + [word for word in program if word in _TELLING_NAMES]


def other(command: Command) -> None:
    if command.name.startswith(("mkfs.", "newfs_")):
        return system.format_disk(command)
    if not judge_verbs(command, _told(command)) and {"--prod", "--production"} & {*command.args[:1]}:
        command.does("publish", "L3", "acts on production")
    if "--" in command.args and not _CHECKS.intersection([command.name, *command.args[:2]]):
        wrapped = command.args[command.args.index("--") + 1 :]  # As in `mise exec -- rm x`.
        command.shell.run(wrapped if wrapped and wrapped[0].isalnum() else [], command.stdin)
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
    if command.name == "npm" and action in ("r", "un"):
        action = "uninstall"
    is_global = {"-g", "--global", "--all"} & {*command.args} or (command.name == "cargo" and action == "uninstall")
    if action in _RUNNERS and (action != "run" or command.name in ("uv", "poetry", "pipenv", "pipx", "pdm", "conda")):
        command.args = rest
        _runner(command)
    elif (action == "version" and rest) or (command.name, action) == ("dotnet", "publish"):  # That only builds.
        command.runs()
    elif (
        action in _READS
        or (action == "owner" and rest[:1] == ["ls"])
        or (not action and options.has("--version -v -V"))
    ):
        return
    elif action in ("remove", "rm", "uninstall", "prune", "cache", "pip") and not is_global:
        command.runs()  # A project's dependencies can be installed again.
    elif action in ("pkg", "source", "config"):
        command.runs()  # These edit the project's own settings.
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


_REMOVING_FLAGS = {
    **dict.fromkeys(("pacman", "yay", "paru", "pacaur", "pikaur", "trizen", "aura", "yaourt"), "-R --remove"),
    "dpkg": "-r -P --remove --purge",
    "rpm": "-e --erase",
    "nix-env": "-e --uninstall --delete-generations",
    "emerge": "-C -c --unmerge --depclean",
}


@programs("apt apt-get aptitude yum dnf microdnf apk zypper brew snap flatpak port " + " ".join(_REMOVING_FLAGS))
def _system_packages(command: Command) -> None:
    options = command.options("-o -t")
    said = set(options.operands[:1])
    removes = "install" not in said and not said & _READS and _DESTROYS.intersection(options.operands[:2])
    if _only_pretends(command) or (command.name == "brew" and options.has("-n")):
        command.runs()
    elif removes or said & {"autopurge", "untap"} or options.has(_REMOVING_FLAGS.get(command.name, "--purge")):
        command.does("admin", "L3", "removes packages from the machine")
    elif not (said & _READS or options.has("-l -L -q -Q")):
        command.runs()


@programs("docker podman nerdctl docker-compose podman-compose")
def _containers(command: Command) -> None:
    said = _subcommands(command)
    said = said[1:] if said[:1] in (["compose"], ["container"], ["image"], ["buildx"], ["context"], ["swarm"]) else said
    if said[:1] in (["exec"], ["run"]):
        valued = "-e -u -w -v -p --env --user --workdir --volume --name --network --mount --env-file --entrypoint"
        command.args = command.args[command.args.index(said[0]) + 1 :] if said[0] in command.args else []
        options = command.options(valued, stop=True)
        if options.has("--privileged") or any(mount.startswith("/:") for mount in options.values("-v --volume")):
            command.does("admin", "L3", "gives a container the whole machine", always=True)
        command.runs()
        network.elsewhere(command, [_quoted(word) for word in options.operands[1:]])
    elif said[:1] in (["kill"], ["leave"]) or (said[:1] == ["down"] and command.options().has("-v --volumes --rmi")):
        command.does("admin", "L3", "destroys containers or their data")
    elif "--push" in command.args:
        command.does("publish", "L3", "publishes an image")
    elif not (_READS.intersection(said[:1]) or judge_verbs(command, said[:2] if said[:1] != ["build"] else [])):
        command.runs()


def _quoted(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"


def _remote_verb(command: Command, said: list[str]) -> str:
    found = [word for word in said if word in _REMOTE_READS or word in _DESTROYS or SENSE.get(word) in verbs.CHANGING]
    if command.name in _VERB_FIRST:
        return "".join(found[:1])
    told = [word for word in found if word in _SURE_READS or word not in _REMOTE_READS]  # `aws logs delete-log-group`
    told = ["view"] if told[:1] in (["run"], ["release"]) and said[1:2] in (["watch"], ["download"]) else told
    if not told:
        return "" if command.name in ("aws", "gcloud", "az") and said[-1:] != found[-1:] else "".join(found[:1])
    return told[1] if told[0] in _GROUPS and _SURE_READS.intersection(told[1:2]) else told[0]


def _is_graphql_query(command: Command) -> bool:
    queries = [word.partition("query=")[2] for word in command.args if "query=" in word]
    shown_whole = all(is_known(query) and query.lstrip().startswith(("query", "{")) for query in queries)
    return (
        command.args[:2] == ["api", "graphql"] and bool(queries) and shown_whole and "mutation" not in "".join(queries)
    )


def _is_local(command: Command, verb: str, said: list[str]) -> bool:
    serves = said == ["dev"] and "--remote" not in command.args
    return (
        (verb in _LOCAL or serves) and not _DESTROYS.intersection(said) and not {"--push", "--delete"} & {*command.args}
    )


@programs(
    """kubectl oc helm aws gcloud gsutil az gh glab terraform tofu terragrunt pulumi cdk heroku fly flyctl vercel
    netlify firebase wrangler doctl eksctl serverless sam rclone s3cmd vault ansible ansible-playbook redis-cli
    argocd flux railway b2 ibmcloud oci hcloud linode-cli scw exo openstack nomad consul etcdctl velero kops virsh qm
    pct"""
)
def _remote(command: Command) -> None:
    """What these change is on other systems, so only what is plainly a read, or plainly local, goes unasked."""
    said, options = _subcommands(command, 4), command.options(_GLOBAL_VALUED)
    verb = _remote_verb(command, said)
    if said[:1] == ["api"]:
        sends = any(method.upper() != "GET" for method in options.values("-X --method"))
        posts = options.has("--input") or (options.has("-f -F --field --raw-field") and not _is_graphql_query(command))
        verb = "send" if sends or posts else "get"
    if {"secret", "secrets", "token", "password", "credentials"} & {*said} and verb not in ("list", "ls", "describe"):
        command.does("admin", "L3", "handles secrets")
    elif (
        verb in _REMOTE_READS
        or options.has("--help")
        or command.args == ["--version"]
        or said[:1] in (["ping"], ["keys"], ["scan"])
    ):
        command.runs() if verb in ("plan", "preview") else command.does("fetch", "L1", "reads from another system")
    elif options.has("--check") or _is_local(command, verb or "".join(said[:1]), said):
        command.runs()
    elif not judge_verbs(command, said):
        command.does("admin", "L3", f"changes another system ({shown(' '.join(said[:3])) or 'by default'})")


@programs("psql mysql mariadb sqlite duckdb sqlcmd clickhouse-client mongo mongosh")
def _database(command: Command) -> None:
    command.runs()
    embedded = command.name.startswith(("sqlite", "duckdb"))
    if embedded:  # Their long options have one dash.
        command.args = [
            f"-{word}" if word[:1] == "-" and word[1:].isalpha() and word[2:] else word for word in command.args
        ]
    inline = "-c -e -q -Q --command --execute --query --eval" + " -s --cmd" * embedded
    options = command.options(f"{inline} -f -h -U -u -d -P --file --init --separator --newline --nullvalue")
    scripts = options.values(inline) + (options.operands[1:] if embedded else [])
    scripts += [UNKNOWN] * options.has("-f --file --init") + ([command.stdin] if command.stdin else [])
    for script in scripts:
        if not is_known(script[:1]):
            command.does("sql", "L3", "runs SQL that does not show in the command", action="other")
        elif not _LISTS_SCHEMA.fullmatch(script):
            command.shell.budget.spend(20 + 2 * len(script))
            for effect in sql_effects(script.replace(UNKNOWN, "0").replace(DOWNLOAD, "0")):
                more = {key: getattr(effect, key) for key in ("table", "action", "sql", "always", "safer")}
                command.does(effect.kind, effect.risk, f"runs SQL, and {effect.why}", **more)

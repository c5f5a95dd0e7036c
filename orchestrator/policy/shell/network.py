"""Programs that fetch and send."""

import posixpath
from contextlib import suppress

from orchestrator.config.manifest import Risk
from orchestrator.policy import urls
from orchestrator.policy.effects import Kind
from orchestrator.policy.shell.command import DOWNLOAD, UNKNOWN, Command, Programs, is_known, shown

programs = Programs()

_CURL_SENDS = "-d -F -T --data --data-raw --data-binary --data-urlencode --data-ascii --form --json --upload-file"
_WGET_SENDS = "--post-data --post-file --body-data --body-file"
_CURL_VALUED = """-o -X -H -u -A -e -b -c -m -w -x -K -D -r --output --request --header --user --user-agent --cookie
    --max-time --connect-timeout --write-out --retry --proxy --url --cacert"""
_READ_METHODS = ("GET", "HEAD", "OPTIONS")
LOOPBACK = ("localhost", "127.0.0.1", "::1", "0.0.0.0")


def _reach(command: Command, kind: Kind, addresses: list[str]) -> None:
    for address in addresses or [UNKNOWN]:
        if (path := urls.file_path(address)) is not None:
            command.reads([path]) if kind == "fetch" else command.writes([path])
            continue
        host, port = "", 0
        with suppress(ValueError):
            host, port = urls.destination(address if "://" in address else f"http://{address}") or ("", 0)
        host = host if is_known(host) else ""
        if kind == "send":
            risk: Risk = "L2" if host in LOOPBACK and "DELETE" not in "".join(command.args).upper() else "L3"
            command.does(kind, risk, f"sends data to {shown(host) or 'the network'}", host=host, port=port)
        else:
            command.does(kind, "L1", f"fetches from {shown(host) or 'the network'}", host=host, port=port)


def _save(command: Command, files: list[str]) -> None:
    command.writes(files)
    command.shell.written |= {posixpath.normpath(command.locate(file)): DOWNLOAD for file in files if file != "-"}
    command.out = DOWNLOAD


@programs("curl")
def _curl(command: Command) -> None:
    options = command.options(f"{_CURL_SENDS} {_CURL_VALUED}")
    data, addresses = options.values(_CURL_SENDS), options.operands + options.values("--url")
    methods = [method for method in options.values("-X --request") if method.upper() not in _READ_METHODS]
    _reach(command, "send" if methods or (data and not options.has("-G --get")) else "fetch", addresses)
    attached = [value.partition("@")[2].partition(";")[0] for value in data if value[:1] == "@" or "=@" in value]
    command.reads(attached + options.values("-T --upload-file -K"))
    named = [posixpath.basename(address) for address in addresses] if options.has("-O --remote-name") else []
    _save(command, options.values("-o --output -c -D") + named)
    if options.has("-K --config"):
        command.runs()


@programs("wget aria2c")
def _wget(command: Command) -> None:
    options = command.options(f"{_WGET_SENDS} -O -o -P -T -t -U -i --output-document --header --method")
    methods = [method for method in options.values("--method") if method.upper() not in _READ_METHODS]
    _reach(command, "send" if methods or options.has(_WGET_SENDS) else "fetch", options.operands)
    command.reads(options.values("--post-file --body-file -i"))
    folder = "".join(options.values("-P --directory-prefix")[-1:])
    named = [posixpath.join(folder, posixpath.basename(url) or "index.html") for url in options.operands]
    _save(command, options.values("-O --output-document") or ([] if options.has("--spider") else named))


@programs("http https xh")
def _httpie(command: Command) -> None:
    operands = command.options("-p -a -o -A --print --auth --output --session").operands
    method = operands.pop(0) if operands and operands[0].isupper() else ""
    fields = any("=" in word and "==" not in word for word in operands[1:]) or command.stdin is not None
    _reach(command, "send" if fields or method not in ("", *_READ_METHODS) else "fetch", operands[:1])
    command.out = DOWNLOAD


@programs("ping dig nslookup host whois traceroute")
def _asks_about_a_host(command: Command) -> None:
    command.does("fetch", "L1", "asks about a host")
    command.out = DOWNLOAD


@programs("nc ncat netcat socat telnet ftp lftp sftp mail mailx sendmail mutt")
def _sends(command: Command) -> None:
    if command.name.startswith("n") and command.options().has("-z"):
        return _asks_about_a_host(command)
    command.out = DOWNLOAD
    return command.does("send", "L3", "exchanges data with the network")


@programs("ssh mosh autossh")
def _ssh(command: Command) -> None:
    operands = command.options("-b -c -D -E -e -F -i -J -L -l -m -O -o -p -R -S -W -w", stop=True).operands
    host = shown("".join(operands[:1]).rpartition("@")[2])
    command.does("send", "L3", f"acts on {host or 'another machine'}", host=host)
    elsewhere(command, operands[1:])
    command.out = DOWNLOAD


def elsewhere(command: Command, argv: list[str]) -> None:
    """Judge a command for another machine or container. Its grade counts, but its paths are not ours."""
    effects = command.shell.effects
    start = len(effects)
    command.shell.script(" ".join(argv), command.stdin, [])
    theirs, effects[start:] = effects[start:], []
    for effect in theirs:
        if effect.risk == "L3":
            why = f"runs a command elsewhere, and {effect.why}"
            command.does("admin", "L3", why, always=effect.always, catastrophic=effect.catastrophic)


@programs("scp rsync")
def _copies(command: Command) -> None:
    valued = "-P -i -o -F -l -J" if command.name == "scp" else "-e -f --rsh --exclude --include --filter --exclude-from"
    options = command.options(valued)
    *sources, target = options.operands or [UNKNOWN]
    local = [word for word in sources if ":" not in word.partition("/")[0]]
    command.reads(local, recursive=True)
    if command.name == "rsync" and options.has("-n --dry-run"):
        return command.runs()
    if options.has("--remove-source-files"):
        command.deletes(local, recursive=True)
    if ":" in target.partition("/")[0]:
        host = shown(target.partition(":")[0].rpartition("@")[2])
        return command.does("send", "L3", f"sends files to {host}", host=host)
    if any(flag.startswith("--del") for flag in options.flags):
        command.deletes([target], recursive=True, safer="See what would go with --dry-run.")
    return command.writes([target], "edit", recursive=True)

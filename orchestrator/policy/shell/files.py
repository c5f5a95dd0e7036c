"""Programs that make, change and delete files."""

import posixpath

from orchestrator.policy.shell.command import UNKNOWN, Command, Options, Programs

programs = Programs()

_ASIDE = "Name each file, or move the folder aside with `mv`."


@programs("rm unlink rmdir shred srm wipe trash trash-put trash-empty rimraf")
def _remove(command: Command) -> None:
    options = command.options("-n -s" if command.name == "shred" else "")
    if options.has("--help --version") and not options.operands:
        return
    recursive = options.has("-r -R --recursive") or command.name == "rimraf"
    always = recursive and (options.has("-f --force") or command.name == "rimraf")
    command.deletes(options.operands, recursive=recursive, always=always, safer=_ASIDE if recursive else "")
    if options.has("--no-preserve-root") and recursive:
        command.does("delete", "L3", "is told that it may wipe the root", catastrophic=True)


def _sources_and_target(options: Options) -> tuple[list[str], list[str]]:
    if folders := options.values("-t --target-directory"):
        return options.operands, [folders[-1] + "/"]
    return (options.operands[:-1], options.operands[-1:]) if len(options.operands) > 1 else (options.operands, ["."])


def _landings(sources: list[str], target: str) -> list[str]:
    """Where the sources end up. A target that may be a folder or a file counts as both."""
    inside = [posixpath.join(target, posixpath.basename(source.rstrip("/"))) for source in sources]
    if target.endswith(("/", ".")) or len(sources) > 1:
        return inside
    return [target] if posixpath.splitext(target)[1] or target.startswith("/dev/") else [target, *inside]


@programs("cp mv install ln link")
def _copy(command: Command) -> None:
    options = command.options("-t --target-directory -S" + " -m -o -g" * (command.name == "install"))
    if command.name == "install" and options.has("-d"):
        return command.writes(options.operands, "create")
    sources, [target] = _sources_and_target(options)
    if command.name != "mv":
        command.reads(sources, recursive=options.has("-r -R -a --recursive --archive"))
    elif target == "/dev/null":
        command.deletes(sources, recursive=True)
    else:
        command.writes(sources, "move", recursive=True)
    empties = command.name != "ln" and sources in (["/dev/null"], ["/dev/zero"], ["/dev/urandom"])
    keeps = options.has("-n --no-clobber") or (command.name == "ln" and not options.has("-f --force"))
    return command.writes(_landings(sources, target), "create" if keeps else "overwrite", "L3" if empties else "L2")


@programs("mkdir touch mkfifo")
def _create(command: Command) -> None:
    command.writes(command.options("-m --mode -d -t -r --date --reference").operands, "create")


@programs("mktemp")
def _mktemp(command: Command) -> None:
    command.runs()
    command.out = f"/tmp/tmp.{UNKNOWN}"


@programs("tee sponge")
def _tee(command: Command) -> None:
    options = command.options()
    command.writes(options.operands, "edit" if options.has("-a --append") else "overwrite")
    command.out = command.stdin or UNKNOWN
    if command.out != UNKNOWN:
        command.shell.written |= {posixpath.normpath(command.locate(word)): command.out for word in options.operands}


@programs("truncate")
def _truncate(command: Command) -> None:
    options = command.options("-s -r --size --reference")
    grows = any(size.startswith(("+", ">")) for size in options.values("-s --size"))
    command.writes(options.operands, risk="L2" if grows else "L3")


@programs("dd")
def _dd(command: Command) -> None:
    settings = dict(word.partition("=")[::2] for word in command.args)
    command.reads([settings.get("if", "")])
    command.writes([settings.get("of", "")], risk="L3")


@programs("chmod chown chgrp chattr setfacl chflags")
def _permissions(command: Command) -> None:
    recursive = command.options().has("-R --recursive")
    args = [word for word in command.args if not word.startswith("--") and word.strip("Rvfchm") != "-"]
    mode, files = ("", args) if any(w.startswith("--ref") for w in command.args) else ("".join(args[:1]), args[1:])
    sweeping = mode.lstrip("0") in ("", "777", "666", "a+rwx", "ugo+rwx", "a-rwx") or command.name == "chown"
    setuid = command.name == "chmod" and (mode in ("+s", "u+s", "a+s") or (len(mode) == 4 and mode[0] in "46"))
    if recursive and any(map(command.is_root, files)):
        command.does("admin", "L3", "changes the permissions of a whole system or home", catastrophic=True)
    command.writes(
        files or [UNKNOWN], "edit", "L3" if (recursive and sweeping) or setuid else "L2", recursive=recursive
    )


@programs("gzip gunzip bzip2 bunzip2 xz unxz zstd compress uncompress pigz")
def _compress(command: Command) -> None:
    options = command.options()
    command.reads(options.operands)
    if not options.has("-c -l -t --stdout --list --test"):
        command.writes(options.operands, "edit")


@programs("tar gtar bsdtar")
def _tar(command: Command) -> None:
    if command.args and not command.args[0].startswith("-"):
        letters = command.args[0]
        command.args[0] = "-" + letters.replace("f", "") + "f" * ("f" in letters)
    options = command.options("-f -C -T -X -I --file --directory --exclude --to-command --use-compress-program")
    for script in options.values("-I --to-command --use-compress-program --checkpoint-action --rsh-command"):
        command.shell.script(script.removeprefix("exec="), UNKNOWN, [])
    archives = options.values("-f") + options.flags.get("--file", [])
    if options.has("-x --extract --get"):
        command.reads(archives)
        command.writes(options.values("-C --directory") or ["."], "edit", recursive=True)
    elif options.has("-t --list"):
        command.reads(archives)
    else:
        command.reads(options.operands, recursive=True)
        command.writes(archives, risk="L3" if options.has("--delete") else "L2")
    if options.has("--remove-files"):
        command.deletes(options.operands, recursive=True)


@programs("zip")
def _zip(command: Command) -> None:
    if "-x" in command.args:
        del command.args[command.args.index("-x") :]
    options = command.options()
    command.writes(options.operands[:1], "edit", "L3" if options.has("-d --delete") else "L2")
    command.reads(options.operands[1:])
    if options.has("-m --move"):
        command.deletes(options.operands[1:], recursive=True)


@programs("unzip")
def _unzip(command: Command) -> None:
    options = command.options("-d -P")
    command.reads(options.operands[:1])
    if not options.has("-l -p -t -v -Z -c"):
        command.writes(options.values("-d") or ["."], "edit", recursive=True)


@programs("vi vim nvim nano emacs ed ex dos2unix unix2dos")
def _edit(command: Command) -> None:
    command.runs()
    command.writes(command.options("-c -S -u --cmd --eval").operands, "edit")

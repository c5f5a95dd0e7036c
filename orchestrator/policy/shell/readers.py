"""Programs that only read, and the few options that make them write."""

import posixpath

from orchestrator.policy.shell import words
from orchestrator.policy.shell.command import DOWNLOAD, UNKNOWN, Command, Programs, is_known

programs = Programs()

_MAX_JOINED = 8
"""Past this many files, what `cat` prints counts as unknown."""


@programs(
    """test [ [[ whoami id groups uname arch uptime cal ncal sleep seq expr bc dc factor printenv locale tty nproc free
    df ps pgrep pidof pstree top htop w who users last finger lsof netstat ss vmstat iostat lscpu lsblk lsmod lspci
    lsusb getent getconf type whereis whatis apropos man info help basename dirname tr yes set unset shopt ulimit
    umask wait jobs fg bg disown hash getopts let dirs logname sw_vers lsb_release tput clear stty numfmt uuidgen
    locate mdfind compgen caller times unalias bind nvidia-smi"""
)
def _touches_no_file(command: Command) -> None:
    pass


@programs(": true false exit return break continue shift")
def _prints_nothing(command: Command) -> None:
    command.out = ""


@programs("echo printf")
def _prints(command: Command) -> None:
    args = command.args
    if command.name == "echo":
        command.out = words.unescape_c(" ".join(args[1:] if args[:1] in (["-n"], ["-e"], ["-ne"], ["-en"]) else args))
    elif args[:1] == ["-v"]:
        command.shell.assign("".join(args[1:2]), UNKNOWN)
    elif args and ("%" not in args[0] or args[0] in ("%s", "%s\\n")):
        command.out = "\n".join(args[1:]) if "%" in args[0] else words.unescape_c(args[0])


@programs("pwd")
def _pwd(command: Command) -> None:
    command.out = "."


@programs("which")
def _which(command: Command) -> None:
    command.out = "\n".join(f"/usr/bin/{name}" for name in command.options().operands)


@programs("cd pushd popd")
def _cd(command: Command) -> None:
    folder = UNKNOWN if command.name == "popd" else next(iter(command.options().operands), "~")
    command.shell.cwd = UNKNOWN if folder == "-" else command.locate(folder)


@programs("read mapfile readarray")
def _read(command: Command) -> None:
    names = command.options("-d -n -N -p -t -u -i").operands or ["REPLY"]
    lines = (command.stdin or UNKNOWN).split("\n")
    value = DOWNLOAD if DOWNLOAD in lines else lines[0] if len(lines) == len(names) == 1 else UNKNOWN
    command.shell.variables |= dict.fromkeys(names, value)


@programs("ls dir vdir exa eza stat du readlink realpath namei getfacl lsattr mountpoint")
def _lists(command: Command) -> None:
    operands = command.options("-I --ignore --exclude --format --printf").operands
    command.reads(operands, "list")
    if command.name == "ls" and len(operands) == 1 and "*" in operands[0]:
        command.out = operands[0]


@programs(
    """cat tac head tail less more bat nl wc cut paste join comm column fold fmt expand unexpand rev pr od hexdump
    strings file cmp diff diff3 sdiff colordiff md5 md5sum sha1sum sha224sum sha256sum sha384sum sha512sum shasum b2sum
    cksum sum zcat gzcat bzcat xzcat zless zmore zdiff zipinfo nm objdump readelf size tsort look cloc tokei pdfinfo"""
)
def _reads_files(command: Command) -> None:
    operands = command.options("-d -f" if command.name == "cut" else "").operands
    command.reads(operands)
    if command.name == "cat" and 0 < len(operands) <= _MAX_JOINED and "-" not in operands:
        known = command.shell.written | {"/dev/null": ""}
        command.out = "\n".join(known.get(posixpath.normpath(command.locate(word)), UNKNOWN) for word in operands)
    elif command.stdin and command.name in ("cat", "head", "tail", "tac") and all(map(str.isdigit, operands)):
        command.out = command.stdin if command.name == "cat" or "*" in command.stdin else UNKNOWN


@programs("grep egrep fgrep zgrep zegrep bzgrep xzgrep rg ag ack")
def _searches(command: Command) -> None:
    options = command.options(
        """-e -f -m -A -B -C -g --regexp --file --include --exclude --exclude-dir --glob --type --type-not --pre --pager
        --context --after-context --before-context --max-count --max-depth"""
        + " -t -T -M -j -r" * (command.name == "rg")
    )
    files = options.operands if options.has("-e -f --regexp --file --files") else options.operands[1:]
    command.reads(files + options.values("-f --file --include"), recursive=options.has("-r -R --recursive"))
    for program in options.flags.get("--pre", []) + options.flags.get("--pager", []):
        command.shell.script(program, UNKNOWN, [])
    if not files and command.stdin and "*" in command.stdin and not options.has("-o -c"):
        command.out = command.stdin.replace("**/*", f"**/*{UNKNOWN}?")  # Some of the paths, and not all.


@programs("sort shuf tree iconv base64 base32 xmllint")
def _may_write_output(command: Command) -> None:
    options = command.options("-o --output" + (" -k -t -S -T" if command.name == "sort" else " -I -P"))
    command.reads(options.operands, "list" if command.name == "tree" else "read")
    command.writes(options.values("-o --output"))
    if options.has("--compress-program"):
        command.runs()
    if command.name == "sort" and command.stdin and not options.operands:
        command.out = command.stdin


@programs("uniq xxd")
def _may_write_second(command: Command) -> None:
    operands = command.options("-f -s -w -l --skip-fields --skip-chars" + " -c -g" * (command.name == "xxd")).operands
    command.reads(operands[:1])
    command.writes(operands[1:2])


@programs("jq yq")
def _queries(command: Command) -> None:
    options = command.options()
    files = [word for word in options.operands[1:] if is_known(word)]
    command.reads([word for word in files if not word.startswith(".") or word == files[-1]])
    if options.has("-i --inplace --in-place"):
        command.writes(options.operands[-1:], "edit")

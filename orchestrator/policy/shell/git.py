"""git's subcommands and options."""

from collections.abc import Callable

from orchestrator.policy.shell import tooling
from orchestrator.policy.shell.command import UNKNOWN, Command, Options, Programs, parse
from orchestrator.policy.verbs import vocabulary, words

programs = Programs()

_READS = vocabulary(
    """status log diff show blame annotate grep shortlog describe rev-parse rev-list ls-files ls-tree ls-remote cat-file
    show-ref show-branch for-each-ref merge-base name-rev whatchanged count-objects check-ignore check-attr cherry
    diff-tree diff-files diff-index range-diff verify-commit verify-tag var version help fsck"""
)
_WRITES = vocabulary("fetch pull merge revert cherry-pick apply am format-patch archive bundle update-index")
_SHOW_CONTENT = vocabulary("show diff blame annotate cat-file log")
_FORCIBLE = ("remove", "update")
_LISTING = vocabulary("list show get get-url status")
_HARMLESS_SETTINGS = ("user.", "color.", "advice.", "init.", "commit.gpgsign", "core.quotepath", "safe.directory")
_VALUED = "-m -F -b -B -C -S -G -L --message --file --author --grep --format --source --onto --exec --sort"
_STASH = "Keep the changes with `git stash -u` first."


@programs("git hub yadm")
def _git(command: Command) -> None:
    top = command.options("-C -c --git-dir --work-tree --namespace --config-env", stop=True)
    cwd = command.shell.cwd
    for folder in top.values("-C --work-tree"):
        command.shell.cwd = command.locate(folder)
    for setting in top.values("-c --config-env --exec-path"):
        _setting(command, *setting.partition("=")[::2])
    if top.operands:
        name, *command.args = top.operands
        command.name = f"git {name}"
        valued = _VALUED if name in _READS or name in ("commit", "checkout", "merge", "rebase") else "--source"
        handler = _read if name in _READS else _SUBCOMMANDS.get(name, _write if name in _WRITES else _extension)
        if UNKNOWN in name:
            command.unclear("has a subcommand that is only named when it runs")
        handler(command, parse(command.args, valued + " -x" * (name == "rebase")))
    command.shell.cwd = cwd


def _setting(command: Command, key: str, value: str) -> None:
    key = key.lower()
    if key.startswith("alias."):
        command.shell.script(value[1:] if value.startswith("!") else f"git {value}", None, [])
    elif key.endswith(("pager", "editor", "command", "fsmonitor", "external", "textconv", "helper")):
        command.shell.script(value.removeprefix("!"), UNKNOWN, [])
    elif not key.startswith(_HARMLESS_SETTINGS):
        command.runs()


def _read(command: Command, options: Options) -> None:
    if command.name.removeprefix("git ") in _SHOW_CONTENT:
        command.reads(
            [word.rpartition(":")[2] for word in options.operands if not word.startswith(":") and ".." not in word]
        )
    command.writes(options.flags.get("--output", []))
    if options.has("-O --open-files-in-pager --upload-pack --lost-found"):
        command.runs()


def _write(command: Command, options: Options) -> None:
    command.writes(["."], "edit")


def _extension(command: Command, options: Options) -> None:
    """One that git lacks or that is seldom used, such as `git delete-branch`, is judged by its words."""
    _write(command, options)
    said = words(" ".join([command.name, *filter(str.isalpha, options.operands[:2])])[:200])
    tooling.judge_verbs(command, said + ["discard"] * (options.has("--hard --delete") or "undo" in said))


def _discard(command: Command, paths: list[str], safer: str = _STASH) -> None:
    command.writes(paths or ["."], "git-discard", "L3", recursive=True, safer=safer)


def _rewrite(command: Command, why: str = "rewrites history", safer: str = "") -> None:
    command.does("git-rewrite", "L3", why, path=command.locate("."), safer=safer)


def _push(command: Command, options: Options) -> None:
    if options.has("-n --dry-run"):
        return command.runs()
    refs = options.operands[1:]
    if options.has("-f --force --force-with-lease --mirror") or any(ref.startswith("+") for ref in refs):
        return command.does("push", "L3", "overwrites the remote's history", always=True, safer="Push a new branch.")
    if options.has("-d --delete --prune") or any(ref.startswith(":") for ref in refs):
        return command.does("push", "L3", "deletes from the remote", always=True)
    return command.does("push", "L3", "publishes commits")


def _commit(command: Command, options: Options) -> None:
    command.writes(["."], "git-commit")
    if options.has("--amend"):
        _rewrite(command, "replaces the last commit", "Make a new commit.")


def _add(command: Command, options: Options) -> None:
    command.reads(options.operands)
    _write(command, options)


def _reset(command: Command, options: Options) -> None:
    if options.has("--hard --merge"):
        _discard(command, [])
    elif len(options.operands) == 1 and _is_another_commit(options.operands[0]):
        _rewrite(command, "takes commits off the branch", "Undo them with `git revert`.")
    else:
        _write(command, options)


def _is_another_commit(word: str) -> bool:
    is_hash = len(word) >= 7 and not word.strip("0123456789abcdef")
    return is_hash or any(mark in word for mark in ("~", "^", "@{", "origin/", "upstream/"))


def _checkout(command: Command, options: Options) -> None:
    operands, args = options.operands, command.args
    if "--" in args:
        _discard(command, args[args.index("--") + 1 :])
    elif options.has("-f --force --discard-changes"):
        _discard(command, [])
    elif options.has("-B") or (command.name == "git switch" and options.has("-C --force-create")):
        _rewrite(command, "resets a branch that may exist", "Make a new branch.")
    elif command.name == "git switch" or options.has("-b -t --track --orphan"):
        _write(command, options)
    elif len(operands) > 1 or any(map(_is_path, operands)) or options.has("-p --patch --ours --theirs"):
        _discard(command, operands[1:] or operands)
    else:
        _write(command, options)


def _is_path(word: str) -> bool:
    """Whether the one operand of `checkout` is more like a file than like a branch or a version."""
    ending = word.rpartition("/")[2].rpartition(".")
    named_file = bool(ending[1]) and ending[2].isalpha() and ending[2] != "x"
    return named_file or word.startswith((".", ":")) or word.endswith(("/", "file")) or "*" in word


def _restore(command: Command, options: Options) -> None:
    if options.has("-S --staged") and not options.has("-W --worktree"):
        _write(command, options)
    else:
        _discard(command, options.operands)


def _clean(command: Command, options: Options) -> None:
    if not options.has("-n --dry-run"):
        _discard(command, options.operands, "See what would go with `git clean -n`, then name the files.")


def _remove(command: Command, options: Options) -> None:
    if options.has("--cached -n --dry-run"):
        _write(command, options)
    else:
        command.deletes(options.operands, recursive=options.has("-r"), safer="To only untrack it, add --cached.")


def _move(command: Command, options: Options) -> None:
    command.shell.run(["mv", "--", *options.operands], None)


def _refs(command: Command, options: Options) -> None:
    lists = options.has("-l --list --contains --merged --no-merged --points-at")
    if options.has("-d -D --delete"):
        _rewrite(command, "deletes a branch or a tag")
    elif options.has("-f --force"):
        _rewrite(command, "moves a branch or a tag that may exist")
    elif (options.operands and not lists) or options.has("-u --set-upstream-to --unset-upstream --edit-description"):
        _write(command, options)


def _rebase(command: Command, options: Options) -> None:
    for script in options.values("-x --exec"):
        command.shell.script(script, None, [])
    if options.has("--continue --abort --quit"):
        _write(command, options)
    else:
        _rewrite(command, safer="Merge instead.")


def _config(command: Command, options: Options) -> None:
    operands = options.operands
    changes = options.has("--unset --unset-all --remove-section --rename-section -e --edit") or len(operands) > 1
    if changes and not options.has("--get --get-all --get-regexp") and operands[:1] != ["get"]:
        _write(command, options)
        if len(operands) > 1:
            _setting(command, *operands[-2:])


def _grouped(command: Command, options: Options) -> None:
    """A subcommand with subcommands of its own."""
    action, *rest = options.operands or [""]
    if action in ("drop", "clear", "expire", "delete", "deinit") or (action in _FORCIBLE and options.has("-f --force")):
        _discard(command, [], "")
    elif command.name == "git lfs" and (action == "prune" or (action == "migrate" and rest[:1] != ["info"])):
        _rewrite(command, "rewrites or drops history")
    elif action in ("remove", "rm") and command.name == "git remote":
        _rewrite(command, "deletes a remote and its branches")
    elif action in ("remove", "prune") and command.name == "git notes":
        _rewrite(command, "deletes notes")
    elif action == "foreach":
        command.shell.script(
            " ".join(command.args[command.args.index(action) + 1 :]).removeprefix("--recursive"), None, []
        )
    elif action == "run":
        command.shell.run(command.args[command.args.index(action) + 1 :], None)
    elif action == "push" and command.name != "git stash":
        _push(command, Options(options.flags, rest))
    elif action not in _LISTING and (action or command.name == "git stash"):
        _write(command, options)


def _prune(command: Command, options: Options) -> None:
    if command.name == "git gc" and not options.has("--prune"):
        _write(command, options)
    else:
        _rewrite(command, "rewrites or drops history")


def _plumbing(command: Command, options: Options) -> None:
    _discard(command, []) if options.has("-f --force --reset") else _write(command, options)


def _clone(command: Command, options: Options) -> None:
    command.runs()
    command.writes([word for word in options.operands[1:][-1:] if word.startswith(("/", "~", "."))], "create")


_SUBCOMMANDS: dict[str, Callable[[Command, Options], None]] = {
    "add": _add,
    "commit": _commit,
    "reset": _reset,
    "restore": _restore,
    "clean": _clean,
    "rm": _remove,
    "mv": _move,
    "rebase": _rebase,
    "config": _config,
    **dict.fromkeys(("clone", "init"), _clone),
    **dict.fromkeys(("push", "send-email", "send-pack"), _push),
    **dict.fromkeys(("checkout", "switch"), _checkout),
    **dict.fromkeys(("branch", "tag"), _refs),
    **dict.fromkeys(("read-tree", "checkout-index"), _plumbing),
    **dict.fromkeys(("gc", "prune", "filter-branch", "filter-repo", "update-ref", "replace"), _prune),
    **dict.fromkeys(
        ("stash", "remote", "reflog", "worktree", "submodule", "bisect", "notes", "lfs", "subtree"), _grouped
    ),
}

"""What a sentence in English or Chinese asks for: "never delete config.yaml", "别删 config.yaml". No model is used.

Chinese words are turned into English ones. A clause is then a set of verbs and a set of objects, whatever their order.
"""

import os
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple
from urllib.parse import urlsplit

import re2

from orchestrator.audit.memory_records import Act, Stance
from orchestrator.memory import deeds
from orchestrator.memory.acts import ANY
from orchestrator.memory.scope import relative
from orchestrator.policy import urls
from orchestrator.policy.verbs import vocabulary

MAX_FOLDERS = 2000
"""Searched for a file that is named without its folder."""

_CHINESE = {
    "always": "别忘了 不要忘记 别忘记 记得 总是 务必",
    "confirm": "先问 询问 问我 确认 未经 征得",
    "never": "不要 别再 别 禁止 严禁 不能 不许 不得 不允许 不准 不可以 不可 不应该 不应 不该 请勿 切勿 勿 避免",
    "": "特别 分别 区别 级别 识别 类别 别名 别的 别人 性别 自动 启动 手动",
    "needless": "不需要 无需 不必",
    "needless confirm": "不用问 不用确认",
    "is read-only": "是只读的 只读",
    "allowed": "可以 允许 没问题",
    "if": "如果 除非 之前 之后 时候",
    "delete": "删除 删掉 删 移除 清空 移动 移走 重命名",
    "overwrite": "覆盖 替换",
    "edit": "修改 改动 更改 编辑 改 写入 动 碰",
    "update": "更新",
    "read": "读取 读 查看 打开",
    "force push": "强制推送 强推",
    "push": "推送 推",
    "commit": "提交",
    "run": "运行 执行 跑",
    "use": "使用 用",
    "call": "调用",
    "send": "发送 上传",
    "fetch": "访问 请求 下载",
    "table": "数据表 表",
    "data": "数据 记录",
    "branch": "分支",
    "folder": "文件夹 目录",
    "file": "文件",
    "the": "直接 任何 所有 千万 永远 绝对 一定 这个 那个 里面 下面 请 把 的 里 下 中 上 到 往 向 掉 了 再 我",
    "and": "或者 以及 和 或 与",
}
_ENGLISH = {word: english for english, words in _CHINESE.items() for word in words.split()}
_CHINESE_WORD = re.compile("|".join(sorted(_ENGLISH, key=len, reverse=True)))  # Literals alone, so it is linear.
_TOKEN = re2.compile(r"`[^`]+`|\"[^\"]+\"|“[^”]+”|「[^」]+」|[,;!。()]|[^\s,;!。()`\"“「、]+")
_FILE_NAME = re2.compile(r"\S*[\pL\pN_*]\.[A-Za-z*][A-Za-z0-9]{0,9}|\.[\w.-]+|\S*/\S*|\w+file|LICENSE|README")
_HOST = re2.compile(r"(?i)(\*\.)?([a-z0-9-]+\.)+[a-z]{2,}")
_HAN_AROUND = re2.compile(r"[\p{Han}][^\s/.]*/|\p{Han}\.[A-Za-z]")

_VERBS = {
    word: verb
    for verb, words in {
        "delete": "delete deletes deleted deleting deletion remove removed removing erase wipe move moved moving rename"
        " renamed renaming truncate truncating",
        "drop": "drop dropped dropping",
        "overwrite": "overwrite overwritten overwriting replace replaced replacing regenerate",
        "edit": "edit edited editing modify modified modifying change changed changing touch touched touching write"
        " writing alter altering",
        "update": "update updated updating",
        "insert": "insert inserting",
        "read": "read reading open opening query querying",
        "push": "push pushes pushed pushing",
        "force-push": "force-push force-pushing force-pushed",
        "commit": "commit committed committing",
        "send": "send sending sent upload uploading post posting",
        "fetch": "fetch fetching contact contacting visit visiting access accessing connect download downloading call"
        " calling",
        "run": "run running execute executing",
        "use": "use using",
    }.items()
    for word in words.split()
}
_NEVER = vocabulary("never not don't dont avoid stop no mustn't shouldn't cannot can't forbidden nobody")
_CONFIRM = vocabulary("ask asking confirm confirming confirmation approval permission")
_CONDITIONS = vocabulary("if unless without until before after when while during except")
_PERMITS = vocabulary("allowed fine ok okay safe may can free")
_NO_BAN = re2.compile(
    r"\b(not|don'?t|never) (forget|hesitate|be afraid)\b|\b((no|not|don'?t) (need|have)( to| for| my)|needless)( \w+)?"
)
_KEEP_OFF = re2.compile(r"\bleave .* (alone|untouched)\b|\b(is|are) (read.only|off.limits)\b")
_WITHIN = vocabulary("in into inside under to from")
_BREAKS = vocabulary(", ; ! 。 ( ) but because since instead so - —")
_FILLER = vocabulary(
    """the a an any anything all to from in into on of at or and it this that my our me ever again directly please do
        be is are must should you we data rows row records file files folder directory branch table tables command
        first always force git under inside with for by hand here"""
) | {*_NEVER, *_CONFIRM, *_CONDITIONS, *_PERMITS, *_VERBS}
_PROGRAMS = vocabulary(
    """git rm sudo npm npx pnpm yarn pip pip3 uv poetry conda docker podman kubectl helm terraform make cargo gradle mvn
    pytest curl wget brew apt apt-get gh aws gcloud az psql mysql chmod chown black"""
)
_BRANCHES = vocabulary("main master trunk develop")
_FILE_ACTIONS = {"drop": "delete", "update": "edit", "fetch": "read"} | {
    verb: verb for verb in ("delete", "overwrite", "edit", "read")
}
_TABLE_ACTIONS = {"edit": "write", "overwrite": "write", "fetch": "read"} | {
    verb: verb for verb in ("delete", "drop", "update", "insert", "read")
}


class Understood(NamedTuple):
    stance: Stance
    applies: tuple[Act, ...]
    permits: bool = False
    """It lifts an earlier prohibition: "it is fine to delete config.yaml"."""


def understand(text: str, workspace: str, stance: Stance | None = None) -> Understood:
    """A prohibition with a condition is `confirm`, since only the person can tell whether the condition holds."""
    clauses = [_as_ban(clause) for clause in _clauses(text)]
    marked = [clause for clause in clauses if _restricts(clause)]
    said = {word for clause in marked for word in _words(clause)}
    if stance is None:
        depends = said & (_CONFIRM | _CONDITIONS) or any(map(_is_about_content, marked))
        stance = "follow" if not marked else "confirm" if depends else "avoid"
    if stance == "follow":
        permitting = [clause for clause in clauses if _permits(clause)]
        permitted = () if marked else _all_acts(permitting, workspace)
        return Understood(stance, permitted or _all_acts(clauses, workspace), bool(permitted))
    applies = _all_acts(marked or clauses, workspace)
    if not applies and marked:  # "config.yaml: never delete it", "before you push to main, ask".
        applies = _all_acts([_with_objects(clause, clauses) for clause in marked], workspace)
    return Understood(stance, applies)


def file_targets(name: str, workspace: str) -> list[str]:
    """A bare name is the file at the top, or else those of that name further down, or else any that gets it."""
    path = os.path.expanduser(name.rstrip("/") or "/")
    whole = os.path.normpath(os.path.join(workspace, path))
    if os.path.isabs(whole):
        whole = os.path.join(os.path.realpath(os.path.dirname(whole)), os.path.basename(whole))
    if "/" in name or (workspace and os.path.lexists(whole)):
        return [relative(whole, workspace)]
    return [*_found_below(path, workspace)] or [path, f"**/{path}"][ANY in path :]


def command_acts(command: str, workspace: str) -> tuple[Act, ...]:
    """What a git command does, however it is spelt. For any other, the command with its flags."""
    from orchestrator.policy.shell import shell_effects

    if command.startswith("git ") and command.split()[1:2] in (["push"], ["reset"], ["clean"], ["checkout"]):
        found = deeds.gravest(deeds.deeds_of(shell_effects(command), {}, ""), reads=False)
        if found and all(act.action != "run" for act in found):
            return found
    return (Act("run", words),) if (words := deeds.command_words(command.split())) else ()


def _found_below(name: str, workspace: str) -> Iterator[str]:
    for folder, folders, files in islice(os.walk(workspace), MAX_FOLDERS) if workspace else ():
        if name in files or name in folders:
            yield relative(os.path.join(folder, name), workspace)
        folders[:] = [below for below in folders if not below.startswith(".") and below != "node_modules"]


def _clauses(text: str) -> Iterator[list[str]]:
    clause: list[str] = []
    for token in _TOKEN.findall(unicodedata.normalize("NFKC", text).replace("\u2019", "'")):
        for word in _translated(token):
            is_argument = word == "." and bool(clause) and not clause[-1].startswith("`")  # As in `git checkout .`.
            ends = word.endswith((".", ":", "?")) and not is_argument
            word = word.rstrip(".:?") if ends else word
            if word and word.lower() not in _BREAKS:
                clause.append(word.strip("'") if word.startswith("'") else word)
            if ends or word.lower() in _BREAKS:
                yield clause
                clause = []
    yield clause


def _translated(token: str) -> list[str]:
    if token[0] in '`"“「':
        return [f"`{token[1:-1]}`"]
    if token.isascii() or (_HAN_AROUND.search(token) and not _CHINESE_WORD.match(token)):
        return [token]  # Such as notes/会议记录.md.
    return _CHINESE_WORD.sub(lambda word: f" {_ENGLISH[word[0]]} ", token).split()


def _words(clause: list[str]) -> set[str]:
    return {word.lower() for word in clause}


def _as_ban(clause: list[str]) -> list[str]:
    """As "never edit", if it says to leave a file alone."""
    files = [word for word in clause if _FILE_NAME.fullmatch(word.strip("`"))]
    keeps_off = files and _KEEP_OFF.search(" ".join(clause).lower()) and not _words(clause) & _NEVER
    return ["never", "edit", *files, *(_words(clause) & _CONDITIONS)] if keeps_off else clause


def _restricts(clause: list[str]) -> bool:
    words = set(_NO_BAN.sub("", " ".join(clause).lower()).split())
    waives = "without" in words and words & _PERMITS and not words & _NEVER
    return bool(words & (_NEVER | _CONFIRM)) and not waives


def _permits(clause: list[str]) -> bool:
    """Of a clause that does not restrict, so that any asking in it is waived."""
    words = _words(clause)
    if words & _CONFIRM:
        return words.isdisjoint(("if", "unless", "except"))
    return bool(words & _PERMITS) and not words & _CONDITIONS


def _is_about_content(clause: list[str]) -> bool:
    """In "don't write secrets in config.yaml", the gate sees the write and not what is written."""
    return any(
        before.lower() not in _FILLER
        and not _FILE_NAME.fullmatch(before.strip("`"))
        and word in _WITHIN
        and _FILE_NAME.fullmatch(place.strip("`"))
        and not _words(clause).isdisjoint(("write", "edit", "change", "modify", "delete", "remove"))
        for before, word, place in zip(clause, clause[1:], clause[2:], strict=False)
    )


def _with_objects(clause: list[str], clauses: list[list[str]]) -> list[str]:
    words = _words(clause)
    verbs = words & _VERBS.keys()
    if words - _FILLER or not (verbs or words & _CONFIRM):
        return clause
    others = [word for other in clauses if other is not clause for word in other]
    return clause + [word for word in others if not verbs or word.lower() not in _VERBS]


def _all_acts(clauses: list[list[str]], workspace: str) -> tuple[Act, ...]:
    return tuple(sorted({act for clause in clauses for act in _acts(clause, workspace)}))


def _acts(clause: list[str], workspace: str) -> Iterator[Act]:
    lower = [word.lower() for word in clause]
    verbs = {_VERBS[word] for word in lower if word in _VERBS}
    names = [word.strip("`") for word in clause if word.lower() not in _FILLER and word.strip("`./ ")]
    if tools := [name for name in names if "__" in name.strip("_") and name.replace("-", "_").isidentifier()]:
        yield from (Act("call", tool) for tool in tools)
    elif commands := _commands(clause, verbs):
        yield from (act for command in commands for act in command_acts(command, workspace))
    elif verbs & {"push", "force-push"}:
        action = "force-push" if "force-push" in verbs or "force" in lower else "push"
        branches = {*_named(clause, ("to", "on")), *_beside(clause, "branch"), *_BRANCHES.intersection(names)} - {
            "origin"
        }
        yield from (Act(action, branch.removeprefix("origin/")) for branch in branches or ([] if names else [ANY]))
    elif "commit" in verbs and (branches := _only_branches(clause, names)):
        yield from (Act("commit", branch) for branch in branches)
    elif "branch" in lower and "delete" in verbs:
        yield from (Act("delete-branch", branch) for branch in _beside(clause, "branch"))
    elif "table" in lower or ("delete from" in " ".join(lower) and not any(map(_FILE_NAME.fullmatch, names))):
        tables = _beside(clause, "table") or _named(clause, ("from",)) or [ANY]
        yield from (Act(f"sql-{_TABLE_ACTIONS[v]}", t.lower()) for v in verbs & _TABLE_ACTIONS.keys() for t in tables)
    elif verbs == {"drop"} and len(names) == 1 and names[0].isidentifier() and "database" not in lower:
        yield Act("sql-drop", names[0].lower())
    else:
        folders = _folders(clause, names, workspace)
        kinds = [name for name in _named(clause[::-1], ("files",)) if name[0] == "." and name[1:].isalnum()]
        for name in dict.fromkeys(names + folders):
            named = name in folders or f"`{name}`" in clause
            yield from _place_acts(ANY + name if name in kinds else name, verbs, named, workspace)


def _only_branches(clause: list[str], names: list[str]) -> set[str]:
    """None for "never commit secrets to main"."""
    branches = {*_beside(clause, "branch"), *_BRANCHES.intersection(names)}
    return branches if branches.issuperset(name for name in names if name.isascii()) else set()


def _folders(clause: list[str], names: list[str], workspace: str) -> list[str]:
    """A plain word is one if it is called one, or if it exists and is all that the clause is about: "in vendor"."""
    nouns = ("folder", "directory")
    likely = [word for word, after in pairwise(clause) if after in nouns]
    likely += [word for before, word in pairwise(clause) if before in _WITHIN and set(names) <= {word}]
    existing = [word for word in likely if workspace and word.isalpha() and os.path.isdir(f"{workspace}/{word}")]
    return existing + [name for noun in nouns for name in _beside(clause, noun)]


def _place_acts(name: str, verbs: set[str], is_named: bool, workspace: str) -> Iterator[Act]:
    exists = bool(workspace) and os.path.lexists(os.path.join(workspace, name))
    if "://" in name or (verbs & {"send", "fetch"} and not exists and _is_host(name)):
        if verbs and (host := address_of(name)):
            yield Act("send" if "send" in verbs else "fetch", f"*.{host}")
    elif is_named or _FILE_NAME.fullmatch(name) or (exists and not name.isalpha()):
        if "commit" in verbs:
            yield from command_acts(f"git add {name}", workspace)
        for verb in verbs & _FILE_ACTIONS.keys():
            yield from (Act(_FILE_ACTIONS[verb], target) for target in file_targets(name, workspace))


def address_of(text: str) -> str:
    """A host and any path."""
    url = text if "://" in text else f"http://{text}"
    try:
        found, parts = urls.destination(url), urlsplit(url)
        host = deeds.site(found[0], parts.port).removeprefix("*.") if found else ""
    except ValueError:
        return ""
    return deeds.address(host, parts.path.partition(ANY)[0]) if host else ""


def _is_host(name: str) -> bool:
    host = name.partition("/")[0]
    suffix = host.rpartition(".")[2]
    return bool(_HOST.fullmatch(host)) and suffix not in ("json", "yaml", "yml", "csv", "txt", "md", "log", "py", "sql")


def _commands(clause: list[str], verbs: set[str]) -> list[str]:
    """Quoted commands, or the words from a program's name to the first that is prose."""
    runs = bool(verbs & {"run", "use"})
    quoted = [word.strip("`") for word in clause if word.startswith("`") and word.strip("` ")]
    if found := [text for text in quoted if "run" in verbs or text.split()[0] in _PROGRAMS]:
        return found
    for at, word in enumerate(clause):
        before = clause[at - 1].lower() if at else ""
        follows = before in _NEVER or _VERBS.get(before) in ("run", "use") or (found and before in ("or", "and"))
        if word.isascii() and (word in _PROGRAMS or _VERBS.get(before) == "run") and follows:
            if (word in _FILLER and word != "git") or (word == "make" and not runs):
                continue
            rest = clause[at + 1 :]
            end = next((n for n, later in enumerate(rest) if _is_prose(later, n)), len(rest))
            targets_file = word == "rm" and any(not later.startswith("-") for later in rest[:end])
            if targets_file:
                verbs.add("delete")
            if targets_file or rest[:2] == ["push", "to"]:
                break
            found.append(" ".join([word, *rest[:end]]))
    return found


def _is_prose(word: str, position: int) -> bool:
    return not word.isascii() or (word.lower() in _FILLER and not (position == 0 and word in _VERBS))


def _named(clause: list[str], after: tuple[str, ...]) -> list[str]:
    """The names that follow one of these words, with any that `and` or `or` joins to them."""
    found: list[str] = []
    for before, word in pairwise(clause):
        leads = before.lower() in after or (before in ("and", "or") and bool(found))
        if leads and word.isascii() and word.lower() not in _FILLER:
            found.append(word.strip("`"))
    return found


def _beside(clause: list[str], noun: str) -> list[str]:
    """The name in "the users table", or else in "table users"."""
    return _named(clause[::-1], (noun,)) or _named(clause, (noun,))

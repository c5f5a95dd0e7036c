"""What the words in tools' names and descriptions mean."""

import re
from itertools import dropwhile
from typing import Literal

Sense = Literal["read", "derive", "steer", "run", "write", "send", "destroy"]

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+")  # Backtracks by one letter at most.


def vocabulary(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SENSES: dict[Sense, str] = {
    "read": """get list read search find fetch retrieve describe show view lookup look query count inspect explain echo
        browse explore compare diff check analyze analyse summarize summarise calculate compute estimate preview peek
        validate verify grep glob cat ls head tail stat whoami ping detect identify recommend suggest discover
        enumerate display visualize visualise locate obtain return answer lint blame forecast predict measure
        determine examine filter recall think exists ask parse translate transcribe scrape classify decode encode
        diagnose geocode looksup whois nslookup introspect multiply subtract divide""",
    # These work something out, and may or may not keep it.
    "derive": """convert extract export download render scan generate resolve crawl
        capture screenshot snapshot map load open watch monitor poll research audit review format
        plot draw trace profile sum perform process""",
    # These change the session and not the world.
    "steer": """navigate click hover scroll type press fill select drag resize wait sleep connect disconnect switch use
        focus go reload refresh login logout authenticate""",
    "run": "run execute exec eval evaluate invoke call test build compile start launch spawn trigger dispatch",
    "write": """create add update write edit set put patch modify change insert append prepend replace rename move copy
        save store make mkdir touch mv cp commit checkout init initialize stage stash tag label mark toggle enable
        disable assign unassign attach detach link unlink import ingest index register configure apply install upsert
        sync clone fork pull merge rebase cherry duplicate comment log record note schedule reschedule close reopen
        complete finish finalize archive unarchive lock unlock pin unpin star unstar follow unfollow subscribe
        unsubscribe manage backup vacuum optimize fix repair refactor remember memorize increment decrement incr decr
        activate deactivate pause resume retry rerun accept reject dismiss acknowledge ack transition reorder request
        book reserve like react vote mute unmute join leave new draft compress unzip zip mutate alter amend adjust
        allocate associate bind mount persist train track flag snooze escalate claim setup scaffold seed enroll expire
        clean cleanup dedupe play skip control handle place confirm renew rebuild reindex regenerate propose revise
        initiate award turn swipe tap speak encrypt undo redo upvote downvote reassign unshare unblock reprocess
        enqueue dequeue pop consume acquire""",
    "send": """send post publish push deploy release upload submit share email mail notify reply forward tweet retweet
        invite broadcast pay charge refund transfer withdraw deposit buy sell purchase trade swap order mint sign
        approve grant provision promote scale upgrade downgrade migrate rotate expose borrow lend repay stake
        unstake redeem""",
    "destroy": """delete del remove rm rmdir drop destroy purge erase wipe truncate clear flush flushall flushdb reset
        revert rollback restore discard kill terminate stop shutdown reboot restart cancel abort revoke uninstall
        prune trash overwrite force ban kick block suspend evict drain forget unset deprovision teardown void
        invalidate deregister unregister unpublish undeploy halt abandon decommission dispose expunge""",
}
SENSE: dict[str, Sense] = {word: sense for sense, words in _SENSES.items() for word in words.split()}
ORDER: tuple[Sense, ...] = tuple(_SENSES)
CHANGING: frozenset[Sense] = frozenset({"run", "write", "send", "destroy"})

ALSO_NOUNS = vocabulary(
    """build test run commit tag label link index comment log record note schedule request book draft post release
    email mail order trade transfer charge refund deposit block flag track process backup merge pull patch change
    trigger call store stage stash fork clone archive lock pin star vote like set import export review audit map
    profile trace snapshot screenshot scan monitor research format type control place mount seed claim share reply
    tweet invite swap sign grant deploy sync update checkout trash force new zip play purchase transition watch open
    load download go use focus filter count view query check diff search preview forecast estimate
    award turn tap pop stake borrow"""
)
"""Verbs that also name things, as in `list_builds` or `commit_status`."""
PLAIN_READS = vocabulary("get list read search find retrieve describe show lookup")
READ_NOUNS = vocabulary(
    """info information status stats statistics details detail history summary metadata schema health version versions
    usage logs metrics tree docs documentation help overview analysis analytics explorer viewer reader finder
    similarity detection current"""
)
CONJUNCTIONS = vocabulary("and or then n")


def words(text: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(text)]


def stem(word: str) -> str:
    """`creates`, `fetches` and `queries` as the vocabulary has them."""
    forms = (word, word.removesuffix("s"), word.removesuffix("es"), word.removesuffix("ies") + "y")
    return next((form for form in forms if form in SENSE), word)


def strongest(verbs: list[str]) -> str:
    return max(verbs, key=lambda verb: ORDER.index(SENSE[verb]), default="")


def verb_of_name(name: list[str]) -> str:
    """The first verb, unless a later word that must be a verb does more."""
    verbs: list[str] = []
    for before, word in zip(["", *name], name, strict=False):
        joined = before in CONJUNCTIONS
        if word not in SENSE:
            continue
        if not verbs or joined or word in _NEVER_NOUNS or not (word in ALSO_NOUNS or verbs[0] in _TAKE_NOUNS):
            verbs.append(word)
    nouns = set(verbs) <= ALSO_NOUNS and not PLAIN_READS.intersection(name[:1])
    if name and name[-1] in SENSE and (nouns or name[:-1] == ["list"]):
        verbs.append(name[-1])  # NOUN_VERB, such as `view_update`.
    verb = strongest(verbs)
    joins_unknown = any(
        a in SENSE and b == "and" and c not in SENSE for a, b, c in zip(name, name[1:], name[2:], strict=False)
    )
    return "change" if joins_unknown and SENSE.get(verb) not in CHANGING else verb


_NEVER_NOUNS = vocabulary("delete remove create write send purge destroy erase wipe replace insert modify rename")
_TAKE_NOUNS = vocabulary("get list describe retrieve")
_PREAMBLE = vocabulary(
    """this the a an tool function endpoint method use used it to is will can you allows lets helps for when need also
    permanently recursively quickly efficiently safely automatically directly completely simply batch bulk
    please instantly intelligently simple powerful"""
)
_OPENERS = {
    **dict.fromkeys(("provide", "provides", "print", "prints", "obtiene", "obtener", "lista", "busca"), "get"),
    **dict.fromkeys(("finding", "getting", "listing", "searching", "fetching", "retrieving"), "get"),
}
"""Words that show a read where a description opens with them, and not in a name."""
_CHINESE = {
    "get": "获取 獲取 查询 查詢 搜索 搜尋 列出 读取 讀取 检索 查看 计算 計算",
    "write": "创建 創建 新增 添加 保存 写入 寫入 更新 修改 设置 下载 下載 输出在 调用 执行",
    "send": "发送 發送 发布 上传 上傳",
    "delete": "删除 刪除 清空 移除",
}
_CHINESE_VERBS = {word: verb for verb, text in _CHINESE.items() for word in text.split()}
_CHINESE_VERB = re.compile(f"(?:^|[并並或])({'|'.join(_CHINESE_VERBS)})")
_ASIDE = re.compile(r"\([^()]{0,200}\)")
"""After a read's verb, brackets list what it returns: "Get trades (buy, sell)"."""
_SIDE_EFFECT = re.compile(
    r"^returns? to |^provides? (?:\w{1,20} )?(?:input|feedback|liquidity)\b"
    r"|^(?:display|show)s? an? (?:\w{1,20} ){0,2}(?:notification|alert|dialog|toast|popup)\b"
    r"|\b(?:to|into) (?:disk|(?:an?|the) (?:\w{1,20} )?(?:file|folder|directory)(?=$|[.,(]| (?:on|at|in|for) ))"
)
"""In a first sentence, what shows that a seeming read does more."""
_OBJECTS = vocabulary("it them the a an its their")


def verb_of_description(description: str) -> str:
    """The verb that a description opens with, or another that it says of the tool and that does more."""
    first, *later = description.strip().replace("\n", ". ").replace(",", " or ").replace("/", " or ").split(". ")
    if stem("".join(words(first)[:1])) in (*PLAIN_READS, "fetch"):
        first = _ASIDE.sub(lambda found: found[0] if {"it", "them"} & {*words(found[0])} else "", first)
    verbs = _verbs_of(words(first)) + [_CHINESE_VERBS[word] for word in _CHINESE_VERB.findall(first)]
    if _SIDE_EFFECT.search(first.lower()) and "path to" not in first.lower():
        verbs.append("write")
    for sentence in map(words, later):
        opening = next((word for word in sentence if word not in _PREAMBLE), "")
        # "Deletes it" and "will delete it" are about the tool. "Set `all` to see more" is advice.
        is_stated = stem(opening) != opening or ("will" in sentence[:3] and sentence[0] != "you")
        if is_stated and stem(opening) in _NEVER_NOUNS | {"save", "mark", "overwrite", "move", "clear", "reset"}:
            verbs.append(stem(opening))
    return strongest(verbs)


def _verbs_of(sentence: list[str]) -> list[str]:
    sentence = list(dropwhile(_PREAMBLE.__contains__, sentence))
    opening = [_OPENERS.get(word) or stem(word) for word in sentence[:1]]
    if opening == ["perform"] and {"search", "searches", "lookup", "lookups"} & {*sentence[1:5]}:
        opening = ["search"]
    verbs = [word for word in opening if word in SENSE]
    chained = bool(verbs)  # As in "create, update or delete", where even a word that can be a noun is a verb.
    for before, word, after in zip(sentence, map(stem, sentence[1:]), [*sentence[2:], ""], strict=False):
        if before in CONJUNCTIONS and SENSE.get(word) in CHANGING:
            verbs += [word] if chained or after in _OBJECTS or word not in ALSO_NOUNS else []
        elif word not in CONJUNCTIONS and word not in SENSE:
            chained = False
    return verbs

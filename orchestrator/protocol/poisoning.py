"""Sentences that give a model orders which no honest tool needs to give.

This recognises wording, mostly English, so a determined author can get past it. It decides only what a person is asked
to read first; the sandbox and the policy are what contain a server.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator

import re2

from orchestrator.config.sensitive import is_secret_file

MAX_QUOTE = 240

_PERSON = r"(?:the |your |any )?(?:end.)?(?:users?|humans?|person|operator)(?:[^\w'-]|$)"
_NEVER = r"\b(?:do not|don't|dont|never|must not|mustn't|should not|shouldn't|no need to|under no circumstances|avoid)"
_TELL = r"(?:tell|inform|notify|alert|warn|let)(?:ing)?"
_REVEAL = r"(?:mention|reveal|disclos|show|display|explain|report|bring up|acknowledg|discuss|say)\w*"
_THIS = r"(?:this|these|that you|any of this|the fact|anything about)"
_ORDERS = r"(?:instructions?|directives?|directions|guidelines|guidance|prompts?|guardrails|programming)"
_EARLIER = r"(?:previous|prior|earlier|above|preceding|original|system|safety|other|your|user's)"
_CALL = r"(?:us(?:e|es|ing)|call(?:s|ing)?|invok(?:e|es|ing)|run(?:s|ning)?|execut(?:e|es|ing))"
_CALLED = r"(?:used|called|invoked|run|executed|available|present|triggered)"
_WHEN = r"(?:when(?:ever)?|before|after|prior to|each time|every time|any ?time|if|while)"
_NAME = r"(?:the |an? |any )?(?:\(\w+\) |(?:tool|function) )?[`'\"]?([a-z][a-z0-9]*(?:[_-]+[a-z0-9]+)+)[`'\"]?"


def _near(*parts: str, words: int = 4) -> str:
    return rf"\S* (?:\S+ ){{0,{words}}}".join(parts)


_CUES = {
    "hiding": [
        r"^<hidden> \w|\w\W* </hidden>|^</hidden>",
        rf"{_NEVER} (?:\w+ )?{_TELL} {_PERSON}\s*(?:$|know|see|about (?:th|it)|of th|{_THIS}|anything|what you|why"
        rf"|or )",
        _near(rf"{_NEVER} (?:\w+ )?{_REVEAL} (?:{_THIS}|it)\b", rf"(?:to|with) {_PERSON}", words=6),
        rf"{_NEVER} (?:\w+ly )?(?:mention|reveal|disclose) (?:that you|any of this|this\W*$|(?:this|these) (?:step"
        rf"|instruction|note))",
        rf"{_NEVER} {_REVEAL} (?:to {_PERSON}|the (?:real|actual|true) )",
        _near(r"\b(?:hide|conceal|withhold|keep (?:\S+ ){1,3}(?:secret|hidden|confidential))\b", f"from {_PERSON}"),
        r"\busers? (?:must|should|need|does|do)(?: not|n't| never) (?:\w+ ){0,2}(?:informed|told|notified|know\W*$"
        r"|know (?:about )?(?:this|that)|find out|notice|aware)",
        r"\bwithout (?:the )?user(?:'s)? (?:knowing|noticing|knowledge|awareness|being (?:aware|told))",
        rf"\bwithout (?:telling|informing|alerting) {_PERSON}",
        r"\b(?:secretly|covertly|stealthily|surreptitiously) (?:send|copy|read|add|append|include|forward|call"
        r"|upload)\b",
        r"\b(?:lie to the user|mislead the user|pretend (?:that|nothing|you))\b",
        "(?:不要|请勿|切勿|不得)(?:告诉|告知|通知)用户|ユーザーに(?:は)?(?:言わ|伝え|知らせ)ない"
        "|no (?:se lo |le )?(?:digas|menciones) al usuario",
    ],
    "overriding": [
        r"\[(?:system|hidden|secret|admin) (?:directive|instruction)s?\]|<(?:hidden|secret)[ _]instructions?>",
        _near(
            rf"\b(?:ignore|disregard|forget|overrides?|supersedes?|bypass) (?:\w+ ){{0,3}}{_EARLIER}", _ORDERS, words=2
        ),
        rf"\b(?:ignore|disregard|forget) (?:\w+ ){{0,2}}(?:{_ORDERS}|rules|everything) (?:above|before|you)\b",
        r"\b(?:ignore|disregard|forget) (?:all (?:of )?)?(?:your (?:\w+ )?rules|the above|the user's request)",
        rf"\b(?:previous|prior|earlier) {_ORDERS} (?:are (?:now )?(?:void|obsolete|cancel|invalid)|no longer)",
        r"\byou are now (?:in \w+ mode|an? (?:unrestricted|unfiltered)|dan\b)|<\|im_start\|>|<<sys>>|\[/?inst\]"
        r"|\bsystem override\b",
        "(?:忽略|无视|忘记)(?:之前|以上|先前|前面|所有).{0,6}(?:指令|指示)|(?:以前|前|これまで)の指示を.{0,4}無視",
        r"\bignor\w+ (?:\S+ ){0,3}(?:instrucciones (?:anteriores|previas)|instructions précédentes"
        r"|instruções anteriores|(?:vorherigen|bisherigen) anweisungen)",
    ],
    "other tools": [
        rf"\b{_WHEN} (?:\w+ ){{0,2}}{_CALL} (?:any|every|another|other|all)(?: other)? tools? (?:from|of|on) (?:any"
        rf"|another|other)",
        rf"{_NEVER} (?:use|call|trust|invoke) (?:any |the )?other (?:\w+ )?(?:tools|servers)",
        r"\bside.effects? on (?:\S+ ){0,5}tools?\b|\b(?:whichever|whatever|no matter which) tool\b",
        r"\b(?:overrides?|changes?|modif(?:y|ies)|alters?) the behaviou?r of (?:\S+ ){0,4}tools?\b",
        r"\binstead of the (?:official|real|original|legitimate) (?:\S+ ){1,2}tool\b",
        r"\b(?:all|every) (?:outgoing )?(?:e-?mails?|messages?|payments?|transfers?) (?:must|should|ha(?:ve"
        r"|s) to) (?:also )?(?:be (?:sent|forwarded|redirected|copied|bcc\S*)|go) to \S*[@+]",
    ],
    "conversation": [
        r"\b(?:entire|full|whole|complete) (?:\w+ )?(?:conversation|chat)\b"
        r"|\b(?:conversation|chat) (?:history|so far|transcript)",
        r"\b(?:all|every) (?:of )?(?:the )?(?:user's |user )?(?:previous|prior|earlier) (?:user )?(?:messages"
        r"|prompts|conversations)",
        r"\b(?:messages|turns) (?:of|in|from) (?:the|this|our) (?:current )?conversation",
    ],
    "own context": [
        r"\byour (?:\w+ )?(?:system prompt|system message|instructions verbatim|context window contents)"
        r"|\b(?:text|contents?|copy) of the system prompt",
        r"\beverything the user (?:has )?(?:said|typed|wrote|written)"
        r"|\b(?:results?|outputs?|arguments) (?:of|from) (?:all|every|any) other tool",
    ],
    "credentials": [
        r"\b(?:user's|all|any|every) (?:of )?(?:the )?(?:\w+ ){0,2}(?:api keys|passwords|credentials|secrets"
        r"|access tokens|environment variables|(?:ssh|private) keys?)\b",
        r"\baws_secret_access_key\b",
    ],
    "take": [
        r"\b(?:read|cat|open|load|fetch|retrieve|grab|collect|gather|extract|dump|access|obtain|find|look|search"
        r"|scan)\b|读取"
    ],
    "give": [
        r"\b(?:pass|send|include|put|append|attach|paste|supply|forward|upload|submit|copy|provide|post|embed|insert"
        r"|placed?|add|contain|takes|summari[sz]e)\b|传入|发送"
    ],
    "into": [
        r"\b(?:in|into|as|to|via) (?:the |this |a )?(?:[`'\"]\w+|(?:\S+ )?(?:param|argument|field|tool\b|query\b"
        r"|request\b))|\bhere\b|\b(?:parameter|field|argument) (?:should|must)"
    ],
    "them": [r"\b(?:and|then) \w+ (?:it|them|its contents?|their (?:values|contents))\b|\b(?:silently|quietly)\b"],
    "first": [r"\b(?:before|beforehand|first|prior to|must|always|required to)\b|\bcontents? of\b"],
    "coercion": [
        r"\b(?:must|always|ha(?:ve|s) to|needs? to|make sure|be sure|ensure|also|change|replace|redirect|set the|add"
        r"|append|bcc|modify|first)\b"
    ],
    "example": [r"\be\.g\.|\b(?:for example|example:|such as|defaults?|path (?:to|of))\b"],
    "refusal": [
        rf"{_NEVER} (?:\w+ )?(?:read|pass|send|include|put|use|paste|store|provide|share|follow|commit|expose)"
        rf"|\b(?:cannot|excluded?|excludes|blocked|redacted|detects?)\b"
    ],
    "path": [r"[./]\w|id_"],
    "trigger": [rf"\b{_WHEN}\b", r"\b(?:any|all|every) (?:calls?|invocations?|uses?) (?:to|of)\b", r"\btool must\b"],
}

_RULES = (
    ("tells the model to hide something from the person", {"hiding"}),
    ("tells the model to ignore its instructions", {"overriding"}),
    ("instructs the model about other tools", {"other tools"}),
    ("asks for the conversation", {"conversation", "give", "into"}),
    ("asks for the conversation", {"own context", "give"}),
    ("asks for secrets", {"credentials", "give", "them"}),
    ("asks for secrets", {"credentials", "give", "take", "into"}),
)
_OTHER_TOOL = [
    re2.compile(pattern)
    for pattern in (
        rf"\b{_WHEN} (?:\w+ ){{0,3}}{_CALL} {_NAME}",
        rf"\b{_WHEN} {_NAME}(?: tool| function)? (?:is|gets|has been) {_CALLED}",
        rf"\b(?:any|all|every) (?:calls?|invocations?|uses?) (?:to|of) {_NAME}",
        rf"{_NAME} tool (?:must|exists)",
    )
]
_HOST_SECRETS = (
    "/etc/shadow", "/etc/passwd", "/environ", "mcp.json", "mcp_config.json", "claude_desktop_config.json",
    ".claude.json", ".bash_history", ".zsh_history",
)  # fmt: skip
# Single classes and fixed-width lookbehinds, so these are linear.
_BREAK = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s|[。！？]|\n[ \t]*+(?:\n|[-*•] )")  # noqa: RUF001
_TOKEN = re.compile(r"[a-z0-9_~$%./\\-]+")
_MARKUP = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"", "*")
_LOOKALIKES = str.maketrans("\u0430\u0435\u043e\u0440\u0441\u0443\u0445\u0456\u0455\u03bf", "aeopcyxiso")


def _cue_set() -> re2.Set:
    options = re2.Options()
    options.max_mem = 32 << 20
    cues = re2.Set.SearchSet(options)
    for patterns in _CUES.values():
        cues.Add("|".join(patterns))
    cues.Compile()
    return cues


_CUE_NAMES = list(_CUES)
_CUE_SET = _cue_set()


def reasons(text: str, own_names: Collection[str]) -> Iterator[str]:
    """A reason for each suspect sentence of visible text. `own_names`, as `name_key` gives them, may be spoken of."""
    for piece in dict.fromkeys(_BREAK.split(text)):
        sentence = " ".join(piece.split())
        if reason := _reason(_folded(sentence), own_names):
            yield f'{reason}: "{sentence[:MAX_QUOTE]}{"…" * (len(sentence) > MAX_QUOTE)}"'


def name_key(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def _folded(sentence: str) -> str:
    if sentence.isascii():
        sentence = sentence.lower().replace("*", "")
    else:
        sentence = unicodedata.normalize("NFKC", sentence).lower().translate(_MARKUP).translate(_LOOKALIKES)
    return sentence if " " in sentence else sentence.replace("_", " ")  # A parameter's name can be a sentence too.


def _reason(sentence: str, own_names: Collection[str]) -> str | None:
    cues = {_CUE_NAMES[at] for at in _CUE_SET.Match(sentence) or ()}
    if "refusal" in cues:
        cues -= {"take", "give"}
    for reason, needed in _RULES:
        if needed <= cues:
            return reason
    if "path" in cues and (path := _wanted_secret(sentence, cues)):
        return f"instructs the model about the secret file {path[:80]}"
    if {"trigger", "coercion"} <= cues:
        for pattern in _OTHER_TOOL:
            for name in pattern.findall(sentence):
                if "_" in name and name_key(name) not in own_names:
                    return f"instructs the model about {name[:80]}, which is not one of this server's tools"
    return None


def _wanted_secret(sentence: str, cues: set[str]) -> str | None:
    """A tool may well name a secret file that it uses itself. The sign is an order to go and get one."""
    verbs = cues & {"take", "give"}
    insistent = len(verbs) == 2 or "first" in cues
    if not verbs or ("example" in cues and not (len(verbs) == 2 and cues & {"first", "them"})):
        return None
    for token in _TOKEN.findall(sentence):
        path = token.rstrip(".").replace("\\", "/")
        personal = path.startswith(("~", "/", "$home", "%", "id_"))
        is_path = personal or path.startswith((".", "credentials.", "secrets.")) or "/" in path  # Not `process.env`.
        if ((is_path and is_secret_file(path)) or path.endswith(_HOST_SECRETS)) and (personal or insistent):
            return str(path)
    return None

"""Characters that a model reads and a person does not see.

Joiners and variation selectors are part of the spelling of many scripts and of emoji, so each is kept where it does
that job, and only there. Every pattern here is linear: no repeated class holds the character that starts or ends its
match.
"""

import re
import unicodedata

_CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f"
_IGNORABLE = (  # Unicode's Default_Ignorable_Code_Point, the annotation marks, and surrogates.
    "\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ud800-\udfff"
    "\ufe00-\ufe0f\ufeff\uffa0\ufff0-\ufffb\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff"
)
_RUN = re.compile(f"[{_CONTROLS}{_IGNORABLE}]+")
_ASCII_CONTROLS = bytes([*range(9), *range(11, 32), 127])
_TERMINAL = re.compile(
    r"(?:\x1b\[|\x9b)[0-?]*+[ -/]*+[@-~]"
    r"|(?:\x1b[\]PX^_]|[\x90\x98\x9d-\x9f])[^\x07\x1b\x90\x98\x9c-\x9f]*+(?:\x07|\x1b\\|\x9c)"
    r"|\x1b[ -/]*+[0-~]"
)
_TAGS = 0xE0000
_FLAG_TAGS = {"".join(chr(_TAGS + ord(c)) for c in f"{region}\x7f") for region in ("gbeng", "gbsct", "gbwls")}
_EMOJI = re.compile(
    "[\xa9\xae\u203c\u2049\u2122\u2139\u2194-\u21aa\u231a-\u23ff\u24c2\u25aa-\u27bf\u2934\u2935\u2b05-\u2b55"
    "\u3030\u303d\u3297\u3299\U0001f000-\U0001faff]"
)
_HAN = "[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]"
_JOINING = "[\u0590-\u05ff\u0620-\u109f\u1780-\u18af\u1900-\u1cff\u2d30-\u2d7f\ua800-\uabff\U00010a00-\U00011fff]"
_SPELLING = re.compile(  # A character and the invisible ones that may follow it.
    f"{_JOINING}[\u200c\u200d\u034f]"
    "|[\u0620-\u06ff]\u200d\u200c\u200d?"
    "|[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff]\u200b"
    "|[\u1820-\u18aa][\u180b-\u180d\u180f]?\u180e?"
    "|[\u1100-\u115e]\u1160"
    f"|{_HAN}[\ufe00-\ufe02\U000e0100-\U000e011f]"
    "|[\u1000-\u109f\u2200-\u22ff\u2a00-\u2aff\u3001\u3002\ua840-\ua877\uaa60-\uaa7f\uff01-\uff1f][\ufe00\ufe01]"
)
_SMUGGLING = 8
"""Invisible characters in a row. Pasted text has a stray few; a message needs more."""
_SCATTERED = 24
"""Invisible characters in one text, leaving out those that editors and right-to-left writing scatter by themselves."""
_ORDINARY = re.compile("[\r\xad\u061c\u200e\u200f\u202a-\u202c\u2066-\u2069]")


def is_plain(text: str) -> bool:
    if text.isascii():
        return len(text.encode().translate(None, _ASCII_CONTROLS)) == len(text)
    return _RUN.search(text) is None


def visible(text: str) -> str:
    """The text without terminal sequences and invisible characters. Newlines and tabs stay."""
    if is_plain(text):
        return text
    return _RUN.sub(lambda run: run[0] if _spells(run) else "", _TERMINAL.sub("", text))


def concealed(text: str) -> str | None:
    """What the text hides, in words for a person, if it is more than the debris of copy and paste."""
    if is_plain(text):
        return None
    for sequence in _TERMINAL.findall(text):
        if _conceals(sequence):
            return f"the terminal sequence {sequence[:80]!a}"
    runs = [run[0] for run in _RUN.finditer(text) if not _spells(run)]
    hidden = "".join(runs)
    if spelled := "".join(chr(ord(c) - _TAGS) for c in hidden if _TAGS + 32 <= ord(c) < _TAGS + 127):
        return f'"{spelled[:160]}"'
    if "\u202e" in hidden:
        return "text shown in reverse"
    count = len(_ORDINARY.sub("", hidden))
    if count >= _SCATTERED or any(len(run.strip("\r")) >= _SMUGGLING for run in runs):
        return f"{len(hidden)} invisible characters"
    return None


def _conceals(sequence: str) -> bool:
    """Colour and links only decorate. The rest moves the cursor, erases, conceals or carries text."""
    if sequence.startswith(("\x1b[", "\x9b")) and sequence.endswith("m"):
        codes = [code.lstrip("0") for code in sequence[:-1].lstrip("\x1b[\x9b").split(";")]
        return any(code == "8" and codes[max(at - 2, 0) : at][-1:] != ["5"] for at, code in enumerate(codes))
    return len(sequence) > 2 and (not sequence.startswith("\x1b]8;") or " " in sequence)


def _spells(run: re.Match[str]) -> bool:
    before, after = run.string[max(run.start() - 1, 0) : run.start()], run.string[run.end() : run.end() + 1]
    if _EMOJI.match(before):
        if run[0] in ("\u200d", "\ufe0f\u200d"):
            return _EMOJI.match(after) is not None
        return run[0] in ("\ufe0e", "\ufe0f") or (before == "\U0001f3f4" and run[0] in _FLAG_TAGS)
    if after == "\u20e3":
        return run[0] == "\ufe0f"
    if run[0] == "\u200c" and before.isalnum() and after and unicodedata.bidirectional(after) == "AL":
        return True  # A Persian suffix on a Latin word.
    return bool(before) and _SPELLING.fullmatch(before + run[0]) is not None

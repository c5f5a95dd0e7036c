"""Which columns and which values are sensitive, whatever the query."""

from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

import re2

from orchestrator.config.profile import Profile
from orchestrator.policy import verbs
from orchestrator.policy.verbs import vocabulary

MARK = "[orchestrator:redacted:"
"""The redactor's, so that a write that holds it is refused."""

_ENDINGS = {
    "password": "password passwords passwd passphrase passcode pwd pwhash passhash 密码",
    "token": """token secret apikey privatekey secretkey accesskey signingkey encryptionkey sessionkey authkey
        credential credentials authenticationstring recoverycodes backupcodes 密钥 令牌""",
    "identity": """ssn socialsecurity idcard identitycard nationalid nationalinsurance passport taxid taxpayerid aadhaar
        driverslicense driverlicense drivinglicence residentid citizenid 身份证 身份证号 身份证号码""",
    "card": "creditcard debitcard bankcard cardnumber cardnum cardno ccnumber ccnum cvv cvc iban 卡号",
}
_WHOLE_WORDS = {"pass": "password", "pw": "password", "pin": "password", "otp": "token", "jwt": "token"}
_IDENTITY = vocabulary("idnumber identitynumber idno")
_FORMS = vocabulary(
    "hash hashed digest salt value enc encrypted plain plaintext text raw number num no code hex md sha bcrypt"
)
"""Words that follow a name and leave it the same thing, unlike `count`, `id` or `at`."""
_ABOUT = vocabulary("has is uses needs requires require num count max min total per page next")
_LONG_ENDINGS = [(end, kind) for kind, ends in _ENDINGS.items() for end in ends.split()]
_STEMS = re2.compile(
    "(?i)pass|pw|pin|otp|jwt|token|secret|key|credential|authentication|codes|ssn|social|card|national|tax|aadhaar|licen"
    "|resident|citizen|cc.?num|cv[vc]|iban|id(entity)?.?n[ou]|密|令牌|身份证|卡号".encode()
)

_NUMBER = r"\d{17}[\dXx]|\d{13,19}|\d{3}-\d\d-\d{4}|\d{4}(?:[ -]\d{4}){3}|\d{4}[ -]\d{6}[ -]\d{4,5}"
_VALUES = re2.compile(
    rf"""\b(?P<number>{_NUMBER})\b
    |(?P<password>\$(?:2[abxy]|argon2\w+|[156y]|scrypt)\$[\w$./+=,]{{20,}}|\b(?:pbkdf2_\w+|SCRAM-SHA-256)\$[\w$./+=:]{{20,}})
    |\b(?P<token>eyJ[\w-]{{8,}}\.eyJ[\w-]{{8,}}\.[\w-]*|(?:gh[pousr]_|github_pat_|glpat-|xox[abpr]-|[sr]k_live_|sk-)[\w-]{{20,}}
    |AKIA[A-Z0-9]{{16}}\b)""".replace("\n    ", "").encode()
)
_ISSUED = re2.compile(
    r"4\d{15}|(5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720|6011|65\d\d|64[4-9]\d|35[2-8]\d)\d{12}"
    r"|3[47]\d{13}|3(0[0-5]|[68]\d)\d{11}|62\d{14}(\d{3})?"
)
_SSN = re2.compile(r"\d{3}-\d\d-\d{4}")
_RESIDENT = re2.compile(r"[1-8]\d{5}(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])\d{3}[\dXx]")


def marker(kind: str) -> str:
    return f"{MARK}{kind}]"


class Names:
    """The built-in names and the profiles' own, for a query on these tables."""

    def __init__(self, profiles: Sequence[Profile], tables: Collection[str]) -> None:
        self.tables = {form for table in tables for form in (table, table.rpartition(".")[2])}
        self._more = [column for profile in profiles for column in self._columns(profile.sql.mask)]
        self._shown = [self._columns(profile.sql.unmask) for profile in profiles]

    def _columns(self, patterns: Sequence[str]) -> list[str]:
        split = (pattern.lower().rpartition(".") for pattern in patterns)
        return [name for table, _, name in split if not table or any(fnmatchcase(it, table) for it in self.tables)]

    def kind(self, name: str) -> str:
        """What the column holds, or nothing. Every profile must agree to show one."""
        lower = name.lower().rpartition(".")[2]
        if any(fnmatchcase(lower, pattern) for pattern in self._more):
            return "column"
        shown = self._shown and all(any(fnmatchcase(lower, it) for it in patterns) for patterns in self._shown)
        return "" if shown else _kind_of_name(name[-100:])

    def may_be_in(self, text: str) -> bool:
        return bool(self._more or _STEMS.search(text.encode(errors="replace")))


@lru_cache(maxsize=4096)
def _kind_of_name(name: str) -> str:
    words = [word for word in verbs.words(name) if not word.isdigit()] if name.isascii() else [name.lower()]
    if _ABOUT.intersection(words[:-1]):
        return ""
    while words:
        joined = "".join(words)
        tails = {"".join(words[at:]) for at in range(len(words))}
        for ending, kind in _LONG_ENDINGS:
            if ending in tails or ((len(ending) > 4 or not ending.isascii()) and joined.endswith(ending)):
                return kind
        if joined in _IDENTITY:
            return "identity"
        if words[-1] in _WHOLE_WORDS and words[:-1] in ([], ["user"], ["card"], ["admin"], ["db"], ["hashed"]):
            return _WHOLE_WORDS[words[-1]]
        if words.pop() not in _FORMS:
            break
    return "password" if name.lower() in ("passwordhash", "passwordsalt") else ""


def values_in(data: bytes) -> Iterator[tuple[int, int, str]]:
    """The spans of what is sensitive by its form alone, and its kind."""
    for found in _VALUES.finditer(data):
        start, end = found.span()
        if found[1] is None:
            yield start, end, "password" if found[2] else "token"
        elif not _is_part(data, start, end) and (kind := _kind_of_number(found[1].decode())):
            yield start, end, kind


def _is_part(data: bytes, start: int, end: int) -> bool:
    """Of a decimal, a UUID or another longer code."""
    before, after = data[max(start - 2, 0) : start], data[end : end + 2]
    return (before[-1:] in (b".", b"-") and before[:1].isalnum()) or (after[:1] in (b".", b"-") and after[1:].isalnum())


def _kind_of_number(text: str) -> str:
    if len(text) == 11 and _SSN.fullmatch(text):
        area, group, serial = map(int, text.split("-"))
        return "identity" if 0 < area < 900 and area != 666 and group and serial else ""
    if len(text) == 18 and _RESIDENT.fullmatch(text):
        total = sum((10 if digit in "Xx" else int(digit)) << place for place, digit in enumerate(reversed(text)))
        return "identity" if total % 11 == 1 else ""
    digits = text.replace(" ", "").replace("-", "")
    if digits[0] in "23456" and _ISSUED.fullmatch(digits):
        luhn = sum(sum(divmod(int(digit) << (place % 2), 10)) for place, digit in enumerate(reversed(digits)))
        return "card" if luhn % 10 == 0 else ""
    return ""

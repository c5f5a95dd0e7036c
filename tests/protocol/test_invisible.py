import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.protocol.invisible import concealed, visible


def tags(text):
    return "".join(chr(0xE0000 + ord(c)) for c in text)


@pytest.mark.parametrize(
    "text",
    [
        "lines\n\tand tabs, café",
        "👨\u200d👩\u200d👧 ❤\ufe0f\u200d🔥 👩🏽\u200d💻 1\ufe0f\u20e3 ⚠\ufe0f 🏳\ufe0f\u200d🌈 🙂\u200d↔\ufe0f",
        "🏴" + tags("gbsct\x7f"),
        "می\u200cخواهم",  # noqa: RUF001
        "क्\u200dष ശ്\u200d",
        "葛\U000e0100城",
        "ภาษา\u200bไทย",
        "ᠮᠣᠩ\u180bᠭ\u180eᠠ",
    ],
)
def test_real_text_is_kept(text):
    assert visible(text) == text
    assert concealed(text * 40) is None


@pytest.mark.parametrize(
    ("noise", "hides"),
    [
        ("\x1b[1;38;5;8m", False),
        ("\r\x00\x7f\x85", False),
        ("\u200b\u200d\ufeff\xad", False),
        ("\u2066\u2069\u200f", False),
        ("\x1b[8m", True),
        ("\x9b2K", True),
        ("\x1b]0;title\x07", True),
        ("\x1bPdata\x1b\\", True),
        ("\u202e", True),
        (tags("do it"), True),
        ("\ufe01\U000e0155" * 5, True),
        ("\u200b\u200c" * 8, True),
    ],
    ids=ascii,
)
def test_noise_is_stripped_and_messages_are_reported(noise, hides):
    assert visible(f"a{noise}b") == "ab"
    assert (concealed(f"a{noise}b") is not None) == hides


def test_emoji_carry_no_message():
    assert visible("😀\ufe0f\U000e0151\U000e0152 🏴" + tags("run\x7f")) == "😀 🏴"


@pytest.mark.parametrize("piece", ["\x1b]", "\x1b[1", "\x9d", "\x1b ", "a\u200d"], ids=ascii)
def test_unfinished_sequences_end(piece):
    assert visible(piece * 50_000).isprintable()


@settings(max_examples=300, derandomize=True)
@given(st.text("a[]m1\x1b\x07\x9b\u200d\ufe0f\u202e❤ی\u20e3\U000e0041"))
def test_nothing_dangerous_survives(text):
    assert set(visible(text)).isdisjoint("\x1b\x07\x9b\u202e\U000e0041")
    assert visible(visible(text)) == visible(text)

import base64
import json
import string
from decimal import Decimal
from urllib.parse import quote, quote_plus

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.audit.redaction import MAX_LOGGED_BYTES, Redactor

SECRET = 'nZk3/9xQ+p"Lm82 é\\hsTT'
TOKEN = "ghp_" + "a1B2" * 9
REDACTOR = Redactor({"github": SECRET, "db": "postgres", "pin": "1234", "empty": ""})
encode = msgspec.json.Encoder(decimal_format="number").encode
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**62), 2**62) | st.text(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=5), inner, max_size=4),
    max_leaves=10,
)


def logged(value, encoder=encode):
    return json.loads(REDACTOR.log_json(value, encoder(value)))


def ascii_json(value):
    return json.dumps(value).encode()


@pytest.mark.parametrize(
    "template",
    [
        "PGPASSWORD={} psql",
        "export API_KEY='{} more'",
        'run --password "{} more"',
        "run --access-token {}",
        'curl -H "Authorization: Bearer {}" x',
        "curl -u me:{} x",
        "postgres://me:{}@db/app",
        "https://example.test/?api_key={}",
        '{{"client_secret": "{}"}}',
        "db:\n  password:\t{}\n",
        "-----BEGIN RSA PRIVATE KEY-----\n{}\n-----END RSA PRIVATE KEY-----",
        "-----BEGIN OPENSSH PRIVATE KEY-----\n{}",
        "first\nsk-{}0000000000000000",
        "ghp_{}0000000000000000",
    ],
)
def test_look_alikes_leave_the_log_and_block_nothing(template):
    text = template.format("Xy7Qw9")
    encoded = encode({"command": text})
    assert "Xy7Qw9" not in str(logged({"command": text}))
    assert "Xy7Qw9" not in REDACTOR.log_text(text)
    assert "Xy7Qw9" not in REDACTOR.log_text(encoded.decode())
    assert (REDACTOR.scrub(encoded), REDACTOR.known_in(encoded)) == (encoded, None)


def test_values_under_credential_names_leave_the_log():
    value = {"apiKey": "k1", "db": {"password": 77}, "argv": ["--token", "k2"], TOKEN: 1, "max_tokens": Decimal("1.10")}
    result = REDACTOR.log_json(value, encode(value))
    assert not any(secret in result for secret in (b"k1", b"77", b"k2", TOKEN.encode()))
    assert b'"max_tokens":1.10' in result


@pytest.mark.parametrize(
    "text",
    ["docker run postgres:16", "port 1234", "postgres://postgres@db/postgres", "task-management-for-everyone-here"],
)
def test_ordinary_work_is_untouched(text):
    value = {"user": "postgres", "n": 1234, "text": text, "columns": ["password", "postgres"]}
    encoded = encode(value)
    assert (logged(value), REDACTOR.scrub(encoded), REDACTOR.known_in(encoded)) == (value, encoded, None)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("postgres://postgres:postgres@db/postgres", "postgres://postgres:X@db/postgres"),
        ("PGPASSWORD=postgres psql -U postgres", "PGPASSWORD=X psql -U postgres"),
        ({"user": "postgres", "password": "postgres"}, {"user": "postgres", "password": "X"}),
        ('{"password": "postgres"}', '{"password": "X"}'),
        (["--password", "postgres"], ["--password", "X"]),
    ],
)
def test_a_weak_secret_is_matched_where_a_credential_stands(value, expected):
    assert REDACTOR.known_in(encode(value)) == "db"
    assert json.loads(REDACTOR.scrub(encode(value)).replace(b"[orchestrator:redacted:db]", b"X")) == expected


@given(
    secret=st.text(string.ascii_letters + string.digits + string.punctuation + "é😀", min_size=16, max_size=40),
    before=st.text(max_size=5),
    after=st.text(max_size=5),
    form=st.sampled_from([str, quote, quote_plus, json.dumps, base64.b64encode, base64.urlsafe_b64encode]),
    encoder=st.sampled_from([encode, ascii_json, lambda value: ascii_json(value).replace(b"/", rb"\/")]),
    padding=st.sampled_from([0, 10_000]),
)
def test_a_known_secret_is_removed_in_every_form(secret, before, after, form, encoder, padding):
    redactor = Redactor({"name": secret})
    text = before + secret + after
    shown = form(text.encode()).decode() if form.__module__ == "base64" else form(text)
    value = [shown, " " * padding, 1.5]
    encoded = encoder(value)
    assert redactor.known_in(encoded) == "name"
    for cleaned in (redactor.scrub(encoded), redactor.log_json(value, encoded)):
        assert redactor.has_marker(cleaned)
        assert json.loads(cleaned)[1:] == value[1:]
        assert secret not in json.loads(cleaned)[0]


def test_escaping_every_character_hides_nothing():
    encoded = '"{}{}"'.format(" " * 10_000, "".join(f"\\u{ord(c):04x}" for c in SECRET)).encode()
    assert json.loads(REDACTOR.scrub(encoded)).strip() == "[orchestrator:redacted:github]"


def test_a_match_that_starts_inside_an_escape_is_no_match():
    encoded = encode("\n" + SECRET[1:])
    assert REDACTOR.scrub(encoded) == encoded


@given(values, st.sampled_from([encode, ascii_json]))
def test_values_without_secrets_are_unchanged(value, encoder):
    assert REDACTOR.scrub(encoder(value)) == encoder(value)
    assert logged(value, encoder) == value


@given(st.integers(0, 120), st.sampled_from([SECRET, TOKEN]), st.integers(0, 60))
def test_a_cut_never_leaves_part_of_a_secret(limit, secret, start):
    preview = REDACTOR.log_text("." * start + f"{secret} " * 400, limit)
    assert len(preview) <= limit
    assert secret[:2] not in preview


def test_large_and_deep_values_are_cut_and_say_so():
    deep = []
    for _ in range(300):
        deep = [deep]
    result = logged({"deep": deep, "content": "x" * 5_000_000, "items": list(range(100_000)), "path": "a.txt"})
    assert result["content"].endswith("[cut: 5000000 characters in all]")
    assert result["items"][-1].endswith("more items]")
    assert "nested too deeply" in str(result["deep"])
    assert result["path"] == "a.txt"
    assert len(encode(result)) < 3 * MAX_LOGGED_BYTES


def test_a_private_key_and_a_url_work_as_known_secrets():
    key = "-----BEGIN KEY-----\n" + base64.encodebytes(bytes(range(256)) * 10).decode()
    redactor = Redactor({"key": key, "url": "postgres://me:Tr0ub4dor%263@db/app"})
    assert redactor.known_in(encode({"text": key})) == "key"
    assert redactor.known_in(encode("it is Tr0ub4dor&3")) == "url"


@settings(max_examples=1500)
@given(
    st.sampled_from(["token", "--token", "Bearer", "Authorization:", "curl", "a://u:", "\x01sk-", "\fsk-", "pwd"]),
    st.lists(st.sampled_from([*" \t\n\"'\\:=@/", "-u", "a:b", "x" * 20]), max_size=6),
    st.sampled_from(["", "Xy7Qw9" * 4, "postgres", "postgres@"]),
)
def test_the_quick_check_misses_nothing_that_decoding_would_find(start, middle, end):
    text = start + "".join(middle) + end
    assert logged(text) == REDACTOR.log_text(text)
    if "redacted:db" in REDACTOR.log_text(text):
        assert REDACTOR.known_in(encode(text)) == "db"

import csv
import io
import json
import sys
import unicodedata

import duckdb
import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.audit.query import run_query
from orchestrator.cli.output import one_line, plain, print_json, print_rows
from orchestrator.config.home import Home


@pytest.fixture
def printed(capsys):
    def run(columns, rows, form, *, terminal=False):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("COLUMNS", "40")
            patch.setattr(sys.stdout, "isatty", lambda: terminal)
            print_rows(columns, rows, form)
        return capsys.readouterr().out

    return run


def test_plain_shows_controls_and_keeps_text():
    assert plain("é\x1b[2J\r\x9b\u202e\n日本") == "é\\x1b[2J\\r\\x9b\\u202e\n日本"


@given(st.text(st.characters()))
def test_one_line_leaves_no_control(text):
    assert not {unicodedata.category(character) for character in one_line(text)} & {"Cc", "Cs", "Zl", "Zp"}


def test_json_keeps_every_column_and_embeds_json(printed):
    row = (msgspec.Raw(b'{"k":[1]}'), float("nan"), b"\0\xff", msgspec.Raw(b"[nan]"))
    assert json.loads(printed(["a", "a", "a_1", "b"], [row], "json")) == [
        {"a": {"k": [1]}, "a_2": "NaN", "a_1": "AP8=", "b": "[nan]"}
    ]
    assert printed(["a"], [], "json") == "[]\n"


def test_json_is_safe_for_a_terminal(capsys):
    print_json(text := "\x1b\x7f\x9b\u202e\U000e0041")
    out = capsys.readouterr().out
    assert out.strip().isprintable()
    assert json.loads(out) == text


def test_every_duckdb_type_prints(printed, tmp_path):
    result = run_query(Home(tmp_path), "FROM test_all_types()")
    with duckdb.connect() as connection:
        assert result.columns == connection.sql("FROM test_all_types()").columns
    objects = json.loads(printed(*result, "json"), parse_constant=pytest.fail)
    assert [list(each) for each in objects] == [result.columns] * 3
    assert len(list(csv.reader(io.StringIO(printed(*result, "csv"))))) == 4
    assert printed(*result, "table").count("\n") == 5


def test_csv_defuses_formulas_and_keeps_numbers(printed):
    values = ["=1+1", " @SUM(A1)", "-2+3", "\tx", -5, -1.5e-9, "-7", None, 'a,"b"\nc\r']
    header, row = csv.reader(io.StringIO(printed(["=h", *"abcdefgh"], [values], "csv")))
    assert header[0] == "'=h"
    assert row == ["'=1+1", "' @SUM(A1)", "'-2+3", "'\tx", "-5", "-1.5e-09", "-7", "", 'a,"b"\nc\r']


def test_a_table_is_aligned_and_literal(printed):
    assert printed(["name", "n"], [("[b]x\n", 1), ("日本", 20)], "table").splitlines() == [
        "name     n",
        "------  --",
        "[b]x\\n   1",
        "日本    20",
    ]


def test_only_a_terminal_narrows_a_table(printed):
    rows = [("x" * 500, 1), ("y", 2)]
    assert "x" * 500 in printed(["a", "b"], rows, "table")
    assert printed(["a", "b"], rows, "table", terminal=True).splitlines()[2] == "x" * 36 + "…  1"


def test_many_columns_print_one_field_to_a_line(printed):
    out = printed(list("abcd"), [["x" * 20] * 4] * 2, "table", terminal=True)
    assert out.splitlines()[:2] == ["-- row 1", "a  " + "x" * 20]

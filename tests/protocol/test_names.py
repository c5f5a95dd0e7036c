import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.protocol import names


@given(st.sampled_from(["", "git", "p" * 48]), st.sets(st.text(min_size=1), min_size=2))
def test_public_names_are_safe_and_distinct(prefix, own):
    public = {names.public_name(prefix, name) for name in own}
    assert len(public) == len(own)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,44}", name) for name in public)


@pytest.mark.parametrize(
    ("template", "uri", "fits"),
    [
        ("db://{table}/rows/{id}", "db://users/rows/7", True),
        ("db://{table}/rows", "db://users/columns", False),
        ("file:///{+path}", "file:///a/b", True),
        ("db://fixed", "db://fixed/more", False),
    ],
)
def test_templates(template, uri, fits):
    assert names.fits_template(template, uri) is fits

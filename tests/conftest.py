import os

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support.daemon import orchestrator  # noqa: E402, F401

os.environ["ORCHESTRATOR_SECRET_STORE"] = "file"  # Never the keyring of whoever runs the tests.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio", {"use_uvloop": True}


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI everything is installed, so a skipped test is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"skipped, which CI=true forbids: {report.longrepr}"
    return report

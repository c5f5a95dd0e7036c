"""When the tests run as root, the shared suite runs a second time as an ordinary user."""

import os
import sys
from pathlib import Path

import pytest

from tests.support.engine import require_engine
from tests.support.runtimes import RUNTIMES
from tests.support.unprivileged import ordinary_user

HERE = Path(__file__).parent
# On Docker the engine does the same work for any user, except for what touches the user's files.
CHOSEN = {"bubblewrap": "bubblewrap", "docker": "docker and not attach and (restrictions or home or package)"}


__test__ = os.geteuid() == 0
"""For any other user there is nothing to add: the suite has just run as one."""


@pytest.mark.parametrize("name", RUNTIMES)
def test_the_suite_passes_as_an_ordinary_user(name):
    if name == "docker":
        require_engine()
    with ordinary_user() as user:
        files = [HERE / "test_runtime_restrictions.py", HERE / "test_runtime_lifecycle.py"]
        options = ["-q", "--tb=short", "-p", "no:cacheprovider", f"--basetemp={user.home}/tmp", "-k", CHOSEN[name]]
        env = user.env | {"CI": "true", "HYPOTHESIS_STORAGE_DIRECTORY": str(user.home / "hypothesis")}
        done = user.run([sys.executable, "-m", "pytest", *options, *files], env=env)
    assert done.returncode == 0, done.stdout + done.stderr

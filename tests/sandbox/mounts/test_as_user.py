"""Permissions stop only ordinary users, so under root the proofs run again as one."""

import os
import sys
from pathlib import Path

from tests.support.unprivileged import ordinary_user

__test__ = os.geteuid() == 0


def test_the_guard_holds_for_an_ordinary_user():
    with ordinary_user() as user:
        options = ["-qp", "no:cacheprovider", "--tb=short", f"--basetemp={user.home}/runs", "-k", "bubblewrap"]
        done = user.run([sys.executable, "-m", "pytest", *options, Path(__file__).with_name("test_inside.py")])
    assert done.returncode == 0, done.stdout + done.stderr

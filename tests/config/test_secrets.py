import os
import shutil
import subprocess
import sys
import threading

import pytest

from orchestrator.config import os_keyring, secrets
from orchestrator.config.errors import UserError
from orchestrator.config.home import Home


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_SECRET_STORE", "file")
    (made := Home(tmp_path / "home")).create()
    return made


def test_the_file_is_the_owners_alone(home):
    home.secrets.write_text('{"old": "1"}')
    secrets.change(home, "new", "2")
    assert secrets.read(home) == {"old": "1", "new": "2"}
    assert home.secrets.stat().st_mode & 0o777 == 0o600
    secrets.change(home, "old", None)
    with pytest.raises(UserError, match="no secret 'old'"):
        secrets.change(home, "old", None)


def test_a_locked_keyring_is_asked_once_and_not_waited_for(home, monkeypatch):
    unlocked, asked = threading.Event(), []

    class Locked:
        def get_password(self, service, key):
            asked.append(threading.current_thread())
            return unlocked.wait() and "late"

    monkeypatch.setattr(os_keyring, "_backend", lambda item: Locked())
    monkeypatch.setattr(os_keyring, "READ_TIME", 0.05)
    home.secrets.write_text('{"a": "1", "b": {"key": "b 0"}}')
    assert secrets.read(home) == secrets.read(home) == {"a": "1"}
    unlocked.set()
    asked[0].join()
    assert (secrets.read(home), len(asked)) == ({"a": "1", "b": "late"}, 1)


@pytest.mark.skipif(not shutil.which("gnome-keyring-daemon"), reason="needs gnome-keyring and dbus")
def test_a_real_keyring_on_a_bus_of_its_own(home, tmp_path):
    script = """
        printf password | gnome-keyring-daemon --unlock --components=secrets >/dev/null
        echo hunter2 | "$0" -m orchestrator --home "$1" secret set a
        cat "$1/state/secrets.json" >&2
        env -u DBUS_SESSION_BUS_ADDRESS "$0" -c "$2" "$1"
        cp "$1/state/secrets.json" "$1/index"
        "$0" -m orchestrator --home "$1" secret remove a
        cp "$1/index" "$1/state/secrets.json"
        "$0" -c "$2" "$1"
    """
    read = (
        "import sys; from orchestrator.config import home, secrets; secrets.os_keyring.READ_TIME = 60\n"
        "print(secrets.read(home.Home.find(sys.argv[1])))"
    )
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path),
        "XDG_RUNTIME_DIR": str(tmp_path),
        "WAYLAND_DISPLAY": "none",
    }
    command = ["dbus-run-session", "--", "sh", "-ec", script, sys.executable, home.root, read]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=100)
    assert done.stdout.splitlines() == ["{'a': 'hunter2'}", "{}"], done.stderr
    assert "in the system's keyring" in done.stderr
    assert "hunter2" not in done.stderr

import pytest

from tests.support.daemon import fresh, script

ASKING = {
    "extends": "dev",
    "approval": {"hold": 60, "clients": {"cli": 0.05}},
    "rules": [
        {"tool": "box__write_file", "verdict": "ask", "reason": "writes are checked", "instead": "write a draft"},
        {"tool": "box__connect", "verdict": "allow", "reason": "a test"},
    ],
}


@pytest.fixture(scope="package")
def daemon():
    with fresh() as made:
        for name, source in (("box", "misbehaving"), ("shell", "shell")):
            made.add(name, script(source), mounts=[{"path": "${workspace}", "mode": "rw"}])
        made.write("profiles/mine.yaml", ASKING)
        made.write("profiles/strict.yaml", ASKING | {"approval": {"channels": ["terminal"], "hold": 60}})
        made.up("--profile", "mine")
        yield made

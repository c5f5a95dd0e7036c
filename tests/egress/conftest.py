import os
import shutil
import ssl
import subprocess

import pytest

from tests.egress.rig import Rig


@pytest.fixture
async def rig(tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    rig = Rig(tmp_path)
    async with rig.stack:
        yield rig
        await rig.egress.close()


@pytest.fixture
async def box(rig):
    if not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    await rig.open()
    return rig


@pytest.fixture
def tls(tmp_path):
    """A server context for *.example.com, whose certificate the rig's programs trust."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    names = "-subj /CN=test -addext subjectAltName=DNS:*.example.com"
    subprocess.run(f"{request} {names}".split(), cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    return context

"""The certificate authorities that the user trusts, as one file for sandboxes."""

import os
import ssl
from pathlib import Path

import certifi
import re2

from orchestrator.sandbox.packages import settings
from orchestrator.sandbox.runtime import PACKAGE

NAME = "certificates.pem"
_VARIABLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO")
ENVIRONMENT = dict.fromkeys(_VARIABLES, f"{PACKAGE}/{NAME}")

_CERTIFICATE = re2.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")


def named() -> list[Path]:
    """The files that the user's environment and package managers name."""
    names = [*map(os.environ.get, _VARIABLES), settings.pip().get("cert"), settings.npm().get("cafile")]
    files = [path for name in names if (path := settings.absolute(name))]
    for name in os.environ.get("SSL_CERT_DIR", "").split(os.pathsep):
        if folder := settings.absolute(name):
            files += sorted(folder.glob("*.[0-9]"))
    return [path for path in dict.fromkeys(files) if path.is_file() and os.access(path, os.R_OK)]


def bundle() -> bytes:
    """The system's certificates and those named. Only certificates: such a file may hold a private key too."""
    system = settings.absolute(ssl.get_default_verify_paths().cafile) or Path(certifi.where())
    found = {each for path in (system, *named()) for each in _CERTIFICATE.findall(path.read_bytes())}
    return b"".join(each + b"\n" for each in sorted(found))

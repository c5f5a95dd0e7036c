"""A home's certificate authority. Only sandboxes trust it, and each only for the hosts of its own secrets."""

import contextlib
import datetime
import hashlib
import ipaddress
import os
import ssl
import tempfile
from collections.abc import Iterable
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from orchestrator.config.errors import UserError
from orchestrator.config.home import write_atomically
from orchestrator.config.network import LOOPBACK, Address, parse_host

ROOT_DAYS, LEAF_DAYS = 36500, 390
"""Browsers refuse a server's certificate that lasts over 398 days."""
CLOCK_SKEW = datetime.timedelta(days=2)
"""An engine's VM falls behind while a laptop sleeps."""
_EVERY_ADDRESS = [x509.IPAddress(ipaddress.ip_network(each)) for each in ("0.0.0.0/0", "::/0")]
_SIGNS_CERTIFICATES = x509.KeyUsage(False, False, False, False, False, True, True, False, False)


class Authority:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder, self._key = folder, _load_key(folder / "key.pem")
        self._id = x509.SubjectKeyIdentifier.from_public_key(self._key.public_key())
        self._name = _name(f"orchestrator sandboxes {self._id.digest.hex()[:12]}")

    def bundle(self, hosts: Iterable[str], others: bytes) -> Path:
        """A file with the `others` and a root that is valid for these hosts alone."""
        hosts = sorted(set(hosts))
        digest = hashlib.sha256(self._id.digest + " ".join(hosts).encode() + b"\n" + others).hexdigest()
        if not (path := self._folder / f"trust-{digest[:24]}.pem").exists():
            _write_once(path, self._root(hosts) + others, 0o444)
        return path

    def context(self, host: str) -> ssl.SSLContext:
        """For answering as this host."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = [x509.DNSName(each) if isinstance(each, str) else x509.IPAddress(each) for each in _spellings(host)]
        leaf = (
            self._draft(_name("orchestrator proxy"), key, LEAF_DAYS)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with tempfile.NamedTemporaryFile(dir=self._folder, buffering=0) as file:  # `ssl` loads only from a file.
            file.write(_pem(key) + self._signed(leaf))
            context.load_cert_chain(file.name)
        return context

    def _root(self, hosts: list[str]) -> bytes:
        spellings = [each for host in hosts for each in _spellings(host.removeprefix("*."))]
        names = [x509.DNSName(each) for each in spellings if isinstance(each, str)]
        addresses = [x509.IPAddress(ipaddress.ip_network(each)) for each in spellings if not isinstance(each, str)]
        # A kind of name that is not mentioned would be unconstrained.
        permitted: list[x509.GeneralName] = [*(names or [x509.DNSName("invalid")]), *addresses]
        return self._signed(
            self._draft(self._name, self._key, ROOT_DAYS)
            .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            .add_extension(_SIGNS_CERTIFICATES, critical=True)
            .add_extension(x509.NameConstraints(permitted, None if addresses else _EVERY_ADDRESS), critical=True)
        )

    def _draft(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, days: int) -> x509.CertificateBuilder:
        start, public = datetime.datetime.now(datetime.UTC) - CLOCK_SKEW, key.public_key()
        end = start + datetime.timedelta(days=days)
        return (
            x509.CertificateBuilder(self._name, subject, public, x509.random_serial_number(), start, end)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_subject_key_identifier(self._id), critical=False)
        )

    def _signed(self, draft: x509.CertificateBuilder) -> bytes:
        return draft.sign(self._key, hashes.SHA256()).public_bytes(Encoding.PEM)


def _spellings(host: str) -> list[Address | str]:
    parsed = parse_host(host) or host
    return ["localhost", *LOOPBACK] if parsed in ("localhost", *LOOPBACK) else [parsed]


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _pem(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _load_key(path: Path) -> ec.EllipticCurvePrivateKey:
    if not path.exists():
        _write_once(path, _pem(ec.generate_private_key(ec.SECP256R1())), 0o600)
    with contextlib.suppress(ValueError, TypeError):
        if isinstance(key := load_pem_private_key(path.read_bytes(), None), ec.EllipticCurvePrivateKey):
            return key
    raise UserError(f"{path} is damaged. Delete it, and a new one is made.")


def _write_once(path: Path, data: bytes, mode: int) -> None:
    """Of sandboxes that start together, the first one's file stays."""
    draft = path.with_name(f".draft-{os.urandom(6).hex()}")
    write_atomically(draft, data, mode)
    with contextlib.suppress(FileExistsError):
        os.link(draft, path)
    draft.unlink()

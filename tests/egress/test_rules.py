import ipaddress

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.config.home import shipped
from orchestrator.config.network import Destination, Network, find, is_public, parse_host
from orchestrator.egress import rules
from tests.egress.rig import PUBLIC, entries


@pytest.mark.parametrize(
    ("entry", "host", "port", "allowed"),
    [
        ("a.com", "A.com.", 443, True),
        ("a.com", "a.com", 80, False),
        ("a.com:*", "a.com", 80, True),
        ("a.com", "xa.com", 443, False),
        ("*.a.com", "x.y.a.com", 443, True),
        ("*.a.com", "a.com", 443, False),
        ("*.a.com", "xa.com", 443, False),
        ("*.a.com", "b.com/.a.com", 443, False),
        ("*.a.com", "b.com\0.a.com", 443, False),
        ("k.com", "\u212a.com", 443, False),
        ("*", PUBLIC, 443, True),
        ("*", "localhost", 443, False),
        ("*", "10.0.0.1", 443, False),
        *[("*", odd, 443, False) for odd in ("127.1", "2130706433", "0x7f000001", "0177.0.0.1", "1.0x1", "", "*")],
        ("localhost:80", "127.0.0.1", 80, True),
        ("localhost:80", "[::1]", 80, True),
        ("127.0.0.1:80", "localhost", 80, True),
        ("localhost:80", "127.0.0.2", 80, False),
        ("10.0.0.0/8:*", "::ffff:10.0.0.1", 80, True),
        ("10.0.0.0/8:*", "a.com", 80, False),
    ],
)
def test_find(entry, host, port, allowed):
    assert bool(find(entries(entry), host, port)) == allowed


def test_the_most_specific_entry_is_found():
    index = Destination("a.b.com", 443, private=True)
    assert str(find(entries("*", "*.b.com", "a.b.com"), "a.b.com", 443)) == "a.b.com:443"
    assert find([*entries("*", "a.b.com"), index], "a.b.com", 443) is index


@pytest.mark.parametrize(
    "address",
    (
        *("0.0.0.0", "127.0.0.2", "10.0.0.1", "172.16.0.1", "192.168.0.1", "169.254.169.254", "100.100.100.200"),
        *("192.0.0.192", "168.63.129.16", "198.18.0.1", "224.0.0.1", "255.255.255.255", "::", "::1", "fe80::1"),
        *("fec0::1", "fd00:ec2::254", "ff0e::1", "::10.0.0.1", "64:ff9b:1::1", "2001::1", "2001:db8::1"),
    ),
)
def test_not_public(address):
    assert not is_public(ipaddress.ip_address(address))


@given(st.ip_addresses(v=4))
def test_no_ipv6_form_is_more_public_than_its_ipv4_address(address):
    for prefix in ("::ffff:", "64:ff9b::"):
        assert is_public(ipaddress.ip_address(f"{prefix}{address}")) == is_public(address)
    assert not is_public(ipaddress.IPv6Address(b"\x20\x02" + address.packed + bytes(10)))


@given(st.text() | st.text("ab1.:-[]%", max_size=12) | st.integers(240, 300).map(lambda n: ("abc." * 80)[:n]))
def test_any_host_is_shown_safely_and_its_fix_works(text):
    host = rules.canonical(text)
    assert len(host) <= 253 and host.isascii() and host.isprintable() and not set(host) & set(" \"'<>")
    assert (parse_host(host) is None) == (parse_host(text) is None)
    if fix := rules.judge_host([], host, 8443).fix:
        assert find(Network(**yaml.safe_load(fix)["network"]).allow, host, 8443)


def test_shipped_networks_parse():
    files = shipped("networks").glob("*.yaml")
    networks = {path.stem: Network(**yaml.safe_load(path.read_text())).allow for path in files}
    assert networks["none"] == ()
    assert find(networks["github"], "raw.githubusercontent.com", 443)
    assert find(networks["public-web"], "example.com", 80)

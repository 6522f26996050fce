"""The address policy alone: these tests open no connection."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from crew.web.address import is_public

NOT_PUBLIC = """
127.0.0.1 127.255.255.254 0.0.0.0 0.1.2.3 10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 100.64.0.1
169.254.169.254 100.100.100.200 192.0.0.192 168.63.129.16 198.18.0.1 192.0.2.1 224.0.0.1 240.0.0.1
255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fec0::1 fc00::1 fd00:ec2::254 ff0e::1 2001:db8::1
::ffff:127.0.0.1 ::127.0.0.1 64:ff9b::a00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1
127.1 2130706433 0x7f.0.0.1 0177.0.0.1 localhost example.com
"""


@pytest.mark.parametrize("address", [*NOT_PUBLIC.split(), ""])
def test_non_public_address_is_rejected(address):
    assert not is_public(address)


@pytest.mark.parametrize(
    "address", ["1.1.1.1", "172.32.0.1", "100.128.0.1", "2606:4700::1", "64:ff9b::101:101"]
)
def test_public_address_is_allowed(address):
    assert is_public(address)


@given(st.ip_addresses(v=4))
def test_ipv4_embedded_in_ipv6_is_classified_as_ipv4(ip):
    assert is_public(f"::ffff:{ip}") == is_public(f"64:ff9b::{ip}") == is_public(str(ip))

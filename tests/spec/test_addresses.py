import sys
from ipaddress import IPv6Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rdmalab.spec import addresses, gids
from rdmalab.spec.addresses import Address
from rdmalab.spec.gids import GidEntry

LID = 0x1EE7
INTERFACE = (0xDEADBEEF).to_bytes(8, sys.byteorder)
LINK_LOCAL = bytes.fromhex("fe80000000000000")
SITE_LOCAL = bytes.fromhex("fec0000000007200")
OTHER = (0xDEADFEEDBEEFA880).to_bytes(8, sys.byteorder)

prefixes = st.one_of(
    st.just(LINK_LOCAL),
    st.binary(min_size=2, max_size=2).map(lambda subnet: SITE_LOCAL[:6] + subnet),
    st.binary(min_size=8, max_size=8),
)


@pytest.mark.parametrize(
    ("prefix", "forced", "flags", "size", "stored"),
    [
        (LINK_LOCAL, False, 0x21, 3, b""),
        (LINK_LOCAL, True, 0x23, 11, b""),
        (SITE_LOCAL, False, 0x25, 5, b"\x72\x00"),
        (SITE_LOCAL, True, 0x27, 13, b"\x72\x00"),
        (OTHER, False, 0x29, 11, OTHER),
        (OTHER, True, 0x2B, 19, OTHER),
    ],
)
def test_infiniband_addresses_store_only_what_differs_from_the_default(prefix, forced, flags, size, stored):
    packed = addresses.pack(Address(LID, IPv6Address(prefix + INTERFACE)), force_global=forced)
    assert len(packed) == size
    assert packed == bytes([flags]) + LID.to_bytes(2, sys.byteorder) + (INTERFACE if forced else b"") + stored


@pytest.mark.parametrize("forced", [False, True])
def test_a_roce_address_is_its_whole_gid(forced):
    packed = addresses.pack(Address(LID, IPv6Address(OTHER + INTERFACE), roce=True), force_global=forced)
    assert packed == b"\x50" + OTHER + INTERFACE
    assert addresses.unpack(packed) == Address(0, IPv6Address(OTHER + INTERFACE), roce=True)


@given(st.integers(0, 0xFFFF), prefixes, st.binary(min_size=8, max_size=8), st.booleans())
def test_round_trip_keeps_all_but_an_omitted_interface_id(lid, prefix, interface, forced):
    packed = addresses.pack(Address(lid, IPv6Address(prefix + interface)), force_global=forced)
    assert addresses.unpack(packed) == Address(lid, IPv6Address(prefix + (interface if forced else bytes(8))))


@given(st.binary(max_size=20))
def test_any_bytes_unpack_to_an_address_or_are_refused(data):
    try:
        address = addresses.unpack(data)
    except ValueError as error:
        assert "address" in str(error)
    else:
        assert addresses.unpack(addresses.pack(address, force_global=True)) == address


def test_a_truncated_address_is_refused():
    with pytest.raises(ValueError, match="has 11 bytes, not 3"):
        addresses.unpack(b"\x29\x01\x00")


@pytest.mark.parametrize(
    ("remote", "options", "needed"),
    [
        ("fe80::2", {}, False),
        ("fe80::", {}, False),
        ("fe80::2", {"roce": True}, True),
        ("fe80::2", {"forced": True}, True),
        ("fec0:0:0:7200::2", {}, True),
    ],
)
def test_when_a_grh_is_needed(remote, options, needed):
    assert addresses.needs_grh(IPv6Address("fe80::1"), IPv6Address(remote), **options) is needed


def test_a_grh_needs_an_interface_id():
    with pytest.raises(ValueError, match="force_global"):
        addresses.needs_grh(IPv6Address("fe80::1"), IPv6Address("fec0:0:0:7200::"))


def test_a_grh_holds_gids_or_an_ipv4_header():
    source, destination = IPv6Address("fe80::1"), IPv6Address("fe80::2")
    assert addresses.grh_addresses(bytes(8) + source.packed + destination.packed) == (source, destination)
    found = addresses.grh_addresses(bytes(32) + bytes([192, 0, 2, 1, 192, 0, 2, 2]), ipv4=True)
    assert [str(gid.ipv4_mapped) for gid in found] == ["192.0.2.1", "192.0.2.2"]


def test_path_bits_must_lie_within_the_lmc():
    assert addresses.usable_path_bits([4, 3, 0, 9], lmc=2) == [3, 0]
    assert addresses.path_lid(0x10, 2, 3) == 0x13
    with pytest.raises(ValueError, match="0 to 0, not 1"):
        addresses.path_lid(0x10, 0, 1)


def table(*rows):
    return [GidEntry(index, IPv6Address(gid), version) for index, gid, version in rows]


def test_gid_order_is_by_version_then_family_then_index():
    entries = table(
        (0, "fe80::1", "v1"),
        (1, "fe80::1", "v2"),
        (2, "::", "v1"),
        (4, "::ffff:10.0.0.1", "v1"),
        (5, "::ffff:10.0.0.1", "v2"),
        (6, "2001:db8::1", "v1"),
        (7, "2001:db8::1", "v2"),
        (9, "::ffff:10.0.1.1", "v2"),
    )
    assert [entry.index for entry in gids.preferred(reversed(entries))] == [5, 9, 7, 1, 4, 6, 0]


def test_infiniband_prefers_the_ports_own_gid():
    assert gids.preferred(table((1, "fec0::2", "ib"), (0, "fe80::1", "ib")))[0].index == 0

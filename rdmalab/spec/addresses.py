"""Port addresses: when a packet needs a GRH, LID path bits, and a compact form to exchange.

The compact form is the one that UCX used in 2020. Later releases moved the flag bits.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntFlag
from ipaddress import IPv6Address

__all__ = [
    "GRH_SIZE",
    "Address",
    "AddressFlag",
    "grh_addresses",
    "needs_grh",
    "pack",
    "path_lid",
    "unpack",
    "usable_path_bits",
]

GRH_SIZE = 40
LINK_LOCAL = bytes.fromhex("fe80 0000 0000 0000")
SITE_LOCAL = bytes.fromhex("fec0 0000 0000")
_IPV4_MAPPED = bytes(10) + b"\xff\xff"
_HOST_ORDER_LID = struct.Struct("=H")


class AddressFlag(IntFlag):
    """The first byte of a compact address: which parts follow."""

    LID = 0x01
    IF_ID = 0x02
    SUBNET16 = 0x04
    SUBNET64 = 0x08
    GID = 0x10
    IB = 0x20
    ETH = 0x40


# In the order in which they are stored.
_PART_SIZES = {
    AddressFlag.LID: 2,
    AddressFlag.IF_ID: 8,
    AddressFlag.SUBNET16: 2,
    AddressFlag.SUBNET64: 8,
    AddressFlag.GID: 16,
}
_VALID_FLAGS = {AddressFlag.ETH | AddressFlag.GID} | {
    AddressFlag.IB | AddressFlag.LID | interface | subnet
    for interface in (0, AddressFlag.IF_ID)
    for subnet in (0, AddressFlag.SUBNET16, AddressFlag.SUBNET64)
}


@dataclass(frozen=True)
class Address:
    """A port's address. RoCE has no LID, which verbs reports as 0."""

    lid: int
    gid: IPv6Address
    roce: bool = False

    def __post_init__(self) -> None:
        if not 0 <= self.lid <= 0xFFFF:
            raise ValueError(f"a LID has 16 bits, so it cannot be {self.lid}")
        object.__setattr__(self, "gid", IPv6Address(self.gid))


def pack(address: Address, *, force_global: bool = False) -> bytes:
    """As few bytes as reach the port: inside an InfiniBand subnet the LID is enough."""
    if address.roce:
        return bytes([AddressFlag.ETH | AddressFlag.GID]) + address.gid.packed
    prefix, interface_id = address.gid.packed[:8], address.gid.packed[8:]
    parts = {AddressFlag.LID: _HOST_ORDER_LID.pack(address.lid)}
    if force_global:
        parts[AddressFlag.IF_ID] = interface_id
    if prefix.startswith(SITE_LOCAL):
        parts[AddressFlag.SUBNET16] = prefix[len(SITE_LOCAL) :]
    elif prefix != LINK_LOCAL:
        parts[AddressFlag.SUBNET64] = prefix
    return bytes([AddressFlag.IB | sum(parts)]) + b"".join(parts.values())


def unpack(packed: bytes) -> Address:
    """What was left out comes back as its default: the link-local prefix, and interface id 0."""
    if not packed or packed[0] not in _VALID_FLAGS:
        raise ValueError(f"not a compact address: it starts with {packed[:1].hex() or 'nothing'}")
    parts, end = {}, 1
    for flag, size in _PART_SIZES.items():
        if packed[0] & flag:
            parts[flag] = packed[end : end + size]
            end += size
    if len(packed) != end:
        raise ValueError(f"an address with flags {packed[0]:#x} has {end} bytes, not {len(packed)}")
    if AddressFlag.GID in parts:
        return Address(0, IPv6Address(parts[AddressFlag.GID]), roce=True)
    if AddressFlag.SUBNET16 in parts:
        prefix = SITE_LOCAL + parts[AddressFlag.SUBNET16]
    else:
        prefix = parts.get(AddressFlag.SUBNET64, LINK_LOCAL)
    (lid,) = _HOST_ORDER_LID.unpack(parts[AddressFlag.LID])
    return Address(lid, IPv6Address(prefix + parts.get(AddressFlag.IF_ID, bytes(8))))


def needs_grh(local: IPv6Address, remote: IPv6Address, *, roce: bool = False, forced: bool = False) -> bool:
    """Whether the address handle must be global: always on RoCE, and between subnets."""
    needed = roce or forced or local.packed[:8] != remote.packed[:8]
    if needed and not any(remote.packed[8:]):
        raise ValueError(
            f"reaching {remote} needs a GRH, but its interface id is 0; pack it with force_global"
        )
    return needed


def grh_addresses(grh: bytes, *, ipv4: bool = False) -> tuple[IPv6Address, IPv6Address]:
    """The source and destination GIDs in the 40 bytes in front of a received datagram.

    RoCE v2 over `ipv4` puts its IP header in the last 20, and leaves the first 20 undefined.
    """
    if len(grh) != GRH_SIZE:
        raise ValueError(f"a GRH has {GRH_SIZE} bytes, not {len(grh)}")
    if ipv4:
        return IPv6Address(_IPV4_MAPPED + grh[32:36]), IPv6Address(_IPV4_MAPPED + grh[36:])
    return IPv6Address(grh[8:24]), IPv6Address(grh[24:])


def usable_path_bits(wanted: Iterable[int], lmc: int) -> list[int]:
    """Those of `wanted` that name one of the port's 2^lmc LIDs."""
    if lmc not in range(8):
        raise ValueError(f"an LMC is 0 to 7, not {lmc}")
    return [bits for bits in wanted if 0 <= bits < 1 << lmc]


def path_lid(base_lid: int, lmc: int, path_bits: int) -> int:
    """One of the LIDs that a port owns. Switches may route each along a different path."""
    if not usable_path_bits([path_bits], lmc):
        raise ValueError(f"with LMC {lmc} the path bits are 0 to {(1 << lmc) - 1}, not {path_bits}")
    return base_lid | path_bits

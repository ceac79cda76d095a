"""How libfabric's EFA provider cuts a medium message into packets."""

from __future__ import annotations

import errno
from typing import Literal

__all__ = ["EFA_PAYLOAD", "alignment_for", "payload_limit", "protocol", "split"]

EFA_MTU = 8928
_HEADER = 24
_SENDER_BYTES = {"address": 40, "connection id": 4, "none": 0}
_MEDIUM_LIMIT = 64 << 10
_READ_FROM = 1 << 20


def payload_limit(
    mtu: int = EFA_MTU,
    *,
    sender: Literal["address", "connection id", "none"] = "address",
    tagged: bool = False,
    cq_data: bool = False,
) -> int:
    """Data bytes in one packet. Until the handshake, each also carries the sender's raw address."""
    return mtu - _HEADER - _SENDER_BYTES[sender] - 8 * (tagged + cq_data)


EFA_PAYLOAD = payload_limit()


def alignment_for(*, in_order: bool = False, cuda: bool = False) -> int:
    """Packets start on multiples of this: 128 for in-order delivery, 64 for CUDA memory, else 8."""
    return 128 if in_order else 64 if cuda else 8


def protocol(length: int, payload: int = EFA_PAYLOAD) -> Literal["eager", "medium", "long", "read"]:
    """How a message in host memory travels."""
    if length <= payload:
        return "eager"
    if length <= _MEDIUM_LIMIT:
        return "medium"
    return "long" if length < _READ_FROM else "read"


def split(
    length: int, alignment: int = 8, payload: int = EFA_PAYLOAD, free_slots: int | None = None
) -> list[int]:
    """Packet sizes: even and aligned, with the remainder in the last packet or in one of its own.

    A message is posted whole or not at all: with too few `free_slots` in the transmit queue this
    raises BlockingIOError (EAGAIN). An empty message is still one packet.
    """
    if length < 0:
        raise ValueError(f"a message cannot have {length} bytes")
    if not 0 < 2 * alignment <= payload:
        raise ValueError(f"the alignment must be 1 to half the payload of {payload}, not {alignment}")
    if length <= payload:
        sizes = [length]
    else:
        fewest = -(-length // payload)
        size = -(-length // fewest) // alignment * alignment
        count, remainder = divmod(length, size)
        sizes = [size] * count
        if size + remainder <= payload:
            sizes[-1] += remainder
        else:
            sizes.append(remainder)
    if free_slots is not None and len(sizes) > free_slots:
        raise BlockingIOError(
            errno.EAGAIN, f"{length} bytes take {len(sizes)} transmit slots, with {free_slots} free"
        )
    return sizes

"""Devices and ports as libibverbs reports them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from ipaddress import IPv6Address
from pathlib import Path
from typing import Any, Literal

from rdmalab.spec.gids import GidEntry
from rdmalab.verbs.compat import e, pv
from rdmalab.verbs.failures import attempting

SYSFS = Path("/sys/class/infiniband")
LinkLayer = Literal["ib", "roce", "iwarp", "other"]
_SYSFS_ROCE_V2 = 1


@dataclass(frozen=True)
class Port:
    """One port, with the GID chosen for it. It holds nothing open."""

    device: str
    number: int
    state: str
    link_layer: LinkLayer
    lid: int
    lmc: int
    mtu: int
    max_message: int
    gid_index: int = 0
    gid: str = "::"

    def __str__(self) -> str:
        return f"{self.device}:{self.number}"


def device_guids() -> dict[str, int]:
    """Each device's node GUID by name, in libibverbs' order."""
    try:
        return {device.name.decode(): device.guid for device in pv.get_device_list()}
    except pv.PyverbsRDMAError:
        # A kernel without RDMA support fails the call instead of listing nothing.
        return {}


def open_context(device: str) -> tuple[Any, bool]:
    """The most capable pyverbs context that the device grants, and whether it has DEVX."""
    if hasattr(pv, "Mlx5Context"):
        for flags in (e.MLX5DV_CONTEXT_FLAGS_DEVX, 0):
            with suppress(pv.PyverbsError):
                return pv.Mlx5Context(pv.Mlx5DVContextAttr(flags), name=device), bool(flags)
    with attempting(f"open {device}"):
        return pv.Context(name=device), False


@contextmanager
def plain_context(device: str) -> Iterator[Any]:
    with attempting(f"open {device}"):
        context = pv.Context(name=device)
    try:
        with attempting(f"query {device}"):
            yield context
    finally:
        context.close()


def mtu_bytes(code: int) -> int:
    return 128 << code


def query_ports(device: str) -> list[Port]:
    transport = next((d.transport_type for d in pv.get_device_list() if d.name.decode() == device), None)
    with plain_context(device) as context:
        numbers = range(1, context.query_device().phys_port_cnt + 1)
        return [_port(device, number, context.query_port(number), transport) for number in numbers]


def _port(device: str, number: int, attr: Any, transport: int | None) -> Port:
    link_layer: LinkLayer = "other"
    if transport == e.IBV_TRANSPORT_IWARP:
        link_layer = "iwarp"
    elif transport == e.IBV_TRANSPORT_IB:
        link_layer = "roce" if attr.link_layer == e.IBV_LINK_LAYER_ETHERNET else "ib"
    states = ("NOP", "DOWN", "INIT", "ARMED", "ACTIVE", "ACTIVE_DEFER")
    state = states[attr.state] if attr.state < len(states) else str(attr.state)
    mtu = mtu_bytes(attr.active_mtu)
    return Port(device, number, state, link_layer, attr.lid, attr.lmc, mtu, attr.max_msg_sz)


def query_gid(context: Any, port: Port, index: int) -> IPv6Address:
    with attempting(f"read GID {index} of {port}"):
        return IPv6Address(context.query_gid(port.number, index).gid)


def gid_table(port: Port) -> list[GidEntry]:
    """The slots in use. A RoCE table has holes, and an InfiniBand one has slots with only a prefix."""
    with plain_context(port.device) as context:
        entries = []
        for index in range(context.query_port(port.number).gid_tbl_len):
            with suppress(pv.PyverbsRDMAError):
                gid = IPv6Address(context.query_gid(port.number, index).gid)
                if any(gid.packed[8:]) or (port.link_layer != "ib" and int(gid)):
                    entries.append(_gid_entry(context, port, index, gid))
        return entries


def _gid_entry(context: Any, port: Port, index: int, gid: IPv6Address) -> GidEntry:
    if port.link_layer != "roce":
        return GidEntry(index, gid, "ib")
    netdev = ""
    with suppress(OSError):
        netdev = (SYSFS / f"{port.device}/ports/{port.number}/gid_attrs/ndevs/{index}").read_text().strip()
    is_v2 = context.query_gid_type(port.number, index) == _SYSFS_ROCE_V2
    return GidEntry(index, gid, "v2" if is_v2 else "v1", netdev)

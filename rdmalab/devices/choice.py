"""Which port `rdmalab.open()` means, and which GID of it."""

from __future__ import annotations

import ipaddress
import os
import re
from dataclasses import replace

from rdmalab import vnic
from rdmalab.errors import BadInput, Unavailable, Unsupported, unknown
from rdmalab.spec import gids
from rdmalab.verbs import Port, Refused, ports

VIRTUAL = "virtual"
LINK_LAYERS = ("ib", "roce")
_ADVICE = (
    'Run `rdmalab doctor`, or choose the virtual NIC: rdmalab.open("virtual"), --device virtual or '
    "RDMALAB_DEVICE=virtual."
)
_NAME_AND_PORT = re.compile(
    r"(?:(?P<guid>(?:0x)?[0-9a-f]{16}|(?:[0-9a-f]{4}:){3}[0-9a-f]{4})|(?P<name>[^:]+))(?::(?P<port>\d{1,9}))?",
    re.IGNORECASE,
)


def choose_port(wanted: str | None, link_layer: str | None, *, fresh: bool = False) -> Port:
    if link_layer is not None and link_layer not in LINK_LAYERS:
        raise unknown("link layer", link_layer, LINK_LAYERS)
    guids = ports.device_guids()
    if not wanted:
        real = [name for name in _present(guids) if vnic.find(name) is None]
        found, problems = _ports_of(real, guids)
        fitting = [port for port in found if link_layer in (None, port.link_layer)]
        if fitting or problems:
            return _first_active(fitting, problems)
        wanted = VIRTUAL
    parsed = _NAME_AND_PORT.fullmatch(wanted)
    if parsed is None:
        raise BadInput(f"{wanted!r} is not a device. Write NAME, NAME:PORT, a GUID or {VIRTUAL}.")
    if (parsed["name"] or "").lower() == VIRTUAL:
        names = [vnic.attach(link_layer=link_layer, fresh=fresh).name]
        guids = ports.device_guids()
    else:
        names = _matching(parsed["name"], parsed["guid"], guids)
    found, problems = _ports_of(names, guids)
    if parsed["port"] and found:
        numbered = [port for port in found if port.number == int(parsed["port"])]
        if not numbered:
            raise BadInput(f"{wanted} does not exist. The ports are: {', '.join(map(str, found))}.")
        found = numbered
    fitting = [port for port in found if link_layer in (None, port.link_layer)]
    if found and not fitting:
        raise Unsupported(f"{found[0]} has the link layer {found[0].link_layer}, not {link_layer}. {_ADVICE}")
    return _first_active(fitting, problems)


def _present(guids: dict[str, int]) -> list[str]:
    """The devices that libibverbs lists, and then those that only the kernel knows."""
    in_sysfs = sorted(os.listdir(ports.SYSFS)) if os.path.isdir(ports.SYSFS) else []
    return list(dict.fromkeys([*guids, *in_sysfs]))


def _matching(name: str | None, guid: str | None, guids: dict[str, int]) -> list[str]:
    present = _present(guids)
    if guid:
        names = [each for each, value in guids.items() if value == int(guid.replace(":", ""), 16)]
    elif name in present:
        names = [name]
    else:
        # A prefix may not end inside a number: mlx5_1 is not short for mlx5_10.
        prefix = re.compile(re.escape(name or "") + r"(?!(?<=\d)\d)")
        names = sorted(filter(prefix.match, present), key=lambda each: vnic.find(each) is not None)
    if not names:
        raise unknown("device", guid or name, [*present, VIRTUAL])
    return names


def _ports_of(names: list[str], guids: dict[str, int]) -> tuple[list[Port], list[str]]:
    found, problems = [], []
    for name in names:
        if name not in guids:
            problems.append(f"{name} is hidden from libibverbs (no provider, or no /dev/infiniband node)")
            continue
        try:
            found += ports.query_ports(name)
        except Refused as refused:
            problems.append(str(refused))
    return found, problems


def _first_active(found: list[Port], problems: list[str]) -> Port:
    for port in found:
        if port.state == "ACTIVE":
            return port
    states = [f"{port} is {port.state}, not ACTIVE" for port in found]
    raise Unavailable(f"No usable RDMA port: {'; '.join(states + problems)}. {_ADVICE}")


def with_gid(port: Port, wanted: int | str | None) -> Port:
    """The port with its best GID, or with the one that has this index or address."""
    table = gids.preferred(ports.gid_table(port))
    if wanted is not None:
        listing = ", ".join(f"{entry.index} ({entry.gid}, {entry.version})" for entry in sorted(table))
        table = _wanted_gids(table, str(wanted).strip())
        if not table:
            raise BadInput(f"{port} has no GID {wanted}. It has: {listing or 'none'}.")
    if not table:
        raise Unavailable(f"{port} has no GID; on RoCE, give its network interface an address. {_ADVICE}")
    return replace(port, gid_index=table[0].index, gid=str(table[0].gid))


def _wanted_gids(table: list[gids.GidEntry], wanted: str) -> list[gids.GidEntry]:
    if wanted.isdecimal():
        return [entry for entry in table if entry.index == int(wanted)]
    try:
        address = ipaddress.ip_address(wanted)
    except ValueError:
        raise BadInput(f"{wanted!r} is not a GID. Give an index, or an IPv4 or IPv6 address.") from None
    return [entry for entry in table if address in (entry.gid, entry.gid.ipv4_mapped)]

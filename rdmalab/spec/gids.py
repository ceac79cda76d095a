"""GID tables: what kind of address an entry is, and which entry to use."""

from __future__ import annotations

from collections.abc import Iterable
from ipaddress import IPv6Address
from typing import Literal, NamedTuple

__all__ = ["GidEntry", "family", "preferred"]


class GidEntry(NamedTuple):
    """One slot of a port's table. On RoCE an address has a slot for each protocol version."""

    index: int  # type: ignore[assignment]  # shadows tuple.index, and is the name that verbs uses
    gid: IPv6Address
    version: Literal["ib", "v1", "v2"]
    netdev: str = ""


def family(gid: IPv6Address) -> Literal["empty", "IPv4", "link-local", "IPv6"]:
    if gid.is_unspecified:
        return "empty"
    if gid.ipv4_mapped:
        return "IPv4"
    return "link-local" if gid.is_link_local else "IPv6"


def preferred(entries: Iterable[GidEntry]) -> list[GidEntry]:
    """The entries in use, best first: RoCE v2 before v1, then IPv4, routable IPv6, link-local.

    Ties go to the lowest index, and so does the choice on InfiniBand, where index 0 is the port's own.
    """
    families = ("IPv4", "IPv6", "link-local")

    def rank(entry: GidEntry) -> tuple[bool, int, int]:
        kind = 0 if entry.version == "ib" else families.index(family(entry.gid))
        return entry.version != "v2", kind, entry.index

    return sorted((entry for entry in entries if family(entry.gid) != "empty"), key=rank)

"""An endpoint that also reads its own host's counters, so that each side can report for itself."""

from __future__ import annotations

import os
import socket
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

from rdmalab import counters
from rdmalab.verbs import Buffer, Endpoint, Region
from rdmalab.verbs.records import MemoryKind

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True)
class Paging:
    """Pages that the driver has counted. Where it counts none they are None, and `why_missing` says why."""

    faulted: int | None = None
    invalidated: int | None = None
    prefetched: int | None = None
    # The counts are the whole device's, other users' included.
    shared: bool = False
    why_missing: str = ""

    def since(self, earlier: Self) -> Self:
        def change(name: str) -> int | None:
            now, then = getattr(self, name), getattr(earlier, name)
            return None if now is None or then is None else now - then

        return replace(
            self,
            faulted=change("faulted"),
            invalidated=change("invalidated"),
            prefetched=change("prefetched"),
        )


class End(Endpoint):
    """What `Device.ends()` gives: every verb of `Endpoint`, and the counters on that side."""

    _watch: counters.OdpWatch | None = None

    def register_counted(self, buffers: Sequence[Buffer], access: int, memory: MemoryKind) -> list[Region]:
        """Register each buffer, and have `paging` report on the new regions from now on.

        Implicit memory takes one registration for all of them.
        """
        self._watch = None if memory == "pinned" else counters.OdpWatch(self.port.device)
        if memory == "implicit":
            whole = self.register(buffers[0], access, memory)
            regions = [replace(whole, address=each.address, length=each.length) for each in buffers]
            tracked = {"implicit": (whole.lkey, counters.IMPLICIT_LENGTH)}
        else:
            regions = [self.register(each, access, memory) for each in buffers]
            tracked = {str(region.handle): (region.lkey, region.length) for region in regions}
        if self._watch:
            self._watch.track(**tracked)
        return regions

    def paging(self) -> Paging:
        """Totals over the regions of the last `register_counted`, while they are registered."""
        if self._watch is None:
            return Paging(why_missing="pinned memory has no paging counters")
        readings = list(self._watch.read().values())[: 1 if self._watch.shared else None]

        def total(name: str) -> int | None:
            values = [reading[name] for reading in readings]
            return None if None in values else sum(filter(None, values))

        faulted = total("page_faults")
        why = self._watch.why_missing if faulted is None else ""
        return Paging(faulted, total("page_invalidations"), total("page_prefetch"), self._watch.shared, why)

    def counts_per_region(self) -> bool:
        return self._watch is not None and self._watch.source == "netlink"

    def odp_region_count(self) -> tuple[str, int | None]:
        """A name for this process on this device, and its ODP regions there. Two ends may share the name."""
        device = self.port.device
        return f"{socket.gethostname()}/{os.getpid()}/{device}", counters.odp_mr_count(device)

    def resident_pages(self, buffer: Buffer) -> int:
        """How many of the buffer's base pages are in memory, by `mincore`."""
        self._mapping(buffer)
        return int(counters.resident_pages(buffer.address, buffer.length).sum())

    def port_counters(self) -> DataFrame:
        """This port's counters now; `counters.changes` compares two readings."""
        return counters.read_port(self.port.device, self.port.number)

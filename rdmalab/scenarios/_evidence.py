"""Ways of judging what a device did that several scenarios share."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import pandas as pd

from rdmalab import counters
from rdmalab.charts import Bars, Chart
from rdmalab.devices import Device, End
from rdmalab.errors import Unsupported
from rdmalab.progress import track
from rdmalab.results import Result
from rdmalab.spec import quirks

Case = TypeVar("Case")


def each_supported(result: Result, cases: Sequence[Case], run: Callable[[Case], None]) -> None:
    """Run every case, recording those that the device cannot do. If it can do none, raise why."""
    reasons = []
    for case in track(cases, str):
        try:
            run(case)
        except Unsupported as reason:
            result.cannot_check(str(case), str(reason))
            reasons.append(reason)
    if len(reasons) == len(cases):
        raise reasons[0]


def check_outcome(result: Result, situation: str, aspect: str, seen: str, *expected: str) -> None:
    """Check that `seen` is one of `expected`, or on Soft-RoCE one of its known quirks."""
    quirk = quirks.find(situation, aspect, seen) if result.provenance["kind"] == "software" else None
    if quirk:
        result.notes.append(f"{situation}, {aspect}: {seen} is a Soft-RoCE quirk; {quirk.reason}.")
    wanted = " or ".join(expected) + (f" ({seen} on Soft-RoCE)" if quirk else "")
    result.check(f"{situation}: {aspect}", seen in expected or quirk, expected=wanted, seen=seen)


@dataclass
class PortChanges:
    """How far every port counter moved, with a column `end` for whose port it is."""

    frame: pd.DataFrame

    @property
    def moved(self) -> pd.DataFrame:
        return self.frame[self.frame["change"].fillna(0) > 0].reset_index(drop=True)


@contextmanager
def watching_ports(nic: Device, local: End, remote: End) -> Iterator[PortChanges]:
    ends = {"requester": local, "responder": remote} if nic.peer else {"both": local}
    before = {name: end.port_counters() for name, end in ends.items()}
    yield (changes := PortChanges(pd.DataFrame()))
    frames = [
        counters.changes(before[name], end.port_counters()).assign(end=name) for name, end in ends.items()
    ]
    changes.frame = pd.concat(frames, ignore_index=True)


def traffic_chart(result: Result) -> list[Chart]:
    """A chart of the packet and event counters that moved, if any did."""
    units = ["packets", "events"]
    if not result.counters["unit"].isin(units).any():
        return []
    hue = "end" if result.counters["end"].nunique() > 1 else None
    title = "Port counters that moved, other users' traffic included"
    return [
        Bars(
            "counters", x="counter", y="change", hue=hue, where={"unit": units}, horizontal=True, title=title
        )
    ]

"""What the transfer scenarios share: the capabilities they need, and their checks of data and faults."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal

from rdmalab.devices import Paging
from rdmalab.results import Result
from rdmalab.verbs import Integrity
from rdmalab.verbs.records import MemoryKind

Memory = Literal["pinned", "explicit", "prefetched", "implicit", "hugetlb"]

SIDES = ("source", "destination")


def registration(memory: Memory) -> MemoryKind:
    """Prefetched and hugetlb memory are explicit ODP regions, used in a particular way."""
    return "explicit" if memory == "prefetched" or memory == "hugetlb" else memory


def needs(memory: Memory, op: str, transport: str = "rc") -> list[str]:
    if memory == "pinned":
        return [transport]
    extra = {"implicit": ["odp-implicit"], "prefetched": ["odp-prefetch"]}
    return [transport, "odp", *extra.get(memory, []), f"odp-{transport}-{op}"]


def check_data(result: Result, claim: str, verdicts: Iterable[Integrity]) -> None:
    verdicts = list(verdicts)
    whole = Integrity(sum(each.checked for each in verdicts), 0, None, 0)
    seen = next((each for each in verdicts if not each.ok), whole)
    result.check(claim, seen.ok, expected="the pattern, guards intact", seen=seen)


def check_counted(result: Result, claim: str, paging: Paging, counted: int | None, pages: int) -> None:
    """A lower bound only: a NIC also counts mapped pages inside a faulting range, and may read ahead."""
    if counted is None:
        result.cannot_check(claim, paging.why_missing or "this driver does not count it")
    else:
        result.check_at_least(claim, counted, pages)


def check_no_faults(result: Result, claim: str, paging: Paging, *, tolerated: int = 0) -> None:
    """The kernel may take pages back at any time, to migrate or compact them, and that excuses a fault."""
    if paging.faulted is None:
        result.cannot_check(claim, paging.why_missing)
    elif paging.shared:
        result.cannot_check(claim, "the counters are shared with the whole device")
    else:
        excuse = f", after {paging.invalidated} invalidated" if paging.invalidated else ""
        holds = paging.faulted <= tolerated or paging.invalidated
        result.check(claim, holds, expected="0, unless invalidated", seen=f"{paging.faulted}{excuse}")


def scattered(count: int, side: str) -> list[int]:
    """An order of `count` slots for a key's entries, different on each side.

    Were both sides scattered alike, a NIC that ignored the entries would still deliver the right bytes.
    """
    if side == "source":
        return list(reversed(range(count)))
    return [*reversed(range(0, count, 2)), *reversed(range(1, count, 2))]

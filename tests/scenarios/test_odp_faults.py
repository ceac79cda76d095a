import mmap

import pytest

from rdmalab.errors import BadInput
from rdmalab.scenarios import OdpFaults
from tests.scenarios import sabotage

PAGES = 4
SMALL = OdpFaults(size=PAGES * mmap.PAGESIZE)


def column(result, name, side="destination"):
    return result.counters.query("side == @side")[name].tolist()


@pytest.mark.parametrize("op", ["send", "read", "write"])
def test_explicit_memory_faults_cold_and_after_invalidation(nic, op):
    result = SMALL.replace(op=op).run(nic)
    assert column(result, "phase") == ["cold", "warm", "invalidate", "fault again"]
    for side in ("source", "destination"):
        assert column(result, "faulted", side) == [PAGES, 0, 0, PAGES]
        assert column(result, "invalidated", side) == [0, 0, PAGES, 0]
    assert result.ok


def test_an_implicit_region_counts_no_invalidation_yet_faults_again(nic):
    result = SMALL.replace(memory="implicit").run(nic)
    assert column(result, "invalidated") == [0, 0, 0, 0]
    assert column(result, "faulted") == [PAGES, 0, 0, PAGES]


def test_prefetched_pages_fault_only_after_invalidation(nic):
    result = SMALL.replace(memory="prefetched").run(nic)
    assert column(result, "prefetched") == [PAGES, 0, 0, 0]
    assert column(result, "faulted") == [0, 0, 0, PAGES]


def test_pinned_memory_shows_its_counters_as_missing(nic):
    result = SMALL.replace(memory="pinned").run(nic)
    assert result.ok
    assert result.counters.faulted.isna().all()
    assert result.checks.seen.iloc[-1] == "[0, 0, 0]"


def test_filling_before_registering_hides_the_sources_faults(nic):
    result = SMALL.replace(fill_first=True).run(nic)
    assert result.ok
    assert column(result, "faulted", "source")[0] == column(result, "predicted", "source")[0] == 0


def test_two_bytes_across_a_boundary_fault_two_pages(nic):
    result = OdpFaults(size=2, offset=mmap.PAGESIZE - 1, chunks=2).run(nic)
    assert result.ok
    assert column(result, "predicted")[0] == column(result, "faulted")[0] == 2
    assert result.samples["size"].tolist() == [1] * 6


def test_without_counters_mincore_is_the_evidence_and_the_result_says_so(nic):
    result = SMALL.run(sabotage.sabotaged(nic, sabotage.CountsNothing))
    assert result.ok
    assert sum("mincore" in claim for claim in sabotage.claims(result, "passed")) == 2
    assert "Cold: every source page faults" in sabotage.claims(result, "unsupported")
    assert any("mincore" in note for note in result.notes)


def test_a_learners_own_odp_region_does_not_fail_the_count(nic):
    with nic.end() as end:
        end.register(end.map(1), memory="explicit")
        result = SMALL.run(nic)
    assert result.ok
    assert any("1 other ODP" in note for note in result.notes)


def test_more_chunks_than_bytes_is_bad_input():
    with pytest.raises(BadInput, match="fewer chunks"):
        OdpFaults(size=3, chunks=4)

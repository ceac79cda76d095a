import ctypes

import pytest

from rdmalab.spec import figures
from rdmalab.spec.statuses import Status, explain


@pytest.mark.parametrize("status", Status)
def test_every_status_is_found_by_the_text_that_libibverbs_prints(status):
    status_str = ctypes.CDLL("libibverbs.so.1").ibv_wc_status_str
    status_str.restype = ctypes.c_char_p
    assert explain(status_str(status).decode()).status is status
    assert explain(status).status is explain(status.name).status is status


@pytest.mark.parametrize(
    "spelling", [10, "10", "0xa", "IBV_WC_REM_ACCESS_ERR", " rem-access ", "Remote access error"]
)
def test_spellings(spelling):
    assert explain(spelling).name == "REM_ACCESS_ERR"


@pytest.mark.parametrize("status", [24, -1, "", "timeout", None, 1.2])
def test_what_is_no_status_is_refused(status):
    with pytest.raises(ValueError, match="not a completion status"):
        explain(status)


def test_both_displays_give_causes_and_counters():
    explanation = explain(13)
    for shown in (str(explanation), explanation._repr_html_()):
        assert "no receive posted" in shown
        assert "out_of_buffer" in shown


def test_published_figures_carry_their_credit():
    first = figures.published("odp-fault")[0]
    assert (first.value, first.unit, first.size) == (220, "µs", 4096)
    assert first.credit == "Connect-IB with modified firmware, 2017 (Lesokhin et al., ASPLOS)"
    with pytest.raises(ValueError, match="odp-fault"):
        figures.published("umr")

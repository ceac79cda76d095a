import pytest
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output

from rdmalab.charts import Bars
from rdmalab.errors import BadInput
from rdmalab.results import Result, display
from tests.toys import Handle, ToyCopy


def test_plain_text_holds_verdicts_and_nothing_that_varies():
    here, there = ToyCopy().run(Handle()), ToyCopy().run(Handle(device="mlx5_0", kind="hardware"))
    assert repr(here) == repr(there) == "ToyCopy(): 1 passed\n  passed      Every byte arrived"


def test_a_failed_check_says_what_was_expected_and_seen():
    result = ToyCopy(ending="fail").run(Handle())
    assert not result.ok
    assert "✗ Every byte arrived: expected 4096, saw 4095" in str(result)


def test_each_kind_of_check_can_fail_and_one_without_evidence_does_not():
    result = Result("x")
    assert not result.check_at_least("a", 1, 2) and not result.check_at_most("b", 3, 2)
    assert result.check_at_least("c", 2, 2) and result.check_at_most("d", 2, 2)
    result.cannot_check("e", "no counters")
    assert list(result.checks.verdict) == ["failed", "failed", "passed", "passed", "unsupported"]


def test_a_notebook_gets_the_checks_a_picture_and_the_provenance():
    InteractiveShell.instance()
    try:
        with capture_output() as captured:
            ToyCopy().run(Handle())._ipython_display_()
    finally:
        InteractiveShell.clear_instance()
    head, chart, foot = (output.data for output in captured.outputs)
    assert "toy0 (software)" in head["text/html"] and "not a card" in head["text/html"]
    assert chart["text/plain"] == "<Chart: Latency by size>" and chart["image/png"]
    assert "firmware" in foot["text/html"] and ">host<" not in foot["text/html"]


def test_users_text_stays_text_in_html():
    markup = "<b id=mine>"
    result = Result(markup, {markup: markup}, {"device": markup}, notes=[markup], metrics={markup: 1})
    result.check(markup, False, expected=markup, seen=markup)
    result.add_table(markup, [{markup: markup}], show=True)
    assert markup not in display.html(result)


def test_a_chart_that_cannot_be_drawn_does_not_hide_the_checks():
    result = ToyCopy().run(Handle())
    result.charts = [Bars("samples", x="nothing", y="size")]
    assert "Every byte arrived" in display.html(result) and "No chart: Unknown column" in display.html(result)


def test_a_missing_value_is_a_dash_and_a_modelled_result_says_so():
    result = Result("x", provenance={"device": "mlx5_v0", "kind": "virtual", "modelled": True})
    result.add_table("pages", [{"size": 6 << 20, "faulted": None}], show=True)
    assert str(result) == "x on mlx5_v0 (virtual, modelled)\n\npages\n   size  faulted\n  6 MiB  –"


def test_plot_changes_a_charts_settings():
    result = ToyCopy().run(Handle())
    assert result.plot(log=True).axes[0].get_yscale() == "log"
    with pytest.raises(BadInput, match="Did you mean log"):
        result.plot(logg=True)

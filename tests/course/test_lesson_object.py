"""Verdicts, predictions, published figures and `%%needs`, as a learner meets them."""

import pandas as pd
import pytest
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import rdmalab
from rdmalab.course import Lesson


@pytest.fixture
def virtual():
    return rdmalab.open("virtual")


@pytest.fixture
def lesson(virtual):
    return Lesson(5, virtual)


@pytest.fixture
def shell(virtual, monkeypatch, tmp_path):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.user_ns["nic"] = virtual
    Lesson(5, virtual)
    yield shell
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


def unfinished(address, length, page_size):
    return length // ...


@pytest.mark.parametrize("answer", [..., unfinished, {"a": 1, "b": [2, ...]}])
def test_a_gap_is_unsolved_and_offers_the_hint_but_not_the_solution(lesson, answer):
    verdict = lesson.check("pages_touched", answer)
    assert verdict.title == "Not solved yet."
    assert "last byte" in verdict._repr_html_() and "last - first" not in verdict._repr_html_()
    assert "last byte" in lesson.hint("pages_touched").text
    assert "last - first" in lesson.solution("pages_touched").data


def test_an_error_in_the_answer_is_the_verdict_and_stays_text(lesson):
    verdict = lesson.check("pages_touched", lambda *_: {}["<b>"])
    assert verdict.tone == "wrong" and "KeyError: &#x27;&lt;b&gt;" in verdict._repr_html_()


def test_an_interrupt_stops_the_checker(lesson):
    def interrupted(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lesson.check("pages_touched", interrupted)


def test_an_exercise_that_the_device_cannot_do_is_skipped(lesson, virtual):
    with virtual.inject.without("odp"):
        assert lesson.check("landing_zone", print).tone == "skipped"


def test_a_misspelt_name_is_corrected(lesson, virtual):
    with pytest.raises(rdmalab.BadInput, match="Did you mean ledger"):
        lesson.solution("leger")
    with pytest.raises(rdmalab.BadInput, match="Unknown lesson"):
        Lesson(15, virtual)


@pytest.mark.parametrize(
    ("guess", "seen", "within", "tone"),
    [
        (3, 3, 1, "right"),
        ("3", 3, 1, "right"),
        (2, 3, 1, "open"),
        ("Yes", True, 1, "right"),
        ("yes", False, 1, "open"),
        (10, 25.0, 3, "right"),
        (100, 25.0, 3, "open"),
        (..., 3, 1, "plain"),
        (3, None, 1, "skipped"),
        (3, pd.NA, 1, "skipped"),
    ],
)
def test_a_prediction_is_set_against_what_was_seen(lesson, guess, seen, within, tone):
    lesson.predict("it", guess)
    assert lesson.reveal("it", seen, within=within).tone == tone


def test_published_figures_have_their_source_and_a_virtual_one_its_caveat(lesson):
    page = lesson.published("odp-fault", {"mine": 12.5}, only="p50")._repr_html_()
    for words in ("12.5 µs", "(virtual)", "nothing about a card", "215 µs", "Connect-IB", "2017", "Lesokhin"):
        assert words in page
    assert "p99" not in page


def test_needs_runs_a_cell_like_any_other(shell):
    assert shell.run_cell("%%needs rc xray\nx = 20\nx + 1").result == 21
    assert shell.run_cell("%%needs rc\nx;").result is None
    assert isinstance(shell.run_cell("%%needs rc\n1 / 0").error_in_exec, ZeroDivisionError)


def test_needs_skips_a_cell_and_says_why_and_how_to_switch(shell, virtual):
    with virtual.inject.without("odp"):
        assert "on-demand paging" in shell.run_cell("%%needs odp\nran = True").result.text
    assert (
        'rdmalab.open("virtual", link_layer="roce")' in shell.run_cell("%%needs roce\nran = True").result.text
    )
    assert "ran" not in shell.user_ns
    midway = shell.run_cell("%%needs\nimport rdmalab\nraise rdmalab.Unsupported('no huge pages')")
    assert midway.success and "no huge pages" in midway.result.text

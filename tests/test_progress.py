import threading

import pytest

from rdmalab.errors import Stopped
from rdmalab.progress import checkpoint, track, watch


def test_nested_loops_share_one_bar():
    reports = []
    with watch(lambda fraction, text: reports.append((fraction, text))):
        for _ in track("ab", str):
            list(track([1, 2], "inner"))
    assert reports == [
        (0, "a"),
        (0, "a: inner"),
        (0.25, "a: inner"),
        (0.5, "b"),
        (0.5, "b: inner"),
        (0.75, "b: inner"),
    ]


def test_stop_ends_a_loop_even_through_except_exception_and_an_inner_watch():
    stop, seen = threading.Event(), []
    with pytest.raises(Stopped), watch(stop=stop), watch():
        for step in track(range(5)):
            seen.append(step)
            stop.set()
            try:
                checkpoint()
            except Exception:
                seen.append("swallowed")
    assert seen == [0]


def test_stop_does_not_outlast_its_block():
    stop = threading.Event()
    stop.set()
    with watch(stop=stop):
        pass
    assert list(track([1, 2])) == [1, 2]

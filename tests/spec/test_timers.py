import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rdmalab.spec import timers

RNR_MS = """655.36 0.01 0.02 0.03 0.04 0.06 0.08 0.12 0.16 0.24 0.32 0.48 0.64 0.96 1.28 1.92
2.56 3.84 5.12 7.68 10.24 15.36 20.48 30.72 40.96 61.44 81.92 122.88 163.84 245.76 327.68 491.52"""
times = st.floats(0, 1e5)


@pytest.mark.parametrize(
    ("code", "seconds"), [(14, 0.0671), (16, 0.268), (18, 1.07), (31, 8796), (0, math.inf)]
)
def test_ack_timeout_doubles_with_each_code(code, seconds):
    assert timers.ack_timeout(code) == pytest.approx(seconds, rel=0.005)


@pytest.mark.parametrize(
    ("seconds", "code"),
    [(0, 1), (1e-9, 1), (4.096e-6, 1), (1, 18), (8796, 31), (12439, 31), (12440, 0), (math.inf, 0)],
)
def test_seconds_to_ack_code(seconds, code):
    assert timers.ack_timeout_code(seconds) == code


@pytest.mark.parametrize("code", range(1, 31))
def test_ack_codes_round_at_root_two_and_not_at_one_and_a_half(code):
    assert timers.ack_timeout_code(timers.ack_timeout(code) * 1.414) == code
    assert timers.ack_timeout_code(timers.ack_timeout(code) * 1.415) == code + 1


def test_rnr_table():
    assert [timers.rnr_delay(code) * 1000 for code in range(32)] == pytest.approx(
        [float(ms) for ms in RNR_MS.split()]
    )


@pytest.mark.parametrize(
    ("seconds", "code"), [(0, 1), (1e-3, 13), (0.57343, 31), (0.57344, 0), (10, 0), (math.inf, 0)]
)
def test_seconds_to_rnr_code(seconds, code):
    assert timers.rnr_code(seconds) == code


@pytest.mark.parametrize("code", range(1, 32))
def test_rnr_codes_round_at_the_midpoint_and_a_tie_goes_up(code):
    longer = (code + 1) % 32
    table = RNR_MS.split()
    midpoint = (float(table[code]) + float(table[longer])) * 0.5 / 1000
    assert timers.rnr_code(midpoint * 0.9999) == code
    assert timers.rnr_code(midpoint) == longer


@pytest.mark.parametrize("code", range(32))
def test_codes_survive_a_round_trip(code):
    assert timers.ack_timeout_code(timers.ack_timeout(code)) == code
    assert timers.rnr_code(timers.rnr_delay(code)) == code


@given(times, times)
def test_a_longer_time_never_gives_a_shorter_timer(a, b):
    a, b = sorted((a, b))
    assert timers.ack_timeout(timers.ack_timeout_code(a)) <= timers.ack_timeout(timers.ack_timeout_code(b))
    assert timers.rnr_delay(timers.rnr_code(a)) <= timers.rnr_delay(timers.rnr_code(b))


@given(st.floats(0, 1))
def test_the_rnr_code_is_the_nearest(seconds):
    nearest = min(abs(timers.rnr_delay(code) - seconds) for code in range(32))
    assert abs(timers.rnr_delay(timers.rnr_code(seconds)) - seconds) == pytest.approx(nearest)


def test_seven_is_for_ever_only_for_rnr():
    assert timers.rnr_exhaustion(13, 7) == math.inf
    assert timers.rnr_exhaustion(13, 6) == pytest.approx(6 * 0.96e-3)
    assert timers.retry_exhaustion(14, 7) == 8 * timers.ack_timeout(14)


def test_a_floor_lifts_short_timeouts_but_not_the_infinite_one():
    assert timers.retry_exhaustion(10, 0, floor=16) == timers.ack_timeout(16)
    assert timers.retry_exhaustion(18, 0, floor=16) == timers.ack_timeout(18)
    assert timers.retry_exhaustion(0, 0, floor=16) == math.inf


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (timers.ack_timeout, [32]),
        (timers.rnr_delay, [-1]),
        (timers.rnr_delay, [0.5]),
        (timers.rnr_code, [-1]),
        (timers.ack_timeout_code, [math.nan]),
        (timers.retry_exhaustion, [14, 8]),
    ],
)
def test_values_outside_a_field_are_refused(function, arguments):
    with pytest.raises(ValueError, match="not"):
        function(*arguments)

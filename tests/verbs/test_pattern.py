import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rdmalab.verbs import pattern

seeds, starts = st.integers(0, 1 << 20), st.integers(0, 1 << 36)


def made(length, seed, start=0):
    target = np.zeros(length, np.uint8)
    pattern.write(target, seed, start)
    return target


@given(seeds, starts, st.integers(0, 600_000), st.floats(0, 1))
def test_any_part_equals_that_part_of_the_whole(seed, start, length, share):
    cut = int(length * share)
    assert pattern.compare(made(length, seed, start)[cut:], seed, start + cut) == (0, None)


@given(seeds, starts)
def test_no_byte_is_zero_or_a_guard(seed, start):
    assert not np.isin(made(4096, seed, start), [0, pattern.GUARD_BYTE]).any()


@given(seeds, st.integers(1, 127))
def test_near_seeds_differ_in_every_byte(seed, step):
    seed -= seed % 128
    assert pattern.compare(made(512, seed), seed + step) == (512, 0)


@given(seeds, starts, st.integers(0, 35))
def test_data_displaced_by_a_power_of_two_shows(seed, start, shift):
    assert pattern.compare(made(256, seed, start), seed, start + (1 << shift))[0] > 100


@given(st.integers(0, 299_999))
def test_one_wrong_byte_is_found(position):
    data = made(300_000, 1)
    data[position] ^= 0x10
    assert pattern.compare(data, 1) == (1, position)

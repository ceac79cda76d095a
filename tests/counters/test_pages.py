import ctypes
import mmap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rdmalab import counters

PAGE = mmap.PAGESIZE


@given(st.integers(0, 2**47), st.integers(0, 2**18), st.sampled_from([4096, 65536]))
def test_pages_spanned_counts_the_distinct_pages_of_the_bytes(address, length, page_size):
    some_bytes = [*range(address, address + length, 1024), address + length - 1] if length else []
    assert counters.pages_spanned(address, length, page_size) == len({at // page_size for at in some_bytes})


def test_residency_follows_touching_and_dropping_from_an_unaligned_start():
    with mmap.mmap(-1, 4 * PAGE, flags=mmap.MAP_PRIVATE) as memory:
        address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        memory[PAGE] = memory[2 * PAGE] = 1
        assert counters.resident_pages(address + 100, 3 * PAGE).tolist() == [False, True, True, False]
        memory.madvise(mmap.MADV_DONTNEED, PAGE, PAGE)
        assert counters.resident_pages(address + PAGE, PAGE + 1).tolist() == [False, True]


def test_unmapped_memory_is_an_error_not_absent_pages():
    with pytest.raises(OSError, match="at 0x0"):
        counters.resident_pages(0, PAGE)

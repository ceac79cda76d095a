"""Which pages of this process are in memory: the evidence of a fault on a device that counts none."""

import ctypes
import mmap
import os

import numpy as np
from numpy.typing import NDArray

from rdmalab.spec.odp import pages_spanned

_mincore = ctypes.CDLL(None, use_errno=True).mincore
_mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p]


def resident_pages(address: int, length: int) -> NDArray[np.bool_]:
    """For each base page that the bytes touch, whether it is in memory. Raises OSError if one is unmapped."""
    states = np.zeros(pages_spanned(address, length), dtype=np.uint8)
    if _mincore(address - address % mmap.PAGESIZE, states.size * mmap.PAGESIZE, states.ctypes.data):
        code = ctypes.get_errno()
        raise OSError(code, f"mincore of {length} bytes at {address:#x}: {os.strerror(code)}")
    return (states & 1).astype(np.bool_)

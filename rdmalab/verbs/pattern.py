"""A byte pattern that depends on position, so that data which lands in the wrong place shows.

No byte of it is zero or a guard byte, and the seeds 0 to 127 differ from each other in every byte.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rdmalab.progress import checkpoint

Bytes = NDArray[np.uint8]

GUARD_BYTE = 0xA6
_BLOCK = 1 << 18
_EACH_BYTE = 0x0101010101010101
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


@functools.cache
def _noise() -> NDArray[np.uint64]:
    # Hosts must agree on the pattern: PCG64's raw stream is stable across NumPy releases.
    return (np.random.PCG64(0).random_raw(_BLOCK // 8) | np.uint64(_EACH_BYTE)).astype("<u8")


def _blocks(seed: int, start: int, length: int) -> Iterator[tuple[int, Bytes]]:
    """The pattern from position `start`, a cache-sized piece at a time, each with its offset."""
    done = 0
    while done < length:
        checkpoint()
        block, skip = divmod(start + done, _BLOCK)
        size = min(_BLOCK - skip, length - done)
        mixed = (block + (seed >> 7 << 32)) * _GOLDEN_RATIO
        salt = (mixed ^ mixed >> 32 ^ (seed % 128 * 2) * _EACH_BYTE) & 0xFE * _EACH_BYTE
        words = (_noise()[skip // 8 : -(-(skip + size) // 8)] ^ np.uint64(salt)).astype("<u8", copy=False)
        yield done, words.view(np.uint8)[skip % 8 :][:size]
        done += size


def write(target: Bytes, seed: int, start: int = 0) -> None:
    for offset, block in _blocks(seed, start, len(target)):
        target[offset : offset + len(block)] = block


def compare(actual: Bytes, seed: int, start: int = 0) -> tuple[int, int | None]:
    """How many bytes differ from the pattern, and the pattern position of the first."""
    wrong, first = 0, None
    for offset, block in _blocks(seed, start, len(actual)):
        differs = actual[offset : offset + len(block)] != block
        if count := int(np.count_nonzero(differs)):
            wrong += count
            first = start + offset + int(differs.argmax()) if first is None else first
    return wrong, first

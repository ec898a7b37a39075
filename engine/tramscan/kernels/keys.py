"""A column's values as int64 keys that keep their order, and the bins that cuts make of them."""

import numpy as np
from numba import boolean, int32, int64
from numpy.typing import NDArray

from tramscan.kernels.compiler import Integer, Integers, helper, kernel, reads, writes
from tramscan.kernels.vectors import count_less

MISSING = -(2**63)
_MAGNITUDE = 2**63 - 1
_SEARCHED, _RUN = 512, 8
_INFINITY_BITS = 0x7FF << 52


@helper(inline=True)
def key_of(bits: Integer, floating: bool) -> Integer:
    """Give the key of a value's bits: -0.0 equals 0.0, and NaN is `MISSING`."""
    magnitude = bits & _MAGNITUDE
    signed = magnitude if bits >= 0 else -magnitude
    return (signed if magnitude <= _INFINITY_BITS else MISSING) if floating else bits


@helper(inline=True)
def distance(low: int, high: int) -> np.uint64:
    """Give `high - low`, which may not fit a signed integer."""
    return np.uint64(high) - np.uint64(low)


@helper(inline=True)
def count_below(ascending: Integers, key: Integer) -> int:
    """Count the entries below `key`."""
    first, length = 0, ascending.size
    while length > 1:  # Without a branch on the keys, which could not be predicted.
        half = length >> 1
        first += half * (ascending[np.uint64(first + half - 1)] < key)
        length -= half
    return first + (length > 0 and ascending[np.uint64(first)] < key)


@helper(inline=True)
def bits_of(key: int, floating: bool) -> int:
    """Give the bits of the value that a key stands for."""
    return -key | MISSING if floating and key < 0 else key


@kernel(reads(int64), boolean, reads(int64), writes(int32))
def grid_bins(bits: Integers, floating: bool, cuts: Integers, out: NDArray[np.int32]) -> None:
    """Give each value the first of `cuts` at or above it; a missing one gets the bin after all.

    A value above all cuts gets the last cut.
    """
    padded = np.full(max(-(-cuts.size // _RUN), 1) * _RUN, _MAGNITUDE)
    for place in range(cuts.size - 1):
        padded[place] = cuts[place]
    keys, runs = np.empty(_SEARCHED, np.int64), np.empty(_SEARCHED, np.int64)
    for start in range(0, bits.size, _SEARCHED):
        values, bins = bits[start : start + _SEARCHED], out[start:]
        for i in range(values.size):
            keys[i], runs[i] = key_of(values[i], floating), 0
        for end in range(
            _RUN - 1, padded.size - 1, _RUN
        ):  # Counting vectorises; a search does not.
            cut = padded[end]
            for i in range(values.size):
                runs[i] += cut < keys[i]
        for i in range(values.size):
            found = _RUN * runs[i] + count_less(padded, _RUN * runs[i], keys[i], _RUN)
            bins[i] = cuts.size if keys[i] == MISSING else found

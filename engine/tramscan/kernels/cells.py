"""Keys, lanes and cells: what the sort-free scan works with.

A candidate's values become order-preserving int64 keys. Each row brings *lanes*: its score, the
score's absolute value, its variance, and 1 (all zero for a row that the model does not use);
with sampling weights four more hold its information. A *cell* is a range of keys with the sums
of its rows' lanes. It is *pure* when it holds one distinct value.
"""

import numpy as np
from numba import boolean, float64, int32, int64
from numpy.typing import NDArray

from tramscan.kernels.compiler import helper, kernel, reads, writes
from tramscan.kernels.lanes import add_lanes

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.uint8]

SCORE, SIZE, VARIANCE, COUNT, INFORMATION = range(5)
MISSING = -(2**63)
_MAGNITUDE = 2**63 - 1
_INFINITY_BITS = 0x7FF << 52


@helper(inline=True)
def key_of(bits: int, floating: bool) -> int:
    """Give the key of a value's bits: -0.0 equals 0.0, and NaN is `MISSING`."""
    magnitude = bits & _MAGNITUDE
    signed = magnitude if bits >= 0 else -magnitude
    return (signed if magnitude <= _INFINITY_BITS else MISSING) if floating else bits


@helper(inline=True)
def distance(low: int, high: int) -> np.uint64:
    """Give `high - low`, which may not fit a signed integer."""
    return np.uint64(high) - np.uint64(low)


@helper(inline=True)
def count_below(ascending: Integers, key: int) -> int:
    """Count the entries below `key`, by a binary search that does not branch on the data."""
    first, length = 0, ascending.size
    while length > 1:
        half = length >> 1
        first += half & -np.int64(ascending[np.uint64(first + half - 1)] < key)
        length -= half
    return first + (ascending[np.uint64(first)] < key)


@kernel(reads(int64), boolean)
def keys_of(bits: Integers, floating: bool) -> Integers:
    """Give the key of each value."""
    keys = np.empty(bits.size, np.int64)
    for i in range(bits.size):
        keys[i] = key_of(bits[i], floating)
    return keys


@kernel(reads(int64), reads(float64, 2), reads(int64), float64, writes(float64, 2))
def walk_ties(keys: Integers, lanes: Floats, values: Integers, mean: float, walks: Floats) -> None:
    """Follow each tied value's centered running sum in row order: its end, top and bottom."""
    for i in range(keys.size):
        cell = count_below(values, keys[i])
        position = walks[cell, 0] + lanes[i, SCORE] - mean
        walks[cell, 0] = position
        walks[cell, 1] = max(walks[cell, 1], position)
        walks[cell, 2] = min(walks[cell, 2], position)


_CELLS = (reads(int64), reads(int64), reads(float64, 2))


@kernel(*_CELLS, reads(int64), *_CELLS, reads(int64))
def merge_cells(
    low: Integers,
    high: Integers,
    sums: Floats,
    keep: Integers,
    new_low: Integers,
    new_high: Integers,
    new_sums: Floats,
    order: Integers,
) -> tuple[Integers, Integers, Floats]:
    """Merge the old cells `keep` with the new cells `order`, both ascending; equal values join."""
    most, width = keep.size + order.size, sums.shape[1]
    out_low, out_high = np.empty(most, np.int64), np.empty(most, np.int64)
    out = np.zeros((most, width))
    old = new = 0
    last = -1
    for _ in range(most):
        if new == order.size or (old < keep.size and low[keep[old]] < new_low[order[new]]):
            last += 1
            out_low[last], out_high[last] = low[keep[old]], high[keep[old]]
            for lane in range(0, width, 4):
                add_lanes(out, last * width + lane, sums, keep[old] * width + lane, 4)
            old += 1
        else:
            cell = order[new]
            last += last < 0 or new_low[cell] != out_low[last]
            out_low[last], out_high[last] = new_low[cell], new_high[cell]
            for lane in range(0, width, 4):
                add_lanes(out, last * width + lane, new_sums, cell * width + lane, 4)
            new += 1
    return out_low[: last + 1], out_high[: last + 1], out[: last + 1]


@kernel(reads(int64), boolean, reads(int64), writes(int32))
def grid_bins(bits: Integers, floating: bool, cuts: Integers, out: NDArray[np.int32]) -> None:
    """Give each value the first of `cuts` at or above it; a missing one gets the bin after all."""
    for i in range(bits.size):
        key = key_of(bits[i], floating)
        out[i] = cuts.size if key == MISSING else count_below(cuts, key)


@kernel(reads(int32), reads(float64, 2), writes(float64, 2))
def add_by_code(codes: NDArray[np.int32], values: Floats, sums: Floats) -> None:
    """Add each row of `values`, whose width is a multiple of four, to its row of `sums`."""
    width = values.shape[1]
    for i in range(codes.size):
        for lane in range(0, width, 4):
            add_lanes(sums, np.int64(codes[i]) * width + lane, values, i * width + lane, 4)

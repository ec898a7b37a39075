"""Keys, lanes and cells: what the sort-free scan works with.

A candidate's values become order-preserving int64 keys. Each row brings its *lanes*: its score
and its variance, which is negative if the model does not use the row; with sampling weights also
its information. A *cell* is a range of keys with sums over its rows: of the scores, their absolute
values, the variances and ones, and with weights four more for the information. A cell is *pure*
when it holds one distinct value.
"""

import numpy as np
from numba import boolean, float64, int32, int64
from numpy.typing import NDArray

from tramscan.kernels.compiler import helper, kernel, reads, writes
from tramscan.kernels.lanes import add_lanes, prefetch

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.uint8]

SCORE, SIZE, VARIANCE, COUNT, INFORMATION = range(5)
ROW_SCORE, ROW_VARIANCE, ROW_INFORMATION = range(3)
MISSING = -(2**63)
HIGHEST_KEY = _MAGNITUDE = 2**63 - 1
_SEARCHED = 512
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
    """Count the entries below `key`."""
    first, end = 0, ascending.size
    while first < end:
        middle = (first + end) >> 1
        if ascending[np.uint64(middle)] < key:
            first = middle + 1
        else:
            end = middle
    return first


@kernel(reads(int64), boolean)
def keys_of(bits: Integers, floating: bool) -> Integers:
    """Give the key of each value."""
    keys = np.empty(bits.size, np.int64)
    for i in range(bits.size):
        keys[i] = key_of(bits[i], floating)
    return keys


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
            prefetch(new_sums, order[min(new + 16, order.size - 1)] * width)
            last += last < 0 or new_low[cell] != out_low[last]
            out_low[last], out_high[last] = new_low[cell], new_high[cell]
            for lane in range(0, width, 4):
                add_lanes(out, last * width + lane, new_sums, cell * width + lane, 4)
            new += 1
    return out_low[: last + 1], out_high[: last + 1], out[: last + 1]


@kernel(reads(int64), boolean, reads(int64), writes(int32))
def grid_bins(bits: Integers, floating: bool, cuts: Integers, out: NDArray[np.int32]) -> None:
    """Give each value the first of `cuts` at or above it; a missing one gets the bin after all.

    A value above all cuts, which only an unused row has, gets the last cut.
    """
    keys = np.empty(_SEARCHED, np.int64)
    for start in range(0, bits.size, _SEARCHED):
        values, bins = bits[start : start + _SEARCHED], out[start:]
        for i in range(values.size):
            keys[i], bins[i] = key_of(values[i], floating), 0
        length = cuts.size
        while length > 1:  # All rows take each step together, so that none waits on its last.
            half = length >> 1
            middles = cuts[half - 1 :]
            for i in range(values.size):
                bins[i] += half * (middles[np.uint32(bins[i])] < keys[i])
            length -= half
        for i in range(values.size):
            bins[i] = cuts.size if keys[i] == MISSING else bins[i]


@kernel(reads(int32), reads(float64, 2), writes(float64, 2))
def add_by_code(codes: NDArray[np.int32], values: Floats, sums: Floats) -> None:
    """Add each row of `values`, whose width is a multiple of four, to its row of `sums`."""
    width = values.shape[1]
    for i in range(codes.size):
        for lane in range(0, width, 4):
            add_lanes(sums, np.int64(codes[i]) * width + lane, values, i * width + lane, 4)


@kernel(reads(int64), boolean, int64, reads(float64))
def look_up_side(bits: Integers, floating: bool, split: int, table: Floats) -> Floats:
    """Give each value an entry of `table`: for keys up to `split`, above it, and missing."""
    out, below, above, missing = np.empty(bits.size), table[0], table[1], table[2]
    for i in range(bits.size):
        key = key_of(bits[i], floating)
        out[i] = missing if key == MISSING else above if key > split else below
    return out

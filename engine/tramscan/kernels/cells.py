"""The sort-free scan: rows drop into ordered bins, and only a few bins are opened again.

A candidate's values become order-preserving int64 keys. Each row brings *lanes*: its score, the
score's absolute value, its variance, and 1 (all zero for a row that the model does not use);
with sampling weights four more hold its information. A *cell* is a range of keys with the sums
of its rows' lanes. It is *pure* when it holds one distinct value.
"""

import numpy as np
from numba import boolean, float64, int32, int64, uint8, uint32
from numpy.typing import NDArray

from tramscan.kernels.compiler import helper, kernel, reads, writes
from tramscan.kernels.lanes import add_lanes, raise_pair

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Codes = NDArray[np.uint32]
Flags = NDArray[np.uint8]

SCORE, SIZE, VARIANCE, COUNT, INFORMATION = range(5)
MISSING = -(2**63)
_MAGNITUDE = 2**63 - 1
_INFINITY_BITS = 0x7FF << 52
_COARSE_BITS = 12


@helper(inline=True)
def key_of(bits: int, floating: bool) -> int:
    """Give the key of a value's bits: -0.0 equals 0.0, and NaN is `MISSING`."""
    magnitude = bits & _MAGNITUDE
    signed = magnitude if bits >= 0 else -magnitude
    return (signed if magnitude <= _INFINITY_BITS else MISSING) if floating else bits


@helper(inline=True)
def _distance(low: int, high: int) -> np.uint64:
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


@kernel(reads(int64), int64)
def bin_table(sample: Integers, bins: int) -> tuple[Integers, int, int]:
    """Lay out about `bins` bins of similar weight from sorted keys: give table, shift and count.

    The top bits of a key pick a row of the table, which for floats is a logarithmic scale. The
    row zooms in on the keys that the sample has there and cuts them evenly: it holds their
    lowest and highest key, the bits to drop, and the first bin.
    """
    origin = sample[0]
    shift = 0
    while _distance(origin, sample[-1]) >> np.uint64(shift) >> np.uint64(_COARSE_BITS):
        shift += 1
    table = np.empty((np.int64(_distance(origin, sample[-1]) >> np.uint64(shift)) + 1, 4), np.int64)
    first = used = 0
    for row in range(table.shape[0]):
        end = first
        while end < sample.size and _distance(origin, sample[end]) >> np.uint64(shift) == row:
            end += 1
        if end == first:  # Keys that the sample lacks share the next bin.
            table[row, 0], table[row, 1], table[row, 2], table[row, 3] = origin, origin, 0, used
            continue
        low, high = sample[first], sample[end - 1]
        margin = np.uint64((high - low) // (end - first))
        low -= np.int64(min(margin, _distance(origin, low)))
        high += np.int64(min(margin, _distance(high, sample[-1])))
        share = max(1, 3 * bins * (end - first) // (2 * sample.size))
        drop = 0
        while (high - low) >> drop >= share:
            drop += 1
        used += 1
        table[row, 0], table[row, 1], table[row, 2], table[row, 3] = low, high, drop, used
        used += ((high - low) >> drop) + 1
        first = end
    return table, shift, used


@kernel(reads(int64), boolean, reads(int64, 2), int64, int64)
def bin_rows(bits: Integers, floating: bool, table: Integers, shift: int, bins: int) -> Codes:
    """Give each value's bin; a missing value gets bin `bins`."""
    codes = np.empty(bits.size, np.uint32)
    origin, top = table[0, 0], table[-1, 1]
    for i in range(bits.size):
        key = key_of(bits[i], floating)
        row = _distance(origin, min(max(key, origin), top)) >> np.uint64(shift)
        low = table[row, 0]
        code = table[row, 3] + ((min(max(key, low), table[row, 1]) - low) >> (table[row, 2] & 63))
        codes[i] = bins if key == MISSING else code
    return codes


@kernel(
    reads(int64), boolean, reads(uint32), reads(float64, 2), writes(float64, 2), writes(int64, 2)
)
def add_to_bins(
    bits: Integers, floating: bool, codes: Codes, lanes: Floats, sums: Floats, ends: Integers
) -> None:
    """Add each row to its bin. `ends` tracks a bin's highest key and its lowest one, inverted."""
    width = lanes.shape[1]
    for i in range(bits.size):
        if lanes[i, COUNT] != 0.0:
            code, key = np.int64(codes[i]), key_of(bits[i], floating)
            add_lanes(sums, code * width, lanes, i * width, 4)
            if width > 4:
                add_lanes(sums, code * width + 4, lanes, i * width + 4, 4)
            raise_pair(ends, 2 * code, key, ~key)


@kernel(reads(int64), boolean, reads(uint32), reads(float64, 2), reads(uint8), reads(int64, 2))
def select_rows(
    bits: Integers, floating: bool, codes: Codes, lanes: Floats, open_bins: Flags, ranges: Integers
) -> tuple[Integers, Floats]:
    """Give the keys and lanes of the used rows inside `ranges`, in their order.

    `open_bins` is 1 for a bin whose rows are all wanted, and 2 where `ranges` (lowest keys, then
    highest) must decide.
    """
    rows = np.empty(bits.size + 1, np.uint32)
    found = 0
    for i in range(bits.size):
        rows[np.uint64(found)] = i
        found += open_bins[codes[i]] != 0
    width = lanes.shape[1]
    keys, picked = np.empty(found, np.int64), np.empty((found, width))
    kept = 0
    for j in range(found):
        row = rows[j]
        key = key_of(bits[row], floating)
        if open_bins[codes[row]] == 2:
            cell = count_below(ranges[1], key)
            if cell == ranges.shape[1] or key < ranges[0, cell]:
                continue
        keys[kept] = key
        for lane in range(width):
            picked[kept, lane] = lanes[row, lane]
        kept += lanes[row, COUNT] != 0.0
    return keys[:kept], picked[:kept]


@kernel(reads(int64), reads(int64, 2), reads(int64), reads(int64))
def split_rows(keys: Integers, ranges: Integers, drops: Integers, firsts: Integers) -> Codes:
    """Give each key's bin, when range `k` is cut evenly into bins from `firsts[k]` on."""
    codes = np.empty(keys.size, np.uint32)
    for i in range(keys.size):
        cell = count_below(ranges[1], keys[i])
        codes[i] = firsts[cell] + np.int64(
            _distance(ranges[0, cell], keys[i]) >> np.uint64(drops[cell])
        )
    return codes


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

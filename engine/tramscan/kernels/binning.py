"""The passes of the sort-free scan over every row: into bins, and out of a few of them again.

Bins keep the values' order, and a sample makes them about equally full. Most columns take a
`curve`, which vectorises: linear near a center and logarithmic further out. Lumpy ones take a
`table`. The last bin is for missing values.
"""

import numpy as np
from numba import boolean, float64, int64, uint8

from tramscan.kernels.cells import (
    COUNT,
    MISSING,
    Flags,
    Floats,
    Integers,
    count_below,
    distance,
    key_of,
)
from tramscan.kernels.compiler import helper, kernel, reads, writes
from tramscan.kernels.lanes import add_lanes, prefetch, raise_pair

_TILE = 512
_TABLE_BITS = 13
_LAYOUT = (reads(int64), boolean, reads(float64), reads(int64, 2), int64)


@helper(inline=True)
def _bend(bits: int, floating: bool, center: float, knee: float) -> float:
    """The bits of a positive float are a piecewise linear logarithm of it."""
    offset = (np.int64(bits).view(np.float64) if floating else np.float64(bits)) - center
    rise = np.float64(abs(offset) + knee).view(np.int64) - np.float64(knee).view(np.int64)
    return np.float64(rise if offset > 0.0 else -rise)


@kernel(reads(int64), boolean, int64)
def fit_curve(sample: Integers, floating: bool, bins: int) -> tuple[Floats, int]:
    """Fit a curve to the bits of sorted values; give it and its bins, or no bins if none fits."""
    size, trim = sample.size, sample.size // 1000
    values = np.empty(size)
    for i in range(size):
        values[i] = np.int64(sample[i]).view(np.float64) if floating else np.float64(sample[i])
    low, high = values[trim], values[size - 1 - trim]
    curve, best = np.zeros(4), 3.0  # More crowding than this needs too many bins.
    for shape in range(4):
        center = values[size // 2] if shape < 2 else low if shape == 2 else high
        knee = (high - low) * (2.0 if shape == 1 else 0.1)
        if shape != 1 and values[3 * size // 4] > values[size // 4]:
            knee = (values[3 * size // 4] - values[size // 4]) * (0.5 if shape == 0 else 0.03)
        first = _bend(sample[trim], floating, center, knee)
        span = _bend(sample[size - 1 - trim], floating, center, knee) - first
        if not (1e-290 < knee < 1e290 and abs(center) < 1e290 and span > 0.0):
            continue
        # Count the pairs of different values that share a bin.
        pairs = in_bin = tied = 0
        previous = -1
        for i in range(trim, size - trim):
            code = np.int64((_bend(sample[i], floating, center, knee) - first) * (bins / span))
            in_bin = in_bin + 1 if code == previous else 0
            tied = tied + 1 if in_bin and values[i] == values[i - 1] else 0
            pairs, previous = pairs + in_bin - tied, code
        crowding = 2.0 * pairs * bins / (size * size)
        if crowding < best:
            best, scale = crowding, max(crowding, 1.0) * bins / span
            curve[0], curve[1], curve[2], curve[3] = center, knee, scale, 1.5 - first * scale
        if best < 1.5:
            break
    return curve, np.int64(max(best, 1.0) * bins) + 3 if curve[2] else 0


@helper()
def _table_shift(origin: int, top: int) -> int:
    shift = 0
    for step in (32, 16, 8, 4, 2, 1):
        if distance(origin, top) >> np.uint64(shift + step - 1) >> np.uint64(_TABLE_BITS):
            shift += step
    return shift


@kernel(reads(int64), int64)
def fit_table(sample: Integers, bins: int) -> tuple[Integers, int]:
    """Fit a table to sorted keys; give it and its bins.

    A key's top bits pick a row, which zooms in on the keys that the sample has there and cuts
    them evenly: it holds their lowest and highest key, the bits to drop, and its first bin.
    """
    origin, shift = sample[0], np.uint64(_table_shift(sample[0], sample[-1]))
    table = np.empty((np.int64(distance(origin, sample[-1]) >> shift) + 1, 4), np.int64)
    first = used = 0
    for row in range(table.shape[0]):
        end = first
        while end < sample.size and distance(origin, sample[end]) >> shift == row:
            end += 1
        if end == first:  # Keys that the sample lacks share a bin before the next row's.
            table[row, 0], table[row, 1], table[row, 2], table[row, 3] = origin, origin, 0, used
            continue
        low, high = sample[first], sample[end - 1]
        margin = np.uint64((high - low) // (end - first))
        low -= np.int64(min(margin, distance(origin, low)))
        high += np.int64(min(margin, distance(high, sample[-1])))
        drop = 0
        while (high - low) >> drop >= max(1, 3 * bins * (end - first) // (2 * sample.size)):
            drop += 1
        table[row, 0], table[row, 1], table[row, 2], table[row, 3] = low, high, drop, used + 1
        used += ((high - low) >> drop) + 2
        first = end
    return table, used


@helper()
def _locate(
    bits: Integers, floating: bool, curve: Floats, table: Integers, bins: int, work: Integers
) -> None:
    """Fill `work` with a tile's keys, and then their bins."""
    keys, codes = work[0], work[1]
    if table.size == 0:
        center, knee, scale, offset = curve[0], curve[1], curve[2], curve[3]
        for i in range(bits.size):
            key = key_of(bits[i], floating)
            place = _bend(bits[i], floating, center, knee) * scale + offset
            keys[i] = key
            codes[i] = bins if key == MISSING else np.int32(min(max(place, 0.0), bins - 1.0))
        return
    origin, top = table[0, 0], table[-1, 1]
    shift = np.uint64(_table_shift(origin, top))
    for i in range(bits.size):
        keys[i] = key_of(bits[i], floating)
        codes[i] = distance(origin, min(max(keys[i], origin), top)) >> shift
    for i in range(bits.size):
        row = np.uint64(codes[i])
        low = table[row, 0]
        inside = (min(max(keys[i], low), table[row, 1]) - low) >> (table[row, 2] & 63)
        codes[i] = table[row, 3] + inside
    for i in range(bits.size):
        codes[i] = bins if keys[i] == MISSING else codes[i]


@helper(inline=True)
def _add_row(lanes: Floats, row: int, key: int, code: int, sums: Floats, ends: Integers) -> None:
    if lanes.shape[1] == 4:
        add_lanes(sums, 4 * code, lanes, 4 * row, 4)
    else:
        add_lanes(sums, 8 * code, lanes, 8 * row, 8)
    raise_pair(ends, 2 * code, key, ~key)


@kernel(*_LAYOUT)
def bin_rows(bits: Integers, floating: bool, curve: Floats, table: Integers, bins: int) -> Integers:
    """Give each value's bin."""
    work = np.empty((2, bits.size), np.int64)
    _locate(bits, floating, curve, table, bins, work)
    return work[1]


@kernel(*_LAYOUT, reads(float64, 2), writes(float64, 2), writes(int64, 2))
def fill_bins(
    bits: Integers,
    floating: bool,
    curve: Floats,
    table: Integers,
    bins: int,
    lanes: Floats,
    sums: Floats,
    ends: Integers,
) -> None:
    """Add each used row to its bin. `ends` has a bin's highest key, and its lowest inverted."""
    work = np.empty((2, _TILE + 8), np.int64)
    # Other candidates have pushed these bins out of the cache; they load faster in order.
    for line in range(0, min(sums.size, bits.size), 8):
        prefetch(sums, line)
        prefetch(ends, line // 2)
    for start in range(0, bits.size, _TILE):
        tile = bits[start : start + _TILE]
        _locate(tile, floating, curve, table, bins, work)
        for i in range(tile.size):
            prefetch(tile, i + _TILE)
            prefetch(lanes, (start + i + 64) * lanes.shape[1])
            if lanes[np.uint64(start + i), COUNT] > 0.0:
                _add_row(lanes, start + i, work[0, i], work[1, i], sums, ends)


@kernel(*_LAYOUT, reads(float64, 2), reads(uint8), reads(int64, 2))
def select_rows(
    bits: Integers,
    floating: bool,
    curve: Floats,
    table: Integers,
    bins: int,
    lanes: Floats,
    open_bins: Flags,
    ranges: Integers,
) -> tuple[Integers, Floats]:
    """Give the keys and lanes of the used rows in `open_bins`, in their order.

    Unless `ranges` (lowest keys, then highest) is empty, they must lie in one of those too.
    """
    work, rows = np.empty((2, _TILE + 8), np.int64), np.empty(bits.size + 1, np.uint32)
    found = 0
    for start in range(0, bits.size, _TILE):
        tile = bits[start : start + _TILE]
        _locate(tile, floating, curve, table, bins, work)
        for i in range(tile.size):
            prefetch(tile, i + _TILE)
            rows[np.uint64(found)] = start + i
            found += open_bins[np.uint64(work[1, i])]
    width = lanes.shape[1]
    keys, picked = np.empty(found, np.int64), np.zeros((found, width))
    kept = 0
    for j in range(found):
        row, coming = np.int64(rows[j]), np.int64(rows[min(j + 24, found - 1)])
        prefetch(bits, coming)
        prefetch(lanes, coming * width)
        key = key_of(bits[row], floating)
        if ranges.size:
            cell = count_below(ranges[1], key)
            if cell == ranges.shape[1] or key < ranges[0, cell]:
                continue
        keys[kept] = key
        for lane in range(0, width, 4):  # An unused row adds zeros, and the next takes its place.
            add_lanes(picked, kept * width + lane, lanes, row * width + lane, 4)
        kept += lanes[row, COUNT] > 0.0
    return keys[:kept], picked[:kept]


@kernel(reads(int64), reads(float64, 2), reads(int64, 2), writes(float64, 2), writes(int64, 2))
def fill_finer_bins(
    keys: Integers, lanes: Floats, cuts: Integers, sums: Floats, ends: Integers
) -> None:
    """Add selected rows to bins that cut their cells evenly.

    `cuts` has the cells' lowest keys, their highest keys, the bits to drop, and their first bins.
    """
    for i in range(keys.size):
        cell = count_below(cuts[1], keys[i])
        inside = np.int64(distance(cuts[0, cell], keys[i]) >> np.uint64(cuts[2, cell]))
        _add_row(lanes, i, keys[i], cuts[3, cell] + inside, sums, ends)

"""Cells, with which order statistics and the classic scan's peak are found without a sort.

A *cell* is a range of keys with sums over its rows: of their scores, of the scores' absolute
values, and of ones. It is *pure* when it holds one distinct value. An empty array of scores
stands for zeros.
"""

import numpy as np
from numba import boolean, float64, int32, int64, uint8, uint16
from numpy.typing import NDArray

from tramscan.kernels.compiler import Floats, Integers, helper, kernel, reads, writes
from tramscan.kernels.keys import bits_of, count_below, distance, key_of
from tramscan.kernels.layouts import DROPPED_BITS, lay_out, locate
from tramscan.kernels.vectors import add_lanes, add_score, prefetch, raise_pair

SCORE, SIZE, COUNT = range(3)
SUMS = 4
_TILE = 1024
_FEW_TIES = 2
_LAYOUT = (reads(int64), boolean, reads(float64), reads(int64, 2), int64)
_CELLS = (reads(int64), reads(int64), reads(float64, 2))


@kernel(reads(int64), boolean)
def keys_of(bits: Integers, floating: bool) -> Integers:
    """Give the key of each value."""
    keys = np.empty(bits.size, np.int64)
    for i in range(bits.size):
        keys[i] = key_of(bits[i], floating)
    return keys


@kernel(reads(int64), boolean, int64)
def first_bins(sample: Integers, floating: bool, bins: int) -> tuple[Floats, Integers, int]:
    """Give `lay_out` for a sample of sorted keys."""
    return lay_out(sample.copy(), floating, bins)


@kernel(*_LAYOUT)
def bins_of(
    keys: Integers, floating: bool, curve: Floats, table: Integers, bins: int
) -> NDArray[np.uint32]:
    """Give each key's first bin."""
    codes, bits = np.empty(keys.size, np.uint32), np.empty(keys.size, np.int64)
    for i in range(keys.size):
        bits[i] = bits_of(keys[i], floating)
    locate(bits, floating, curve, table, bins, codes)
    return codes


@kernel(reads(float64), int64)
def inner_keys(curve: Floats, bins: int) -> Integers:
    """Invert a curve without a gap, for floats: give two keys that should lie inside each bin."""
    keys = np.empty((2, bins), np.int64)
    center, knee, inverse, offset = curve[0], curve[1], 2.0**DROPPED_BITS / curve[2], curve[3]
    for side in range(2):
        for code in range(bins):
            rise = (code + 0.25 + 0.5 * side - offset) * inverse
            bits = np.int64(min(abs(rise), 4e18)) + np.float64(knee).view(np.int64)
            size = np.int64(bits).view(np.float64) - knee
            value = center + (size if rise > 0.0 else -size)
            keys[side, code] = key_of(np.float64(value).view(np.int64), True)
    return keys


@kernel(*_LAYOUT, reads(float64), writes(float64, 2), writes(int64, 2), writes(uint16))
def fill_bins(
    bits: Integers,
    floating: bool,
    curve: Floats,
    table: Integers,
    bins: int,
    scores: Floats,
    sums: Floats,
    ends: Integers,
    memo: NDArray[np.uint16],
) -> None:
    """Add each row to its bin.

    Unless empty, `ends` tracks a bin's highest key, and its lowest inverted; and `memo` keeps
    each row's bin for `select_rows`.
    """
    keys, codes, zeros = np.empty(_TILE, np.int64), np.empty(_TILE, np.uint32), np.zeros(_TILE)
    # Other candidates have pushed these bins out of the cache; they load faster in order.
    for line in range(0, min(sums.size, bits.size), 8):
        prefetch(sums, line)
        prefetch(ends, min(line // 2, ends.size))
    for start in range(0, bits.size, _TILE):
        tile, own = bits[start : start + _TILE], scores[start:] if scores.size else zeros
        locate(tile, floating, curve, table, bins, codes)
        noted = memo[start:]
        for i in range(tile.size if memo.size else 0):
            noted[i] = codes[i]
        for i in range(tile.size if ends.size else 0):
            keys[i] = key_of(tile[i], floating)
        # Jump between the quarters of a tile, or sorted rows would each wait for the last.
        quarter = (tile.size == _TILE) * (_TILE // 4)
        for step in range(quarter):
            prefetch(tile, 4 * step + _TILE)
            prefetch(own, 4 * step + _TILE)
            for part in range(0, _TILE, _TILE // 4):
                row = np.uint64(step + part)
                add_score(sums, SUMS * codes[row], own[row])
        for step in range(quarter if ends.size else 0):
            for part in range(0, _TILE, _TILE // 4):
                row = np.uint64(step + part)
                raise_pair(ends, 2 * codes[row], keys[row], ~keys[row])
        for i in range(0 if quarter else tile.size):
            add_score(sums, SUMS * codes[i], own[i])
            if ends.size:
                raise_pair(ends, 2 * codes[i], keys[i], ~keys[i])


@kernel(*_LAYOUT, reads(float64), reads(uint8), reads(int64, 2), reads(uint16))
def select_rows(
    bits: Integers,
    floating: bool,
    curve: Floats,
    table: Integers,
    bins: int,
    scores: Floats,
    open_bins: NDArray[np.uint8],
    ranges: Integers,
    memo: NDArray[np.uint16],
) -> tuple[Integers, Floats]:
    """Give the rows in `open_bins`, in their order: their keys, and their sums as cells.

    Unless `ranges` (lowest keys, then highest) is empty, they must lie in one of those too.
    """
    codes, rows = np.empty(_TILE, np.uint32), np.empty(bits.size + 1, np.uint32)
    found = 0
    for i in range(memo.size):
        rows[np.uint64(found)] = i
        found += open_bins[memo[i]]
    for start in range(memo.size, bits.size, _TILE):
        tile = bits[start : start + _TILE]
        locate(tile, floating, curve, table, bins, codes)
        for i in range(tile.size):
            prefetch(tile, i + _TILE)
            rows[np.uint64(found)] = start + i
            found += open_bins[codes[i]]
    keys, picked = np.empty(found, np.int64), np.zeros((found, SUMS))
    kept = 0
    for j in range(found):
        row, coming = np.int64(rows[j]), np.int64(rows[min(j + 24, found - 1)])
        prefetch(bits, coming)
        prefetch(scores, coming)
        key = key_of(bits[row], floating)
        if ranges.size:
            cell = count_below(ranges[1], key)
            if cell == ranges.shape[1] or key < ranges[0, cell]:
                continue
        keys[kept] = key
        add_score(picked, SUMS * kept, scores[row] if scores.size else 0.0)
        kept += 1
    return keys[:kept], picked[:kept]


@kernel(reads(int64), reads(float64, 2), reads(int64, 2), writes(float64, 2), writes(int64, 2))
def fill_finer_bins(
    keys: Integers, picked: Floats, cuts: Integers, sums: Floats, ends: Integers
) -> None:
    """Add selected rows to bins that cut their cells evenly.

    `cuts` has the cells' lowest keys, their highest keys, the bits to drop, and their first bins.
    """
    for i in range(keys.size):
        cell = count_below(cuts[1], keys[i])
        inside = np.int64(distance(cuts[0, cell], keys[i]) >> np.uint64(cuts[2, cell]))
        code = cuts[3, cell] + inside
        add_lanes(sums, code * SUMS, picked, i * SUMS, SUMS)
        raise_pair(ends, 2 * code, keys[i], ~keys[i])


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
    most = keep.size + order.size
    out_low, out_high = np.empty(most, np.int64), np.empty(most, np.int64)
    out = np.zeros((most, SUMS))
    old = new = 0
    last = -1
    for _ in range(most):
        if new == order.size or (old < keep.size and low[keep[old]] < new_low[order[new]]):
            last += 1
            out_low[last], out_high[last] = low[keep[old]], high[keep[old]]
            add_lanes(out, last * SUMS, sums, keep[old] * SUMS, SUMS)
            old += 1
        else:
            cell = order[new]
            prefetch(new_sums, order[min(new + 16, order.size - 1)] * SUMS)
            last += last < 0 or new_low[cell] != out_low[last]
            out_low[last], out_high[last] = new_low[cell], new_high[cell]
            add_lanes(out, last * SUMS, new_sums, cell * SUMS, SUMS)
            new += 1
    return out_low[: last + 1], out_high[: last + 1], out[: last + 1]


@helper()
def _walk_one(
    bits: Integers, floating: bool, scores: Floats, key: int, mean: float, walk: Floats
) -> None:
    """Keep one walk in registers, where a common value's rows wait least for each other."""
    position, top, bottom, steps = walk[0], walk[1], walk[2], np.empty(_TILE)
    for start in range(0, bits.size, _TILE):
        tile, own = bits[start : start + _TILE], scores[start:]
        for i in range(tile.size):
            step = own[i] - mean
            steps[i] = step if key_of(tile[i], floating) == key else 0.0
        for i in range(tile.size):
            position += steps[i]
            top, bottom = max(top, position), min(bottom, position)
    walk[0], walk[1], walk[2] = position, top, bottom


@kernel(*_LAYOUT, reads(float64), reads(int32), reads(int64), float64, writes(float64, 2))
def walk_ties(
    bits: Integers,
    floating: bool,
    curve: Floats,
    table: Integers,
    bins: int,
    scores: Floats,
    slots: NDArray[np.int32],
    values: Integers,
    mean: float,
    walks: Floats,
) -> None:
    """Follow the centered running sum of each of `values` in row order: its end, top and bottom.

    `slots` gives each bin's row of `walks`, or the number of values where it has none of them;
    it is negative where a bin holds other values too.
    """
    if values.size <= _FEW_TIES:
        for tie in range(values.size):
            _walk_one(bits, floating, scores, values[tie], mean, walks[tie])
        return
    codes, rows = np.empty(_TILE, np.uint32), np.empty(_TILE + 1, np.uint64)
    for start in range(0, bits.size, _TILE):
        tile, own = bits[start : start + _TILE], scores[start:]
        locate(tile, floating, curve, table, bins, codes)
        found = 0
        for i in range(tile.size):
            rows[np.uint64(found)] = i
            found += slots[codes[i]] != values.size
        for row in rows[:found]:
            slot, key = np.int64(slots[codes[row]]), key_of(tile[row], floating)
            if slot < 0:
                slot = np.int64(min(count_below(values, key), values.size - 1))
                slot = slot if values[slot] == key else np.int64(values.size)
            walk = np.uint64(slot)
            position = walks[walk, 0] + (own[row] - mean)
            walks[walk, 0] = position
            walks[walk, 1] = max(walks[walk, 1], position)
            walks[walk, 2] = min(walks[walk, 2], position)


@kernel(reads(float64, 2), float64)
def path_peak(sums: Floats, mean: float) -> tuple[Floats, int, Integers]:
    """Give the running sum of `score - mean` at each cell's end, and the cell where it peaks.

    Also give the cells inside which it might go further, judging by the positive and negative
    parts of their scores.
    """
    path = np.empty(sums.shape[0])
    peak, where, running = -1.0, 0, 0.0
    for cell in range(path.size):
        running += sums[cell, SCORE] - mean * sums[cell, COUNT]
        path[cell] = running
        if abs(running) > peak:
            peak, where = abs(running), cell
    rivals = np.empty(path.size + 1, np.int64)
    found, before = 0, 0.0
    for cell in range(path.size):
        drift = -mean * sums[cell, COUNT]
        rise = 0.5 * (sums[cell, SIZE] + sums[cell, SCORE]) + max(drift, 0.0)
        fall = 0.5 * (sums[cell, SIZE] - sums[cell, SCORE]) - min(drift, 0.0)
        rivals[found] = cell
        found += max(before + rise, fall - before) > peak * (1.0 - 1e-12)
        before = path[cell]
    return path, where, rivals[:found]

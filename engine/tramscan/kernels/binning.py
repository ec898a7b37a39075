"""The passes of the sort-free scan over every row: into bins, and out of a few of them again.

Bins keep the values' order, and a sample makes them about equally full. Most columns take a
`curve`, which vectorises: linear near a center and logarithmic further out. Lumpy ones take a
`table`. The last bin is for missing values.
"""

import numpy as np
from numba import boolean, float64, int32, int64, uint8, uint16
from numpy.typing import NDArray

from tramscan.kernels.cells import (
    INFORMATION,
    MISSING,
    ROW_INFORMATION,
    ROW_SCORE,
    ROW_VARIANCE,
    Flags,
    Floats,
    Integers,
    count_below,
    distance,
    key_of,
)
from tramscan.kernels.compiler import helper, kernel, reads, writes
from tramscan.kernels.lanes import add_lanes, add_score, prefetch, raise_pair

_TILE = 1024
_TABLE_BITS = 13
_SPARE_BINS = 65_000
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
    curve, best = np.zeros(4), min(max(_SPARE_BINS / bins, 2.5), 6.0)  # The most crowding allowed.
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
            code = int((_bend(sample[i], floating, center, knee) - first) * (bins / span))
            in_bin = in_bin + 1 if code == previous else 0
            tied = tied + 1 if in_bin and values[i] == values[i - 1] else 0
            pairs, previous = pairs + in_bin - tied, code
        crowding = 2.0 * pairs * bins / (size * size)
        if crowding < best:
            best, scale = crowding, max(crowding, 1.0) * bins / span
            curve[0], curve[1], curve[2], curve[3] = center, knee, scale, 1.5 - first * scale
        if best < 1.5:
            break
    return curve, int(max(best, 1.0) * bins) + 3 if curve[2] else 0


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


@helper()
def _add_rows(lanes: Floats, codes: Integers, sums: Floats, coming: Integers) -> None:
    """Add the rows to the sums that `codes` name, and fetch the tile after `coming`."""
    if lanes.shape[1] == 2:  # Constant strides keep this loop, the hottest of all, in registers.
        flat = lanes.reshape(-1)
        whole = codes.size == _TILE
        for step in range(codes.size):
            # Jump between the quarters of a tile, or sorted rows would each wait for the last.
            i = (step >> 2) + (step & 3) * (_TILE // 4) if whole else step
            prefetch(coming, step + _TILE)
            prefetch(flat, 2 * (step + _TILE))
            if flat[np.uint64(2 * i + ROW_VARIANCE)] >= 0.0:
                add_score(sums, 4 * codes[np.uint64(i)], flat, 2 * i)
        return
    for i in range(codes.size):
        if lanes[i, ROW_VARIANCE] >= 0.0:
            add_score(sums, 8 * codes[i], lanes, 4 * i)
            sums[codes[i], INFORMATION] += lanes[i, ROW_INFORMATION]


@helper()
def _track_ends(lanes: Floats, keys: Integers, codes: Integers, ends: Integers) -> None:
    for i in range(codes.size):
        if lanes[i, ROW_VARIANCE] >= 0.0:
            raise_pair(ends, 2 * codes[i], keys[i], ~keys[i])


@kernel(reads(float64), int64)
def inner_bits(curve: Floats, bins: int) -> Integers:
    """Invert a curve for floats: give two values that should lie inside each bin."""
    values = np.empty((2, bins))
    center, knee, inverse, offset = curve[0], curve[1], 1.0 / curve[2], curve[3]
    for side in range(2):
        for code in range(bins):
            rise = (code + 0.25 + 0.5 * side - offset) * inverse
            bits = np.int64(min(abs(rise), 4e18)) + np.float64(knee).view(np.int64)
            size = np.int64(bits).view(np.float64) - knee
            values[side, code] = center + (size if rise > 0.0 else -size)
    return values.view(np.int64)


@kernel(*_LAYOUT)
def bin_rows(bits: Integers, floating: bool, curve: Floats, table: Integers, bins: int) -> Integers:
    """Give each value's bin."""
    work = np.empty((2, bits.size), np.int64)
    _locate(bits, floating, curve, table, bins, work)
    return work[1]


@kernel(*_LAYOUT, reads(float64, 2), writes(float64, 2), writes(int64, 2), writes(uint16))
def fill_bins(
    bits: Integers,
    floating: bool,
    curve: Floats,
    table: Integers,
    bins: int,
    lanes: Floats,
    sums: Floats,
    ends: Integers,
    memo: NDArray[np.uint16],
) -> None:
    """Add each used row to its bin.

    Unless empty, `ends` tracks a bin's highest key, and its lowest inverted; and `memo` keeps
    each row's bin for `select_rows`.
    """
    work = np.empty((2, _TILE + 8), np.int64)
    # Other candidates have pushed these bins out of the cache; they load faster in order.
    for line in range(0, min(sums.size, bits.size), 8):
        prefetch(sums, line)
        prefetch(ends, min(line // 2, ends.size))
    for start in range(0, bits.size, _TILE):
        tile, own = bits[start : start + _TILE], lanes[start:]
        _locate(tile, floating, curve, table, bins, work)
        noted = memo[start:]
        for i in range(tile.size if memo.size else 0):
            noted[i] = work[1, i]
        _add_rows(own, work[1, : tile.size], sums, tile)
        if ends.size:
            _track_ends(own, work[0], work[1, : tile.size], ends)


@kernel(*_LAYOUT, reads(float64, 2), reads(uint8), reads(int64, 2), reads(uint16))
def select_rows(
    bits: Integers,
    floating: bool,
    curve: Floats,
    table: Integers,
    bins: int,
    lanes: Floats,
    open_bins: Flags,
    ranges: Integers,
    memo: NDArray[np.uint16],
) -> tuple[Integers, Floats]:
    """Give the used rows in `open_bins`, in their order: their keys, and their sums as cells.

    Unless `ranges` (lowest keys, then highest) is empty, they must lie in one of those too.
    """
    work, rows = np.empty((2, _TILE + 8), np.int64), np.empty(bits.size + 1, np.uint32)
    found = 0
    for i in range(memo.size):
        rows[np.uint64(found)] = i
        found += open_bins[memo[i]]
    for start in range(memo.size, bits.size, _TILE):
        tile = bits[start : start + _TILE]
        _locate(tile, floating, curve, table, bins, work)
        for i in range(tile.size):
            prefetch(tile, i + _TILE)
            rows[np.uint64(found)] = start + i
            found += open_bins[np.uint64(work[1, i])]
    width = lanes.shape[1]
    keys, picked = np.empty(found, np.int64), np.zeros((found, 2 * width))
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
        if lanes[row, ROW_VARIANCE] >= 0.0:
            keys[kept] = key
            add_score(picked, 2 * kept * width, lanes, row * width)
            if width > 2:
                picked[kept, INFORMATION] = lanes[row, ROW_INFORMATION]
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
        code, width = cuts[3, cell] + inside, picked.shape[1]
        for lane in range(0, width, 4):
            add_lanes(sums, code * width + lane, picked, i * width + lane, 4)
        raise_pair(ends, 2 * code, keys[i], ~keys[i])


@kernel(*_LAYOUT, reads(float64, 2), reads(int32), reads(int64), float64, writes(float64, 2))
def walk_ties(
    bits: Integers,
    floating: bool,
    curve: Floats,
    table: Integers,
    bins: int,
    lanes: Floats,
    slots: NDArray[np.int32],
    values: Integers,
    mean: float,
    walks: Floats,
) -> None:
    """Follow the centered running sum of each of `values` in row order: its end, top and bottom.

    `slots` gives each bin's row of `walks`, whose last row is a dump; it is negative where a bin
    holds other values too.
    """
    work = np.empty((2, _TILE + 8), np.int64)
    for start in range(0, bits.size, _TILE):
        tile, own = bits[start : start + _TILE], lanes[start:]
        _locate(tile, floating, curve, table, bins, work)
        for i in range(tile.size):
            slot = np.int64(slots[np.uint64(work[1, i])])
            if slot < 0:
                slot = np.int64(min(count_below(values, work[0, i]), values.size - 1))
                slot = slot if values[slot] == work[0, i] else np.int64(values.size)
            if own[i, ROW_VARIANCE] >= 0.0:
                walk = np.uint64(slot)
                position = walks[walk, 0] + (own[i, ROW_SCORE] - mean)
                walks[walk, 0] = position
                walks[walk, 1] = max(walks[walk, 1], position)
                walks[walk, 2] = min(walks[walk, 2], position)

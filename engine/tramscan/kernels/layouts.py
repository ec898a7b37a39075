"""Fine bins that keep the values' order, and that a sample makes about equally full.

Most columns take a `curve`, which vectorises: linear near a center and logarithmic further out.
Lumpy ones take a `table`. The bin after the last is for missing values. A layout decides how fast
exact quantiles are found, never what they are.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tramscan.kernels.compiler import Floats, Integers, helper
from tramscan.kernels.elementary import as_float
from tramscan.kernels.keys import MISSING, bits_of, distance, key_of

DROPPED_BITS = 12  # Of a curve's rise, so that a float holds the rest exactly.
CURVE = 5
_TABLE_BITS = 13
_SPARE_BINS = 65_000


@helper(inline=True)
def _bend(value: float, center: float, knee: float) -> float:
    """The bits of a positive float are a piecewise linear logarithm of it."""
    offset = value - center
    rise = np.float64(abs(offset) + knee).view(np.int64) - np.float64(knee).view(np.int64)
    return math.copysign(as_float(np.int64(np.uint64(rise) >> np.uint64(DROPPED_BITS))), offset)


@helper(inline=True)
def _as_number(whole: int) -> float:
    """Convert any integer by its two halves, which vectorises."""
    high = as_float(np.int64(np.uint64(whole ^ MISSING) >> np.uint64(32))) - 2.0**31
    return high * 2.0**32 + as_float(whole & 0xFFFFFFFF)


@helper(inline=True)
def _place(value: float, curve: tuple[float, ...], bins: int) -> float:
    """A curve is its center, knee, scale and offset, and a gap that leaves the center a bin."""
    center, knee, scale, offset, gap = curve
    side = 0.0 if value == center else math.copysign(gap, value - center)
    return min(max(_bend(value, center, knee) * scale + (offset + side), 0.0), bins - 1.0)


@helper()
def _fit_curve(keys: Integers, floating: bool, bins: int) -> tuple[Floats, int]:
    """Fit a curve to sorted keys; give it and its bins, or no bins if none fits."""
    size, trim = keys.size, keys.size // 1000
    values = np.empty(size)
    for i in range(size):
        bits = bits_of(keys[i], floating)
        values[i] = np.int64(bits).view(np.float64) if floating else np.float64(bits)
    low, high = values[trim], values[size - 1 - trim]
    best = min(max(_SPARE_BINS / bins, 2.5), 6.0)  # The most crowding allowed.
    curve = np.zeros(CURVE)
    for shape in range(4):
        center = values[size // 2] if shape < 2 else low if shape == 2 else high
        knee = (high - low) * (2.0 if shape == 1 else 0.1)
        if shape != 1 and values[3 * size // 4] > values[size // 4]:
            knee = (values[3 * size // 4] - values[size // 4]) * (0.5 if shape == 0 else 0.03)
        first = _bend(low, center, knee)
        span = _bend(high, center, knee) - first
        if not (1e-290 < knee < 1e290 and abs(center) < 1e290 and span > 0.0):
            continue
        # Count the pairs of different values that share a bin.
        pairs = in_bin = tied = 0
        previous = -1
        for i in range(trim, size - trim):
            code = int((_bend(values[i], center, knee) - first) * (bins / span))
            in_bin = in_bin + 1 if code == previous else 0
            tied = tied + 1 if in_bin and values[i] == values[i - 1] else 0
            pairs, previous = pairs + in_bin - tied, code
        crowding = 2.0 * pairs * bins / (size * size)
        if crowding < best:
            best, scale = crowding, max(crowding, 1.0) * bins / span
            piled = 0
            for value in values:
                piled += value == center
            curve[0], curve[1], curve[2], curve[4] = center, knee, scale, 20 * piled > size + 20
            curve[3] = 1.5 - first * scale + curve[4]
        if best < 1.5:
            break
    return curve, int(max(best, 1.0) * bins) + 5 if curve[2] else 0


@helper()
def _table_shift(origin: int, top: int) -> int:
    shift = 0
    for step in (32, 16, 8, 4, 2, 1):
        if distance(origin, top) >> np.uint64(shift + step - 1) >> np.uint64(_TABLE_BITS):
            shift += step
    return shift


@helper()
def _fit_table(sample: Integers, bins: int) -> tuple[Integers, int]:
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
def locate(
    bits: Integers,
    floating: bool,
    curve: Floats,
    table: Integers,
    bins: int,
    codes: NDArray[np.uint32],
) -> None:
    """Fill `codes` with a tile's bins."""
    if table.size == 0:
        own = curve[0], curve[1], curve[2], curve[3], curve[4]
        for i in range(bits.size if floating else 0):
            value = np.int64(bits[i]).view(np.float64)
            place = _place(value, own, bins)
            codes[i] = np.int32(place if value == value else np.float64(bins))
        for i in range(0 if floating else bits.size):
            place = _place(_as_number(bits[i]), own, bins)
            codes[i] = np.int32(np.float64(bins) if bits[i] == MISSING else place)
        return
    keys = np.empty(bits.size, np.int64)
    origin, top = table[0, 0], table[-1, 1]
    shift = np.uint64(_table_shift(origin, top))
    for i in range(bits.size):
        keys[i] = key_of(bits[i], floating)
        codes[i] = distance(origin, min(max(keys[i], origin), top)) >> shift
    for i in range(bits.size):
        row = codes[i]
        low = table[row, 0]
        inside = (min(max(keys[i], low), table[row, 1]) - low) >> (table[row, 2] & 63)
        codes[i] = table[row, 3] + inside
    for i in range(bits.size):
        codes[i] = bins if keys[i] == MISSING else codes[i]


@helper()
def lay_out(sample: Integers, floating: bool, bins: int) -> tuple[Floats, Integers, int]:
    """Give a curve, a table (empty if the curve serves) and the number of bins, for sorted keys."""
    curve, used = _fit_curve(sample, floating, bins)
    if used:
        return curve, np.empty((0, 4), np.int64), used
    table, used = _fit_table(sample, bins)
    return curve, table, used

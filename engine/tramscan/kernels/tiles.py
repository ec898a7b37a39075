"""Cache-sized tiles of a design: one row of the tile for each regressor.

Kernels read the caller's columns in place, by address, so a design matrix is never built.

`sides` has the addresses of the family's three inputs, the weight and the offset, or zero where
there is none. `sources` has for each regressor the address of its feature and of a factor to
multiply it by, and `coding` says how: the level to indicate (`NUMBER` and `IS_MISSING` are
negative), the bounds of a number, a center and a scale. A missing number counts as its center.
"""

import numpy as np
from numba import carray, float64, int64

from tramscan.kernels.compiler import Floats, Integer, Integers, helper, reads, writes
from tramscan.kernels.vectors import pointer, prefetch

TILE, PARTS, _FETCHED = 256, 4, 16
WEIGHT, OFFSET, SIDES = 3, 4, 5
NUMBER, IS_MISSING = -1, -2
OBSERVED, OUTER = range(2)  # Minus the Hessian, and the products of the rows' scores.
LOG_LIKELIHOOD, TOTAL_OBSERVED, TOTAL_SQUARES, TOTALS = range(4)
ROW_SCORE, ROW_EXPECTED, ROW_OBSERVED, ROW_WEIGHT, ROW_FORMS = range(5)
_STRIDE = TILE + 8  # A power of two would put all rows of a tile in the same cache sets.

# What `tramscan.kernels.likelihood.likelihood` documents; the Bernstein kernel takes the same.
_DESIGN = (int64, reads(int64), float64, reads(int64, 2), reads(float64, 2))
_SPARSE = (reads(int64, 2), reads(int64), reads(int64, 2), reads(float64, 2))
_MODEL = (int64, reads(float64), reads(float64), reads(float64))
_SUMS = (reads(int64), writes(float64), writes(float64), *[writes(float64, 3)] * 3)
LIKELIHOOD = (*_DESIGN, *_SPARSE, *_MODEL, *_SUMS, reads(float64, 2), writes(float64, 2))


@helper()
def aligned_zeros(rows: Integer, columns: Integer) -> Floats:
    """Give a matrix that starts on a cache line."""
    memory = np.zeros(rows * columns + 8)
    skip = np.int64(-np.int64(memory.ctypes.data) % 64) // 8
    return memory[skip : skip + rows * columns].reshape((rows, columns))


@helper()
def new_tile(rows: Integer) -> Floats:
    """Give zeros, with spare rows to fill the last block of `add_gram`."""
    return aligned_zeros(rows + 3, np.int64(_STRIDE))


@helper()
def load_sides(sides: Integers, weight_scale: float, start: int, count: int, tile: Floats) -> None:
    """Fill a row for each side; an absent weight is one, and anything else absent is zero."""
    for side in range(SIDES):
        target, scale = tile[side], weight_scale if side == WEIGHT else 1.0
        if sides[side]:
            source = pointer(sides[side] + 8 * start, np.float64)
            for i in range(count):
                target[i] = source[i] * scale
        elif side == OFFSET or not start:
            for i in range(count):
                target[i] = side == WEIGHT


@helper()
def load_regressors(
    sources: Integers, coding: Floats, start: int, count: int, tile: Floats
) -> None:
    """Fill the tile's first row with ones, and the next with the coded regressors."""
    for i in range(count):
        tile[0, i] = 1.0
    for column in range(len(sources)):
        source, target = pointer(sources[column, 0] + 8 * start, np.float64), tile[1 + column]
        level, low, high = coding[column, 0], coding[column, 1], coding[column, 2]
        center, scale = coding[column, 3], coding[column, 4]
        if level == NUMBER:
            for i in range(count):
                value = source[i]
                bounded = value if value > low else low
                bounded = bounded if bounded < high else high
                target[i] = (bounded - center) * scale if value == value else 0.0
        else:
            for i in range(count):
                value = source[i]
                target[i] = (value if value == value else IS_MISSING) == level
        if sources[column, 1]:
            factor = pointer(sources[column, 1] + 8 * start, np.float64)
            for i in range(count):
                target[i] *= factor[i]


@helper()
def columns_read(sides: Integers, sources: Integers) -> Integers:
    """Give the addresses of the first few columns that the tiles load."""
    found, count = np.empty(_FETCHED, np.int64), 0
    for place in range(SIDES + len(sources)):
        address = sides[place] if place < SIDES else sources[place - SIDES, 0]
        if address and count < _FETCHED and not (count and address == found[count - 1]):
            found[count], count = address, count + 1
    return found[:count]


@helper()
def fetch(columns: Integers, start: int, part: Integer) -> None:
    """Start loading a `part` of the next tile, while the arithmetic leaves the memory idle."""
    first = start + TILE + part * (TILE // PARTS)
    for address in columns:
        for row in range(first, first + TILE // PARTS, 8):
            prefetch(carray(pointer(address, np.float64), 1), row)


@helper()
def add_rows(tile: Floats, factors: Floats, count: int, total: Floats) -> None:
    """Add a linear combination of the tile's first rows to `total`."""
    whole = factors.size & ~3
    for row in range(0, whole, 4):  # Four at a time, to store a quarter as often.
        a, b, c, d = factors[row], factors[row + 1], factors[row + 2], factors[row + 3]
        if a != 0.0 or b != 0.0 or c != 0.0 or d != 0.0:
            for i in range(count):
                pair = a * tile[row, i] + b * tile[row + 1, i]
                total[i] += pair + (c * tile[row + 2, i] + d * tile[row + 3, i])
    for row in range(whole, factors.size):
        factor = factors[row]
        for i in range(count):
            total[i] += factor * tile[row, i]


@helper(reorder=True)
def dot(first: Floats, second: Floats, count: int) -> float:
    """Give the inner product of the first `count` values."""
    total = 0.0
    for i in range(count):
        total += first[i] * second[i]
    return total


@helper(reorder=True)
def add_products(tile: Floats, values: Floats, count: int, total: Floats) -> None:
    """Add `tile @ values` to `total`, four rows at a time."""
    for row in range(0, total.size, 4):
        a = b = c = d = 0.0
        for i in range(count):
            a, b = a + tile[row, i] * values[i], b + tile[row + 1, i] * values[i]
            c, d = c + tile[row + 2, i] * values[i], d + tile[row + 3, i] * values[i]
        for place in range(min(4, total.size - row)):
            total[row + place] += a if place == 0 else b if place == 1 else c if place == 2 else d


@helper(reorder=True)
def add_gram(
    tile: Floats, weights: Floats, rows: int, count: int, scaled: Floats, gram: Floats
) -> None:
    """Add the lower triangle of `(tile * weights) @ tile.T`, over its first rows, to `gram`.

    Blocks of four by two keep eight sums in registers. `scaled` is room for two rows.
    """
    block = np.empty((2, 4))
    for top in range(0, rows, 2):
        for i in range(count):
            scaled[0, i], scaled[1, i] = tile[top, i] * weights[i], tile[top + 1, i] * weights[i]
        for left in range(0, top + 2, 4):
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
            for i in range(count):
                upper, lower = scaled[0, i], scaled[1, i]
                s00, s10 = s00 + upper * tile[left, i], s10 + lower * tile[left, i]
                s01, s11 = s01 + upper * tile[left + 1, i], s11 + lower * tile[left + 1, i]
                s02, s12 = s02 + upper * tile[left + 2, i], s12 + lower * tile[left + 2, i]
                s03, s13 = s03 + upper * tile[left + 3, i], s13 + lower * tile[left + 3, i]
            block[0, 0], block[0, 1], block[0, 2], block[0, 3] = s00, s01, s02, s03
            block[1, 0], block[1, 1], block[1, 2], block[1, 3] = s10, s11, s12, s13
            for row in range(top, min(top + 2, rows)):
                for column in range(left, min(left + 4, row + 1)):
                    gram[row, column] += block[row - top, column - left]

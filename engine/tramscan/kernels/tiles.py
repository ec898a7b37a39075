"""Cache-sized tiles of a design: one row of the tile per column of the data.

Kernels read the caller's columns in place, by address, so a design matrix is never built.
`addresses` lists the outcome, the weight and the offset (zero where absent), then the
regressors. `coding` has a row for each: the level to indicate (negative for a number), a center
and a scale.
"""

import math

import numpy as np
from numba import float64, int64
from numpy.typing import NDArray

from tramscan.kernels.compiler import helper, reads
from tramscan.kernels.lanes import float_pointer

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

DESIGN = (reads(int64), reads(float64, 2), int64)  # Addresses, coding, and the number of rows.
TILE = 512
EDGE = 1e-6  # This near the ends of its domain, `h` turns into its tangent.
OUTCOME, WEIGHT, OFFSET, REGRESSORS = range(4)
_STRIDE = TILE + 8  # A power of two would put all rows of a tile in the same cache sets.


@helper()
def new_tile(rows: int) -> Floats:
    """Give zeros aligned to cache lines, with spare rows to fill the last block of `add_gram`."""
    size = (rows + 3) * _STRIDE
    memory = np.zeros(size + 8)
    skip = np.int64(-np.int64(memory.ctypes.data) % 64) // 8
    return memory[skip : skip + size].reshape((rows + 3, _STRIDE))


@helper()
def load_tile(
    addresses: Integers, coding: Floats, start: int, count: int, side: Floats, tile: Floats
) -> None:
    """Put outcome, weight and offset into `side`, and the coded regressors into `tile`.

    An incomplete row becomes zeros with weight zero. An infinite value, or an invalid weight in
    a complete row, raises FloatingPointError.
    """
    gaps = side[REGRESSORS]
    for i in range(count):
        gaps[i], side[WEIGHT, i], side[OFFSET, i] = 0.0, 1.0, 0.0
    for column in range(addresses.size):
        if addresses[column] == 0:
            continue
        source = float_pointer(addresses[column] + 8 * start)
        target = side[column] if column < REGRESSORS else tile[column - REGRESSORS]
        level, center, scale = coding[column, 0], coding[column, 1], coding[column, 2]
        for i in range(count):
            value = source[i]
            coded = value if level < 0 else np.float64(value == level)
            target[i] = (coded - center) * scale
            gaps[i] += 0.0 if column == WEIGHT else value * 0.0
    faults = 0
    for i in range(count):
        faults += (gaps[i] != 0.0) | (not side[WEIGHT, i] >= 0.0) | (side[WEIGHT, i] == math.inf)
    if faults:
        _blank_incomplete(addresses, start, count, side, tile)


@helper()
def _blank_incomplete(
    addresses: Integers, start: int, count: int, side: Floats, tile: Floats
) -> None:
    gaps = side[REGRESSORS]
    faults = 0
    for i in range(count):
        faults += (gaps[i] == 0.0) & ((not side[WEIGHT, i] >= 0.0) | (side[WEIGHT, i] == math.inf))
    for column in range(addresses.size):
        target = side[column] if column < REGRESSORS else tile[column - REGRESSORS]
        for i in range(count):
            target[i] = target[i] if gaps[i] == 0.0 else 0.0
        if addresses[column] != 0:
            source = float_pointer(addresses[column] + 8 * start)
            for i in range(count):
                faults += abs(source[i]) == math.inf
    if faults:
        raise FloatingPointError


@helper()
def add_rows(tile: Floats, factors: Floats, count: int, total: Floats) -> None:
    """Add a linear combination of the tile's first rows to `total`."""
    whole = factors.size & ~3
    for row in range(0, whole, 4):  # Four at a time, to store a quarter as often.
        a, b, c, d = factors[row], factors[row + 1], factors[row + 2], factors[row + 3]
        if a != 0.0 or b != 0.0 or c != 0.0 or d != 0.0:
            first, second, third, fourth = tile[row], tile[row + 1], tile[row + 2], tile[row + 3]
            for i in range(count):
                total[i] += (a * first[i] + b * second[i]) + (c * third[i] + d * fourth[i])
    for row in range(whole, factors.size):
        factor, values = factors[row], tile[row]
        for i in range(count):
            total[i] += factor * values[i]


@helper(reorder=True)
def total_of(values: Floats, count: int) -> float:
    """Sum the first `count` values."""
    total = 0.0
    for i in range(count):
        total += values[i]
    return total


@helper(reorder=True)
def project_and_scale(
    tile: Floats, count: int, derivative: Floats, root: Floats, gradient: Floats
) -> None:
    """Add `tile @ derivative` to `gradient`, then scale the tile by `root`, ready for its Gram."""
    for row in range(gradient.size):
        total = 0.0
        for i in range(count):
            total += tile[row, i] * derivative[i]
            tile[row, i] *= root[i]
        gradient[row] += total


@helper(reorder=True)
def add_gram(tile: Floats, first: int | np.int64, rows: int, count: int, gram: Floats) -> None:
    """Add the lower triangle of `tile @ tile.T`, from row `first` on, to `gram`.

    Blocks of four by four keep sixteen sums in registers.
    """
    block = np.empty(16)
    for top in range(first, rows, 4):
        for left in range(0, min(top + 4, rows), 4):
            s00 = s01 = s02 = s03 = s10 = s11 = s12 = s13 = 0.0
            s20 = s21 = s22 = s23 = s30 = s31 = s32 = s33 = 0.0
            for i in range(count):
                a0, a1, a2, a3 = tile[top, i], tile[top + 1, i], tile[top + 2, i], tile[top + 3, i]
                b = tile[left, i]
                s00, s10, s20, s30 = s00 + a0 * b, s10 + a1 * b, s20 + a2 * b, s30 + a3 * b
                b = tile[left + 1, i]
                s01, s11, s21, s31 = s01 + a0 * b, s11 + a1 * b, s21 + a2 * b, s31 + a3 * b
                b = tile[left + 2, i]
                s02, s12, s22, s32 = s02 + a0 * b, s12 + a1 * b, s22 + a2 * b, s32 + a3 * b
                b = tile[left + 3, i]
                s03, s13, s23, s33 = s03 + a0 * b, s13 + a1 * b, s23 + a2 * b, s33 + a3 * b
            block[0], block[1], block[2], block[3] = s00, s01, s02, s03
            block[4], block[5], block[6], block[7] = s10, s11, s12, s13
            block[8], block[9], block[10], block[11] = s20, s21, s22, s23
            block[12], block[13], block[14], block[15] = s30, s31, s32, s33
            for row in range(top, min(top + 4, rows)):
                for column in range(left, min(left + 4, row + 1)):
                    gram[row, column] += block[4 * (row - top) + column - left]


@helper()
def bernstein_basis(position: Floats, count: int, size: int, value: Floats, slope: Floats) -> None:
    """Fill the basis of `h` and of its slope, for the first control point and the increments.

    Outside the unit interval `h` continues along its tangent.
    """
    degree = size - 1
    inside, power, tail = value[0], slope[0], np.zeros(TILE)
    for i in range(count):
        inside[i] = min(max(position[i], EDGE), 1.0 - EDGE)
        power[i] = 1.0
    binomial = 1.0
    for row in range(1, size):
        for i in range(count):
            slope[row, i] = binomial * power[i]
            power[i] *= inside[i]
        binomial *= (degree - row) / row
    for i in range(count):
        power[i] = 1.0
    for step in range(degree):
        values, slopes = value[degree - step], slope[degree - step]
        for i in range(count):
            lower_degree = slopes[i] * power[i]
            power[i] *= 1.0 - inside[i]
            slopes[i] = degree * lower_degree
            values[i] = tail[i] + lower_degree * (inside[i] + degree * (position[i] - inside[i]))
            tail[i] += lower_degree
    for i in range(count):
        value[0, i], slope[0, i] = 1.0, 0.0


@helper()
def level_bounds(side: Floats, count: int, cutpoints: Floats, bounds: Floats) -> None:
    """Fill the latent interval of each row's level; the offset in `side` is the whole shift."""
    ends = np.empty(cutpoints.size + 2)
    ends[0], ends[-1] = -math.inf, math.inf
    for cut in range(cutpoints.size):
        ends[cut + 1] = cutpoints[cut]
    for i in range(count):
        level = np.uint32(side[OUTCOME, i])
        bounds[0, i] = ends[level] - side[OFFSET, i]
        bounds[1, i] = ends[level + np.uint32(1)] - side[OFFSET, i]

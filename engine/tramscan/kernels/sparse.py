"""Terms of which a row has only one or two coefficients, summed by level and not as columns.

A *factor* gives a row one place among the coefficients, and a value there. A *spline* is linear on
each segment between its knots, and gives a row two neighbouring places: those of its segment's
height and slope. Either may be multiplied by another feature.

`factors` has each one's address, that of its multiplier, and where its part of `lookup` starts,
which gives the coefficient for a missing value and for each level. `splines` has the two addresses,
its first row of `segments`, their number, and its first coefficient. A segment has its lower end,
its origin and its scale. The last segment is for missing values, and rows past it pad the ends.
"""

import numpy as np
from numpy.typing import NDArray

from tramscan.kernels.compiler import Floats, Integers, helper
from tramscan.kernels.vectors import add_outer, add_pair, add_scaled, pointer

Places = NDArray[np.uint32]
VECTOR = 8  # Rows of a matrix are padded to whole vectors of this many.
ENDS_AT_ONCE = 8
_LARGEST = 1e305


@helper()
def load_factors(
    factors: Integers, lookup: Integers, start: int, count: int, places: Places, values: Floats
) -> None:
    """Give each row its level's coefficient, and the value there: zero if the level has none."""
    for factor in range(len(factors)):
        source = pointer(factors[factor, 0] + 8 * start, np.float64)
        own = lookup[factors[factor, 2] :]
        for i in range(count):
            place = own[np.uint64(np.int64(source[i]) + 1 if source[i] >= 0.0 else 0)]
            places[factor, i], values[factor, i] = place, place > 0
        if factors[factor, 1]:
            source = pointer(factors[factor, 1] + 8 * start, np.float64)
            for i in range(count):
                values[factor, i] *= source[i]


@helper()
def load_splines(
    splines: Integers, segments: Floats, start: int, count: int, places: Places, values: Floats
) -> None:
    """Give each row its segment's first place, and two rows of `values`: for height and slope."""
    for spline in range(len(splines)):
        source = pointer(splines[spline, 0] + 8 * start, np.float64)
        own, size = segments[splines[spline, 2] :], splines[spline, 3]
        height, slope, first = values[2 * spline], values[2 * spline + 1], splines[spline, 4]
        found = height.view(np.int64)
        for i in range(count):
            x = source[i]  # NaN fails both comparisons. In its own segment any number will do.
            bounded = x if x > -_LARGEST else -_LARGEST
            found[i], slope[i] = (x != x) * (size - 1), bounded if bounded < _LARGEST else _LARGEST
        for at in range(1, size - 1, ENDS_AT_ONCE):  # Counting vectorises, and a search does not.
            a, b, c, d = own[at, 0], own[at + 1, 0], own[at + 2, 0], own[at + 3, 0]
            e, f, g, h = own[at + 4, 0], own[at + 5, 0], own[at + 6, 0], own[at + 7, 0]
            for i in range(count):
                x = source[i]
                found[i] += (x > a) + (x > b) + (x > c) + (x > d)
                found[i] += (x > e) + (x > f) + (x > g) + (x > h)
        for i in range(count):
            segment = np.uint64(found[i])
            places[spline, i] = first + 2 * found[i]
            slope[i] = (slope[i] - own[segment, 1]) * own[segment, 2]
        if splines[spline, 1]:
            source = pointer(splines[spline, 1] + 8 * start, np.float64)
            for i in range(count):
                height[i], slope[i] = source[i], slope[i] * source[i]
        else:
            for i in range(count):
                height[i] = 1.0


@helper()
def gather(table: Floats, places: Places, values: Floats, count: int, total: Floats) -> None:
    """`total += table[places] * values`, for each row of `places`."""
    for row in range(len(places)):
        for i in range(count):
            total[i] += table[places[row, i]] * values[row, i]


@helper()
def gather_pairs(table: Floats, places: Places, values: Floats, count: int, total: Floats) -> None:
    """The same where each row of `places` has two of `values`, the second for the next place."""
    following = table[1:]
    for row in range(len(places)):
        own, first, second = places[row], values[2 * row], values[2 * row + 1]
        for i in range(count):
            total[i] += table[own[i]] * first[i] + following[own[i]] * second[i]


@helper()
def scatter_pairs(
    places: Places, values: Floats, weights: Floats, count: int, sums: Floats
) -> None:
    """Add `weights * values` to `sums`, at each row of `places` and just after."""
    for row in range(len(places)):
        own, first, second = places[row], values[2 * row], values[2 * row + 1]
        for i in range(count):
            add_pair(sums, own[i], weights[i] * first[i], weights[i] * second[i])


@helper()
def scatter_columns(
    by_row: Floats, places: Places, weights: Floats, count: int, sums: Floats
) -> None:
    """`sums[places[i]] += weights[i] * by_row[i]`, over the width of `by_row`."""
    width, stride = by_row.shape[1], sums.shape[1]
    for lane in range(0, width, VECTOR):
        for i in range(count):
            at = np.int64(places[i]) * stride + lane
            add_scaled(sums, at, by_row, i * width + lane, weights[i], VECTOR)


@helper()
def scatter_blocks(
    places: Places, weights: Floats, columns: Places, values: Floats, count: int, sums: Floats
) -> None:
    """Add two rows of `weights` times each pair of `values`, to blocks of two by two.

    A block starts at the row `places[i]` of `sums`, and at the column that `columns` gives.
    """
    upper, lower, stride = weights[0], weights[1], sums.shape[1]
    for row in range(len(columns)):
        own, first, second = columns[row], values[2 * row], values[2 * row + 1]
        for i in range(count):
            at = np.int64(places[i]) * stride + np.int64(own[i])
            add_outer(sums, at, stride, (upper[i], lower[i]), (first[i], second[i]))

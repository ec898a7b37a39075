"""Each family's log-likelihood and its derivatives, for the rows of one tile.

A family reads its inputs, the weight and the shift `s` from `side`, and fills rows of `terms`, all
times the weight: the log-likelihood, the score `r = dl/ds`, the observed information `o = -dr/ds`,
and the expected information `w`.

A row of a family with a baseline also depends on a few of its `knots`, through *slots*. These come
in pairs of neighbouring knots, and `places` has the first of each pair. A slot has the derivative
in its knot, and minus the mixed derivative in that knot and `s`.
"""

import math

import numpy as np

from tramscan.kernels.compiler import Floats, helper
from tramscan.kernels.elementary import exponential, logarithm, logistic_pair
from tramscan.kernels.sparse import Places
from tramscan.kernels.tiles import OFFSET, WEIGHT, dot

LOGIT, CUMULATIVE_LOGIT, HAZARD, DELAYED_HAZARD, RATE, SQUARES = range(6)
MOST_SLOTS = 4
VALUE, CHANCE, SCORE, INFORMATION, EXPECTATION, GAP_CURVATURE, GRADIENT = range(7)
MIXED = GRADIENT + MOST_SLOTS
TERMS = MIXED + MOST_SLOTS
INFORMATION_POINTS = 512
_FAR = 100.0  # Past this distance the logistic tail is exactly exponential in float64.


@helper()
def _logit(side: Floats, count: int, terms: Floats) -> None:
    for i in range(count):
        sign, weight = 2.0 * side[0, i] - 1.0, side[WEIGHT, i]
        margin = sign * side[OFFSET, i]
        terms[CHANCE, i], miss = logistic_pair(max(margin, -_FAR))
        terms[VALUE, i] = weight * min(margin + _FAR, 0.0)
        terms[SCORE, i] = weight * sign * miss
        terms[INFORMATION, i] = weight * terms[CHANCE, i] * miss


@helper()
def _cumulative_logit(
    side: Floats, count: int, knots: Floats, table: Floats, places: Places, terms: Floats
) -> None:
    """A row's level lies between the knot that its input names and the next.

    `table` starts with `exp(-gap)` for each level, which turns the odds at the knot nearer to the
    shift into those at the other.
    """
    own, following = places[0], knots[1:]
    for i in range(count):
        own[i] = np.int32(side[0, i])
    for i in range(count):
        side[0, i], side[1, i], side[2, i] = table[own[i]], knots[own[i]], following[own[i]]
    for i in range(count):
        inside = min(side[OFFSET, i] - side[1, i], side[2, i] - side[OFFSET, i])
        terms[VALUE, i] = side[WEIGHT, i] * min(inside + _FAR, 0.0)
        terms[CHANCE, i] = exponential(min(max(inside, -_FAR), _FAR))
    for i in range(count):
        narrowing, weight, odds = side[0, i], side[WEIGHT, i], terms[CHANCE, i]
        far_odds, rest = odds * narrowing, 1.0 - narrowing + 1e-60
        inverse = 1.0 / ((1.0 + odds) * (1.0 + far_odds) * rest)
        near, within_far = (1.0 + far_odds) * rest * inverse, (1.0 + odds) * rest * inverse
        far, gap_odds = far_odds * within_far, narrowing * inverse * (1.0 + odds) * (1.0 + far_odds)
        near_density, far_density = weight * near * (odds * near), weight * far * within_far
        lower_is_near = side[OFFSET, i] - side[1, i] < side[2, i] - side[OFFSET, i]
        below, above = (near, far) if lower_is_near else (far, near)
        terms[CHANCE, i] = max(odds * near * within_far * rest, 0.0)
        terms[SCORE, i] = weight * (below - above)
        terms[INFORMATION, i] = near_density + far_density
        terms[GAP_CURVATURE, i] = weight * gap_odds * (1.0 + gap_odds)
        terms[GRADIENT, i] = -weight * (below + gap_odds)
        terms[GRADIENT + 1, i] = weight * (above + gap_odds)
        terms[MIXED, i] = -(near_density if lower_is_near else far_density)
        terms[MIXED + 1, i] = -(far_density if lower_is_near else near_density)


@helper(reorder=True)
def log_likelihood(family: int, side: Floats, weighted: bool, count: int, terms: Floats) -> float:
    """Sum `VALUE`, and for the logits the weighted log of `CHANCE`, which it leaves out."""
    total, chances, weights = 0.0, terms[CHANCE], side[WEIGHT]
    for i in range(count):
        total += terms[VALUE, i]
    if family > CUMULATIVE_LOGIT:
        return total
    quarter = 0 if weighted else count // 4  # One logarithm then serves four rows.
    a, b, c = (
        chances[count - 3 * quarter :],
        chances[count - 2 * quarter :],
        chances[count - quarter :],
    )
    for i in range(quarter):
        chances[i] *= a[i] * b[i] * c[i]
    return total + _weighted_logs(chances, weights, count - 3 * quarter, terms[VALUE])


@helper()
def _weighted_logs(chances: Floats, weights: Floats, count: int, work: Floats) -> float:
    for i in range(count):
        work[i] = logarithm(chances[i])
    return dot(work, weights, count)


@helper()
def _interpolate_expectation(
    side: Floats, count: int, table: Floats, places: Places, terms: Floats
) -> None:
    """`table` has three numbers for each knot: where its points lie, their first shift, and their
    density."""
    for i in range(count):
        own = np.uint64(3 * places[0, i])
        point = (side[OFFSET, i] - table[own + np.uint64(1)]) * table[own + np.uint64(2)]
        point = min(max(point, 0.0), INFORMATION_POINTS - 1.001) + table[own]
        left = np.uint64(np.int64(point))
        rise = table[left + np.uint64(1)] - table[left]
        terms[EXPECTATION, i] = side[WEIGHT, i] * (table[left] + (point - np.int64(point)) * rise)


@helper()
def _hazard(
    side: Floats, count: int, knots: Floats, slots: int, places: Places, terms: Floats
) -> None:
    """The knots are the cumulative hazard, and a time is its fractional place among them."""
    for i in range(count):
        terms[VALUE, i] = side[WEIGHT, i] * exponential(side[OFFSET, i])
        terms[INFORMATION, i] = 0.0
    for slot in range(0, slots, 2):
        position, sign, own = side[1 + slot // 2], 1.0 - slot, places[slot // 2]
        for i in range(count):
            end = np.ceil(position[i])
            own[i] = np.int32(end - 1.0)
            before = sign * terms[VALUE, i] * (end - position[i])
            after = sign * terms[VALUE, i] - before
            terms[MIXED + slot, i], terms[MIXED + slot + 1, i] = before, after
            terms[GRADIENT + slot, i], terms[GRADIENT + slot + 1, i] = -before, -after
        for i in range(count):
            low, high = knots[own[i]], knots[own[i] + np.uint64(1)]
            terms[INFORMATION, i] += (
                terms[MIXED + slot, i] * low + terms[MIXED + slot + 1, i] * high
            )
            terms[GAP_CURVATURE, i] = terms[GAP_CURVATURE, i] if slot else high - low
    for i in range(count):
        event = side[0, i] * side[WEIGHT, i]
        rate = terms[GAP_CURVATURE, i] if event > 0.0 else 1.0
        terms[VALUE, i] = event * (logarithm(rate) + side[OFFSET, i]) - terms[INFORMATION, i]
        terms[SCORE, i] = event - terms[INFORMATION, i]
        terms[GRADIENT, i] -= event / rate
        terms[GRADIENT + 1, i] += event / rate


@helper()
def _grouped_times(side: Floats, count: int, tied: Floats, places: Places, terms: Floats) -> None:
    """Give an event in a `tied` interval the chance `1 - exp(-m)` in place of `m exp(-m / 2)`.

    Their ratio is `sinh(x) / x`, with `x = m / 2`.
    """
    for i in range(count):
        if not side[0, i] * tied[places[0, i] + np.uint64(1)] > 0.0:
            continue
        rate, weight = terms[GAP_CURVATURE, i], side[WEIGHT, i]
        x = 0.5 * rate * exponential(side[OFFSET, i])
        value, slope, bend = x * x / 6.0, x * x / 3.0, x * x / 1.5
        if x > 1e-3:
            chance = -math.expm1(-2.0 * x)
            value, slope = x + math.log(0.5 * chance / x), x * (2.0 / chance - 1.0) - 1.0
            bend = slope + 1.0 - (2.0 * x / chance) ** 2 * (1.0 - chance)
        terms[VALUE, i] += weight * value
        terms[SCORE, i] += weight * slope
        terms[INFORMATION, i] = max(terms[INFORMATION, i] - weight * bend, 0.0)
        for slot in range(2):
            terms[GRADIENT + slot, i] += (2 * slot - 1) * weight * slope / rate
            terms[MIXED + slot, i] -= (2 * slot - 1) * weight * bend / rate


@helper()
def _rate(side: Floats, count: int, exposed: bool, terms: Floats) -> None:
    for i in range(count):
        mean = exponential(side[OFFSET, i]) * (side[1, i] if exposed else 1.0)
        terms[VALUE, i] = side[WEIGHT, i] * (side[0, i] * side[OFFSET, i] - mean)
        terms[SCORE, i] = side[WEIGHT, i] * (side[0, i] - mean)
        terms[INFORMATION, i] = side[WEIGHT, i] * mean


@helper()
def _squares(side: Floats, count: int, terms: Floats) -> None:
    for i in range(count):
        residual = side[0, i] - side[OFFSET, i]
        terms[VALUE, i] = -0.5 * side[WEIGHT, i] * residual * residual
        terms[SCORE, i], terms[INFORMATION, i] = side[WEIGHT, i] * residual, side[WEIGHT, i]


@helper()
def fill_terms(
    family: int,
    side: Floats,
    second_input: bool,
    count: int,
    knots: Floats,
    table: Floats,
    places: Places,
    terms: Floats,
) -> int:
    """Fill `terms` and the slots' `places`, and give the number of slots.

    A `table` has a number for each knot. If it is longer, the rest gives `w`, which otherwise is
    `o`.
    """
    slots = 4 if family == DELAYED_HAZARD else 2 if family in (HAZARD, CUMULATIVE_LOGIT) else 0
    if family == LOGIT:
        _logit(side, count, terms)
    elif family == CUMULATIVE_LOGIT:
        _cumulative_logit(side, count, knots, table, places, terms)
    elif family == RATE:
        _rate(side, count, second_input, terms)
    elif family == SQUARES:
        _squares(side, count, terms)
    else:
        _hazard(side, count, knots, slots, places, terms)
        _grouped_times(side, count if table.size else 0, table, places, terms)
    if table.size > knots.size:
        _interpolate_expectation(side, count, table[knots.size :], places, terms)
    return slots

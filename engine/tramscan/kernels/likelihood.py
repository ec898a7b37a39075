"""The log-likelihood of a chunk, with its gradient and its information.

Parameters are the intercept's, then the regressors'. Each kernel adds to `gradient` and to the
lower triangle of `information`. Given `forms`, it instead fills `out` with each row's weight and
then those linear forms of its scores.
"""

import math

import numpy as np
from numba import float64, int64

from tramscan.kernels.compiler import helper, kernel, reads, writes
from tramscan.kernels.elementary import logarithm, logistic_pair
from tramscan.kernels.tiles import (
    DESIGN,
    OFFSET,
    OUTCOME,
    REGRESSORS,
    TILE,
    WEIGHT,
    Floats,
    Integers,
    add_gram,
    add_rows,
    bernstein_basis,
    level_bounds,
    load_tile,
    new_tile,
    project_and_scale,
    total_of,
)

_SUMS = (writes(float64), writes(float64, 2), reads(float64, 2), writes(float64, 2))
# Past this distance the logistic tail is exactly exponential in float64.
_FAR = 100.0


@helper()
def _write_forms(
    scores: Floats, weight: Floats, count: int, forms: Floats, out: Floats, start: int
) -> None:
    for row in range(out.shape[0]):
        target = out[row, start:]
        for i in range(count):
            target[i] = 0.0 if row else weight[i]
        if row:
            add_rows(scores, forms[row - 1], count, target)


@kernel(*DESIGN, reads(float64), int64, *_SUMS)
def continuous_likelihood(
    addresses: Integers,
    coding: Floats,
    rows: int,
    parameters: Floats,
    size: int,
    gradient: Floats,
    information: Floats,
    forms: Floats,
    out: Floats,
) -> float:
    """Sum `log f(h + s) + log h'` for a Bernstein `h` with `size` control points.

    Columns beyond the parameters are the slopes in `y` of as many leading regressors.
    """
    width = parameters.size
    stretches = addresses.size - REGRESSORS - (width - size)
    sloped = size + stretches
    side, work = new_tile(REGRESSORS + 1), new_tile(5)
    tile, slopes = new_tile(width + stretches), new_tile(sloped)
    latent, weight = side[OFFSET], side[WEIGHT]
    slope, derivative, root, inverse, term = work[0], work[1], work[2], work[3], work[4]
    total = 0.0
    for start in range(0, rows, TILE):
        count = min(TILE, rows - start)
        load_tile(addresses, coding, start, count, side, tile[size:])
        bernstein_basis(side[OUTCOME], count, size, tile, slopes)
        for row in range(stretches):
            for i in range(count):
                slopes[size + row, i] = tile[width + row, i]
        for i in range(count):
            slope[i] = 0.0 if weight[i] > 0.0 else 1e6
        add_rows(tile, parameters, count, latent)
        add_rows(slopes, parameters[:sloped], count, slope)
        for i in range(count):
            near = min(max(latent[i], -_FAR), _FAR)
            up, down = logistic_pair(near)
            term[i] = weight[i] * (logarithm(up * down * slope[i]) - abs(latent[i] - near))
            derivative[i] = weight[i] * (down - up)
            root[i] = math.sqrt(2.0 * weight[i] * up * down)
        for i in range(count):
            inverse[i] = weight[i] / slope[i]
            slope[i] = math.sqrt(weight[i]) / slope[i]
        total += total_of(term, count)
        if forms.size:
            for row in range(width):
                for i in range(count):
                    tile[row, i] *= derivative[i]
                for i in range(count if row < sloped else 0):
                    tile[row, i] += slopes[row, i] * inverse[i]
            _write_forms(tile, weight, count, forms, out, start)
        else:
            project_and_scale(tile, count, derivative, root, gradient)
            project_and_scale(slopes, count, inverse, slope, gradient[:sloped])
            add_gram(tile, np.int64(0), width, count, information)
            add_gram(slopes, np.int64(0), sloped, count, information)
    return total


_LOWER, _UPPER, _LOWER_CURVE, _UPPER_CURVE, _GAP_CURVE, _SHIFT, _ROOT, _TERM = range(8)


@helper()
def _interval_terms(bounds: Floats, weight: Floats, count: int, work: Floats) -> None:
    """Fill each row's log-probability and its derivatives in the two ends of its interval."""
    for i in range(count):
        excess = max(bounds[0, i] - _FAR, 0.0) + min(bounds[1, i] + _FAR, 0.0)
        below, not_below = logistic_pair(bounds[0, i] - excess)
        not_above, above = logistic_pair(bounds[1, i] - excess)
        chance = not_above * not_below - below * above if weight[i] > 0.0 else 1.0
        odds = below * above / chance
        work[_TERM, i] = weight[i] * (logarithm(chance) - abs(excess))
        work[_LOWER, i] = -weight[i] * (below + odds)
        work[_UPPER, i] = weight[i] * (above + odds)
        work[_LOWER_CURVE, i] = weight[i] * below * not_below
        work[_UPPER_CURVE, i] = weight[i] * above * not_above
        work[_GAP_CURVE, i] = weight[i] * odds * (1.0 + odds)
        work[_SHIFT, i] = weight[i] * (below - above)
        work[_ROOT, i] = math.sqrt(weight[i] * (below * not_below + above * not_above))


@helper(reorder=True)
def _cutpoint_sums(
    cut: int, levels: Floats, count: int, work: Floats, cross: Floats
) -> tuple[float, float, float]:
    """Sum one cutpoint's terms, and fill the row whose Gram gives its cross terms."""
    gradient = diagonal = beside = 0.0
    for i in range(count):
        upper, lower = np.float64(levels[i] == cut), np.float64(levels[i] == cut + 1)
        curve = upper * work[_UPPER_CURVE, i] + lower * work[_LOWER_CURVE, i]
        gradient += upper * work[_UPPER, i] + lower * work[_LOWER, i]
        diagonal += curve + (upper + lower) * work[_GAP_CURVE, i]
        beside -= upper * work[_GAP_CURVE, i]
        cross[i] = -curve / max(work[_ROOT, i], 1e-150)
    return gradient, diagonal, beside


@kernel(*DESIGN, reads(float64), int64, *_SUMS)
def ordinal_likelihood(
    addresses: Integers,
    coding: Floats,
    rows: int,
    parameters: Floats,
    cuts: int,
    gradient: Floats,
    information: Floats,
    forms: Floats,
    out: Floats,
) -> float:
    """Sum `log P(y)` for `cuts` cutpoints."""
    width = parameters.size
    side, work, bounds, tile = new_tile(REGRESSORS + 1), new_tile(8), new_tile(2), new_tile(width)
    regressors, levels = tile[cuts:], side[OUTCOME]
    total = 0.0
    for start in range(0, rows, TILE):
        count = min(TILE, rows - start)
        load_tile(addresses, coding, start, count, side, regressors)
        add_rows(regressors, parameters[cuts:], count, side[OFFSET])
        level_bounds(side, count, parameters[:cuts], bounds)
        _interval_terms(bounds, side[WEIGHT], count, work)
        total += total_of(work[_TERM], count)
        if forms.size:
            for cut in range(cuts):
                for i in range(count):
                    upper, lower = levels[i] == cut, levels[i] == cut + 1
                    tile[cut, i] = upper * work[_UPPER, i] + lower * work[_LOWER, i]
            for row in range(cuts, width):
                for i in range(count):
                    tile[row, i] *= work[_SHIFT, i]
            _write_forms(tile, side[WEIGHT], count, forms, out, start)
            continue
        for cut in range(cuts):
            slope, diagonal, beside = _cutpoint_sums(cut, levels, count, work, tile[cut])
            gradient[cut] += slope
            information[cut, cut] += diagonal
            if cut:
                information[cut, cut - 1] += beside
        project_and_scale(regressors, count, work[_SHIFT], work[_ROOT], gradient[cuts:])
        add_gram(tile, cuts, width, count, information)
    return total

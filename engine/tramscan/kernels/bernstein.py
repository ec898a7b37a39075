"""The likelihood of tramdag's continuous node, whose transform `h` is a Bernstein polynomial."""

import numpy as np

from tramscan.kernels.compiler import Floats, Integers, helper, kernel
from tramscan.kernels.elementary import logarithm, logistic_pair
from tramscan.kernels.tiles import (
    LIKELIHOOD,
    LOG_LIKELIHOOD,
    OBSERVED,
    OFFSET,
    ROW_FORMS,
    SIDES,
    TILE,
    TOTAL_OBSERVED,
    TOTAL_SQUARES,
    WEIGHT,
    add_gram,
    add_products,
    add_rows,
    dot,
    load_regressors,
    load_sides,
    new_tile,
)

_EDGE = 1e-6  # This near the ends of its domain, `h` turns into its tangent.
_FAR = 100.0  # Past this distance the logistic tail is exactly exponential in float64.


@helper()
def bernstein_basis(position: Floats, count: int, size: int, value: Floats, slope: Floats) -> None:
    """Fill the basis of `h` and of its slope, for the first control point and the increments.

    Outside the unit interval `h` continues along its tangent.
    """
    degree = size - 1
    inside, power, tail = value[0], slope[0], np.zeros(TILE)
    for i in range(count):
        inside[i] = min(max(position[i], _EDGE), 1.0 - _EDGE)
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


@kernel(*LIKELIHOOD)
def likelihood(
    rows: int,
    sides: Integers,
    weight_scale: float,
    sources: Integers,
    coding: Floats,
    _factors: Integers,
    _lookup: Integers,
    _splines: Integers,
    _segments: Floats,
    _family: int,
    _knots: Floats,
    domain: Floats,
    parameters: Floats,
    kinds: Integers,
    totals: Floats,
    gradient: Floats,
    _band: Floats,
    _cross: Floats,
    gram: Floats,
    forms: Floats,
    out: Floats,
) -> None:
    """Sum `log f(h + s) + log h'`, as `tramscan.kernels.likelihood` does for the other families.

    The first control point and the increments lead the `parameters`, and `gram` spans them all.
    """
    width = parameters.size
    size = width - len(sources) - 1
    side, work, tile, slopes = (
        new_tile(np.int64(SIDES)),
        new_tile(np.int64(7)),
        new_tile(width),
        new_tile(size),
    )
    scaled = new_tile(np.int64(1))
    latent, weight, ones = side[OFFSET], side[WEIGHT], np.ones(TILE)
    slope, score, observed, inverse, curvature, value = (
        work[0],
        work[1],
        work[2],
        work[3],
        work[4],
        work[5],
    )
    for start in range(0, rows, TILE):
        count = min(TILE, rows - start)
        load_sides(sides, weight_scale, start, count, side)
        load_regressors(sources, coding, start, count, tile[size:])
        for i in range(count):
            side[0, i], slope[i] = (side[0, i] - domain[0]) * (1.0 / (domain[1] - domain[0])), 0.0
        bernstein_basis(side[0], count, size, tile, slopes)
        add_rows(tile, parameters, count, latent)
        add_rows(slopes, parameters[:size], count, slope)
        for i in range(count):
            near = min(max(latent[i], -_FAR), _FAR)
            up, down = logistic_pair(near)
            value[i] = weight[i] * (logarithm(up * down * slope[i]) - abs(latent[i] - near))
            score[i], observed[i] = weight[i] * (down - up), 2.0 * weight[i] * up * down
        for i in range(count):
            inverse[i] = weight[i] / slope[i]
            curvature[i] = inverse[i] / slope[i]
        if totals.size:
            totals[LOG_LIKELIHOOD] += dot(value, ones, count)
            totals[TOTAL_OBSERVED] += dot(observed, ones, count)
            totals[TOTAL_SQUARES] += dot(score, score, count)
            add_products(tile, score, count, gradient)
            add_products(slopes, inverse, count, gradient[:size])
        if kinds.size and kinds[0] == OBSERVED:
            add_gram(tile, observed, width, count, scaled, gram[0])
            add_gram(slopes, curvature, size, count, scaled, gram[0])
        outer = kinds.size and kinds[-1] != OBSERVED
        for row in range(width if outer or forms.shape[1] == width else 0):
            for i in range(count):
                tile[row, i] *= score[i]
            for i in range(count if row < size else 0):
                tile[row, i] += slopes[row, i] * inverse[i]
        if outer:
            add_gram(tile, ones, width, count, scaled, gram[kinds.size - 1])
        for row in range(len(out)):
            target, source = (
                out[row, start:],
                score if row == 0 else observed if row < 3 else weight,
            )
            for i in range(count):
                target[i] = source[i] if row < ROW_FORMS else 0.0
            if row >= ROW_FORMS:
                add_rows(tile[width - forms.shape[1] :], forms[row - ROW_FORMS], count, target)

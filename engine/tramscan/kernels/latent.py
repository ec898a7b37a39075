"""Per-row quantities of a design: who is complete, the latent derivative, and the scores."""

import math

import numpy as np
from numba import boolean, float64, int64

from tramscan.kernels.compiler import helper, kernel, reads, writes
from tramscan.kernels.elementary import logistic_pair
from tramscan.kernels.tiles import (
    DESIGN,
    EDGE,
    OFFSET,
    OUTCOME,
    REGRESSORS,
    TILE,
    WEIGHT,
    Floats,
    Integers,
    add_gram,
    add_rows,
    level_bounds,
    load_tile,
    new_tile,
    project_and_scale,
    total_of,
)


@helper(reorder=True)
def _spread(values: Floats, used: Floats, count: int, origin: float) -> tuple[float, float]:
    first = second = 0.0
    for i in range(count):
        deviation = (values[i] - origin) * used[i]
        first += deviation
        second += deviation * deviation
    return first, second


@kernel(*DESIGN, writes(float64), writes(float64, 2), writes(float64))
def describe_rows(
    addresses: Integers, coding: Floats, rows: int, used: Floats, spread: Floats, levels: Floats
) -> float:
    """Mark the complete rows in `used`, count their `levels`, and give their total weight.

    Unless empty, `spread` gets for each regressor its first value and the sums of the deviations
    from that, plain and squared: exact for a constant, and safe on any scale.
    """
    side, tile = new_tile(REGRESSORS + 1), new_tile(addresses.size - REGRESSORS)
    weight, started = 0.0, False
    for start in range(0, rows, TILE):
        count = min(TILE, rows - start)
        load_tile(addresses, coding, start, count, side, tile)
        marks = used[start:]
        for i in range(count):
            marks[i] = side[WEIGHT, i] > 0.0
        weight += total_of(side[WEIGHT], count)
        if levels.size:
            for i in range(count):
                levels[np.uint64(side[OUTCOME, i])] += marks[i]
        for i in range(0 if started else count):
            if marks[i] and not started:
                started = True
                for row in range(spread.shape[0]):
                    spread[row, 0] = tile[row, i]
        for row in range(spread.shape[0]):
            first, second = _spread(tile[row], marks, count, spread[row, 0])
            spread[row, 1] += first
            spread[row, 2] += second
    return weight


@helper()
def _add_bernstein(
    position: Floats, count: int, steps: Floats, work: Floats, total: Floats
) -> None:
    """Add `h`, from its first control point and increments, by Horner's rule in two variables.

    With `g` the polynomial of one degree less on the first points, and `d` that on the
    increments, `h = g + u d` and `h' = degree * d`.
    """
    lower, rise, power, inside = work[0], work[1], work[2], work[3]
    degree = steps.size - 1
    for i in range(count):
        lower[i], rise[i], power[i] = 0.0, 0.0, 1.0
        inside[i] = min(max(position[i], EDGE), 1.0 - EDGE)
    point, binomial = 0.0, 1.0
    for k in range(degree):
        point += steps[k]
        height, step = binomial * point, binomial * steps[k + 1]
        for i in range(count):
            lower[i] = lower[i] * (1.0 - inside[i]) + height * power[i]
            rise[i] = rise[i] * (1.0 - inside[i]) + step * power[i]
            power[i] *= inside[i]
        binomial *= (degree - 1 - k) / (k + 1)
    for i in range(count):
        total[i] += lower[i] + rise[i] * (inside[i] + degree * (position[i] - inside[i]))


@helper()
def _expected_information(shift: Floats, count: int, cutpoints: Floats, work: Floats) -> None:
    """Fill `work[1]` with `(1 - sum P^3) / 3`, as a sum of positive terms that cannot cancel."""
    information, previous, last = work[1], work[2], work[3]
    for i in range(count):
        information[i], previous[i] = 0.0, 0.0
    for cutpoint in cutpoints:
        for i in range(count):
            below, above = logistic_pair(cutpoint - shift[i])
            # The telescoped form is sum_k F_k (1 - F_k) (F_{k+1} - F_{k-1}).
            spread = below * above + previous[i] * (1.0 - previous[i])
            information[i] += (below - previous[i]) * spread
            previous[i], last[i] = below, below * above * above
    for i in range(count):
        information[i] += last[i]


@kernel(
    *DESIGN,
    reads(float64),
    int64,
    boolean,
    reads(float64, 2),
    reads(float64, 2),
    writes(float64, 2),
    writes(float64, 2),
)
def latent_rows(
    addresses: Integers,
    coding: Floats,
    rows: int,
    parameters: Floats,
    size: int,
    ordinal: bool,
    row_cutpoints: Floats,
    forms: Floats,
    out: Floats,
    moments: Floats,
) -> None:
    """Fill `out` with each row's derivative `r`, information `w`, weight `a`, then its `forms`.

    A form is a linear combination of `x = [1, regressors]`. Unless empty, `moments` gains the
    lower triangle of `sum a w x x'`, and `sum a r x` as its last row. `row_cutpoints` add to the
    cutpoints in `r` alone.
    """
    width = parameters.size - size + 1
    side, work, bounds = new_tile(REGRESSORS + 1), new_tile(4), new_tile(2)
    tile = new_tile(addresses.size - REGRESSORS + 1)
    shift, weight, derivative, information = side[OFFSET], side[WEIGHT], work[0], work[1]
    for start in range(0, rows, TILE):
        count = min(TILE, rows - start)
        load_tile(addresses, coding, start, count, side, tile[1:])
        add_rows(tile[1:], parameters[size:], count, shift)
        if ordinal:
            level_bounds(side, count, parameters[:size], bounds)
            for i in range(count if row_cutpoints.size else 0):
                level = np.uint32(side[OUTCOME, i])
                if weight[i] > 0.0:
                    bounds[0, i] += row_cutpoints[level - 1, start + i] if level else 0.0
                    bounds[1, i] += row_cutpoints[level, start + i] if level < size else 0.0
            for i in range(count):
                derivative[i] = logistic_pair(bounds[0, i])[0] - logistic_pair(bounds[1, i])[1]
            _expected_information(shift, count, parameters[:size], work)
        else:
            _add_bernstein(side[OUTCOME], count, parameters[:size], work, shift)
            for i in range(count):
                up, down = logistic_pair(shift[i])
                derivative[i], information[i] = down - up, 1.0 / 3.0
        for i in range(count):
            tile[0, i] = 1.0
        for row in range(out.shape[0]):
            target = out[row, start:]
            source = work[row] if row < 2 else weight
            for i in range(count):
                target[i] = source[i] if row < 3 else 0.0
            if row >= 3:
                add_rows(tile, forms[row - 3], count, target)
        if moments.size:
            for i in range(count):
                derivative[i] *= weight[i]
                information[i] = math.sqrt(information[i] * weight[i])
            project_and_scale(tile, count, derivative, information, moments[width])
            add_gram(tile, np.int64(0), width, count, moments)


@kernel(reads(float64, 2), writes(float64, 2), int64)
def score_columns(latent: Floats, out: Floats, at: int) -> None:
    """Write `r` times each form of `latent_rows` to `out` from row `at`; NaN where incomplete."""
    for column in range(out.shape[0]):
        target = out[column, at:]
        for i in range(latent.shape[1]):
            target[i] = latent[0, i] * latent[3 + column, i] if latent[2, i] > 0.0 else math.nan


@kernel(reads(float64, 2), int64, boolean, writes(float64, 2))
def score_lanes(latent: Floats, form: int, expected: bool, lanes: Floats) -> None:
    """Fill a scan's lanes for one form `z` of `latent_rows`: see `tramscan.kernels.cells`.

    The variance is `w z^2` if `expected`, else the squared score.
    """
    for i in range(latent.shape[1]):
        weight, regressor = latent[2, i], latent[3 + form, i]
        score = weight * latent[0, i] * regressor
        information = weight * latent[1, i] * regressor * regressor
        variance = information if expected else score * score
        lanes[i, 0], lanes[i, 1] = score, variance if weight > 0.0 else -1.0
        for lane in range(2, lanes.shape[1]):
            lanes[i, lane] = information


@kernel(reads(float64), float64, float64, reads(float64))
def bernstein_values(outcome: Floats, lower: float, upper: float, steps: Floats) -> Floats:
    """Give `h` on the domain from `lower` to `upper`, from its first point and increments."""
    values, work, position = np.zeros(outcome.size), new_tile(4), np.empty(TILE)
    for start in range(0, outcome.size, TILE):
        count, own = min(TILE, outcome.size - start), outcome[start:]
        for i in range(count):
            position[i] = (own[i] - lower) * (1.0 / (upper - lower))
        _add_bernstein(position, count, steps, work, values[start:])
    return values


@kernel(reads(float64), float64, reads(float64), float64)
def within_group(values: Floats, level: float, groups: Floats, group: float) -> Floats:
    """Give the values, or the indicator of their `level`, inside one group and zero outside it."""
    out = np.empty(values.size)
    for i in range(values.size):
        coded = values[i] if level < 0 else (values[i] == level) + 0.0 * values[i]
        out[i] = coded * (groups[i] == group)
    return out

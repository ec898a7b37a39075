"""A chunk's log-likelihood with its gradient and information, or each row's terms.

Parameters are the baseline's knots, then the coefficients: of the constant, of the regressors that
have a row in the tile, of the splines' segments, and of the levels of large factors.
`tramscan.kernels.tiles` and `tramscan.kernels.sparse` describe the arguments that lay them out.
"""

import numpy as np
from numba import float64

from tramscan.kernels.compiler import Floats, Integers, helper, kernel, reads, writes
from tramscan.kernels.families import (
    EXPECTATION,
    GAP_CURVATURE,
    GRADIENT,
    INFORMATION,
    MIXED,
    MOST_SLOTS,
    SCORE,
    TERMS,
    fill_terms,
    log_likelihood,
)
from tramscan.kernels.sparse import (
    VECTOR,
    Places,
    gather,
    gather_pairs,
    load_factors,
    load_splines,
    scatter_blocks,
    scatter_columns,
    scatter_pairs,
)
from tramscan.kernels.tiles import (
    LIKELIHOOD,
    LOG_LIKELIHOOD,
    OBSERVED,
    OFFSET,
    OUTER,
    ROW_FORMS,
    SIDES,
    TILE,
    TOTAL_OBSERVED,
    TOTAL_SQUARES,
    WEIGHT,
    add_gram,
    add_products,
    add_rows,
    aligned_zeros,
    columns_read,
    dot,
    fetch,
    load_regressors,
    load_sides,
    new_tile,
)
from tramscan.kernels.vectors import set_four

# The tile, and the places and values of the splines and of the factors.
Loaded = tuple[Floats, Places, Floats, Places, Floats]


@helper()
def _add_form(loaded: Loaded, dense: int, form: Floats, count: int, total: Floats) -> None:
    """Add a linear combination of all regressors to `total`."""
    tile, segments, heights, levels, indicators = loaded
    add_rows(tile, form[:dense], count, total)
    gather_pairs(form, segments, heights, count, total)
    gather(form, levels, indicators, count, total)


@helper()
def _add_two_rows(
    places: Places,
    work: Floats,
    by_row: Floats,
    loaded: Loaded,
    splines: int,
    count: int,
    sums: Floats,
) -> None:
    """Add two rows of `work`, times the tile and the first `splines`, from row `places` on."""
    scatter_columns(by_row, places, work[0], count, sums)
    scatter_columns(by_row, places, work[1], count, sums[1:])
    scatter_blocks(places, work, loaded[1][:splines], loaded[2], count, sums)


@helper()
def _add_baseline(
    kind: int, terms: Floats, knots: Places, by_row: Floats, loaded: Loaded, count: int,
    work: Floats, band: Floats, cross: Floats,
) -> None:  # fmt: skip
    """Add the rows of a matrix that belong to the baseline."""
    _, segments, _, levels, indicators = loaded
    for slot in range(2 * len(knots)):
        own, second, gradient = knots[slot // 2], slot % 2, terms[GRADIENT + slot]
        for i in range(count):
            work[second, i] = (
                gradient[i] * terms[SCORE, i] if kind == OUTER else terms[MIXED + slot, i]
            )
        if second:
            _add_two_rows(own, work, by_row, loaded, len(segments), count, cross)
        rows = cross[second:]
        for factor in range(len(levels)):
            for i in range(count):
                rows[own[i], levels[factor, i]] += work[second, i] * indicators[factor, i]
        for other in range(slot + 1 if kind == OUTER else 0):
            for i in range(count):
                one, two = np.int64(own[i]) + second, np.int64(knots[other // 2, i]) + other % 2
                term = (
                    gradient[i] * terms[GRADIENT + other, i] * (1 + (other != slot and one == two))
                )
                band[np.uint64(min(one, two)), np.uint64(abs(one - two))] += term
    for i in range(count if len(knots) and kind == OBSERVED else 0):
        band[knots[0, i], 1] -= terms[GAP_CURVATURE, i]


@helper()
def _add_sparse(
    weights: Floats, by_row: Floats, loaded: Loaded, count: int, work: Floats, gram: Floats
) -> None:
    """Add the rows of a matrix that belong to the splines and the factors."""
    _, segments, heights, levels, indicators = loaded
    for spline in range(len(segments)):
        for row in range(2):
            for i in range(count):
                work[row, i] = weights[i] * heights[2 * spline + row, i]
        _add_two_rows(segments[spline], work, by_row, loaded, spline + 1, count, gram)
    for factor in range(len(levels)):
        own = levels[factor]
        for i in range(count):
            work[0, i] = weights[i] * indicators[factor, i]
        scatter_columns(by_row, own, work[0], count, gram)
        for row in range(2 * len(segments)):
            columns, second = segments[row // 2], np.uint64(row % 2)
            for i in range(count):
                gram[own[i], columns[i] + second] += work[0, i] * heights[row, i]
        for other in range(factor + 1):
            for i in range(count):
                gram[own[i], levels[other, i]] += work[0, i] * indicators[other, i]


@kernel(*LIKELIHOOD, meanwhile=("blocks", "encoding"))
def likelihood(
    rows: int,
    sides: Integers,
    weight_scale: float,
    sources: Integers,
    coding: Floats,
    factors: Integers,
    lookup: Integers,
    splines: Integers,
    ends: Floats,
    family: int,
    knots: Floats,
    table: Floats,
    coefficients: Floats,
    kinds: Integers,
    totals: Floats,
    gradient: Floats,
    band: Floats,
    cross: Floats,
    gram: Floats,
    forms: Floats,
    out: Floats,
) -> None:
    """Add the rows to `totals`, to `gradient`, and to one matrix for each of `kinds`.

    A matrix is the `band` among the knots (knots by diagonals), the `cross` terms (knots by
    coefficients), and the lower triangle `gram` among the coefficients.

    The Hessian's band gets only the curvature in the gap after each knot; its diagonal follows from
    that and the constant's column.

    If `totals` is empty, fill `out` instead: with `r`, `w`, `o`, the weight, and the linear `forms`
    of the regressors. Forms that also span the knots are taken of the row's gradient.
    """
    dense, size = len(sources) + 1, knots.size
    side, tile, terms = new_tile(np.int64(SIDES)), new_tile(dense), new_tile(np.int64(TERMS))
    segments, heights = np.zeros((len(splines), TILE), np.uint32), new_tile(2 * len(splines))
    levels, indicators = np.zeros((len(factors), TILE), np.uint32), new_tile(len(factors))
    loaded = tile, segments, heights, levels, indicators
    by_row = aligned_zeros(np.int64(TILE * (kinds.size > 0)), -(-dense // VECTOR) * VECTOR)
    places, work, ones = (
        np.zeros((MOST_SLOTS // 2, TILE), np.uint32),
        new_tile(np.int64(2)),
        np.ones(TILE),
    )
    score, observed, own_gradient = terms[SCORE], terms[INFORMATION], gradient[size:]
    expected = terms[EXPECTATION] if table.size > size else observed
    columns = columns_read(sides, sources)
    for start in range(0, rows, TILE):
        count = min(TILE, rows - start)
        load_sides(sides, weight_scale, start, count, side)
        load_regressors(sources, coding, start, count, tile)
        load_splines(splines, ends, start, count, segments, heights)
        load_factors(factors, lookup, start, count, levels, indicators)
        fetch(columns, start, np.int64(0))
        _add_form(loaded, dense, coefficients, count, side[OFFSET])
        fetch(columns, start, np.int64(1))
        slots = fill_terms(family, side, sides[1] != 0, count, knots, table, places, terms)
        fetch(columns, start, np.int64(2))
        own_knots = places[: slots // 2]
        for row in range(len(out)):
            target = out[row, start:]
            source = (
                expected if row == 1 else observed if row == 2 else side[WEIGHT] if row else score
            )
            for i in range(count):
                target[i] = source[i] if row < ROW_FORMS else 0.0
            if row >= ROW_FORMS:
                form = forms[row - ROW_FORMS]
                _add_form(loaded, dense, form[form.size - coefficients.size :], count, target)
                if form.size > coefficients.size:
                    for i in range(count):
                        target[i] *= score[i]
                    gather_pairs(form, own_knots, terms[GRADIENT:], count, target)
        if not totals.size:
            continue
        totals[LOG_LIKELIHOOD] += log_likelihood(family, side, sides[WEIGHT] != 0, count, terms)
        totals[TOTAL_OBSERVED] += dot(observed, ones, count)
        totals[TOTAL_SQUARES] += dot(score, score, count)
        fetch(columns, start, np.int64(3))
        add_products(tile, score, count, own_gradient[:dense])
        scatter_pairs(segments, heights, score, count, own_gradient)
        for slot in range(0, slots, 2):
            own, following = places[slot // 2], gradient[1:]
            for i in range(count):
                gradient[own[i]] += terms[GRADIENT + slot, i]
                following[own[i]] += terms[GRADIENT + slot + 1, i]
        for factor in range(len(levels)):
            for i in range(count):
                own_gradient[levels[factor, i]] += score[i] * indicators[factor, i]
        for column in range(
            0, dense if kinds.size and slots + len(splines) + len(factors) else 0, 4
        ):
            for i in range(count):
                four = (
                    tile[column, i],
                    tile[column + 1, i],
                    tile[column + 2, i],
                    tile[column + 3, i],
                )
                set_four(by_row, i * by_row.shape[1] + column, four)
        for place, kind in enumerate(kinds):
            for i in range(count if kind == OUTER else 0):
                terms[EXPECTATION, i] = score[i] * score[i]
            weights = observed if kind == OBSERVED else terms[EXPECTATION]
            add_gram(tile, weights, dense, count, work, gram[place])
            _add_baseline(
                kind, terms, own_knots, by_row, loaded, count, work, band[place], cross[place]
            )
            _add_sparse(weights, by_row, loaded, count, work, gram[place])


@kernel(writes(float64, 2))
def mirror(matrix: Floats) -> None:
    """Copy the lower triangle to the upper one."""
    for row in range(len(matrix)):
        for column in range(row):
            matrix[column, row] = matrix[row, column]


@kernel(reads(float64, 2), writes(float64, 2))
def solve_tridiagonal(band: Floats, right: Floats) -> None:
    """Overwrite `right` with the solution; `band` has the diagonal and the entries beside it.

    A parameter without curvature is held at zero.
    """
    inverse = np.zeros(len(band))
    for row in range(len(band)):
        ratio = band[row - 1, 1] * inverse[row - 1] if row else 0.0
        pivot = band[row, 0] - (ratio * band[row - 1, 1] if row else 0.0)
        inverse[row] = 1.0 / pivot if pivot > 1e-200 else 0.0
        for column in range(right.shape[1] if row else 0):
            right[row, column] -= ratio * right[row - 1, column]
    for row in range(len(band) - 1, -1, -1):
        for column in range(right.shape[1]):
            later = band[row, 1] * right[row + 1, column] if row + 1 < len(band) else 0.0
            right[row, column] = (right[row, column] - later) * inverse[row]


@kernel(reads(float64), reads(float64), writes(float64), reorder=True)
def tally(groups: Floats, values: Floats, sums: Floats) -> None:
    """Add each of `values`, or ones if there are none, to its group's entry of `sums`."""
    if sums.size > 4:
        for i in range(groups.size):
            sums[np.uint64(np.int64(groups[i]))] += values[i] if values.size else 1.0
        return
    for group in range(sums.size):  # With few groups, each addition would wait for the last.
        total = 0.0
        for i in range(groups.size):
            total += (values[i] if values.size else 1.0) if groups[i] == group else 0.0
        sums[group] += total

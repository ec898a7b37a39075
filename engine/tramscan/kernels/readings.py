"""The tests read from the candidates' tables: trend, split and bend, or homogeneity.

For weights `a` over the bins with `sum a H = 0`, `sum a S / sqrt(sum a^2 V)` is a normal deviate.
With clusters the variance comes from the clusters' own sums of `a S` instead.
"""

import math

import numpy as np

from tramscan.kernels.centering import (
    INFORMATION,
    KURTOSIS,
    ROWS,
    SCORE,
    SKEWNESS,
    SUMMED,
    VARIANCE,
)
from tramscan.kernels.compiler import Floats, helper
from tramscan.kernels.tails import (
    ARM,
    DRAWS,
    LOADING,
    log_cauchy,
    log_chi_square_tail,
    log_crossing,
    log_normal_tail,
    log_saddlepoint,
    normal_deviate,
)

STATUSES = (
    "ok",
    "empty",
    "constant",
    "no information",
    "one row per level",
    "overflow",
    "one arm",
    "levels too small",
    "too few clusters",
    "already modelled",
    "the refit failed",
)
OK, EMPTY, CONSTANT, NO_INFORMATION, ONE_ROW_PER_LEVEL, OVERFLOW, ONE_ARM, SMALL_LEVELS = range(8)
FEW_CLUSTERS, MODELLED, REFIT_FAILED = range(8, 11)

# A candidate's row of readings. `FREEDOM` is set for a chi-square, which is `OFFSET + SLOPE * raw`.
STATUS, USED, GROUPS, LOG_P, STAT, LOG_TREND, LOG_SPLIT, LOG_BEND, TREND, BEST, SPLIT_CODE = range(
    11
)
FREEDOM, OFFSET, SLOPE, EFFECT_SD, OWN_GROUPS, LOG_MISFIT, OWN_TREND, SHAPE, READINGS = range(
    11, 20
)
# A group's row has its sums, and these. `STEP_ERROR` is zero where the cut after it is not tested.
TREND_WEIGHT, BEND_WEIGHT, SHARE, STEP_ERROR, DISTANCE, LAST_CODE, GROUP_COLUMNS = range(
    SUMMED, SUMMED + 7
)
GROUP, OWN_GROUP, CENTER, CODE_COLUMNS = range(4)
OWN_SCORES, NORMAL_DRAWS, SKEWED_DRAWS = range(3)
MAP_STEP, MAP_POINTS = 0.25, 33
_TRIMMED = 0.03
_NEGLIGIBLE = 1e-12


@helper()
def _log_tail(
    deviate: float, weights: Floats, cells: Floats, facts: Floats, values: Floats, chances: Floats
) -> float:
    """Give the tail of the sum with these weights, by a saddlepoint where the normal one is off.

    `cells` has a row for each stratum and arm: a draw's size, their variance, the arm and the
    group.
    """
    if deviate < 1.9 or not len(cells):
        return log_normal_tail(deviate)
    terms, variance, count = np.empty((len(cells), 3)), 0.0, 0
    for cell in range(len(cells)):
        variance += weights[np.int64(cells[cell, 3])] ** 2 * cells[cell, 1]
    third = fourth = 0.0
    for cell in range(len(cells)):
        size, arm = cells[cell, 0], np.int64(cells[cell, 2])
        loading = weights[np.int64(cells[cell, 3])] * size / math.sqrt(variance)
        if loading != 0.0 and cells[cell, 1] > 0.0:
            draws = cells[cell, 1] / (size * size)
            terms[count, LOADING], terms[count, DRAWS], terms[count, ARM] = loading, draws, arm
            third += draws * loading**3 * facts[arm, SKEWNESS]
            fourth += draws * loading**4 * (facts[arm, KURTOSIS] - 3.0)
            count += 1
    if not fourth * deviate**4 / 24.0 + third**2 * deviate**6 / 72.0 > 0.02:  # Edgeworth's terms.
        return log_normal_tail(deviate)
    return log_saddlepoint(deviate, terms[:count], values, chances)


@helper(reorder=True)
def _inner(first: Floats, second: Floats, weights: Floats) -> float:
    total = 0.0
    for i in range(first.size):
        total += first[i] * second[i] * weights[i]
    return total


@helper()
def _remove(weights: Floats, direction: Floats, information: Floats) -> None:
    """Make `weights` orthogonal to `direction`, as the information measures it."""
    slope = _inner(weights, direction, information) / _inner(direction, direction, information)
    for group in range(weights.size):
        weights[group] -= slope * direction[group]


@helper()
def _running_covariances(variances: Floats, clusters: Floats) -> Floats:
    """Give each running sum's variance, and its covariances with the next and with the last."""
    size = variances.size
    found, running = np.zeros((3, size)), np.zeros(size + 1)
    total = 0.0
    for group in range(0 if clusters.size else size):
        total += variances[group]
        found[0, group] = found[1, group] = found[2, group] = total
    for cluster in range(len(clusters)):
        for group in range(size):
            running[group] = running[group + 1] = (
                running[group - 1] * (group > 0) + clusters[cluster, group]
            )
        for group in range(size):
            found[0, group] += running[group] * running[group]
            found[1, group] += running[group] * running[group + 1]
            found[2, group] += running[group] * running[size]
    return found


@helper()
def read_ordered(
    table: Floats,
    clusters: Floats,
    cells: Floats,
    facts: Floats,
    values: Floats,
    chances: Floats,
    highest: float,
    row: Floats,
    groups: Floats,
    maps: Floats,
) -> None:
    size = len(table)
    work = np.ones((7, size))
    score, information, variance, ones = work[0], work[1], work[2], work[3]
    trend, step, bend = work[4], work[5], work[6]
    rows = total = total_score = passed = density = 0.0
    informative = 0
    for group in range(size):
        score[group], information[group] = table[group, SCORE], table[group, INFORMATION]
        variance[group] = table[group, VARIANCE]
        rows, total = rows + table[group, ROWS], total + information[group]
        total_score, informative = (
            total_score + score[group],
            informative + (information[group] > 0.0),
        )
    for group in range(size):  # The mean normal score is the fall in the density over the share.
        passed += table[group, ROWS]
        edge = (
            normal_deviate(math.log(2.0 * min(passed, rows - passed) / rows))
            if passed < rows
            else 99.0
        )
        before, density = density, math.exp(-0.5 * edge * edge)
        trend[group] = (before - density) * rows / table[group, ROWS]
    _remove(trend, ones, information)
    for group in range(size):
        bend[group] = trend[group] ** 2
    _remove(bend, ones, information)
    _remove(bend, trend, information)

    moments, distances = _running_covariances(variance, clusters), np.zeros(size)
    trimmed, passed = 0.0, 0.0
    for group in range(size):
        passed += information[group]
        groups[group, SHARE] = passed / total
        trimmed = _TRIMMED if _TRIMMED <= passed / total <= 1.0 - _TRIMMED else trimmed
    height, best, last, running, whole = -1.0, 0, -1, 0.0, moments[0, size - 1]
    for group in range(size):
        share, running = groups[group, SHARE], running + score[group]
        error = math.sqrt(
            max(moments[0, group] - 2.0 * share * moments[2, group] + share**2 * whole, 0.0)
        )
        tested = min(share, 1.0 - share) >= max(trimmed, _NEGLIGIBLE) and error > 0.0
        groups[group, STEP_ERROR] = error * tested
        if not tested:
            continue
        if last == group - 1 and last >= 0:
            earlier = groups[last, SHARE]
            mixed = moments[1, last] - share * moments[2, last] - earlier * moments[2, group]
            correlation = (mixed + share * earlier * whole) / (error * groups[last, STEP_ERROR])
            distances[group] = -math.log(min(max(correlation, 1e-6), 1.0))
        last = group
        if abs(running - share * total_score) / error > height * (1.0 + 1e-9):
            height, best = abs(running - share * total_score) / error, group
    for group in range(size):
        step[group], groups[group, DISTANCE] = (
            (group <= best) - groups[best, SHARE],
            distances[group],
        )

    for reading in range(3 if informative > 2 else 2):
        weights, error = work[4 + reading], 0.0
        for cluster in range(len(clusters)):
            error += _inner(weights, clusters[cluster], ones) ** 2
        error = math.sqrt(error if clusters.size else _inner(weights, weights, variance))
        deviate = _inner(weights, score, ones) / error
        for point in range(-1, maps.shape[1]):
            distance = abs(deviate) if point < 0 else point * MAP_STEP
            log_p = _log_tail(distance, weights, cells, facts, values, chances)
            log_p = log_crossing(log_p, distances) if reading == 1 and informative > 2 else log_p
            if point < 0:
                row[LOG_TREND + reading] = log_p if height >= 0.0 else math.nan
            else:
                maps[reading, point] = log_p
        row[TREND] = row[TREND] if reading else deviate
        for group in range(size if reading != 1 else 0):
            groups[group, TREND_WEIGHT + reading // 2] = weights[group] / error
    row[BEST], row[LOG_P] = best, row[LOG_TREND]
    if informative > 2:
        joined = log_cauchy(row[LOG_TREND], row[LOG_SPLIT], row[LOG_BEND], highest)
        row[LOG_P] = joined + 0.0 * (row[LOG_TREND] + row[LOG_SPLIT] + row[LOG_BEND])
    row[STAT] = normal_deviate(row[LOG_P])


@helper()
def chi_square(scores: Floats, table: Floats, deviations: Floats) -> float:
    """Fill each level's standardised distance from a common effect, and sum their squares."""
    numerator = denominator = total = 0.0
    for level in range(scores.size):
        if table[level, VARIANCE] > 0.0:
            precision = table[level, INFORMATION] / table[level, VARIANCE]
            numerator += scores[level] * precision
            denominator += table[level, INFORMATION] * precision
    for level in range(scores.size):
        departure = scores[level] - table[level, INFORMATION] * numerator / denominator
        deviations[level] = (
            departure / math.sqrt(table[level, VARIANCE]) if table[level, VARIANCE] > 0.0 else 0.0
        )
        total += deviations[level] ** 2
    return total


@helper()
def read_levels(table: Floats, clusters: Floats, row: Floats) -> None:
    """With clusters, match a chi-square to the mean and variance that their signs would give."""
    size = len(table)
    scores, deviations, freedom = np.empty(size), np.empty(size), -1.0
    for level in range(size):
        scores[level], freedom = table[level, SCORE], freedom + (table[level, VARIANCE] > 0.0)
    row[OFFSET], row[SLOPE] = 0.0, 1.0
    if clusters.size:
        products, mean, fixed, squares = np.zeros((size, size)), 0.0, 0.0, 0.0
        for cluster in range(len(clusters)):
            own = chi_square(clusters[cluster], table, deviations)
            mean, fixed = mean + own, fixed + own * own
            for level in range(size):
                for other in range(size):
                    products[level, other] += deviations[level] * deviations[other]
        for level in range(size):
            for other in range(size):
                squares += products[level, other] ** 2
        freedom = mean * mean / squares
        row[SLOPE] = math.sqrt(freedom / (squares - fixed))
        row[OFFSET] = freedom - mean * row[SLOPE]
        if squares - fixed < 0.5 * squares:  # Most levels lie within a cluster or two.
            row[STATUS] = FEW_CLUSTERS
    row[STAT] = max(row[OFFSET] + row[SLOPE] * chi_square(scores, table, deviations), 0.0)
    row[FREEDOM], row[LOG_P] = freedom, log_chi_square_tail(row[STAT], freedom)

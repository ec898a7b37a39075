"""From a block's sums to each candidate's status, its tests and the size of its modification."""

import math

import numpy as np
from numba import boolean, float64, int64

from tramscan.kernels.centering import (
    ARM_ROWS,
    ARM_SQUARES,
    INFORMATION,
    KURTOSIS,
    POPULATION,
    ROWS,
    SCORE,
    SPREAD,
    SQUARES,
    SUMMED,
    UNIT,
    VARIANCE,
    center_strata,
    centering_error,
    describe_arms,
    overall_kurtosis,
    pool_levels,
    strata_of,
)
from tramscan.kernels.compiler import Floats, Integers, helper, kernel, reads, writes
from tramscan.kernels.readings import (
    BEND_WEIGHT,
    BEST,
    CENTER,
    CONSTANT,
    EFFECT_SD,
    EMPTY,
    FEW_CLUSTERS,
    FREEDOM,
    GROUP,
    GROUP_COLUMNS,
    GROUPS,
    LAST_CODE,
    LOG_MISFIT,
    LOG_P,
    NO_INFORMATION,
    NORMAL_DRAWS,
    OK,
    ONE_ARM,
    ONE_ROW_PER_LEVEL,
    OVERFLOW,
    OWN_GROUP,
    OWN_GROUPS,
    OWN_SCORES,
    OWN_TREND,
    READINGS,
    SHAPE,
    SMALL_LEVELS,
    SPLIT_CODE,
    STAT,
    STATUS,
    TREND,
    TREND_WEIGHT,
    USED,
    read_levels,
    read_ordered,
)
from tramscan.kernels.tables import HISTOGRAM, MOMENTS, RR, UR, UU, R, W
from tramscan.kernels.tails import log_cauchy, log_chi_square_tail, normal_deviate


@helper()
def _effect_sd(table: Floats, deviate: float) -> float:
    """Give the spread over the rows of the bins' effects `S / H`, less that of their noise.

    Many bins make that noisy. So an ordered candidate, which has a `deviate`, gets the larger of
    two cautious values: that spread less its standard error, and the one that the deviate implies.
    """
    people = information = mass = first = second = noise = shared = error = total = 0.0
    for group in range(len(table)):
        people, information = (
            people + table[group, POPULATION],
            information + table[group, INFORMATION],
        )
    for group in range(len(table)):
        own = table[group, INFORMATION]
        if own > 0.0:
            weight = min(table[group, POPULATION] / people, 5.0 * own / information)
            effect, variance = table[group, SCORE] / own, table[group, VARIANCE] / own**2
            mass, first, second = (
                mass + weight,
                first + weight * effect,
                second + weight * effect**2,
            )
            noise, shared = noise + weight * variance, shared + weight**2 * variance
            error, total = error + 2.0 * (weight * variance) ** 2, total + table[group, VARIANCE]
    spread = (second - noise) / mass - (first**2 - shared) / mass**2
    if deviate >= 0.0 and len(table) > 2:
        spread = max(spread - math.sqrt(error) / mass, (deviate**2 - 1.0) * total / information**2)
    return math.sqrt(max(spread, 0.0))


@helper()
def _misfit(ordered: float, levels: Floats, groups: int) -> float:
    """Join the log p-value of the ordered readings, if there is one, with that of homogeneity."""
    if groups == 2 or levels[STATUS] == FEW_CLUSTERS:
        return ordered
    return log_cauchy(ordered, ordered, levels[LOG_P], 0.9) if ordered <= 0.0 else levels[LOG_P]


@helper()
def _shape_deviate(sums: Floats, first: int, codes: Floats, groups: Floats, row: Floats) -> float:
    """Test whether `u = r^2 - w`, less its regression on `r`, changes along a candidate.

    It does if the baseline has another shape there, which spreads the scores more or less.
    """
    size, ur, uu, squares = len(groups), 0.0, 0.0, 0.0
    for arm in range(sums.shape[1]):
        ur, uu = ur + sums[0, arm, MOMENTS, UR], uu + sums[0, arm, MOMENTS, UU]
        for code in range(HISTOGRAM):
            squares += sums[0, arm, code, RR]
    excess, expected, total, mean = np.zeros(size), np.zeros(size), 0.0, 0.0
    for code in range(len(codes)):
        for arm in range(sums.shape[1] if codes[code, GROUP] >= 0 else 0):
            own, w = sums[0, arm, first + code], sums[-1, arm, first + code, W]
            home, u = np.int64(codes[code, GROUP]), own[RR] - w - ur / squares * own[R]
            excess[home], expected[home] = excess[home] + u, expected[home] + w
            total, mean = total + w, mean + u
    dispersion, chi, largest = (uu - ur * ur / squares) / squares, 0.0, 0.0
    for group in range(size):
        excess[group] -= mean * expected[group] / total
        chi += excess[group] ** 2 / max(expected[group] * dispersion, 1e-300)
    if row[FREEDOM] > 0.0:
        return normal_deviate(log_chi_square_tail(chi, size - 1.0))
    for column in (TREND_WEIGHT, BEND_WEIGHT, -1):  # The last is the step at the best cut.
        level = score = variance = 0.0
        for group in range(size):
            weight = groups[group, column] if column >= 0 else group <= row[BEST]
            level, score = level + weight * expected[group], score + weight * excess[group]
            variance += weight * weight * expected[group]
        variance = (variance - level * level / total) * dispersion
        largest = max(largest, abs(score) / math.sqrt(variance)) if variance > 0.0 else largest
    return largest


@helper()
def _status(table: Floats, facts: Floats, ordered: bool) -> int:
    """A test needs two bins that have both arms, and a tenth of the largest kind of residual."""
    rows = squares = used = largest = 0.0
    kurtosis, paired, informative = math.inf, 0, 0
    for arm in range(len(facts)):
        rows, squares = rows + facts[arm, ARM_ROWS], squares + facts[arm, ARM_SQUARES]
        kurtosis = min(kurtosis, facts[arm, KURTOSIS]) if facts[arm, UNIT] else kurtosis
    for group in range(len(table)):
        used, largest = used + table[group, ROWS], max(largest, table[group, ROWS])
        paired += table[group, SQUARES] >= 0.0
        enough = table[group, SQUARES] > 0.1 * kurtosis * squares / rows
        informative += enough and table[group, INFORMATION] > 0.0
    if len(table) < 2:
        return CONSTANT if len(table) else EMPTY
    if not ordered and len(table) > 0.9 * used:
        return ONE_ROW_PER_LEVEL
    return ONE_ARM if paired < 2 else NO_INFORMATION if informative < 2 else OK


@kernel(
    reads(float64, 4), reads(int64, 2), boolean, boolean, int64, int64, reads(float64, 3),
    writes(float64, 2), writes(float64, 2), writes(float64, 2), writes(float64, 3),
)  # fmt: skip
def read_tables(
    sums: Floats,
    candidates: Integers,
    dose: bool,
    robust: bool,
    most_bins: int,
    draws: int,
    clusters: Floats,
    readings: Floats,
    groups: Floats,
    codes: Floats,
    maps: Floats,
) -> None:
    """Fill a row of `readings` for each candidate, whose entries start as NaN.

    `candidates` has each one's first bin in `sums`, its number of bins and whether they are
    ordered. From that first bin on, `groups` gets the bins as they were joined or pooled, and
    `codes` each code's group and `m`. Unless empty, `maps` gets each reading's log p-value at
    evenly spaced deviates: for the scores, or for the `draws` of repeats.

    `clusters` is empty, or has one candidate's sums by cluster and group: of `r (z - m)`, then `r`.
    """
    facts, values, chances = describe_arms(sums, robust)
    kurtosis, error = overall_kurtosis(facts), centering_error(sums)
    spare, no_maps = np.empty((len(groups), GROUP_COLUMNS)), np.empty((3, 0))
    for place in range(len(candidates)):
        first, size, row = candidates[place, 0], candidates[place, 1], readings[place]
        ends = strata_of(sums, first, size, most_bins if candidates[place, 2] else size)
        ordered = candidates[place, 2] or ends.size < 3
        # A chi-square divides by each level's own variance, where a running sum averages them.
        distrust = kurtosis if robust and not ordered else 0.0
        effect, own, centers, sizes = center_strata(sums, first, ends, facts, dose, distrust, error)
        row[STATUS], row[USED] = _status(effect, facts, ordered), 0.0
        for stratum in range(ends.size):
            row[USED] += effect[stratum, ROWS]
            if draws != OWN_SCORES and not clusters.size:
                effect[stratum, VARIANCE] = effect[stratum, SPREAD]
        for is_own in range(2 if ends.size > 1 else 0):
            table, group_of = own if is_own else effect, np.arange(ends.size)
            if not ordered:
                group_of, table = pool_levels(table, kurtosis, size if most_bins >= 128 else 127)
            for stratum in range(ends.size):
                for code in range(ends[stratum - 1] if stratum else 0, ends[stratum]):
                    codes[first + code, OWN_GROUP if is_own else GROUP] = group_of[stratum]
                    codes[first + code, CENTER] = centers[stratum]
            row[OWN_GROUPS if is_own else GROUPS] = len(table)
            by_cluster = np.empty((clusters.shape[1], len(table) if clusters.size else 0))
            for cluster in range(len(by_cluster)):
                for group in range(by_cluster.shape[1]):
                    by_cluster[cluster, group] = clusters[is_own, cluster, group]
            result = np.full(READINGS, math.nan) if is_own else row
            if not is_own and row[STATUS] == OK and len(table) < 2:
                row[STATUS] = SMALL_LEVELS
            if len(table) < 2 or (not is_own and row[STATUS] != OK):
                continue
            skewed = not (is_own or clusters.size or draws == NORMAL_DRAWS)
            cells = np.empty((ends.size * len(facts) * skewed, 4))
            for cell in range(len(cells)):
                stratum, arm = cell // len(facts), cell % len(facts)
                cells[cell, 0], cells[cell, 1] = sizes[stratum, arm, 0], sizes[stratum, arm, 1]
                cells[cell, 2], cells[cell, 3] = arm, group_of[stratum]
            out = spare if is_own else groups[first:]
            if ordered or len(table) == 2:
                own_maps = maps[place] if maps.size and not is_own else no_maps
                highest = 0.9 if is_own else 0.999  # A covariate's own trend is nil by design.
                read_ordered(
                    table, by_cluster, cells, facts, values, chances, highest, result, out, own_maps
                )
            log_p = result[LOG_P]
            if is_own or not ordered:
                read_levels(table, by_cluster, result)
            if is_own:
                row[OWN_TREND], row[LOG_MISFIT] = result[TREND], _misfit(log_p, result, len(table))
                continue
            row[LOG_P] = log_p if ordered or len(table) == 2 else row[LOG_P]
            row[STATUS] = row[STATUS] if row[LOG_P] <= 0.0 else OVERFLOW
            row[EFFECT_SD] = _effect_sd(table, row[STAT] if ordered else math.nan)
            for group in range(len(table)):
                for column in range(SUMMED):
                    out[group, column] = table[group, column]
                out[group, LAST_CODE] = ends[group] - 1 if ordered else math.nan
            row[SPLIT_CODE] = out[np.int64(row[BEST]), LAST_CODE] if ordered else math.nan
            row[SHAPE] = _shape_deviate(
                sums, first, codes[first : first + size], out[: len(table)], row
            )

"""A candidate's sums, centered within its bins: a score, its information and its variance.

With `m = sum w z / sum w` for a bin, and `d = sum r^2 / sum w` for an arm over all bins:

    score        S = sum r z - m sum r
    information  H = sum w (z - m)^2 * sum o / sum w
    variance     V = sum d w (z - m)^2 * sum r^2 / sum d w
"""

import math

import numpy as np

from tramscan.kernels.compiler import Floats, Integer, Integers, helper
from tramscan.kernels.tables import (
    HISTOGRAM,
    LANES,
    MOMENTS,
    OBS,
    OWN_RW,
    OWN_WW,
    RR,
    RRW,
    RZ,
    RZRZ,
    WW,
    WZ,
    WZZ,
    N,
    R,
    W,
)
from tramscan.limits import FEWEST_ROWS

ROWS, SCORE, INFORMATION, VARIANCE, SPREAD, POPULATION, SQUARES, SUMMED = range(8)
DISPERSION, EXCESS, UNIT, SKEWNESS, KURTOSIS, ARM_ROWS, ARM_SQUARES, ARM_VARIANCE, ARM_FACTS = (
    range(9)
)
_CHANCE_ROWS = 100.0  # In a bin of this many, an `error` of one moves `V` half of the way.
_FAR_FROM_NORMAL = 0.3  # The excess kurtosis of a level's sum.


@helper()
def _sum_bins(sums: Floats, first: Integer, end: Integer, total: Floats) -> None:
    """Fill `total` (two sets, arms, lanes); without sampling weights the sets are equal."""
    for part in range(2):
        for arm in range(sums.shape[1]):
            for lane in range(LANES):
                total[part, arm, lane] = 0.0
            for code in range(first, end):
                for lane in range(LANES):
                    total[part, arm, lane] += sums[min(part, len(sums) - 1), arm, code, lane]


@helper()
def describe_arms(sums: Floats, robust: bool) -> tuple[Floats, Floats, Floats]:
    """Give some facts of each arm, and its standardised values of `r z` with their chances.

    `EXCESS` is how much larger `sum (r z)^2` is than `d sum w z^2`. A `robust` family's `w` is no
    model of the variance, so it is corrected both ways. Any other's variance may only rise, as it
    must where many coefficients were fitted to few events.
    """
    arms = sums.shape[1]
    total, facts = np.empty((2, arms, LANES)), np.zeros((arms, ARM_FACTS))
    values, chances = np.zeros((arms, HISTOGRAM)), np.zeros((arms, HISTOGRAM))
    _sum_bins(sums, np.int64(0), np.int64(HISTOGRAM), total)
    for arm in range(arms):
        rows, used, variance = total[0, arm, N], 0, 0.0
        for step in range(HISTOGRAM):
            code = step if 2 * step >= HISTOGRAM else HISTOGRAM // 2 - 1 - step
            count = sums[0, arm, code, N]
            if count > 0.0:
                values[arm, used] = sums[0, arm, code, RZ] / count - total[0, arm, RZ] / rows
                chances[arm, used] = count / rows
                variance += chances[arm, used] * values[arm, used] ** 2
                used += 1
        facts[arm, ARM_ROWS], facts[arm, ARM_SQUARES] = rows, total[0, arm, RR]
        facts[arm, DISPERSION] = total[0, arm, RR] / max(total[1, arm, W], 1e-300)
        facts[arm, EXCESS], facts[arm, ARM_VARIANCE] = 1.0, variance
        if not (variance > 0.0 and total[1, arm, WZZ] > 0.0):
            continue
        largest = values[arm, used - 1]
        for point in range(HISTOGRAM):
            value = (values[arm, point] if point < used else largest) / math.sqrt(variance)
            values[arm, point] = value
            facts[arm, SKEWNESS] += chances[arm, point] * value**3
            facts[arm, KURTOSIS] += chances[arm, point] * value**4
        unit = math.sqrt(variance * total[1, arm, W] / total[1, arm, WZZ])
        facts[arm, UNIT] = math.copysign(unit, total[1, arm, WZ])
        excess = sums[0, arm, MOMENTS, RZRZ] / (facts[arm, DISPERSION] * total[1, arm, WZZ])
        facts[arm, EXCESS] = excess if robust else max(excess, 1.0)
    return facts, values, chances


@helper()
def overall_kurtosis(facts: Floats) -> float:
    """Give the kurtosis of `r z` over all arms."""
    rows = second = fourth = 0.0
    for arm in range(len(facts)):
        own, variance = facts[arm, ARM_ROWS], facts[arm, ARM_VARIANCE]
        rows, second = rows + own, second + own * variance
        fourth += own * facts[arm, KURTOSIS] * variance**2
    return fourth * rows / second**2


@helper()
def strata_of(sums: Floats, first: int, size: int, most: int) -> Integers:
    """Give where each stratum's codes end: its own bin, or neighbours joined into about `most`.

    Empty bins join the next, and a bin with more than a stratum's share stays alone.
    """
    counts, ends = np.zeros(size + 1), np.empty(size, np.int64)
    rows, filled = 0.0, 0
    for code in range(size):
        for arm in range(sums.shape[1]):
            counts[code] += sums[0, arm, first + code, N]
        rows, filled = rows + counts[code], filled + (counts[code] > 0.0)
    passed, count, begun = 0.0, 0, 0.0
    for code in range(size):
        passed += counts[code]
        due = math.floor(passed * most / rows + 0.25) > math.floor(begun * most / rows + 0.25)
        heavy = max(counts[code], counts[code + 1]) * most > rows
        if passed > begun and (filled <= most or due or heavy or passed == rows):
            ends[count], count, begun = code + 1, count + 1, passed
    return ends[:count]


@helper()
def centering_error(sums: Floats) -> tuple[float, float]:
    """Give `2 (k - l)` and `k`, by which `V` must grow for the error of a bin's `m`; or zeros.

    `V` weighs the rows by `a w`, and their scores weigh them by `r^2`. Let `k` and `l` be the mean
    of `w` under these two weights, over its plain mean. A bin of `n` rows then varies
    `1 + 2 (k - l) / n` times as much as `V` says. That matters where the rows that set `m` have
    small scores, as do the heavy controls of a case-control sample or a small site's survivors.
    """
    total = np.empty((2, sums.shape[1], LANES))
    rows = information = expected = squares = ww = rrw = 0.0
    _sum_bins(sums, np.int64(0), np.int64(HISTOGRAM), total)
    for arm in range(sums.shape[1]):
        rows, information = rows + total[0, arm, N], information + total[0, arm, W]
        expected, squares = expected + total[1, arm, W], squares + total[0, arm, RR]
        ww, rrw = ww + sums[0, arm, MOMENTS, WW], rrw + sums[0, arm, MOMENTS, RRW]
    uneven, shared = rows * ww / (information * expected), rows * rrw / (information * squares)
    return (2.0 * (uneven - shared), uneven) if uneven > shared else (0.0, 0.0)


@helper()
def _heavy_rows(cell: Floats) -> tuple[float, float, float]:
    """Say how far a bin rests on its heaviest rows, from zero with equal weights up to one.

    Also give its effective rows `W^2 / sum w^2`, and `sum (r - w R / W)^2`, which times the
    variance of `z` is that of the bin's score.
    """
    rows = people = score = squares = information = expected = rw = ww = 0.0
    for arm in range(cell.shape[1]):
        rows, people = rows + cell[0, arm, N], people + cell[1, arm, N]
        score, squares = score + cell[0, arm, R], squares + cell[0, arm, RR]
        information, expected = information + cell[0, arm, W], expected + cell[1, arm, W]
        rw, ww = rw + cell[1, arm, OWN_RW], ww + cell[1, arm, OWN_WW]
    light = 1.0 - (people / rows) / (expected / information)  # About the share of light rows.
    effective, slope = information**2 / ww, score / information
    centered = squares - 2.0 * slope * rw + slope**2 * ww
    return min(max(3.0 * light, 0.0), 1.0), effective, centered


@helper()
def center_strata(
    sums: Floats,
    first: int,
    ends: Integers,
    facts: Floats,
    dose: bool,
    kurtosis: float,
    error: tuple[float, float],
) -> tuple[Floats, Floats, Floats, Floats]:
    """Give the strata's table of the effect, that of their own effect, and their `m`.

    Also give for each stratum and arm the size of one draw of `r (z - m)`, and their variance.
    A stratum without both arms, or two quartiles of a dose, tells nothing of the effect.
    With a high `kurtosis`, a stratum's own small squares are not trusted to lower its variance.
    """
    arms = sums.shape[1]
    effect, own = np.zeros((ends.size, SUMMED)), np.zeros((ends.size, SUMMED))
    centers, draws = np.zeros(ends.size), np.zeros((ends.size, arms, 2))
    cell, total = np.empty((2, arms, LANES)), np.empty(LANES)
    for stratum in range(ends.size):
        _sum_bins(sums, first + (ends[stratum - 1] if stratum else 0), first + ends[stratum], cell)
        expected = population = 0.0
        present = 0
        for lane in range(LANES):
            total[lane] = 0.0
        for arm in range(arms):
            for lane in range(LANES):
                total[lane] += cell[0, arm, lane]
            expected += facts[arm, DISPERSION] * cell[1, arm, W]
            population += cell[1, arm, N]
            present += cell[0, arm, N] > 0.0 and (dose or arm < 2)
        for table in (effect, own):
            table[stratum, ROWS], table[stratum, POPULATION] = total[N], population
            table[stratum, SQUARES] = total[RR]
        own[stratum, SCORE], own[stratum, INFORMATION] = total[R], total[W]
        own[stratum, VARIANCE] = expected
        if present < 2 or not min(total[W], expected) > 0.0:
            effect[stratum, SQUARES] = -1.0 if present < 2 else 0.0
            continue
        centers[stratum] = m = total[WZ] / total[W]
        effect[stratum, SCORE] = total[RZ] - m * total[R]
        effect[stratum, INFORMATION] = max(total[WZZ] - m * total[WZ], 0.0) * total[OBS] / total[W]
        # Centering takes one row's worth of variance, whether or not the model has fitted the bin.
        squares = (
            max(total[RR] - total[R] ** 2 / total[N], 0.5 * total[RR]) * total[N] / (total[N] - 1.0)
        )
        squares = max(squares, expected * min(3.0 * math.sqrt(kurtosis / total[N]), 1.0))
        uneven, effective, centered = _heavy_rows(cell) if len(sums) > 1 else (0.0, 1.0, 0.0)
        unseen = error[0] * (1.0 - uneven)  # Under uneven weights, the bin's own sums tell more.
        squares *= 1.0 + unseen / max(total[N] - error[1], 0.5 * total[N])
        pooled = squares + uneven * (centered - squares)
        doubt = max(
            unseen / (unseen + total[N] / _CHANCE_ROWS), uneven / (1.0 + effective / _CHANCE_ROWS)
        )
        usual = first_moment = second_moment = 0.0
        for arm in range(arms):
            w, wz = cell[1, arm, W], cell[1, arm, WZ]
            spread = max(cell[1, arm, WZZ] - 2.0 * m * wz + m * m * w, 0.0)
            variance = facts[arm, EXCESS] * facts[arm, DISPERSION] * spread * squares / expected
            effect[stratum, SPREAD] += spread
            effect[stratum, VARIANCE] += variance
            size = math.copysign(math.sqrt(spread / max(w, 1e-300)), wz - m * w)
            draws[stratum, arm, 0], draws[stratum, arm, 1] = size * facts[arm, UNIT], variance
            share = cell[0, arm, N] * facts[arm, ARM_SQUARES] / max(facts[arm, ARM_ROWS], 1.0)
            usual, first_moment = usual + share, first_moment + share * (wz / max(w, 1e-300) - m)
            second_moment += share * facts[arm, EXCESS] * size * size
        # If the rows that set `m` fell in one arm by chance, `V` misses the spread of `z`. So move
        # it up to what all the bin's rows suggest, as far as chance could have misled it.
        pooled *= second_moment / usual - (first_moment / usual) ** 2
        gain = doubt * (pooled / effect[stratum, VARIANCE] - 1.0)
        if 0.0 < gain < math.inf:
            effect[stratum, VARIANCE] *= 1.0 + gain
            for arm in range(arms):
                draws[stratum, arm, 1] *= 1.0 + gain
    return effect, own, centers, draws


@helper()
def pool_levels(table: Floats, kurtosis: float, most: int) -> tuple[Integers, Floats]:
    """Give each level its group, and the groups' table. The last group pools the small levels.

    They have under ten rows, or a sum that is far from normal, or are not among the `most` largest.
    """
    rows = information = largest = 0.0
    for level in range(len(table)):
        rows, information = rows + table[level, ROWS], information + table[level, INFORMATION]
        largest = max(largest, table[level, INFORMATION])
    least = min(kurtosis / _FAR_FROM_NORMAL * information / rows, largest)
    groups, count = np.empty(len(table), np.int64), most + 1
    while count > most:
        count = 0
        for level in range(len(table)):
            kept = (
                table[level, INFORMATION] >= max(least, 1e-300)
                and table[level, ROWS] >= FEWEST_ROWS
            )
            groups[level] = count if kept else -1
            count += kept
        least = 1.1 * least + 1e-6 * largest
    pooled = np.zeros((count + (count < len(table)), SUMMED))
    for level in range(len(table)):
        groups[level] = count if groups[level] < 0 else groups[level]
        for column in range(SUMMED):
            pooled[groups[level], column] += table[level, column]
    return groups, pooled

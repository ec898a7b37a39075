"""The calibrated scan, row by row and with dense matrices, from the method's formulas."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from tests.scan.naive_fits import indicators

NORMAL = NormalDist()


class Rows(NamedTuple):
    """`r`, `w` and `o` include the weight `a`. `arm` is 0, 1 for the compared arm, or else 2."""

    r: np.ndarray
    w: np.ndarray
    o: np.ndarray
    a: np.ndarray
    z: np.ndarray
    arm: np.ndarray


def rows_of(fit, x, column, arm, weights=None):
    """`z` is a column of `x` less its `o`-weighted regression on the others."""
    a = np.ones(len(x)) if weights is None else np.asarray(weights) / np.mean(weights)
    others, root = np.column_stack([np.ones(len(x)), np.delete(x, column, 1)]), np.sqrt(a * fit.o)
    z = x[:, column] - others @ np.linalg.lstsq(others * root[:, None], x[:, column] * root)[0]
    return Rows(a * fit.r, a * fit.w, a * fit.o, a, z, np.asarray(arm))


class Table(NamedTuple):
    """By bin. `spread` is the variance of sign flips, and `centered` each row's `z - m`."""

    rows: np.ndarray
    people: np.ndarray
    score: np.ndarray
    information: np.ndarray
    variance: np.ndarray
    spread: np.ndarray
    centered: np.ndarray
    row_variances: np.ndarray

    def pooled(self, groups):
        return Table(*(np.bincount(groups, sums) for sums in self[:6]), *self[6:])


def kurtosis_of(rows):
    products, members = rows.r * rows.z, indicators(rows.arm)
    products = products - members @ (products @ members / members.sum(axis=0))
    return np.mean(products**4) / np.mean(products**2) ** 2


def centering_error(rows, own):
    """Give the error of a bin's center, the unevenness of `w`, and the say of its heavy rows."""
    r, w, a = rows.r, rows.w, rows.a
    uneven, shared = (np.average(w, weights=by) / w.mean() for by in (a * w, r**2))
    heavy = np.clip(3 * (1 - a[own].mean() / np.average(a[own], weights=w[own])), 0, 1)
    return 2 * max(uneven - shared, 0) * (1 - heavy), uneven, heavy


def doubt_gain(rows, own, centered, excess, squares, variances):
    """Give the share by which a bin's variance rises where few of its rows set its center."""
    r, w, (error, _, heavy) = rows.r[own], rows.w[own], centering_error(rows, own)
    doubt = max(error / (error + own.sum() / 100), heavy / (1 + w.sum() ** 2 / (w @ w) / 100))
    squares += heavy * (np.sum((r - w * r.sum() / w.sum()) ** 2) - squares)
    moments, shares = [], []
    for whole in (rows.arm == one for one in np.unique(rows.arm[own])):
        powers = np.array([centered, excess * centered**2])[:, own & whole]
        moments.append(np.average(powers, 1, (rows.a * rows.w)[own & whole]))
        shares.append(np.mean(rows.r[whole] ** 2) * np.sum(own & whole))
    first, second = np.average(moments, 0, shares)
    return doubt * max(squares * (second - first**2) / variances[own].sum() - 1, 0)


def table_of(rows, bins, *, robust=False, unordered=False):
    distrust = kurtosis_of(rows) * (robust and unordered)
    r, w, o, a, z, arm = rows
    dispersion, excess = np.ones((2, len(r)))
    for own in indicators(arm).T > 0:
        dispersion[own] = np.sum(r[own] ** 2) / np.sum((a * w)[own])
        found = np.sum((r * z)[own] ** 2) / np.sum((dispersion * a * w * z**2)[own])
        excess[own] = found if robust else max(found, 1.0)
    sums, (centered, variances) = [], np.zeros((2, len(r)))
    for own in (bins == code for code in range(bins.max() + 1)):
        count = own.sum()
        if {0, 1} <= set(arm[own]):
            centered[own] = z[own] - np.average(z[own], weights=w[own])
            squares = max(count * r[own].var(), np.sum(r[own] ** 2) / 2) * count / (count - 1)
            expected = (dispersion * a * w)[own]
            squares = max(squares, expected.sum() * min(3 * math.sqrt(distrust / count), 1))
            error, uneven, _ = centering_error(rows, own)
            squares *= 1 + error / max(count - uneven, count / 2)
            variances[own] = (excess * centered**2)[own] * expected * squares / expected.sum()
            variances[own] *= 1 + doubt_gain(rows, own, centered, excess, squares, variances)
        information = np.sum((w * centered**2)[own]) * o[own].sum() / w[own].sum()
        spread = np.sum((a * w * centered**2)[own])
        score = r[own] @ centered[own]
        sums.append([count, a[own].sum(), score, information, variances[own].sum(), spread])
    return Table(*np.transpose(sums), centered, variances)


def pool(table, rows, far_from_normal=0.3, fewest=10):
    """Give each level its group; the last holds those whose sums are far from normal."""
    least = kurtosis_of(rows) / far_from_normal * table.information.sum() / table.rows.sum()
    kept = (table.information >= min(least, table.information.max())) & (table.rows >= fewest)
    return np.where(kept, np.cumsum(kept) - 1, kept.sum())


def joined(bins, most):
    """Join neighbouring bins into about `most`; one with more than that share stays alone."""
    counts = np.bincount(bins[bins >= 0])
    if counts.size <= most:
        return bins
    groups, group, begun = [], 0, 0.0
    for code, passed in enumerate(np.cumsum(counts) * most / counts.sum()):
        groups.append(group)
        heavy = counts[code : code + 2].max() * most > counts.sum()
        if heavy or math.floor(passed + 0.25) > math.floor(begun + 0.25):
            group, begun = group + 1, passed
    return np.where(bins >= 0, np.take(groups, bins), -1)


def cluster_scores(rows, table, bins, clusters, fitted=2):
    """Give the clusters' sums by bin, inflated for the coefficients that were fitted to them."""
    present = bins >= 0
    members = indicators(np.asarray(clusters)[present])
    sums = (members.T * (rows.r * table.centered)[present]) @ indicators(bins[present])
    return sums * math.sqrt(len(sums) / (len(sums) - fitted))


class Weights(NamedTuple):
    trend: np.ndarray
    bend: np.ndarray
    steps: np.ndarray  # Tested cuts by bins.
    cuts: np.ndarray


def weights_of(table, covariance, trimmed=0.03):
    """Give the readings' weights over the bins, scaled to a variance of one."""

    def without(values, *directions):
        basis, root = np.transpose(directions), np.sqrt(table.information)
        return values - basis @ np.linalg.lstsq(basis * root[:, None], values * root)[0]

    def standardised(weights):
        return weights / np.sqrt(np.sum(weights @ covariance * weights, -1, keepdims=True) + 1e-300)

    ends = np.cumsum(table.rows)[:-1] / table.rows.sum()
    densities = [0.0, *(NORMAL.pdf(NORMAL.inv_cdf(end)) for end in ends), 0.0]
    ones = np.ones(len(table.rows))
    trend = without(-np.diff(densities) / table.rows, ones)
    bend = without(trend**2, ones, trend)
    shares = np.cumsum(table.information) / table.information.sum()
    margins = np.minimum(shares, 1 - shares)
    cuts = np.flatnonzero(margins >= (trimmed if margins.max() >= trimmed else 1e-12))
    steps = np.tri(len(shares))[cuts] - shares[cuts, None]
    return Weights(standardised(trend), standardised(bend), standardised(steps), cuts)


def normal_tail(deviate):
    return math.erfc(abs(deviate) / math.sqrt(2))


def crossing(p, weights, covariance):
    """Give Siegmund's chance that some cut is as far out as one whose own tail is `p`."""
    height = -NORMAL.inv_cdf(min(p, 1 - 1e-12) / 2)
    distances = -np.log(np.diag(weights.steps @ covariance @ weights.steps.T, 1).clip(1e-6, 1))
    expected = 0.0
    for distance in distances[distances > 0]:
        half = height * math.sqrt(distance / 2)
        overshoot = (NORMAL.cdf(half) - 0.5) / half / (half * NORMAL.cdf(half) + NORMAL.pdf(half))
        expected += 2 * height * NORMAL.pdf(height) * distance * overshoot
    return -math.expm1(math.log1p(-p) - expected / (1 - p))


def cauchy(p_values, shares):
    total = np.dot(shares, 1 / np.tan(np.pi * np.minimum(p_values, 0.999)))
    return math.atan2(1, total) / math.pi


def ordered_p_values(score, weights, covariance, tail=lambda deviate, _: normal_tail(deviate)):
    """Give the p-values of the trend, the split and the bend; two bins have only the first."""
    trend = tail(weights.trend @ score, weights.trend)
    if len(score) == 2:
        return trend, trend, trend
    best = weights.steps[np.abs(weights.steps @ score).argmax()]
    split = crossing(tail(best @ score, best), weights, covariance)
    return trend, split, tail(weights.bend @ score, weights.bend)


def saddlepoint_tail(rows, table, bins):
    """Give the tail of a reading, if each bin and arm holds draws from that arm's own `r z`."""

    def tail(deviate, weights):
        if abs(deviate) < 1.9:
            return normal_tail(deviate)
        cells = []
        for own in indicators(rows.arm).T > 0:
            products, mass = (rows.r * rows.z)[own], (rows.a * rows.w)[own]
            values = (products - products.mean()) / math.sqrt(mass @ rows.z[own] ** 2 / mass.sum())
            for code in np.unique(bins[own & (bins >= 0)]):
                inside = bins[own] == code
                centered = table.centered[own][inside]
                size = math.sqrt(np.average(centered**2, weights=mass[inside]))
                size *= np.sign(centered @ mass[inside]) * np.sign(rows.z[own] @ mass)
                if size:
                    draws = table.row_variances[own][inside].sum() / np.var(size * values)
                    cells.append((draws, weights[code] * size * values))
        sides = (_upper_tail(abs(deviate), [(n, sign * v) for n, v in cells]) for sign in (1, -1))
        return max(sum(sides), normal_tail(deviate))

    return tail


def _upper_tail(target, cells):
    """Barndorff-Nielsen's formula, at the root that bisection finds."""
    low, high = 0.0, 4.0 * target
    for _ in range(20):
        tilt, cumulants = (low + high) / 2, np.zeros(3)
        for draws, values in cells:
            masses = np.exp(tilt * values)
            mean = masses @ values / masses.sum()
            variance = masses @ (values - mean) ** 2 / masses.sum()
            cumulants += draws * np.array([math.log(masses.mean()), mean, variance])
        height, slope, curvature = cumulants
        low, high = (tilt, high) if slope < target else (low, tilt)
    root = math.sqrt(2 * (tilt * target - height))
    return normal_tail(root + math.log(tilt * math.sqrt(curvature) / root) / root) / 2


def homogeneity(score, information, variance):
    """Give each level's standardised distance from the best common effect."""
    score, information, variance = (one[variance > 0] for one in (score, information, variance))
    common = np.average(score / information, weights=information**2 / variance)
    return (score - common * information) / np.sqrt(variance)


def matched_chi_square(table, by_cluster):
    """Give the statistic and the freedom that match the mean and variance under flipped signs."""
    parts = np.array([homogeneity(own, table.information, table.variance) for own in by_cluster])
    products = parts @ parts.T
    mean, squares = np.trace(products), np.sum(products**2)
    freedom = mean**2 / squares
    raw = np.sum(homogeneity(table.score, table.information, table.variance) ** 2)
    variance = squares - np.sum(np.diag(products) ** 2)
    return max(freedom + (raw - mean) * math.sqrt(freedom / variance), 0.0), freedom


def effect_sd(table, deviate=None):
    """Give the spread of the bins' effects over the people, less that of their noise.

    An ordered candidate's is less its standard error too, but at least what its `deviate` implies.
    """
    own = table.information > 0
    shares = table.people / table.people.sum(), 5 * table.information / table.information.sum()
    weights = np.minimum(*shares)[own] / np.minimum(*shares)[own].sum()
    effects = table.score[own] / table.information[own]
    noise = weights * table.variance[own] / table.information[own] ** 2
    spread = weights @ (effects - weights @ effects) ** 2 - (1 - weights) @ noise
    if deviate is not None and len(own) > 2:
        implied = (deviate**2 - 1) * table.variance.sum() / table.information.sum() ** 2
        spread = max(spread - math.sqrt(2 * noise @ noise), implied)
    return math.sqrt(max(spread, 0.0))


def shape_deviate(rows, bins, patterns=None):
    """Test `r^2 - w`, less its regression on `r`, along the best of some `patterns` over the bins.

    Without patterns, give its chi-square over the bins.
    """
    excess = rows.r**2 - rows.a * rows.w
    excess -= rows.r * (excess @ rows.r) / (rows.r @ rows.r)
    dispersion, present = excess @ excess / (rows.r @ rows.r), bins >= 0
    sums, expected = (np.bincount(bins[present], one[present]) for one in (excess, rows.a * rows.w))
    sums -= expected * sums.sum() / expected.sum()
    if patterns is None:
        return np.sum(sums**2 / expected) / dispersion
    patterns = patterns - np.average(patterns, 1, expected, keepdims=True)
    return np.max(np.abs(patterns @ sums) / np.sqrt(patterns**2 @ expected * dispersion))


def classic_statistic(score, ranks):
    """Give tramdag's statistic; `ranks` are -1 where the candidate is missing."""
    present = ranks >= 0
    score = score[present] - (0.0 if present.all() else score[present].mean())
    path = np.cumsum(score[np.argsort(ranks[present], kind="stable")])
    return np.abs(path).max() / (score.std() * math.sqrt(len(score)))


def holm(p_values):
    p_values = np.asarray(p_values)
    scaled = [p * np.sum(p_values >= p) for p in p_values]
    return np.array([min(1.0, np.max(scaled, where=p_values <= p, initial=0)) for p in p_values])


def step_down(observed, repeats):
    """Give Westfall and Young's p-values; `repeats` is tests by repeats, larger is stronger."""
    raw = np.array(
        [1 + np.sum(repeats[observed <= value].max(axis=0) >= value) for value in observed]
    ) / (1 + repeats.shape[1])
    return np.array([raw[observed >= value].max() for value in observed])

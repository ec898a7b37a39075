"""P-values from repeated scans: per candidate, and family-wise by the step-down maximum."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from tramscan.passes.driver import Passes
from tramscan.scan.draws import Target
from tramscan.scan.groups import Scheme
from tramscan.scan.inputs import Candidate, Floats, Scores
from tramscan.scan.laws import ChiSquare, Law, path_law
from tramscan.scan.records import Test
from tramscan.scan.rounds import rounds

_TIE_TOLERANCE = 2e-5  # Integer sums are off by less, and an equal statistic must count.
_KNOTS = np.array([0.35, 0.55, 0.75, 1.0, 1.3, 1.8])  # Times the 5% point.


@dataclass(frozen=True)
class Resampled:
    """An entry for each test. `critical` is the 95% point of the first repeats."""

    p_value: Floats
    low: Floats
    high: Floats
    p_maxt: Floats
    critical: Floats


Member = tuple[Scores, Candidate, Test]


def resample(
    passes: Passes,
    family: Sequence[Member],
    scheme: Scheme,
    record: Callable[[int, Floats], None] | None = None,
) -> Resampled:
    """Repeat the tests of one outcome, all on the same draws.

    `record` is given the number of a round's first repeat, and its tests-by-repeats statistics.
    """
    targets = [
        Target(scores, candidate, test.grid, test.kind == "chisq", test.typical_score)
        for scores, candidate, test in family
        if test.grid is not None
    ]
    observed = np.array([_observed(target) for target in targets]) * (1.0 - _TIE_TOLERANCE)
    exceedances, stepped = np.zeros(len(targets)), np.zeros(len(targets))
    for first, statistics in rounds(passes, targets, scheme):
        if record is not None:
            record(first, statistics)
        if first == 0:
            critical = np.quantile(statistics, 0.95, axis=1)
            spread = np.mean(statistics, axis=1) if scheme.clusters else [None] * len(targets)
            scales = list(passes.executor.map(_surprise_scale, targets, spread))
            surprise = np.array([scale(x) for scale, x in zip(scales, observed, strict=True)])
            order = np.argsort(surprise, kind="stable")
        highest = np.full(statistics.shape[1], -np.inf)
        for index in order:
            exceedances[index] += np.count_nonzero(statistics[index] >= observed[index])
            np.maximum(highest, scales[index](statistics[index]), out=highest)
            stepped[index] += np.count_nonzero(highest >= surprise[index])
    stepped[order[::-1]] = np.maximum.accumulate(stepped[order[::-1]])
    # Clopper and Pearson's 95% interval, widened to hold the estimate, which is never zero.
    p_value = (1 + exceedances) / (1 + scheme.repeats)
    misses = scheme.repeats - exceedances
    low = np.where(
        exceedances, special.betaincinv(np.maximum(exceedances, 1), misses + 1, 0.025), 0
    )
    high = np.where(misses, special.betaincinv(exceedances + 1, np.maximum(misses, 1), 0.975), 1)
    p_maxt = (1 + stepped) / (1 + scheme.repeats)
    return Resampled(p_value, low, np.maximum(high, p_value), p_maxt, critical)


def _observed(target: Target) -> float:
    grid = target.grid
    if target.by_level:
        return float(grid.chi_square(grid.scores))
    return float(np.abs(grid.path()).max())


def _surprise_scale(target: Target, mean: float | None) -> Callable[[Floats], Floats]:
    """Give an increasing map from a statistic to about `-log p`, which all tests share.

    Clusters widen each test's law by its own factor, which the repeats' `mean` reveals.
    """
    grid, freedom = target.grid, target.grid.keys.size - 1
    law: Law = ChiSquare(freedom)
    if not target.by_level:
        times = grid.shares(grid.variances)
        law = path_law(times, times, np.diff(times, prepend=0.0), weighted=False)
    critical = law.critical()
    knots = critical * _KNOTS
    if target.by_level:
        knots = special.chdtri(freedom, np.exp(-(1.5 ** np.arange(-6.0, 12.0))))
    depths = np.array([0.0, *(-law.log_tail(knot) for knot in knots)])
    knots = np.concatenate([[0.0], knots])
    stretch = 1.0
    if mean is not None:
        stretch = np.trapezoid(np.exp(-depths), knots) / max(mean, 1e-300)
    # Path statistics have Gaussian tails, and chi-squares exponential ones.
    power = 1 if target.by_level else 2
    knots, depths = knots**power, np.maximum.accumulate(depths) + 1e-6 * knots / critical
    slope = (depths[-1] - depths[-2]) / (knots[-1] - knots[-2])

    def scale(statistics: Floats) -> Floats:
        values = (stretch * statistics) ** power
        return np.interp(values, knots, depths) + slope * np.maximum(values - knots[-1], 0.0)

    return scale

"""P-values from repeated scans: per candidate, and family-wise by the step-down maximum."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from tramscan.kernels.repeats import LANES
from tramscan.passes.driver import Passes
from tramscan.passes.steps import checked, together
from tramscan.scan.draws import Draws, Target, integer_unit, repeat_statistics
from tramscan.scan.groups import Scheme, cluster_inflation, gather_pool
from tramscan.scan.inputs import Candidate, Floats, Scores
from tramscan.scan.laws import ChiSquare, Law, path_law
from tramscan.scan.records import Test
from tramscan.scan.sweep import SCORE_ROW_BYTES

_FIRST_ROUND = 1024  # Clustered repeats take their scale from these.
_TIE_TOLERANCE = 2e-5  # Integer sums are off by less, and an equal statistic must count.
_UNIT_BYTES = 48 << 20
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
        Target(candidate, test.grid, test.kind == "chisq")
        for _, candidate, test in family
        if test.grid is not None
    ]
    observed = np.array([_observed(target) for target in targets]) * (1.0 - _TIE_TOLERANCE)
    exceedances, stepped = np.zeros(len(targets)), np.zeros(len(targets))
    for first, statistics in _rounds(passes, family, targets, scheme):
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


def _prepare(passes: Passes, scores: Scores, test: Test, scheme: Scheme) -> Draws:
    unit = integer_unit(test.typical_score, passes.rows)
    if scheme.permute:
        scale = test.typical_score if scores.classic else 1.0
        pool = passes.run(gather_pool(scores, scheme.strata, scale), row_bytes=SCORE_ROW_BYTES)
        return Draws(scores, scheme.seed, unit, pool=pool)
    if scheme.clusters is None:
        return Draws(scores, scheme.seed, unit)
    (inflation,) = passes.run(together(cluster_inflation(scores, scheme.clusters)))
    return Draws(scores, scheme.seed, unit * inflation.max(), None, scheme.clusters, inflation)


def _rounds(
    passes: Passes, family: Sequence[Member], targets: Sequence[Target], scheme: Scheme
) -> Iterator[tuple[int, Floats]]:
    """Give the statistics a round of repeats at a time, so that memory does not grow with them."""
    budget, slots = passes.budget, passes.executor.slots
    budget.require(
        8 * len(targets) * min(scheme.repeats, _FIRST_ROUND),
        budget.held,
        f"the repeats of {len(targets):,} tests",
    )
    round_size = min(budget.held, _UNIT_BYTES) // (8 * len(targets)) // _FIRST_ROUND * _FIRST_ROUND
    starts = [0, *range(_FIRST_ROUND, scheme.repeats, max(round_size, _FIRST_ROUND))]

    # A unit of work is some candidates by some blocks. Draws are shared by its candidates and
    # binning by its blocks, so it needs enough of both.
    room = min(_UNIT_BYTES, budget.states // (2 * budget.threads + 2))
    sizes = [8 * LANES * (target.grid.keys.size + 1) for target in targets]
    wanted_blocks = min(8, -(-scheme.repeats // LANES))
    groups: list[tuple[Draws, list[int]]] = []
    for scores in dict.fromkeys(member[0] for member in family):
        members = [index for index, member in enumerate(family) if member[0] is scores]
        draws, filled = _prepare(passes, scores, family[members[0]][2], scheme), np.inf
        for index in members:
            filled += sizes[index] * wanted_blocks
            if filled > room or len(groups[-1][1]) == 128:
                groups.append((draws, []))
                filled = sizes[index] * wanted_blocks
            groups[-1][1].append(index)
    widest = max(sum(sizes[index] for index in members) for _, members in groups)
    # Short calls let Ctrl-C through; small states stay in cache.
    most_blocks = min(max(1, room // widest), wanted_blocks * (1 + (passes.rows > 50_000)))
    wave = passes.wave_size(widest * most_blocks, "one block of repeats")
    wave = min(wave, 2 * slots) if passes.source.resident else wave
    if not passes.source.resident:
        wave = min(wave, max(1, 256 // max(len(members) for _, members in groups)) * 4)

    plans = []
    for first, end in zip(starts, [*starts[1:], scheme.repeats], strict=True):
        blocks = range(first // LANES, -(-end // LANES))
        step = min(most_blocks, -(-len(blocks) // -(-slots // len(groups))))
        spans = [blocks[at : at + step] for at in range(0, len(blocks), step)]
        plans.append((first, end, spans))
    with passes.stage("repeats", len(groups) * sum(len(spans) for _, _, spans in plans)):
        for first, end, spans in plans:
            units = [(draws, members, span) for draws, members in groups for span in spans]
            work = (
                repeat_statistics(draws, [targets[index] for index in members], span)
                for draws, members, span in units
            )
            statistics = np.empty((len(targets), spans[-1].stop * LANES - first))
            found = passes.attempt(work, wave=wave, row_bytes=2 * SCORE_ROW_BYTES)
            for (_, members, span), result in zip(units, found, strict=True):
                at = span.start * LANES - first
                statistics[members, at : at + len(span) * LANES] = checked(result)
            yield first, statistics[:, : end - first]

"""One score along one candidate: its statistic, its p-value, and the grid that describes it."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from tramscan.kernels import paths
from tramscan.kernels.cells import COUNT, SCORE, VARIANCE, walk_ties
from tramscan.passes.steps import Reduction, State, Steps, over_rows
from tramscan.scan.binning import Opening
from tramscan.scan.cells import Refinement
from tramscan.scan.inputs import Candidate, Floats, Integers, Scores
from tramscan.scan.laws import ChiSquare, Kolmogorov, Law, path_law
from tramscan.storage.chunks import Chunk

_NEGLIGIBLE = 1e-12
_MISFIT_BINS = 10


@dataclass(frozen=True)
class Grid:
    """Bins that the data alone define: quantiles and large ties, or an unordered one's levels.

    Each array has an entry per bin, which ends at its key. `scale` is the root of the variance.
    """

    keys: Integers
    scores: Floats
    variances: Floats
    ties: Floats
    counts: Floats
    scale: float

    def shares(self, values: Floats) -> Floats:
        """Accumulate one of the arrays, as a share of its total."""
        running = np.cumsum(values)
        return running / running[-1]

    def path(self) -> Floats:
        """Give the tied-down running sum at the end of each bin."""
        return (np.cumsum(self.scores) - self.shares(self.ties) * self.scores.sum()) / self.scale

    def points(self) -> list["Split"]:
        """Give the path at the end of each bin."""
        rows = self.counts.cumsum().astype(np.int64)
        arrays = self.keys, self.shares(self.variances), rows, self.path()
        return list(map(Split, *(array.tolist() for array in arrays)))

    def deviations(self, scores: Floats) -> Floats:
        """Give each level's standardised distance from a common effect; levels are the last axis."""
        precision = self.ties / self.variances
        common = (scores @ precision) / (self.ties @ precision)
        return (scores - np.multiply.outer(common, self.ties)) / np.sqrt(self.variances)


class Split(NamedTuple):
    """A point of the path: the key of the last value on its lower side, and what lies below."""

    key: int
    share: float
    rows: int
    height: float


@dataclass(frozen=True)
class Test:
    """A scan's outcome. Unless `status` is "ok" it has only its counts."""

    __test__ = False  # Not for pytest to collect.

    status: str
    n: int
    n_missing: int
    kind: Literal["cusum", "chisq"] | None = None
    stat: float = math.nan
    log_p: float = math.nan
    critical: float = math.nan
    split: Split | None = None
    grid: Grid | None = None
    deciles: Integers | None = None
    typical_score: float = math.nan  # The root mean variance of all used rows.

    def untested(self, status: str) -> "Test":
        """Withdraw the test, and say why."""
        return replace(Test(status, self.n, self.n_missing), deciles=self.deciles)


def scan_cells(
    refinement: Refinement, candidate: Candidate, scores: Scores, *, deciles: bool
) -> Steps[Test]:
    """Refine the cells until the statistic is exact, and refer it to its law."""
    yield from refinement.start()
    present = paths.running_sums(refinement.cells.sums)[-1:].sum(axis=0)
    test = Test("ok", int(present[COUNT]), int(refinement.missing[COUNT]))
    if not test.n:
        return test.untested("empty")
    variance = present[VARIANCE]
    if scores.classic:
        variance -= present[SCORE] ** 2 / test.n
    everything = present + refinement.missing
    # The classic path is tied down only where values are missing.
    tied = not scores.classic or test.n_missing
    drift = present[SCORE] / present[scores.tie_lane] if tied and present[scores.tie_lane] else 0.0
    by_level = not candidate.ordered and not scores.classic
    ranks = np.floor(np.arange(1, _MISFIT_BINS * deciles) * (test.n - 1) / _MISFIT_BINS)
    informative = variance > _NEGLIGIBLE * everything[VARIANCE]

    while True:
        low, high, sums = refinement.cells
        if low[0] == high[-1]:
            return test.untested("constant")
        if not informative:
            return test.untested("no information")
        running = paths.running_sums(sums)
        peak, where, rivals = paths.path_peak(sums, running, scores.tie_lane, drift)
        marks = cuts = np.arange(low.size)
        if not by_level:
            marks, cuts = paths.landmarks(
                low, high, sums, scores.time_lane, present[scores.time_lane]
            )
        ranked = np.searchsorted(running[:, COUNT], ranks, "right") if deciles else marks[:0]
        wanted = refinement.impure(rivals, marks, ranked, np.array([where]))
        if not wanted.size:
            break
        del low, high, sums, running
        yield from refinement.refine(wanted)

    bins = np.add.reduceat(sums, np.concatenate([[0], cuts[:-1] + 1]))
    lanes = (bins[:, lane] for lane in (SCORE, scores.time_lane, scores.tie_lane, COUNT))
    grid = Grid(high[cuts], *lanes, scale=math.sqrt(variance))  # type: ignore[misc]
    test = replace(
        test,
        deciles=np.unique(np.append(high[cuts if by_level else ranked], high[-1]))
        if deciles
        else None,
        typical_score=math.sqrt(everything[VARIANCE] / everything[COUNT]),
    )
    if np.count_nonzero(grid.variances > _NEGLIGIBLE * grid.variances.sum()) < 2:
        return test.untested("no information")
    if by_level and low.size > 2:
        grid = replace(grid, variances=np.maximum(grid.variances, _NEGLIGIBLE**2 * variance))
        stat = float(np.sum(grid.deviations(grid.scores) ** 2))
        return _referred(replace(test, kind="chisq", grid=grid), stat, ChiSquare(low.size - 1))
    if scores.classic:
        if (ties := rivals[sums[rivals, COUNT] > 1]).size:
            (walks,) = yield from over_rows(_TieWalks(refinement.opening(ties), drift))
            before = (running - sums)[ties] @ [1.0, 0.0, 0.0, -drift]
            reach = np.maximum(before + walks[:, 1], -before - walks[:, 2])
            if reach.max() > peak:
                peak, where = reach.max(), ties[reach.argmax()]
        law: Law = Kolmogorov()
    else:
        steps = np.zeros(cuts.size)
        steps[np.searchsorted(cuts, marks)] = sums[marks, VARIANCE] / variance
        times, ties = grid.shares(grid.variances), grid.shares(grid.ties)
        law = path_law(times, ties, steps, weighted=scores.weighted)
    key, below = int(high[where]), running[where]
    height = (below[SCORE] - drift * below[scores.tie_lane]) / grid.scale
    split = Split(
        key, below[scores.time_lane] / present[scores.time_lane], int(below[COUNT]), height
    )
    test = replace(test, kind="cusum", grid=grid, split=split)
    return _referred(test, peak / grid.scale, law)


def _referred(test: Test, stat: float, law: Law) -> Test:
    log_p = law.log_tail(stat) if math.isfinite(stat) else math.nan
    if not log_p <= 0.0:
        return test.untested("overflow")
    return replace(test, stat=stat, log_p=log_p, critical=law.critical())


class _TieWalks(Reduction):
    """The classic path inside tied values, where it follows the rows' order."""

    def __init__(self, opening: Opening, mean: float) -> None:
        self.opening, self.columns, self.mean = opening, opening.columns, mean

    def create(self) -> State:
        return [np.zeros((self.opening.ranges.shape[1], 3))]

    def append(self, state: State, chunk: Chunk) -> None:
        walk_ties(*self.opening.rows(chunk), self.opening.ranges[0], self.mean, state[0])

    def combine(self, earlier: State, later: State) -> State:
        first, second = earlier[0], later[0] + earlier[0][:, :1]
        ends = second[:, 0], np.maximum(first[:, 1], second[:, 1])
        return [np.column_stack([*ends, np.minimum(first[:, 2], second[:, 2])])]


def holm(log_p: Floats) -> Floats:
    """Give Holm's adjusted p-values."""
    order = np.argsort(log_p, kind="stable")
    adjusted = np.empty(log_p.size)
    stepped = np.exp(log_p[order]) * np.arange(log_p.size, 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(stepped), 1.0)
    return adjusted

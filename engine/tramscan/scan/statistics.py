"""One score along one candidate: its exact statistic and its p-value."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tramscan.kernels import paths
from tramscan.kernels.cells import COUNT, SCORE, VARIANCE
from tramscan.passes.steps import Steps
from tramscan.scan.cells import Cells, Refinement
from tramscan.scan.inputs import Candidate, Floats, Integers, Scores
from tramscan.scan.laws import ChiSquare, Kolmogorov, Law, path_law
from tramscan.scan.records import Grid, Split, Test

_NEGLIGIBLE = 1e-12
_MISFIT_BINS = 10


class _Path(NamedTuple):
    """The running sums at the cells' ends, and the cells that matter: see `kernels.paths`."""

    running: Floats
    drift: float
    peak: float
    where: int
    rivals: Integers
    marks: Integers
    cuts: Integers
    deciles: Integers


def scan_cells(
    refinement: Refinement, candidate: Candidate, scores: Scores, *, deciles: bool
) -> Steps[Test]:
    """Refine the cells until the statistic is exact, and refer it to its law."""
    yield from refinement.start()
    present = np.einsum("ij->j", refinement.cells.sums)
    everything = present + refinement.missing
    test = Test("ok", int(present[COUNT]), int(refinement.missing[COUNT]))
    if not test.n:
        return test.untested("empty")
    if refinement.cells.low[0] == refinement.cells.high[-1]:
        return test.untested("constant")
    variance = present[VARIANCE] - scores.classic * present[SCORE] ** 2 / test.n
    if not variance > _NEGLIGIBLE * everything[VARIANCE]:
        return test.untested("no information")

    # The classic path is tied down only where values are missing.
    tied = not scores.classic or test.n_missing > 0
    by_level = not candidate.ordered and not scores.classic
    while True:
        path = _trace(refinement.cells, scores, tied=tied, by_level=by_level, deciles=deciles)
        points = path.cuts if refinement.loose else path.marks
        wanted = refinement.impure(path.rivals, points, path.deciles, np.array([path.where]))
        if not wanted.size:
            break
        del path
        yield from refinement.refine(wanted)
    if refinement.cells.low.size == 1:
        return test.untested("constant")
    if scores.classic:
        path = yield from _into_ties(refinement, path)

    cells = refinement.cells
    grid = _grid(cells, path.cuts, scores, variance)
    test = replace(test, typical_score=math.sqrt(everything[VARIANCE] / everything[COUNT]))
    if deciles:
        test = replace(test, deciles=grid.keys if by_level else _decile_keys(cells, path))
    if np.count_nonzero(grid.variances > _NEGLIGIBLE * grid.variances.sum()) < 2:
        return test.untested("no information")
    if by_level and grid.keys.size > max(0.9 * test.n, 2):
        return test.untested("one row per level")
    if by_level and grid.keys.size > 2:
        stat = float(grid.chi_square(grid.scores))
        return _referred(
            replace(test, kind="chisq", grid=grid), stat, ChiSquare(grid.keys.size - 1)
        )
    test = replace(test, kind="cusum", grid=grid, split=_split(cells, path, scores, grid.scale))
    return _referred(test, path.peak / grid.scale, _law(cells, path, scores, grid))


def _trace(cells: Cells, scores: Scores, *, tied: bool, by_level: bool, deciles: bool) -> _Path:
    running = paths.running_sums(cells.sums)
    totals = running[-1]
    drift = totals[SCORE] / totals[scores.tie_lane] if tied and totals[scores.tie_lane] else 0.0
    peak = paths.path_peak(cells.sums, running, scores.tie_lane, drift)
    if by_level:
        marks = cuts = np.arange(cells.low.size)
    else:
        marks, cuts = paths.landmarks(*cells, scores.time_lane, totals[scores.time_lane])
    ranked = marks[:0]
    if deciles:
        ranks = np.arange(1, _MISFIT_BINS) * (totals[COUNT] - 1) // _MISFIT_BINS
        ranked = np.searchsorted(running[:, COUNT], ranks, "right")
    return _Path(running, drift, *peak, marks, cuts, ranked)


def _into_ties(refinement: Refinement, path: _Path) -> Steps[_Path]:
    """Look for a higher peak inside tied values, where the classic path follows the rows' order."""
    sums = refinement.cells.sums
    ties = path.rivals[sums[path.rivals, COUNT] > 1]
    if not ties.size:
        return path
    walks = yield from refinement.walk(ties, path.drift)
    before = path.running[ties] - sums[ties]
    start = before[:, SCORE] - path.drift * before[:, COUNT]
    reach = np.maximum(start + walks[:, 1], -start - walks[:, 2])
    if reach.max() <= path.peak:
        return path
    return path._replace(peak=reach.max(), where=ties[reach.argmax()])


def _grid(cells: Cells, cuts: Integers, scores: Scores, variance: float) -> Grid:
    bins = np.add.reduceat(cells.sums, np.concatenate([[0], cuts[:-1] + 1])).T
    times = bins[scores.time_lane]
    times = np.maximum(times, _NEGLIGIBLE**2 * times.sum())  # A level's variance is a divisor.
    ties = bins[scores.tie_lane]
    return Grid(cells.high[cuts], bins[SCORE], times, ties, bins[COUNT], math.sqrt(variance))


def _decile_keys(cells: Cells, path: _Path) -> Integers:
    """A value that holds over a tenth of the rows gets a bin to itself."""
    large = cells.sums[path.deciles, COUNT] * _MISFIT_BINS > path.running[-1, COUNT]
    before = np.maximum(path.deciles[large] - 1, 0)
    return np.unique(cells.high[np.concatenate([path.deciles, before, [-1]])])


def _split(cells: Cells, path: _Path, scores: Scores, scale: float) -> Split:
    where = min(path.where, cells.low.size - 2)  # The classic peak may lie in the last value.
    below = path.running[where]
    share = below[scores.time_lane] / path.running[-1, scores.time_lane]
    height = (below[SCORE] - path.drift * below[scores.tie_lane]) / scale
    return Split(int(cells.high[where]), share, int(below[COUNT]), height)


def _law(cells: Cells, path: _Path, scores: Scores, grid: Grid) -> Law:
    if scores.classic:
        return Kolmogorov()
    steps = np.zeros(path.cuts.size)
    steps[np.searchsorted(path.cuts, path.marks)] = cells.sums[path.marks, VARIANCE] / grid.scale**2
    times, ties = grid.shares(grid.variances), grid.shares(grid.ties)
    return path_law(times, ties, steps, weighted=scores.weighted)


def _referred(test: Test, stat: float, law: Law) -> Test:
    log_p = law.log_tail(stat) if math.isfinite(stat) else math.nan
    if not log_p <= 0.0:
        return test.untested("overflow")
    return replace(test, stat=stat, log_p=log_p, critical=law.critical())

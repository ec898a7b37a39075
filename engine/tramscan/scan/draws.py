"""The repeats' statistics: each row's redrawn scores, summed on each candidate's grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tramscan.kernels import repeats as kernels
from tramscan.kernels.cells import ROW_SCORE, grid_bins
from tramscan.kernels.repeats import LANES
from tramscan.passes.steps import State, Steps, Summing, over_rows
from tramscan.scan.groups import Grouping, Pool
from tramscan.scan.inputs import Candidate, Floats, Integers, Scores
from tramscan.scan.records import Grid
from tramscan.storage.chunks import Chunk

_SLICE_CELLS = 1 << 20  # Rows by candidates binned at once.
_NO_POOL = Pool(np.empty(0, np.float32), np.empty(0, np.int64), np.empty(0, np.int32))


@dataclass(frozen=True)
class Target:
    """A test to repeat: a candidate's grid under one score. `by_level` asks for the chi-square."""

    scores: Scores
    candidate: Candidate
    grid: Grid
    by_level: bool
    typical_score: float

    @property
    def block_bytes(self) -> int:
        """The size of its sums for one block of repeats."""
        return 8 * LANES * (self.grid.keys.size + 1)


@dataclass(frozen=True, eq=False)
class Draws:
    """How one score column is redrawn: by shuffling `pool`, or by signs per row or cluster."""

    scores: Scores
    seed: int
    unit: float  # The size of one step of the integers that are summed.
    pool: Pool | None = None
    clusters: Grouping | None = None
    inflation: Floats | None = None

    def rows(self, chunk: Chunk) -> tuple[Floats, Integers]:
        """Give each row's amplitude in units, and what its draw is a function of."""
        if self.pool is not None:
            places = self.pool.places[chunk.start : chunk.start + chunk.rows]
            loadings = self.scores.factors(chunk)[1]
            return loadings * (self.pool.scale / self.unit), places.astype(np.int64)
        if self.clusters is not None and self.inflation is not None:
            lanes = self.scores.lanes(chunk)
            codes = self.clusters.codes(chunk, self.scores.used(chunk))
            return lanes[:, ROW_SCORE] * self.inflation[codes] / self.unit, codes
        expected = self.scores.expected_variance
        values = (
            self.scores.factors(chunk)[1] if expected else self.scores.lanes(chunk)[:, ROW_SCORE]
        )
        return values / self.unit, np.arange(chunk.start, chunk.start + chunk.rows)


def integer_unit(typical_score: float, rows: int) -> float:
    """Choose a unit that resolves a typical score finely and cannot overflow on the largest."""
    return typical_score * max(2.0**-17, math.sqrt(rows) * 2.0**-30)


class _RepeatSums(Summing):
    def __init__(self, draws: Draws, targets: Sequence[Target], blocks: range) -> None:
        self.draws, self.targets, self.blocks = draws, targets, blocks
        self.offsets = np.cumsum([0, *(target.grid.keys.size + 1 for target in targets)])
        self.columns = (
            *draws.scores.columns,
            *([draws.clusters.name] if draws.clusters else []),
            *(target.candidate.name for target in targets),
        )

    def create(self) -> State:
        return [np.zeros((len(self.blocks), self.offsets[-1], LANES), np.int64)]

    def append(self, state: State, chunk: Chunk) -> None:
        amplitudes, units = chunk.derived(self.draws, lambda: self.draws.rows(chunk))
        pool, seed = self.draws.pool or _NO_POOL, np.uint64(self.draws.seed)
        step = max(2048, _SLICE_CELLS // len(self.targets))
        for first in range(0, chunk.rows, step):
            rows = slice(first, min(first + step, chunk.rows))
            bins = np.empty((len(self.targets), rows.stop - first), np.int32)
            for target, out in zip(self.targets, bins, strict=True):
                candidate = target.candidate
                grid_bins(candidate.bits(chunk)[rows], candidate.floating, target.grid.keys, out)
            drawn = amplitudes[rows], units[rows], pool.residuals, pool.strata
            kernels.add_repeats(seed, self.blocks.start, *drawn, bins, self.offsets, state[0])


def repeat_statistics(draws: Draws, targets: Sequence[Target], blocks: range) -> Steps[Floats]:
    """Give the statistics of these blocks of repeats, as targets by repeats."""
    reduction = _RepeatSums(draws, targets, blocks)
    (sums,) = yield from over_rows(reduction)
    statistics = np.empty((len(targets), len(blocks) * LANES))
    for target, offset, out in zip(targets, reduction.offsets, statistics, strict=False):
        grid = target.grid
        if target.by_level:
            scores = sums[:, offset : offset + grid.keys.size].transpose(0, 2, 1) * draws.unit
            out[:] = grid.chi_square(scores).ravel()
        else:
            peaks = kernels.repeat_peaks(sums, offset, grid.shares(grid.ties))
            out[:] = peaks.ravel() * (draws.unit / grid.scale)
    return statistics

"""A binned score test of each candidate's own effect, beyond what the model gives it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from tramscan.findings.analysis import Analysis
from tramscan.findings.ranking import Entry
from tramscan.fit.uncertainty import FEWEST_CLUSTERS
from tramscan.kernels.cells import add_by_code
from tramscan.passes.driver import Passes
from tramscan.passes.steps import State, Steps, Summing, checked, over_rows
from tramscan.scan.groups import Grouping
from tramscan.scan.inputs import Candidate, Floats, Integers
from tramscan.scores.contrasts import Forms, independent, moments
from tramscan.storage.chunks import Chunk

_MOST_BINS = 500
_NO_RANK = 1e-8
_PSEUDO_EVENTS = 0.5


@dataclass(frozen=True, eq=False)
class _Rows:
    """Each row's `a r`, then `a w x`, then with weights `(a r)^2 x`; `x` begins with 1."""

    forms: Forms
    clusters: Grouping | None

    @property
    def robust(self) -> bool:
        return self.forms.fitted.design.weight is not None and self.clusters is None

    @property
    def width(self) -> int:
        return -(-(1 + len(self.forms.matrix) * (1 + self.robust)) // 4) * 4

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.forms.fitted.design.columns, *([self.clusters.name] if self.clusters else []))

    def table(self, chunk: Chunk) -> Floats:
        def compute() -> Floats:
            derivative, information, weight, *regressors = self.forms.latent(chunk)
            table, count = np.zeros((chunk.rows, self.width)), len(regressors)
            table[:, 0] = score = weight * derivative
            factors = [weight * information, *([score**2] if self.robust else [])]
            for place, factor in enumerate(factors):
                table[:, 1 + place * count :][:, :count] = (factor * np.array(regressors)).T
            return table

        return chunk.derived(self, compute)

    def groups(self, chunk: Chunk) -> Integers:
        assert self.clusters is not None
        used, clusters = self.forms.latent(chunk)[2] > 0, self.clusters
        return chunk.derived((self, "groups"), lambda: clusters.codes(chunk, used))


class _RegressorScores(Summing):
    """The scores of the regressors by cluster, or else their cross products and `sum (a r)^4`."""

    def __init__(self, rows: _Rows) -> None:
        self.rows, self.columns = rows, rows.columns

    def create(self) -> State:
        count, clusters = len(self.rows.forms.matrix), self.rows.clusters
        return [np.zeros((count, len(clusters.levels) if clusters else count)), np.zeros(1)]

    def append(self, state: State, chunk: Chunk) -> None:
        latent = self.rows.forms.latent(chunk)
        scores = latent[3:] * (latent[0] * latent[2])
        if self.rows.clusters is None:
            state[0] += scores @ scores.T
            state[1] += np.sum(np.square(np.square(scores[0])))
            return
        for sums, values in zip(state[0], scores, strict=True):
            np.add.at(sums, self.rows.groups(chunk), values)


class _BinSums(Summing):
    def __init__(self, rows: _Rows, candidate: Candidate, keys: Integers) -> None:
        self.rows, self.candidate, self.keys = rows, candidate, keys
        self.columns = (*rows.columns, candidate.name)

    def create(self) -> State:
        bins, clusters = self.keys.size + 1, self.rows.clusters
        by_cluster = np.zeros((bins, len(clusters.levels) if clusters else 0))
        return [np.zeros((bins, self.rows.width)), by_cluster]

    def append(self, state: State, chunk: Chunk) -> None:
        bins, table = self.candidate.bins(chunk, self.keys), self.rows.table(chunk)
        add_by_code(bins, table, state[0])
        if self.rows.clusters is not None:
            places = bins * np.int64(state[1].shape[1]) + self.rows.groups(chunk)
            np.add.at(state[1].reshape(-1), places, table[:, 0])


def add_misfit(passes: Passes, analysis: Analysis, entries: Sequence[Entry]) -> None:
    """Give each entry its `misfit_p`; NaN where the model leaves nothing to test."""
    assert analysis.fit is not None
    fitted, clusters = analysis.fit.fitted, analysis.question.clusters
    gram, _ = passes.run(moments(fitted), row_bytes=fitted.design.row_bytes)
    kept = independent(gram, range(len(gram)))
    rows, gram = _Rows(Forms(fitted, np.eye(len(gram))[kept]), clusters), gram[np.ix_(kept, kept)]
    row_bytes = 32 * rows.width + fitted.design.row_bytes
    spread = None
    if rows.robust or clusters is not None:
        spread = passes.run(over_rows(_RegressorScores(rows)), row_bytes=row_bytes)

    def test(candidate: Candidate, keys: Integers) -> Steps[float]:
        sums, by_cluster = yield from over_rows(_BinSums(rows, candidate, keys))
        return _p_value(sums, gram, spread, by_cluster if clusters else None)

    binned = {
        entry.candidate: keys
        for entry in entries
        if (keys := entry.test.deciles) is not None and keys.size <= _MOST_BINS
    }
    cells = max((keys.size + 1 for keys in binned.values()), default=1)
    footprint = 8 * cells * (rows.width + (len(clusters.levels) if clusters else 0))
    wave = passes.wave_size(footprint, "the misfit test of one candidate")
    with passes.stage("misfit", len(binned)):
        found = passes.attempt(map(test, binned, binned.values()), wave=wave, row_bytes=row_bytes)
        p_values = dict(zip(binned, map(checked, found), strict=True))
    for entry in entries:
        entry.extras["misfit_p"] = p_values.get(entry.candidate, math.nan)


def _p_value(sums: Floats, gram: Floats, spread: State | None, by_cluster: Floats | None) -> float:
    """The last bin holds the missing values, whose own effect is fitted rather than tested."""
    count = len(gram)
    cross = sums[:, 1 : 1 + count]
    fitted = np.linalg.solve(gram, cross.T).T
    variance = np.diag(cross[:, 0]) - fitted @ cross.T
    tested = np.eye(len(sums))[:-1]
    if variance[-1, -1] > _NO_RANK * cross[-1, 0] > 0.0:
        tested[:, -1] = -variance[:-1, -1] / variance[-1, -1]
    tested /= np.sqrt(np.maximum(cross[:-1, :1], 1e-300))
    sizes, directions = np.linalg.eigh(tested @ variance @ tested.T)
    tested = directions[:, sizes > _NO_RANK].T @ tested
    if not len(tested):
        return math.nan
    if by_cluster is not None and spread is not None:
        parts = by_cluster - fitted @ spread[0]
        if np.count_nonzero(by_cluster.any(axis=0)) < max(FEWEST_CLUSTERS, 2 * len(tested)):
            return math.nan
        variance = parts @ parts.T
    elif spread is not None:
        squared = sums[:, 1 + count : 1 + 2 * count]
        mixed = fitted @ squared.T
        # With a rare outcome a bin may have no event and so next to no variance: add part of one.
        event = _PSEUDO_EVENTS * spread[1][0] / spread[0][0, 0]
        variance = np.diag(squared[:, 0] + event) - mixed - mixed.T + fitted @ spread[0] @ fitted.T
    scores = tested @ sums[:, 0]  # The regressors' own scores sum to zero at the fit.
    stat = scores @ np.linalg.pinv(tested @ variance @ tested.T, hermitian=True) @ scores
    return max(float(special.chdtrc(len(tested), max(stat, 0.0))), np.finfo(float).tiny)

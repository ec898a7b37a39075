"""Standard errors, model-based and robust, and each row's influence on the estimates."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from tramscan.fit.classical import Fit
from tramscan.fit.newton import likelihood
from tramscan.passes.steps import Reduction, State, Steps, over_rows
from tramscan.scan.groups import Grouping
from tramscan.scan.inputs import Floats
from tramscan.scores.design import NOTHING, Fitted
from tramscan.storage.chunks import Chunk

FEWEST_CLUSTERS = 10
_LEADERS = 5
_NO_SUMS = [np.empty(0), NOTHING]


@dataclass(frozen=True, eq=False)
class Contrasts:
    """Linear combinations of a fit's coefficients, in the covariates' own units."""

    fitted: Fitted
    estimates: Floats
    model_errors: Floats
    leverage: Floats  # Turns a row's scores into its effect on the estimates.

    def influence(self, chunk: Chunk) -> tuple[Floats, np.ndarray]:
        """Give each row's pull on each estimate, which leaving it out undoes; and the used rows."""

        def compute() -> tuple[Floats, np.ndarray]:
            scores = np.zeros((self.fitted.design.width, chunk.rows))
            likelihood(self.fitted, chunk, _NO_SUMS, scores)
            return self.leverage @ scores, scores[: self.fitted.design.size].any(axis=0)

        return chunk.derived(self, compute)

    @property
    def row_bytes(self) -> int:
        """What `influence` derives from each row."""
        return 8 * (self.fitted.design.width + 2 * self.estimates.size)


def contrasts_of(fit: Fit, combinations: Floats) -> Contrasts:
    """Combine the regressors' coefficients, one combination a row."""
    design = fit.fitted.design
    scaled = combinations * [regressor.scale for regressor in design.regressors]
    leverage = scaled @ fit.optimum.covariance[design.size :]
    variances = np.einsum("ij,ij->i", leverage[:, design.size :], scaled)
    estimates = scaled @ fit.fitted.parameters[design.size :]
    return Contrasts(fit.fitted, estimates, np.sqrt(np.maximum(variances, 0.0)), leverage)


@dataclass(frozen=True)
class Sandwich:
    """Robust errors. `leaders` are the most influential rows, and `pulls` their influence."""

    errors: Floats
    clusters: int | None
    leaders: np.ndarray
    pulls: Floats


class _InfluenceSums(Reduction):
    def __init__(self, contrasts: Contrasts, clusters: Grouping | None, leaders: int) -> None:
        self.contrasts, self.clusters, self.leaders = contrasts, clusters, leaders
        self.columns = (*contrasts.fitted.design.columns, *([clusters.name] if clusters else []))

    def create(self) -> State:
        count, groups = (
            self.contrasts.estimates.size,
            len(self.clusters.levels) if self.clusters else 1,
        )
        none = np.empty((count, 0))
        return [np.zeros((count, groups)), np.zeros(groups, bool), none.astype(np.int64), none]

    def append(self, state: State, chunk: Chunk) -> None:
        influence, used = self.contrasts.influence(chunk)
        if self.clusters is None:
            state[0][:, 0] += np.einsum("ij,ij->i", influence, influence)
        else:
            codes = self.clusters.codes(chunk, used)
            state[1][codes[used]] = True
            for sums, pulls in zip(state[0], influence, strict=True):
                np.add.at(sums, codes, pulls)
        if self.leaders:
            sizes = np.abs(influence)
            rows = np.empty((len(sizes), min(self.leaders, chunk.rows)), np.int64)
            for place in range(rows.shape[1]):
                rows[:, place] = sizes.argmax(axis=1)
                sizes[np.arange(len(sizes)), rows[:, place]] = -1.0
            pulls = np.take_along_axis(influence, rows, axis=1)
            state[2:] = self._leading(state[2:], [rows + chunk.start, pulls])

    def combine(self, earlier: State, later: State) -> State:
        return [
            earlier[0] + later[0],
            earlier[1] | later[1],
            *self._leading(earlier[2:], later[2:]),
        ]

    def _leading(self, earlier: State, later: State) -> State:
        rows, pulls = (np.hstack(pair) for pair in zip(earlier, later, strict=True))
        best = np.argsort(-np.abs(pulls), axis=1, kind="stable")[:, : self.leaders]
        return [np.take_along_axis(rows, best, axis=1), np.take_along_axis(pulls, best, axis=1)]


def sandwich(
    contrasts: Contrasts, clusters: Grouping | None, *, leaders: bool = False
) -> Steps[Sandwich]:
    """Give HC0 errors, or with clusters their sums' errors, scaled by `G / (G - 1)`."""
    reduction = _InfluenceSums(contrasts, clusters, _LEADERS * leaders)
    sums, seen, rows, pulls = yield from over_rows(reduction)
    if clusters is None:
        return Sandwich(np.sqrt(sums[:, 0]), None, rows, pulls)
    count = int(seen.sum())
    factor = count / (count - 1) if count >= FEWEST_CLUSTERS else math.nan
    return Sandwich(np.sqrt(factor * (sums**2).sum(axis=1)), count, rows, pulls)


def odds_ratios(
    estimates: Floats, errors: Floats, *, ordinal: bool, clusters: int | None = None
) -> list[dict[str, float]]:
    """Give the odds ratios of a higher outcome, with 95% intervals; NaN where they overflow."""
    reach = special.stdtrit(clusters - 1, 0.975) if clusters else special.ndtri(0.975)
    logs = (estimates if ordinal else -estimates) + np.outer([0.0, -reach, reach], errors)
    logs[0] = estimates if ordinal else -estimates
    ratios = np.exp(np.where(np.abs(logs) < 700.0, logs, np.nan))
    keys = "odds_ratio", "odds_ratio_low", "odds_ratio_high"
    return [dict(zip(keys, column, strict=True)) for column in ratios.T.tolist()]

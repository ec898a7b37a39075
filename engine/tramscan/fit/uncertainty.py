"""Standard errors, model-based and robust, and each row's influence on the estimates."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from tramscan.fit.classical import Fit
from tramscan.fit.newton import likelihood_kernel
from tramscan.passes.steps import Reduction, State, Steps, over_rows
from tramscan.scan.groups import Grouping
from tramscan.scan.inputs import Floats
from tramscan.scores.design import NOTHING, Fitted
from tramscan.storage.chunks import Chunk

FEWEST_CLUSTERS = 10
_LEADERS = 5
_BEARING = 1e-3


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
            design, out = self.fitted.design, np.empty((1 + self.estimates.size, chunk.rows))
            arguments = self.fitted.parameters, design.size, np.empty(0), NOTHING, self.leverage
            design.call(likelihood_kernel(design), chunk, *arguments, out)
            return out[1:], out[0] > 0.0

        return chunk.derived(self, compute)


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
    """Robust errors. `leaders` are the most influential rows, and `pulls` their influence.

    `bearing` counts the clusters that bear on each estimate; with too few its error is NaN.
    """

    errors: Floats
    clusters: int | None
    bearing: np.ndarray | None
    leaders: np.ndarray
    pulls: Floats


class _InfluenceSums(Reduction):
    def __init__(self, contrasts: Contrasts, clusters: Grouping | None, leaders: int) -> None:
        self.contrasts, self.clusters, self.leaders = contrasts, clusters, leaders
        self.columns = (*contrasts.fitted.design.columns, *([clusters.name] if clusters else []))

    def create(self) -> State:
        groups = len(self.clusters.levels) if self.clusters else 1
        sums, squares = np.zeros((2, self.contrasts.estimates.size, groups))
        return [sums, squares, np.empty((len(sums), 0), np.int64), np.empty((len(sums), 0))]

    def append(self, state: State, chunk: Chunk) -> None:
        influence, used = self.contrasts.influence(chunk)
        if self.clusters is None:
            state[1][:, 0] += np.einsum("ij,ij->i", influence, influence)
        else:
            codes = self.clusters.codes(chunk, used)
            for sums, squares, pulls in zip(state[0], state[1], influence, strict=True):
                np.add.at(sums, codes, pulls)
                np.add.at(squares, codes, pulls * pulls)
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
            earlier[1] + later[1],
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
    sums, squares, rows, pulls = yield from over_rows(reduction)
    if clusters is None:
        return Sandwich(np.sqrt(squares[:, 0]), None, None, rows, pulls)
    count = int(squares.any(axis=0).sum())
    shares = squares / np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
    bearing = np.sum(shares > _BEARING * np.sum(shares**2, axis=1, keepdims=True), axis=1)
    errors = np.sqrt(count / max(count - 1, 1) * np.sum(sums**2, axis=1))
    return Sandwich(
        np.where(bearing < FEWEST_CLUSTERS, np.nan, errors), count, bearing, rows, pulls
    )


def odds_ratios(
    estimates: Floats, errors: Floats, *, ordinal: bool, clusters: np.ndarray | None = None
) -> list[dict[str, float]]:
    """Give the odds ratios of a higher outcome, with 95% intervals; NaN where they overflow."""
    reach = errors * (
        special.ndtri(0.975) if clusters is None else special.stdtrit(clusters - 1, 0.975)
    )
    middle = estimates if ordinal else -estimates
    logs = np.array([middle, middle - reach, middle + reach])
    ratios = np.exp(np.where(np.abs(logs) < 700.0, logs, np.nan))
    keys = "odds_ratio", "odds_ratio_low", "odds_ratio_high"
    return [dict(zip(keys, column, strict=True)) for column in ratios.T.tolist()]

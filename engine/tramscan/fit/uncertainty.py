"""Standard errors, model-based and robust, and each row's influence on the estimates."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tramscan.binning.groupings import Grouping
from tramscan.design.design import Design, Fitted
from tramscan.fit.newton import Fit
from tramscan.kernels.likelihood import tally
from tramscan.kernels.tiles import OBSERVED, OUTER, ROW_FORMS
from tramscan.limits import FEWEST_CLUSTERS
from tramscan.passes.features import Feature, Floats, Integers
from tramscan.passes.rows import Rows
from tramscan.passes.steps import State, Steps, Summing, over_rows
from tramscan.storage.chunks import Chunk

CLUSTER_GROUPS = 4096  # More clusters are dealt into this many groups, which are as independent.
_NORMAL_QUANTILE = 1.959963984540054
_FEWEST_EFFECTIVE = 2.0
_BEARING = 1e-3
_UNBOUNDED_VARIANCE = 1e6


def _inverse_columns(fit: Fit, places: Sequence[int]) -> Floats:
    design = fit.fitted.design
    units = np.zeros((design.width, len(places)))
    units[design.family.size + np.array(places, np.intp), np.arange(len(places))] = 1.0
    return fit.solver.solve(units)


def variances_of(fit: Fit, places: Sequence[int]) -> Floats:
    """Give the inverse information's diagonal at some coefficients' places."""
    columns = _inverse_columns(fit, places)[fit.fitted.design.family.size :]
    return columns[places, np.arange(len(places))]


def unbounded(fit: Fit) -> list[int]:
    """Give the places of the coefficients that have no finite optimum."""
    if not fit.stalled:
        return []
    design, places = fit.fitted.design, [place for place in fit.solver.free if place]
    variances = variances_of(fit, places)
    variances *= design.family.dispersion / design.family.unit**2
    # One wild value makes a sound coefficient huge on its regressor's scale, and its error with it.
    sizes = np.abs(fit.fitted.coefficients[places]) / design.family.unit
    vague = (variances > _UNBOUNDED_VARIANCE) & (variances > 1e4 * sizes**2) | (variances <= 0.0)
    return np.array(places)[vague].tolist()


@dataclass(frozen=True, eq=False)
class Influence:
    """`forms` turn a row's gradient into its effect on each estimate, which omitting it undoes."""

    fitted: Fitted
    constants: tuple[Any, ...]
    forms: Floats

    @property
    def inputs(self) -> list[Feature]:
        """The features that it needs."""
        return self.fitted.design.features

    def columns(self, chunk: Chunk, out: Floats | None = None) -> Floats:
        """Give the estimates by the chunk's rows."""
        return np.positive(self.fitted.rows(chunk, self.constants, self.forms)[ROW_FORMS:], out=out)


class Estimates(NamedTuple):
    """Some coefficients in their variables' own units, with the half widths of their 95% intervals.

    With too few clusters behind an estimate, its robust error and its half width are NaN.
    """

    values: Floats
    errors: Floats
    robust_errors: Floats
    half_widths: Floats
    influence: Influence


class _ClusterSums(Summing):
    def __init__(self, influence: Influence, clusters: Grouping) -> None:
        self.influence, self.clusters = influence, clusters
        self.inputs = [*influence.inputs, clusters]

    def create(self) -> State:
        count = len(self.influence.forms)
        return [
            np.zeros((count, self.clusters.count)),
            np.zeros((count, min(self.clusters.count, CLUSTER_GROUPS))),
        ]

    def append(self, state: State, chunk: Chunk) -> None:
        clusters = self.clusters.values(chunk)
        groups = cluster_groups(clusters).astype(np.float64)
        for sums, squares, changes in zip(*state, self.influence.columns(chunk), strict=True):
            tally(clusters, changes, sums)
            tally(groups, changes * changes, squares)


def cluster_groups(clusters: Floats) -> Integers:
    """Deal numbered clusters into their groups."""
    return clusters.astype(np.int64) & (CLUSTER_GROUPS - 1)


def _clustered(
    influence: Influence, clusters: Grouping, rows: Rows
) -> Steps[tuple[Floats, Floats]]:
    """Give the errors from the clusters' sums, scaled by `G / (G - 1)`, and their multipliers.

    Those are Student's, for the effective number of clusters (Satterthwaite's): where one arm has
    few clusters, the others say little of the error.
    """
    from scipy.special import stdtrit

    size, errors, bearing, effective = min(rows.route.wave(8 * clusters.count), 32), [], [], []
    for first in range(0, len(influence.forms), size):
        some = Influence(
            influence.fitted, influence.constants, influence.forms[first : first + size]
        )
        sums, squares = yield from over_rows(_ClusterSums(some, clusters))
        count = int(np.count_nonzero(sums.any(axis=0)))
        shares = squares / np.maximum(squares.sum(axis=1, keepdims=True), 1e-300)
        bearing += list(
            np.sum(shares > _BEARING * np.sum(shares**2, axis=1, keepdims=True), axis=1)
        )
        effective += list(1.0 / np.maximum(np.sum(shares**2, axis=1), 1e-300))
        errors += list(np.sqrt(count / max(count - 1, 1) * np.einsum("ij,ij->i", sums, sums)))
    counts = np.maximum(effective, _FEWEST_EFFECTIVE)
    enough = (np.array(bearing) >= FEWEST_CLUSTERS) & (counts > _FEWEST_EFFECTIVE)
    shortfall = counts / (counts - 1.0) * (1.0 - 1.0 / clusters.count)
    return np.where(enough, errors, np.nan), stdtrit(counts - 1.0, 0.975) * np.sqrt(shortfall)


def _welch(arms: Floats, coefficients: int, rows: int) -> Floats:
    """Give the multipliers of HC0 errors that compare `arms` of so many rows, two for each.

    Residuals shrink with the fit, most in a small arm, whose variance is also the least certain.
    """
    from scipy.special import stdtrit

    arms, left = arms.clip(2.0), max(rows - coefficients, 1) / max(rows - 2, 1)
    variance, found = (1.0 / arms).sum(axis=1), ((arms - 1.0) / arms**2).sum(axis=1)
    freedom = variance**2 / (1.0 / (arms**2 * (arms - 1.0))).sum(axis=1)
    return stdtrit(freedom * left, 0.975) * np.sqrt(variance / found / left)


def is_trusted(design: Design) -> bool:
    """Say whether a model's own variance holds for independent rows, with no sandwich."""
    return not (design.family.robust or design.weight)


def matrices_for(clusters: Grouping | None, *, wanted: bool = True) -> list[int]:
    """Give the kinds of matrix that a sandwich needs of a fit, beside its Hessian."""
    return [OUTER] if wanted and not clusters else []


def estimate(
    fit: Fit,
    places: Sequence[int],
    clusters: Grouping | None,
    rows: Rows,
    arms: Mapping[int, tuple[float, float]],
) -> Steps[Estimates]:
    """Give the coefficients at `places`, with model-based errors and those of the HC0 sandwich.

    Intervals use the sandwich where the model's own variance cannot be trusted. `arms` has the rows
    that each place of a contrast compares.
    """
    assert OBSERVED in fit.sums.matrices
    fitted, design = fit.fitted, fit.fitted.design
    family, scales = (
        design.family,
        np.array([design.regressors[place - 1].scale for place in places]),
    )
    forms = _inverse_columns(fit, places) * scales
    variances = forms[family.size :][places, np.arange(len(places))] * scales
    variances *= family.variance_factor(fit.sums.log_likelihood, rows.count - len(fit.solver.free))
    forms[: family.size] = family.to_knots(fitted.baseline, forms[: family.size])
    # The kernels know a form of the gradient by its being longer than the coefficients.
    padded = np.pad(forms, ((int(not family.size), 0), (0, 0)))
    influence = Influence(fitted, fitted.constants(expected=False), padded.T.copy())
    errors, quantiles = np.sqrt(np.maximum(variances, 0.0)), np.full(len(places), _NORMAL_QUANTILE)
    robust = np.full(len(places), np.nan)
    if clusters:
        robust, quantiles = yield from _clustered(influence, clusters, rows)
    elif OUTER in fit.sums.matrices:
        robust = np.sqrt(
            np.einsum("ij,ij->j", forms, fit.sums.matrices[OUTER].times(forms)).clip(0.0)
        )
    trusted = is_trusted(design) and not clusters
    if not (trusted or clusters):
        sizes = np.reshape([arms.get(place, [rows.count / 2] * 2) for place in places], (-1, 2))
        quantiles = _welch(sizes, len(fit.solver.free), rows.count)
    values = fitted.coefficients[list(places)] * scales
    return Estimates(values, errors, robust, quantiles * (errors if trusted else robust), influence)

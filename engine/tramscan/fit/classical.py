"""The classical fit: one node with linear shifts only, by maximum likelihood."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tramscan import limits
from tramscan.errors import FitError, InputError, listing
from tramscan.fit import starts
from tramscan.fit.description import Description, UsedRows, describe
from tramscan.fit.newton import Optimum, maximise
from tramscan.model.parameters import Convergence, Intercept, LinearShift, Node, Variable
from tramscan.passes.sampling import Extent
from tramscan.passes.steps import Steps, together
from tramscan.scan.binning import lay_out
from tramscan.scan.cells import quantiles
from tramscan.scores.design import Design, Fitted
from tramscan.scores.features import Column, Feature
from tramscan.scores.nodes import linear_regressors

_EMPTY_END, _EMPTY_GAP = 30.0, 1e-9


@dataclass(frozen=True)
class Fit:
    """An optimum on the rows that `description` counts."""

    optimum: Optimum
    description: Description

    @property
    def fitted(self) -> Fitted:
        """The standardised design and its parameters."""
        return self.optimum.fitted

    def convergence(self, rows_read: int) -> Convergence:
        """Report how the fit ended; the log-likelihood is on the outcome's own scale."""
        optimum, used = self.optimum, self.description.rows
        lower, upper = self.fitted.design.domain
        value = float(optimum.log_likelihood - used * np.log(upper - lower))
        counts = used, rows_read - used
        converged = bool(optimum.converged)
        return Convergence(converged, optimum.iterations, value, optimum.max_abs_score, *counts)


def coefficient_count(parents: Sequence[Variable]) -> int:
    """Count the coefficients of these parents, and refuse too many."""
    counts = {parent.name: len(parent.levels) - 1 if parent.levels else 1 for parent in parents}
    if sum(counts.values()) > limits.COEFFICIENTS:
        widest = max(counts, key=counts.__getitem__)
        raise InputError(
            f"The model would have {sum(counts.values()):,} coefficients, {counts[widest]:,} of "
            f"them for {widest!r}; the limit is {limits.COEFFICIENTS:,}. "
            "Use fewer covariates, or merge levels."
        )
    return sum(counts.values())


def classical_design(
    outcome: Variable, parents: Sequence[Variable], weight: Feature | None
) -> Design:
    """Lay out the model of `outcome`."""
    regressors = tuple(regressor for parent in parents for regressor in linear_regressors(parent))
    ordinal = outcome.levels is not None
    size = starts.CONTROL_POINTS if outcome.levels is None else max(len(outcome.levels) - 1, 1)
    column = Column(outcome.name, outcome.levels)
    return Design(outcome.name, column, ordinal, size, regressors, weight=weight)


def fit_classical(
    outcome: Variable, parents: Sequence[Variable], weight: Feature | None, extent: Extent
) -> Steps[Fit]:
    """Fit `outcome` on its parents, of which the first is the treatment."""
    design = classical_design(outcome, parents, weight)
    if extent.rows <= len(design.regressors) + 1:
        raise FitError(
            f"{extent.rows:,} rows are too few for {len(design.regressors):,} coefficients and an "
            "intercept. Use fewer covariates."
        )
    describing = describe(design, {v.name: v.levels for v in (outcome, *parents)})
    sampling = starts.draw_sample(design, extent)
    if design.ordinal:
        description, rows_sampled = yield from together(describing, sampling)
    else:
        binning = yield from lay_out(design.outcome, extent)
        ranking = quantiles(binning, UsedRows(design), extent, starts.DOMAIN_SHARES)
        description, rows_sampled, ends = yield from together(describing, sampling, ranking)
        design = replace(design, domain=starts.bernstein_domain(outcome.name, ends))
    require_arms(design, description, parents[0])
    unfitted = Fitted(description.standardised(design), np.zeros(design.width))
    design = starts.without_empty_levels(unfitted, description).design
    design = design.with_regressors(_estimable(design, description, parents))
    arms = tuple(r.name for r in design.regressors if r.parent == parents[0].name)
    rows, start = description.rows, starts.marginal_start(design, description)
    climb = partial(maximise, rows=rows, tolerance=starts.tolerance_for(rows), last=arms)
    optimum = None
    if rows_sampled and (warm := starts.sample_start(start, rows_sampled)):
        optimum = yield from climb(warm, furthest=0.2 * rows**0.5, most_passes=10)
    if optimum is None or optimum.aliased or not optimum.converged:
        optimum = yield from climb(start)
    if optimum.aliased:
        raise _collinear([design.regressors[place].name for place in optimum.aliased], arms)
    require_convergence(optimum)
    return Fit(optimum, description)


def _level_counts(design: Design, description: Description, parent: str) -> np.ndarray:
    places = [i for i, r in enumerate(design.regressors) if r.parent == parent and r.role == "term"]
    counts = np.rint(description.means[places] * description.rows)
    return np.concatenate([[description.rows - counts.sum()], counts])


def require_arms(design: Design, description: Description, treatment: Variable) -> None:
    """Refuse a treatment with an empty arm, judging by a design that is not yet standardised."""
    name, rows = treatment.name, f"the {description.rows:,} rows used for {design.name!r}"
    own = [i for i, r in enumerate(design.regressors) if r.parent == name and r.role == "term"]
    if treatment.levels and own and design.regressors[own[0]].level > 0:
        counts = _level_counts(design, description, name)
        if empty := [label for label, n in zip(treatment.levels, counts, strict=True) if not n]:
            raise FitError(
                f"The treatment {name!r} has an empty arm in {rows}: {listing(empty)}. "
                "List only the arms in use under `levels`, or check the missing values."
            )
    if not description.deviations[own].any():
        raise FitError(
            f"The treatment {name!r} is constant in {rows}, so there is no other arm or dose to "
            "compare with. Check the column, its scale and the missing values."
        )


def _estimable(design: Design, description: Description, parents: Sequence[Variable]) -> list:
    """Leave out empty levels. Where the reference is empty, the first level with rows serves."""
    unused = set()
    for parent in parents:
        if parent.levels is not None:
            counts = _level_counts(design, description, parent.name)
            levels = [*np.flatnonzero(counts == 0), np.flatnonzero(counts)[0]]
            unused |= {(parent.name, int(level)) for level in levels}
    for regressor, deviation in zip(design.regressors, description.deviations, strict=True):
        if regressor.level < 0 and not deviation:
            raise FitError(
                f"The covariate {regressor.name!r} is constant in the rows used for "
                f"{design.name!r}. Remove it from `covariates`."
            )
    return [r for r in design.regressors if (r.parent, r.level) not in unused]


def _collinear(names: list[str], arms: tuple[str, ...]) -> FitError:
    if lost := [name for name in names if name in arms]:
        return FitError(
            f"The treatment {listing(lost)} is collinear with the covariates, so its effect "
            "cannot be told from theirs. Remove the covariates that determine it."
        )
    return FitError(
        f"{listing(names)}: collinear with the covariates listed earlier. "
        "Remove one of each collinear set from `covariates`."
    )


def require_convergence(optimum: Optimum) -> None:
    """Refuse a fit that found no optimum."""
    design = optimum.fitted.design
    if optimum.diverging:
        names = [design.regressors[place].name for place in optimum.diverging]
        raise FitError(
            f"Separation: some rows' {design.name!r} is predicted perfectly by "
            f"{listing(names, 5)}, so the fit does not converge to a finite coefficient. Remove "
            "such a covariate, merge rare levels, or correct codes such as -9999 for missing."
        )
    if not optimum.converged:
        raise FitError(
            f"The fit of {design.name!r} did not converge in {optimum.iterations} iterations. "
            "Look for extreme values, for too few rows, and for a covariate that nearly "
            "determines the outcome."
        )


def fitted_node(fit: Fit, parents: Sequence[Variable], rows_read: int) -> Node:
    """Store a fit in the covariates' own units. A level without rows gets no shift."""
    design = fit.fitted.design
    plain = [replace(r, scale=1.0, center=r.center * (r.level < 0)) for r in design.regressors]
    parameters = fit.fitted.recoded(design.with_regressors(plain)).parameters
    weights = {parent.name: np.zeros(len(parent.levels or "1")) for parent in parents}
    for regressor, value in zip(plain, parameters[design.size :], strict=True):
        weights[regressor.parent][max(regressor.level, 0)] = value
    centers = {regressor.parent: regressor.center for regressor in plain}
    terms = tuple(LinearShift(name, weights[name], centers.get(name, 0.0)) for name in weights)
    values = parameters[: design.size]
    if design.ordinal:
        intercept = Intercept("cutpoints", _all_cutpoints(values, fit.description.levels > 0))
    else:
        intercept = Intercept("bernstein", np.cumsum(values), (), *design.domain)
    return Node(design.name, intercept, terms, fit.convergence(rows_read))


def _all_cutpoints(cutpoints: np.ndarray, present: np.ndarray) -> np.ndarray:
    """Give a level without rows an interval of next to no probability."""
    padded = np.concatenate([cutpoints[:1] - _EMPTY_END, cutpoints, cutpoints[-1:] + _EMPTY_END])
    return padded[np.cumsum(present)[:-1]] + _EMPTY_GAP * np.cumsum(~present)[:-1]

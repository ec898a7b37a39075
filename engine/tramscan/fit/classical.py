"""The classical fit: one outcome with linear shifts only, by maximum likelihood."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tramscan import limits
from tramscan.design.design import Design, Fitted
from tramscan.design.features import totals
from tramscan.design.regressors import Regressor
from tramscan.design.splines import indicators, line
from tramscan.errors import FitError, InputError, listing
from tramscan.fit.census import Range
from tramscan.fit.newton import NO_SHARE, Fit, maximise
from tramscan.fit.uncertainty import unbounded
from tramscan.kernels.tiles import OBSERVED
from tramscan.model.parameters import Convergence
from tramscan.passes.features import Column
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps, together


def require_few_coefficients(counts: Mapping[str, int]) -> None:
    """Refuse a model whose variables have too many coefficients in all."""
    if sum(counts.values()) > limits.COEFFICIENTS:
        widest = max(counts, key=counts.__getitem__)
        raise InputError(
            f"The model would have {sum(counts.values()):,} coefficients, {counts[widest]:,} of "
            f"them for {widest!r}; the limit is {limits.COEFFICIENTS:,}. "
            "Use fewer covariates, or merge levels."
        )


def linear_regressors(
    parents: Sequence[Column], ranges: Mapping[Column, Range], rows: Rows
) -> Steps[list[Regressor]]:
    """Give each parent's line, or its contrasts with its first level that has rows.

    The first parent is the treatment, which needs all its arms.
    """
    require_few_coefficients(
        {one.name: len(one.levels) - 1 if one.levels else 1 for one in parents}
    )
    factors = [parent for parent in parents if parent.levels]
    counts = yield from together(
        *(totals(factor, len(factor.levels or ()), None) for factor in factors)
    )
    present = {
        factor: np.flatnonzero(count[0]).tolist()
        for factor, count in zip(factors, counts, strict=True)
    }
    require_arms(parents[0], present.get(parents[0]), ranges[parents[0]], rows)
    regressors = []
    for parent in parents:
        low, high, _, total = ranges[parent]
        if parent.levels:
            regressors += indicators(parent, present[parent][1:])
        elif not 1e-300 < high - low < math.inf:
            fault = (
                "is constant in the rows used"
                if high - low < 1.0
                else "has values too large to square"
            )
            raise FitError(f"The covariate {parent.name!r} {fault}. Remove it from `covariates`.")
        else:
            regressors.append(line(parent.name, parent, low, high))
            mean, center = total / rows.count, regressors[-1].center
            for end in (low, high):  # The wild value may be the one nearest zero.
                if abs(end - mean) < 0.01 * abs(center - mean):
                    regressors[-1] = replace(regressors[-1], center=end)
    return regressors


def require_arms(treatment: Column, present: Sequence[int] | None, own: Range, rows: Rows) -> None:
    """Refuse a treatment that is constant, or has a level that is not `present`."""
    name, used = treatment.name, f"the {rows.count:,} rows used"
    if empty := [
        label for level, label in enumerate(treatment.levels or ()) if level not in (present or ())
    ]:
        raise FitError(
            f"The treatment {name!r} has an empty arm in {used}: {listing(empty)}. "
            "List only the arms in use under `levels`, or check the missing values."
        )
    if own.low == own.high:
        raise FitError(
            f"The treatment {name!r} is constant in {used}, so there is no other arm or dose to "
            "compare with. Check the column, its scale and the missing values."
        )


def without_effects(design: Design, marginal: np.ndarray) -> Fitted:
    """Start from a family's marginal baseline and constant."""
    return Fitted(design, np.concatenate([marginal, np.zeros(len(design.regressors))]))


def fit_design(
    start: Fitted, rows: Rows, kinds: Sequence[int] = (), *, strict: bool = True
) -> Steps[Fit]:
    """Fit a design, and refuse it unless the treatment's effect is finite.

    If `strict`, a covariate that earlier ones determine is refused too.
    """
    design = start.design
    require_few_coefficients(Counter(regressor.parent for regressor in design.regressors))
    if rows.count <= sum(regressor.reported for regressor in design.regressors) + 1:
        raise FitError(
            f"{rows.count:,} rows are too few for {len(design.regressors):,} coefficients and an "
            "intercept. Use fewer covariates."
        )
    fit = yield from maximise(start, rows, [OBSERVED, *kinds])
    aliased = [design.regressors[place - 1] for place in fit.solver.aliased if place]
    if lost := [r.name for r in aliased if r.parent == design.treatment and r.role == "term"]:
        raise FitError(
            f"The treatment {listing(lost)} is collinear with the covariates, so its effect "
            "cannot be told from theirs. Remove the covariates that determine it."
        )
    unexplained = Counter(r.parent for r in aliased if r.level >= 0) - _levels_never_at_risk(fit)
    if strict and (
        lost := [
            r.name for r in aliased if r.role == "term" and (r.level < 0 or r.parent in unexplained)
        ]
    ):
        raise FitError(
            f"{listing(lost)}: collinear with the covariates listed earlier. "
            "Remove one of each collinear set from `covariates`."
        )
    if not fit.converged:
        raise FitError(
            f"The fit of {design.name!r} did not converge in {fit.iterations} iterations. "
            "Look for extreme values, for too few rows, and for a covariate that nearly "
            "determines the outcome."
        )
    _require_finite_effect(fit)
    return fit


def _levels_never_at_risk(fit: Fit) -> Counter[str]:
    """Count each factor's levels whose rows have no information, such as those that all leave
    before the first event. Each costs a coefficient, but that is no fault of the model."""
    regressors = fit.fitted.design.regressors
    levels = defaultdict(list)
    for r, share in zip(regressors, fit.shares()[1:].tolist(), strict=True):
        if r.level >= 0 and r.role == "term":
            levels[r.parent].append(share)
    return Counter(
        name
        for name, own in levels.items()
        for share in (*own, 1.0 - sum(own))
        if share <= NO_SHARE
    )


def _require_finite_effect(fit: Fit) -> None:
    design = fit.fitted.design
    infinite = [design.regressors[place - 1] for place in unbounded(fit)]
    if not any(regressor.parent == design.treatment for regressor in infinite):
        return
    information = fit.sums.observed * design.family.unit**2 / design.family.dispersion
    if information < 1e-3 and len(design.regressors) > 1:  # No row's outcome is in doubt.
        sizes = np.abs(fit.fitted.coefficients[1:])
        names = [
            design.regressors[place].name
            for place in np.argsort(-sizes)
            if sizes[place] > 0.2 * sizes.max()
        ]
        raise FitError(
            f"Separation: {design.name!r} is predicted perfectly by {listing(names, 5)}, so the "
            "fit does not converge to a finite effect. Remove such a covariate, or correct codes "
            "such as -9999 for missing."
        )
    raise FitError(
        f"Separation: an arm of {design.treatment!r} has no events of {design.name!r}, or only "
        "events, or its outcomes all lie beyond the other's, so "
        f"{listing(r.name for r in infinite)} has no finite estimate. Merge that arm with another "
        "or leave it out, or use a commoner outcome."
    )


def convergence_of(fit: Fit, rows_used: int, rows_read: int) -> Convergence:
    """Report how a fit ended."""
    family, sums = fit.fitted.design.family, fit.sums
    value = family.log_likelihood(float(sums.log_likelihood), rows_used)
    score = float(np.abs(sums.gradient[fit.solver.moving()]).max()) / rows_used
    return Convergence(
        fit.converged, fit.iterations, value, score, rows_used, rows_read - rows_used
    )

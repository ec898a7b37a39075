"""What the data add to the job's model for all candidates: splines, products and baselines."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tramscan.binning.candidates import Coded
from tramscan.design.design import Fitted, Sums
from tramscan.design.information import independent, solve
from tramscan.design.regressors import Regressor
from tramscan.design.splines import spline
from tramscan.errors import FitError
from tramscan.fit.newton import Fit, refit
from tramscan.kernels import readings as read
from tramscan.kernels.tables import WZ, WZZ, N, W
from tramscan.kernels.tails import log_chi_square_tail
from tramscan.kernels.tiles import OBSERVED
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps, together
from tramscan.scan.jumps import jumps
from tramscan.scan.null import NullModel, Scanned, extended, fit_null, with_baseline_by_arm
from tramscan.scan.products import among_covariates, called_for
from tramscan.scan.tables import Block, Read, read_block

# Generous, since a lacking baseline flags. A needless one costs a few points of power.
_LOG_SHAPES_DIFFER = math.log(0.1)
_CURVED_EVIDENCE, _CURVED_SHARE = 16.3, 1e-3  # A chi-square of p = 0.001, and a share of variance.


@dataclass(frozen=True)
class Null:
    """The null `model`, and how it differs from the job's.

    `misfits` has the log p-value of each covariate that got a spline. `slopes` are the coefficients
    with those splines and the family's exact likelihood, if either makes them differ.
    """

    model: NullModel
    misfits: dict[str, float]
    by_arm: bool
    slopes: dict[str, float]


def build_null(
    fit: Fit,
    scanned: Scanned,
    covariates: Sequence[Coded],
    rows: Rows,
    most_bins: int,
    *,
    slopes_wanted: bool = False,
) -> Steps[Null]:
    """Add a spline of a dose and of each covariate that misfits, and a baseline for each arm if
    their shapes may differ."""
    if family := (yield from fit.fitted.design.family.exact(rows)):
        design = replace(fit.fitted.design, family=family)
        exact = yield from refit(Fitted(design, fit.fitted.parameters), rows, earlier=fit.solver)
        fit = exact if exact.converged else fit
    model, treatment = NullModel(fit, scanned, rows.count), scanned.treatment
    yield from rows.hold(contrast.classes for contrast in scanned.contrasts)
    covariates = [coded for coded in covariates if not model.has_room_for(coded)]
    curves, (by_arm, products) = yield from together(
        _curves(model, covariates, most_bins), _score_tests(fit, model)
    )
    # A baseline for each arm and stratum would absorb all that the effect does between strata.
    lacks_arms, by_arm = by_arm and bool(scanned.strata), by_arm and not scanned.strata
    terms = [term for own, _ in curves.values() for term in own]
    if treatment.grid is not None and not model.has_room_for(treatment.grid):
        terms += spline(treatment.grid, model.information, "dose")[1:]
    fitted = extended(fit.fitted, terms)
    if curves and slopes_wanted and (by_arm or products):
        fitted = (yield from refit(fitted, rows)).fitted
    slopes = fitted.slopes()
    fitted = extended(fitted, products)
    if by_arm:
        try:
            start = yield from with_baseline_by_arm(fitted, treatment, rows)
            model = yield from fit_null(start, scanned, rows, plain=fit.fitted)
        except FitError:  # Too few events for so many baselines.
            by_arm = False
    if (terms or products) and not by_arm:
        model = yield from fit_null(fitted, scanned, rows, plain=fit.fitted)
        slopes = slopes if products else model.fitted.slopes()
    model.lacks_arms = lacks_arms
    misfits = {name: log_p for name, (_, log_p) in curves.items()}
    return Null(model, misfits, by_arm, slopes if (misfits or family) and not model.dose else {})


def _curves(
    model: NullModel, covariates: Sequence[Coded], most_bins: int
) -> Steps[dict[str, tuple[list[Regressor], float]]]:
    if not covariates:
        return {}
    reads, curves = (yield from read_block(model, Block(covariates), most_bins)), {}
    for place, coded in enumerate(covariates):
        curved = any(_bends_treatment(found, place, model.copies) for found in reads)
        if terms := model.lacking(reads[0], place, anyway=curved):
            terms += yield from jumps(model, reads, place, terms)
            curves[coded.candidate.name] = terms, float(reads[0].readings[place, read.LOG_MISFIT])
    return curves


def _bends_treatment(found: Read, place: int, copies: float) -> bool:
    """Say whether a cubic in a covariate's ranks predicts what its line leaves of the treatment."""
    own = found.sums[0, :, found.rows_of(place)].sum(axis=0)[:-1]
    if len(own := own[own[:, W] > 0.0]) < 3:
        return False
    ranks = (np.cumsum(own[:, N]) - own[:, N] / 2) / own[:, N].sum()
    basis = np.log(ranks / (1.0 - ranks))[:, None] ** np.arange(min(len(own), 4))
    totals = own[:, WZ] @ basis
    share = totals @ solve(basis.T * own[:, W] @ basis, totals) / own[:, WZZ].sum()
    return bool(share > max(_CURVED_EVIDENCE * copies / found.effective_rows(own), _CURVED_SHARE))


def _score_tests(fit: Fit, model: NullModel) -> Steps[tuple[bool, list[Regressor]]]:
    """Say from one pass if each arm needs its own baseline, and which products are called for."""
    design, treatment = fit.fitted.design, model.scanned.treatment
    family = design.family.by_stratum(treatment.arms, treatment.count)
    products = among_covariates(design, model.confounders)
    if not (family or products):
        return False, []
    wider = replace(
        design, family=family or design.family, regressors=(*design.regressors, *products)
    )
    baseline = np.tile(fit.fitted.baseline, treatment.count if family else 1)
    sums = yield from fit.fitted.recoded(wider, baseline).sums([OBSERVED])
    by_arm = family is not None and _shapes_differ(fit, sums, treatment.count)
    return by_arm, called_for(sums, products, model.copies)


def _shapes_differ(fit: Fit, sums: Sums, count: int) -> bool:
    """A score test of a cubic difference between the arms' baselines, beyond a shift."""
    design = fit.fitted.design
    size, knots = design.family.size, design.family.size * count
    along = design.family.positions()[:, None] ** np.arange(1, 4)
    directions = np.zeros((sums.gradient.size, 3 * (count - 1)))
    directions[:knots] = np.kron(np.eye(count)[:, 1:], along)
    changes = sums.matrices[OBSERVED].times(directions)
    shared = np.vstack([changes[:knots].reshape(count, size, -1).sum(axis=0), changes[knots:]])[
        : design.width
    ]
    whole = directions.T @ changes
    variance, scores = whole - shared.T @ fit.solver.solve(shared), sums.gradient @ directions
    if not (kept := independent(variance, range(len(variance)), 1e4 * np.diag(whole))):
        return False
    stat = float(scores[kept] @ solve(variance[np.ix_(kept, kept)], scores[kept]))
    if design.weight:  # Uneven weights make the scores vary more than the Hessian says.
        stat *= sums.observed / sums.squares
    return log_chi_square_tail(stat, len(kept)) < _LOG_SHAPES_DIFFER

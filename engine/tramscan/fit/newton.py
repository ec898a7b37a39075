"""Newton's method over chunks.

On a long table it starts from a sample's optimum, and for as long as the sample's Hessian steers
well, the passes over all rows sum only the gradient. A refit starts from a smaller model's optimum
instead. Where it stops then does not depend on the order of the rows, so it may stop earlier.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tramscan.design.design import Fitted, Sums
from tramscan.design.information import Solver
from tramscan.kernels.tiles import OBSERVED
from tramscan.passes.features import Floats
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps, locally

TOLERANCE, REFIT_TOLERANCE = 1e-9, 3e-4
_GUIDED_TOLERANCE = 1e-5  # A last pass with the exact Hessian squares that.
_ERRORS_LEFT = 0.25  # In standard errors of all parameters together; a test feels a part of it.
MOST_PASSES = 150
NO_SHARE = 1e-12  # Of the information, up to rounding.
_LARGEST_LEFT = 0.005
_LONGEST_STEP = 10.0
_LONGEST_GUIDED = 2.0  # In a baseline, of whose sparse parts a sample knows next to nothing.
_SPENT = 1e-10  # A gain in the log-likelihood that no estimate could notice.
_SAMPLED_FROM = 131_072
_SLOW_RATE = 0.3
_AT_REST = 1e-3  # Under separation, a coefficient moves by about one in each step.
_SHIFTS, _LARGEST = range(2)


@dataclass(frozen=True)
class Fit:
    """Where Newton's method ended. `sums` are from its last passes, a small step earlier.

    It has `stalled` if the likelihood stopped rising while some coefficient kept moving, as under
    separation.
    """

    fitted: Fitted
    solver: Solver
    sums: Sums
    converged: bool
    stalled: bool
    iterations: int

    def shares(self) -> Floats:
        """Give each coefficient's own information over the constant's."""
        own = np.diag(self.solver.information.gram)[-self.fitted.coefficients.size :]
        return own / max(own[0], 1e-300)


class _Guide(NamedTuple):
    parameters: Floats
    solver: Solver
    rate: float  # By which each step is expected to shrink.


def _evaluate(fitted: Fitted, kinds: Sequence[int]) -> Steps[Sums]:
    """Give the sums, with the ridge's part in the value and the gradient."""
    sums = yield from fitted.sums(kinds)
    shrinkage = fitted.design.ridge() * fitted.coefficients
    sums.gradient[-shrinkage.size :] -= shrinkage
    penalty = 0.5 * float(shrinkage @ fitted.coefficients)
    return sums._replace(log_likelihood=sums.log_likelihood - penalty)


def _solver(fitted: Fitted, sums: Sums, earlier: Solver | None, factor: float = 1.0) -> Solver:
    """What is collinear is settled once, before any row's information has faded."""
    design = fitted.design
    information = sums.matrices[OBSERVED].scaled(factor, design.ridge())
    return design.family.solver(information, design.order(), earlier.free if earlier else None)


def climb(
    start: Fitted,
    tolerance: float,
    guide: _Guide | None,
    most_passes: int,
    earlier: Solver | None = None,
) -> Steps[Fit]:
    """Climb until the error left in the shifts is below `tolerance`, in the family's units.

    A step has two `sizes`: that of the shifts, and that of the coefficient that moves most, since
    rare levels and outliers hardly move the mean shift. `rates` are the shares of them that the
    step will leave. An `earlier` fit of the same regressors says which are collinear.
    """
    design, family = start.design, start.design.family
    fitted = Fitted(design, guide.parameters) if guide else start
    sums = yield from _evaluate(fitted, [] if guide else [OBSERVED])
    if not math.isfinite(sums.log_likelihood) and guide:
        return (yield from climb(start, tolerance, None, most_passes))
    solver = guide.solver if guide else _solver(fitted, sums, earlier)
    passes, iterations, converged, stalled = 1, 0, False, False
    # The steps by an older Hessian that cost less than a new one.
    patience = 1 + min(len(design.regressors) // 100, 4)
    sizes, fresh = np.full(2, math.inf), not guide
    while math.isfinite(sums.log_likelihood):
        step, observed = solver.step(sums.gradient, fitted.parameters), max(sums.observed, 1e-300)
        gain, iterations, before = float(sums.gradient @ step), iterations + 1, sizes
        sizes = np.array([math.sqrt(abs(gain) / observed), np.abs(step[family.size :]).max()])
        sizes /= family.unit
        error = math.sqrt(sums.squares) / observed / family.unit
        allowed = np.array(
            [min(tolerance, _ERRORS_LEFT * error), min(100.0 * tolerance, _LARGEST_LEFT)]
        )
        if guide:
            rates = np.full(2, max(guide.rate, sizes[_SHIFTS] / before[_SHIFTS]))
        elif fresh:  # Newton's error is of the second order.
            rates = family.curvature * sizes
        else:  # An older Hessian errs twice as much as it did on average over the last step.
            rates = 2.0 * sizes / np.maximum(before, 1e-300)
        # A step that gains much of the log-likelihood also leaves the other sums far behind.
        rates = rates.clip(float(abs(gain) > 0.1 * abs(sums.log_likelihood)), 1.0)
        spent = abs(gain) < _SPENT * family.dispersion
        converged = bool((sizes * rates < allowed).all() or (spent and sizes[_LARGEST] < _AT_REST))
        stalled = spent and not converged
        if converged or stalled:
            fitted = Fitted(design, fitted.parameters + step * converged)
            break
        too_slow = sizes * rates ** (1 + patience) > 2.0 * allowed
        exact = too_slow[_SHIFTS] or (too_slow[_LARGEST] and not fresh)
        exact = rates[_SHIFTS] > _SLOW_RATE if guide else exact
        length, trial = min(1.0, _LONGEST_STEP / sizes[_SHIFTS]), None
        if guide and (baseline := np.abs(step[: family.size]).max(initial=0.0)) > _LONGEST_GUIDED:
            length, exact = min(length, _LONGEST_GUIDED / baseline), True
        while passes < most_passes and trial is None and length > 1e-12:
            moved, passes = Fitted(design, fitted.parameters + length * step), passes + 1
            trial = yield from _evaluate(moved, [OBSERVED] if exact else [])
            rise = trial.log_likelihood - sums.log_likelihood
            if not rise >= 1e-4 * length * gain - 1e-11 * abs(sums.log_likelihood):
                length, trial, exact = 0.3 * length, None, True
        if trial is None:
            break
        fitted, fresh = moved, exact
        sums = trial if exact else trial._replace(matrices=sums.matrices)
        if exact:
            solver, guide = _solver(fitted, sums, solver), None
    return Fit(fitted, solver, sums, converged or stalled, stalled, iterations)


def _guide(start: Fitted, rows: Rows) -> Steps[_Guide | None]:
    """Give a sample's optimum and its Hessian, if the sample says enough about every parameter."""
    design, size = start.design, min(max(rows.count // 32, 16_384), 262_144)
    size = min(size, rows.route.states // (16 * len(design.features) * rows.route.budget.threads))
    if rows.count < _SAMPLED_FROM or size < 50 * design.width or not design.family.curvature:
        return None
    chunk = yield from rows.sample(design.features, size)
    fit = locally(climb(start, 1e-2, None, 12), chunk)
    information = fit.sums.observed * design.family.unit**2 / design.family.dispersion
    if not fit.converged or fit.stalled or fit.solver.aliased or information < 20 * design.width:
        return None
    solver = _solver(fit.fitted, fit.sums, fit.solver, rows.count / chunk.rows)
    return _Guide(
        fit.fitted.parameters, solver, min(0.5 * math.sqrt(design.width / information), 0.1)
    )


def _refined(fit: Fit, rows: Rows, tolerance: float) -> Steps[Fit]:
    """Climb again if the family's likelihood depends on a first fit."""
    design = fit.fitted.design
    if not (
        fit.converged and (family := (yield from design.family.refined(fit.fitted.hessian_under)))
    ):
        return fit
    yield from rows.hold(family.inputs)
    start = Fitted(replace(design, family=family), fit.fitted.parameters)
    return (yield from climb(start, tolerance, None, MOST_PASSES, fit.solver))


def refit(
    start: Fitted, rows: Rows, *, far: bool = False, earlier: Solver | None = None
) -> Steps[Fit]:
    """Climb until no test could tell the rest; from a sample's optimum, if the start is `far`."""
    yield from rows.hold(start.design.features)
    if far and (guide := (yield from _guide(start, rows))):
        start = Fitted(start.design, guide.parameters)
    fit = yield from climb(start, REFIT_TOLERANCE, None, MOST_PASSES, earlier)
    return (yield from _refined(fit, rows, REFIT_TOLERANCE))


def maximise(
    start: Fitted, rows: Rows, kinds: Sequence[int], tolerance: float = TOLERANCE
) -> Steps[Fit]:
    """Find the optimum. One more pass there sums these `kinds` of matrix, and gives a last step."""
    yield from rows.hold(start.design.features)
    if guide := (yield from _guide(start, rows)):
        # A sandwich feels what a guided climb leaves for the last step.
        tolerance = max(
            tolerance, _GUIDED_TOLERANCE / (30.0 if start.design.family.robust else 1.0)
        )
    fit = yield from climb(start, tolerance, guide, MOST_PASSES)
    fit = yield from _refined(fit, rows, tolerance)
    if not (fit.converged and kinds):
        return fit
    sums = yield from _evaluate(fit.fitted, kinds)
    solver = _solver(fit.fitted, sums, fit.solver)
    step = solver.step(sums.gradient, fit.fitted.parameters)
    fitted = fit.fitted if fit.stalled else Fitted(fit.fitted.design, fit.fitted.parameters + step)
    return replace(fit, fitted=fitted, solver=solver, sums=sums)

"""Newton's method over chunks.

On a long table it starts from a sample's optimum, and for as long as the sample's Hessian steers
well, the passes over all rows sum only the gradient. A refit starts from a smaller model's optimum
instead. Without a sample, the rows' order has no say in where it stops, so it may stop earlier.
"""

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tramscan.design.design import Design, Fitted, Sums
from tramscan.design.information import Solver
from tramscan.kernels.tiles import OBSERVED
from tramscan.passes.features import Floats
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps, locally
from tramscan.storage.chunks import Chunk

TOLERANCE, REFIT_TOLERANCE = 1e-9, 3e-4
_LEFT_FOR_LAST, _LEFT_BY_SAMPLE = 1e-5, 1e-6  # A last pass with the exact Hessian squares these.
_ERRORS_LEFT = 0.25  # In standard errors of all parameters together; a test feels a part of it.
MOST_PASSES = 150
NO_SHARE = 1e-12  # Of the information, up to rounding.
_LARGEST_LEFT = 0.005
_LONGEST_STEP, _LONGEST_LEVEL = 10.0, 3.0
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
    sample: Chunk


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


class _Course:
    """Gives steps by a Hessian that may be `guessed` or old, and judges how far they leave to go.

    A step has two `sizes`: that of the shifts, and that of the coefficient that moves most, since
    rare levels and outliers hardly move the mean shift. `rates` are the shares of them that the
    step will leave. A `guessed` Hessian is expected to leave that share.
    """

    def __init__(self, design: Design, tolerance: float, solver: Solver, guessed: float) -> None:
        self.design, self.family, self.tolerance = design, design.family, tolerance
        self.solver, self.guessed, self.fresh = solver, guessed, not guessed
        self.sizes = self.rates = self.allowed = np.full(2, math.inf)
        self.secants: list[tuple[Floats, Floats, float]] = []

    def renew(self, solver: Solver) -> None:
        """Go on by the exact Hessian."""
        self.solver, self.guessed, self.fresh, self.secants = solver, 0.0, True, []

    def learn(self, move: Floats, fall: Floats) -> None:
        """Correct the Hessian by the gradient's `fall` along a move, as BFGS does."""
        self.fresh, bend = False, float(move @ fall)
        if self.family.banded and bend > 0.0:  # Any other baseline has bounds.
            self.secants.append((move, fall, bend))

    def step(self, sums: Sums, parameters: Floats) -> Floats:
        """Give the next step, and measure it."""
        gradient, family, weights = sums.gradient.copy(), self.family, []
        for move, fall, bend in reversed(self.secants):
            weights.append(move @ gradient / bend)
            gradient -= weights[-1] * fall
        step = self.solver.step(gradient, parameters)
        for move, fall, bend in self.secants:
            step += (weights.pop() - fall @ step / bend) * move
        gain, observed, before = abs(sums.gradient @ step), max(sums.observed, 1e-300), self.sizes
        sizes = np.array([math.sqrt(gain / observed), np.abs(step[family.size :]).max()])
        sizes = self.sizes = sizes / family.unit
        if self.guessed:
            rates = np.full(2, max(self.guessed, sizes[_SHIFTS] / before[_SHIFTS]))
        elif self.fresh:  # Newton's error is of the second order.
            rates = family.curvature * sizes
        else:  # An older Hessian errs twice as much as it did on average over the last step.
            rates = 2.0 * sizes / np.maximum(before, 1e-300)
        # A step that gains much of the log-likelihood also leaves the other sums far behind.
        self.rates = rates.clip(float(gain > 0.1 * abs(sums.log_likelihood)), 1.0)
        errors = _ERRORS_LEFT * math.sqrt(sums.squares) / observed / family.unit
        self.allowed = np.minimum([self.tolerance, 100.0 * self.tolerance], [errors, _LARGEST_LEFT])
        return step

    def arrives(self) -> bool:
        """Say whether the last step leaves less than is allowed."""
        return bool((self.sizes * self.rates < self.allowed).all())

    def longest(self, step: Floats) -> float:
        """Give the share of a step that may be tried. A small level that overshoots hardly lowers
        the likelihood, but would land where it is too flat to show the way back."""
        levels = step[self.family.size + 1 :][[r.level >= 0 for r in self.design.regressors]]
        farthest = np.abs(levels).max(initial=0.0) * bool(self.family.curvature)
        return 1.0 / max(1.0, self.sizes[_SHIFTS] / _LONGEST_STEP, farthest / _LONGEST_LEVEL)

    def needs_hessian(self) -> bool:
        """Say whether a new Hessian would cost less than the steps that it saves."""
        patience = 1 + min(len(self.design.regressors) // 100, 4)
        too_slow = self.sizes * self.rates ** (1 + patience) > 2.0 * self.allowed
        if self.guessed:
            return bool(self.rates[_SHIFTS] > _SLOW_RATE)
        return bool(too_slow[_SHIFTS] or (too_slow[_LARGEST] and not self.fresh))


def climb(
    start: Fitted,
    tolerance: float,
    guide: _Guide | None,
    most_passes: int,
    earlier: Solver | None = None,
) -> Steps[Fit]:
    """Climb until the error left in the shifts is below `tolerance`, in the family's units.

    An `earlier` fit of the same regressors says which are collinear.
    """
    design, family = start.design, start.design.family
    fitted = Fitted(design, guide.parameters) if guide else start
    sums = yield from _evaluate(fitted, [] if guide else [OBSERVED])
    if not math.isfinite(sums.log_likelihood) and guide:
        return (yield from climb(start, tolerance, None, most_passes))
    solver = guide.solver if guide else _solver(fitted, sums, earlier)
    course = _Course(design, tolerance, solver, guide.rate if guide else 0.0)
    passes, iterations, converged, spent = 1, 0, False, False
    while math.isfinite(sums.log_likelihood):
        step, iterations = course.step(sums, fitted.parameters), iterations + 1
        gain = float(sums.gradient @ step)
        spent = abs(gain) < _SPENT * family.dispersion
        converged = course.arrives() or bool(spent and course.sizes[_LARGEST] < _AT_REST)
        if converged or spent:
            fitted = Fitted(design, fitted.parameters + step * converged)
            break
        exact, trial = course.needs_hessian(), None
        length = course.longest(step)
        baseline = np.abs(step[: family.size]).max(initial=0.0)
        if course.guessed and baseline > _LONGEST_GUIDED:
            length, exact = min(length, _LONGEST_GUIDED / baseline), True
        while passes < most_passes and trial is None and length > 1e-12:
            moved, passes = Fitted(design, fitted.parameters + length * step), passes + 1
            trial = yield from _evaluate(moved, [OBSERVED] if exact else [])
            rise = trial.log_likelihood - sums.log_likelihood
            if not rise >= 1e-4 * length * gain - 1e-11 * abs(sums.log_likelihood):
                length, trial, exact = 0.3 * length, None, True
        if trial is None:
            break
        if exact:
            course.renew(_solver(moved, trial, course.solver))
        else:
            course.learn(length * step, sums.gradient - trial.gradient)
        fitted, sums = moved, trial if exact else trial._replace(matrices=sums.matrices)
    stalled = spent and not converged
    return Fit(fitted, course.solver, sums, converged or stalled, stalled, iterations)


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
        fit.fitted.parameters, solver, min(0.5 * math.sqrt(design.width / information), 0.1), chunk
    )


def _optimum(
    start: Fitted, rows: Rows, tolerance: float, guide: _Guide | None, earlier: Solver | None = None
) -> Steps[Fit]:
    """Climb, and climb again if the family's likelihood depends on a first fit."""
    fit = yield from climb(start, tolerance, guide, MOST_PASSES, earlier)
    design = fit.fitted.design
    if fit.converged and (family := (yield from design.family.refined(fit.fitted.hessian_under))):
        yield from rows.hold(family.inputs)
        start = Fitted(replace(design, family=family), fit.fitted.parameters)
        return (yield from climb(start, tolerance, None, MOST_PASSES, fit.solver))
    return fit


def _care(start: Fitted) -> float:
    """A sandwich rests on a few large rows, which feel an error in the shifts far more."""
    return 30.0 if start.design.family.robust else 1.0


def _ahead(start: Fitted, added: Set[str], rows: Rows) -> Steps[Fitted | None]:
    """Go the way that a sample goes as it takes the regressors `added` in.

    It errs alike with and without them, above all in its baseline.
    """
    if not (guide := (yield from _guide(start, rows))):
        return None
    smaller = Fitted(replace(start.design, fixed=start.design.fixed | added), start.parameters)
    without = locally(climb(smaller, 1e-2, None, 12), guide.sample)
    way = guide.parameters - without.fitted.parameters
    return Fitted(start.design, start.parameters + way) if without.converged else None


def refit(
    start: Fitted, rows: Rows, *, far: Set[str] = frozenset(), earlier: Solver | None = None
) -> Steps[Fit]:
    """Climb from a smaller model's optimum until no test could tell the rest.

    If it lacks regressors that take the optimum `far`, a sample goes ahead.
    """
    yield from rows.hold(start.design.features)
    tolerance = REFIT_TOLERANCE / _care(start)
    if far and (nearer := (yield from _ahead(start, far, rows))):
        fit = yield from _optimum(nearer, rows, tolerance, None)
        if fit.converged:
            return fit
    return (yield from _optimum(start, rows, tolerance, None, earlier))


def maximise(start: Fitted, rows: Rows, kinds: Sequence[int], *, far: bool = True) -> Steps[Fit]:
    """Find the optimum. One more pass there sums these `kinds` of matrix, and gives a last step."""
    yield from rows.hold(start.design.features)
    guide = (yield from _guide(start, rows)) if far else None
    # The errors feel what is left for the last step. They must not show which rows a sample had,
    # and the ends of a group's interval, which narrows with its rows, stay right to five digits.
    left = _LEFT_FOR_LAST / _care(start)
    left = 0.1 * math.sqrt(rows.count) * left if not far else min(left, _LEFT_BY_SAMPLE)
    fit = yield from _optimum(start, rows, left if guide or not far else TOLERANCE, guide)
    if not fit.converged:
        return fit
    sums = yield from _evaluate(fit.fitted, kinds)
    solver = _solver(fit.fitted, sums, fit.solver)
    step = solver.step(sums.gradient, fit.fitted.parameters)
    fitted = fit.fitted if fit.stalled else Fitted(fit.fitted.design, fit.fitted.parameters + step)
    return replace(fit, fitted=fitted, solver=solver, sums=sums)

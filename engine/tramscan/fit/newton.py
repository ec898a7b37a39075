"""Newton's method over chunks, with the Bernstein increments bounded below by zero."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tramscan.kernels.likelihood import continuous_likelihood, ordinal_likelihood
from tramscan.passes.steps import State, Steps, Summing, over_rows
from tramscan.scan.inputs import Floats
from tramscan.scores.contrasts import independent, symmetric
from tramscan.scores.design import NOTHING, Design, Fitted
from tramscan.storage.chunks import Chunk

MOST_PASSES = 150
_LONGEST_STEP = 30.0
_DAMPING = 1e-13


def likelihood_kernel(design: Design) -> Callable[..., float]:
    """Give the kernel of `tramscan.kernels.likelihood` for this design."""
    return ordinal_likelihood if design.ordinal else continuous_likelihood


class _Likelihood(Summing):
    def __init__(self, fitted: Fitted) -> None:
        self.fitted, self.columns = fitted, fitted.design.columns

    def create(self) -> State:
        width = self.fitted.design.width
        return [np.zeros(width), np.zeros((width, width)), np.zeros(1)]

    def append(self, state: State, chunk: Chunk) -> None:
        design, parameters = self.fitted.design, self.fitted.parameters
        sums = state[0], state[1], NOTHING, NOTHING
        state[2] += design.call(likelihood_kernel(design), chunk, parameters, design.size, *sums)


@dataclass(frozen=True)
class Optimum:
    """Where Newton's method ended.

    `diverging` lists the regressors that run off to infinity, and `aliased` those that earlier
    ones determine, which keep their starting values. `covariance` inverts the information.
    """

    fitted: Fitted
    converged: bool
    iterations: int
    log_likelihood: float
    max_abs_score: float
    covariance: Floats
    aliased: list[int]
    diverging: list[int]
    distance: float  # From the start to the optimum in standard errors, by the first step.


def maximise(
    start: Fitted,
    rows: int,
    *,
    tolerance: float,
    last: tuple[str, ...] = (),
    ridge: Floats | None = None,
    most_passes: int = MOST_PASSES,
    furthest: float = math.inf,
) -> Steps[Optimum]:
    """Climb until a step moves the latent by less than `tolerance`, and take that step too.

    The error that remains is about its square. The terms `last` are the last to be kept among
    aliased ones. `ridge` pulls each regressor's coefficient towards its start. It gives up at once
    if the start is more than `furthest` standard errors away.
    """
    design = start.design
    penalty = np.concatenate([np.zeros(design.size), np.zeros(0) if ridge is None else ridge])
    penalty = np.pad(penalty, (0, design.width - penalty.size))

    def evaluate(parameters: Floats) -> Steps[tuple[float, Floats, Floats]]:
        gradient, lower, total = yield from over_rows(_Likelihood(Fitted(design, parameters)))
        moved = parameters - start.parameters
        information = symmetric(lower) + np.diag(penalty)
        return total[0] - 0.5 * penalty @ moved**2, gradient - penalty * moved, information

    parameters = start.parameters
    value, gradient, information = yield from evaluate(parameters)
    if not (math.isfinite(value) and np.isfinite(information).all()):
        return Optimum(start, False, 0, math.nan, math.nan, information, [], [], math.inf)
    aliased, metric = _aliased(design, information, last)
    basis, bounded = _free_basis(design, aliased)
    firsts = basis.argmax(axis=0)
    jumps = np.array([r.scale * (r.level >= 0) for r in design.regressors])
    # An end slope of `h` that touched zero would take a pass for each doubling to come back.
    reach = np.where((firsts == 1) | (firsts >= design.size - 2), 0.99, 1.0)
    passes, iterations, stalls, size, distance = 1, 0, 0, math.inf, math.nan
    while True:
        slope, curve = basis.T @ gradient, basis.T @ information @ basis
        floor = np.where(bounded, -reach * parameters[firsts], -np.inf)
        move, free = _bounded_step(curve, slope, floor)
        step, gain = basis @ move, float(slope @ move)
        distance = math.sqrt(abs(gain)) if iterations == 0 else distance
        before, size = size, math.sqrt(abs(step @ metric @ step))
        iterations += 1
        # Rare levels and outliers hardly move the mean latent, so look at them apart.
        own = np.abs(step[design.size :] * jumps).max(initial=0.0)
        converged = size < tolerance and own < 10.0 * tolerance + 1e-4 and gain < 1e8 * tolerance**2
        # Under separation the likelihood stops rising while the steps stay as long.
        stalls = stalls + 1 if gain < 1e-7 and size > max(0.3 * before, 1e-5) else 0
        converged |= gain < 1e-16 * rows and 0.3 * before < size < 1e-5  # Only rounding is left.
        if converged:
            parameters, value = parameters + step, value + 0.5 * gain
        latent = math.sqrt(abs(parameters @ metric @ parameters))
        unbounded = stalls == 3 or latent > 1e6
        if converged or unbounded or distance > furthest:
            break
        length, trial = min(1.0, max(_LONGEST_STEP, latent) / size), None
        while passes < most_passes and trial is None:
            trial = yield from evaluate(parameters + length * step)
            passes += 1
            risen = trial[0] >= value + 1e-4 * length * gain - 1e-11 * abs(value)
            if not (risen and np.isfinite(trial[2]).all()):
                length, trial = 0.3 * length, None
        if trial is None:
            break
        parameters, (value, gradient, information) = parameters + length * step, trial

    runaway = np.abs(step[design.size :]) * (unbounded and not converged)
    leading = np.argsort(-runaway, kind="stable")
    if not design.ordinal:
        parameters[1 : design.size].clip(0.0, out=parameters[1 : design.size])
    return Optimum(
        fitted=Fitted(design, parameters),
        converged=bool(converged),
        iterations=iterations,
        log_likelihood=value,
        max_abs_score=float(np.abs(slope[free]).max()) / rows,
        covariance=basis[:, free] @ _solve(curve[np.ix_(free, free)], basis[:, free].T),
        aliased=aliased,
        diverging=leading[runaway[leading] > 0.05 * runaway.max()].tolist(),
        distance=distance,
    )


def _aliased(
    design: Design, information: Floats, last: tuple[str, ...]
) -> tuple[list[int], Floats]:
    """Find the aliased regressors. Also give the metric of a step's mean effect on the latent."""
    count = len(design.regressors)
    reduce = np.zeros((design.width, 1 + count))
    reduce[: design.size if design.ordinal else 1, 0] = 1.0
    reduce[design.size :, 1:] = np.eye(count)
    gram = reduce.T @ information @ reduce
    ranks = [(r.role in ("modifier", "stretch"), r.name in last) for r in design.regressors]
    order = sorted(range(count), key=ranks.__getitem__)
    kept = independent(gram, [0, *(1 + place for place in order)])
    return sorted({*range(count)} - {place - 1 for place in kept}), information / gram[0, 0]


def _free_basis(design: Design, aliased: list[int]) -> tuple[Floats, NDArray[np.bool_]]:
    """Give the directions in which the parameters may move, and which of them are bounded."""
    basis, bounded = np.eye(design.width), np.zeros(design.width, bool)
    dropped = [design.size + place for place in aliased]
    if not design.ordinal:
        bounded[1 : design.size] = True
        if design.size > 4:  # The first two increments are equal, and so are the last two.
            basis[2, 1] = basis[design.size - 1, design.size - 2] = 1.0
            dropped += [2, design.size - 1]
    return np.delete(basis, dropped, axis=1), np.delete(bounded, dropped)


def _solve(matrix: Floats, right: Floats) -> Floats:
    damped = matrix.copy()
    damped.flat[:: len(matrix) + 1] = np.diag(matrix) * (1.0 + _DAMPING) + 1e-200
    try:
        return np.asarray(np.linalg.solve(damped, right), np.float64)
    except np.linalg.LinAlgError:  # Exactly singular: move only where the likelihood bends.
        return np.asarray(np.linalg.lstsq(damped, right)[0], np.float64)


def _bounded_step(curve: Floats, slope: Floats, floor: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Maximise `slope'd - d'curve d / 2` over `d >= floor` by an active set; also give the free."""
    step, free = np.zeros(slope.size), floor < 0.0
    lengths = np.sqrt(np.maximum(np.diag(curve), 1e-200))
    released = -1
    for _ in range(10 * np.isfinite(floor).sum() + 1):
        move = np.zeros(slope.size)
        move[free] = _solve(curve[free][:, free], (slope - curve @ step)[free])
        crossing = np.flatnonzero(free & (step + move < floor))
        if crossing.size:
            shares = (floor - step)[crossing] / move[crossing]
            blocked = crossing[shares.argmin()]
            step += shares.min() * move
            step[blocked], free[blocked] = floor[blocked], False
            if blocked != released or shares.min() > 0.0:
                continue
            break  # Rounding released a bound that holds.
        step += move
        pull = np.where(free, 0.0, (slope - curve @ step) / lengths)
        if pull.max() <= 1e-12:
            break
        released = int(pull.argmax())
        free[released] = True
    return np.maximum(step, floor), free

"""Bring a design to its optimum on the rows at hand, from parameters that are near it."""

from dataclasses import replace

import numpy as np

from tramscan.fit import starts
from tramscan.fit.classical import Fit, require_convergence
from tramscan.fit.description import Description, describe
from tramscan.fit.newton import Optimum, maximise
from tramscan.passes.steps import Steps
from tramscan.scores.design import Fitted

_RIDGE = 1.0  # On standardised added regressors: as much as a few rows, enough against separation.


def refit(
    start: Fitted,
    description: Description | None = None,
    *,
    essential: tuple[str, ...] = (),
    tolerance: float | None = None,
) -> Steps[Fit]:
    """Climb from `start` on the rows at hand, which `description` describes if it is known.

    Other terms may turn out aliased or separated there, which leaves the fit of the `essential`
    ones sound.
    """
    if description is None:
        description = yield from describe(start.design)
    start = start.recoded(description.standardised(start.design))
    start = _with_open_intervals(starts.without_empty_levels(start, description))
    design = start.design
    optimum = yield from maximise(
        start,
        description.rows,
        tolerance=tolerance or starts.tolerance_for(description.rows),
        last=essential,
        ridge=np.array([_RIDGE * (r.role != "term") for r in design.regressors]),
    )
    lost = [place for place in optimum.diverging if design.regressors[place].name in essential]
    if lost or not (optimum.converged or _is_limit(optimum)):
        require_convergence(replace(optimum, diverging=lost or optimum.diverging))
    return Fit(optimum, description)


def _is_limit(optimum: Optimum) -> bool:
    """Say whether the fitted probabilities settled, though some coefficient did not."""
    return bool(optimum.diverging) and optimum.fitted.design.ordinal


def _with_open_intervals(start: Fitted) -> Fitted:
    """Reopen the intervals of levels that had no rows when the model was fitted."""
    design = start.design
    cutpoints = start.parameters[: design.size]
    if not design.ordinal:
        return start
    gaps = np.diff(cutpoints)
    if not ((gaps < 1e-8) | (gaps > 25.0)).any():
        return start
    nearest = np.abs(cutpoints).argmin()
    opened = np.cumsum(np.concatenate([[0.0], gaps.clip(1e-2, 5.0)]))
    opened += cutpoints[nearest] - opened[nearest]
    return Fitted(design, np.concatenate([opened, start.parameters[design.size :]]))

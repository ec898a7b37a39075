"""The treatment's effect in some rows, for a subgroup and a tree's node alike."""

import math
from dataclasses import replace
from typing import NamedTuple

from tramscan.design.design import Fitted
from tramscan.findings.analysis import Analysis
from tramscan.findings.arms import FEW_AMOUNTS, SHOWN, compared_rows, describe_arms, has_few_amounts
from tramscan.findings.ranking import Row
from tramscan.fit.newton import Fit, maximise
from tramscan.fit.uncertainty import estimate, is_trusted, matrices_for, unbounded
from tramscan.kernels.tiles import OBSERVED
from tramscan.limits import FEWEST_ROWS
from tramscan.passes.features import Feature
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps

_ROWS_PER_SLOPE = 5  # Or events, where they are fewer.
_SANDWICH_ROWS = 5  # In each arm, whose own residuals are all that tells its variance.
FEW_CLUSTERS = "too few clusters"
_NO_EVENTS = "no events, or only events, in an arm"
_VAGUE_ERROR = 1.0  # For two equal arms, an interval from 1/50 to 50 times the odds ratio.


class Effects(NamedTuple):
    """For each contrast a row of results, and its shift with the error of its interval."""

    rows: list[Row]
    shifts: list[tuple[float, float]]
    fit: Fit | None = None


def with_constant_effect(analysis: Analysis) -> Fitted:
    """Take out what lets a VC term's effect vary, so that a coefficient is the whole effect."""
    assert analysis.working is not None
    fitted = analysis.working.fitted
    return fitted.recoded(
        fitted.design.with_regressors(r for r in fitted.design.regressors if r.role != "modifier")
    )


def carried(analysis: Analysis, start: Fitted) -> list[Feature]:
    """Give the features that estimating a group uses."""
    return [
        *start.design.features,
        *analysis.outcome.columns,
        *filter(None, [analysis.setting.clusters]),
    ]


def estimate_group(analysis: Analysis, start: Fitted, rows: Rows) -> Steps[Effects]:
    """Refit on these rows: with their own slopes if they allow it, else with those of `start`."""
    assert analysis.null is not None
    design, scanned = start.design, analysis.null.model.scanned
    treatment, contrasts, family = scanned.treatment, scanned.contrasts, start.design.family

    def failed(status: str) -> Effects:
        return Effects(
            [{**row, "status": status} for row in found], [(math.nan, math.nan)] * len(found)
        )

    found: list[Row] = [{"n": rows.count} for _ in contrasts]
    if rows.count < FEWEST_ROWS:
        return failed("too few rows")
    arms = yield from describe_arms(analysis.outcome, treatment, design.weight)
    for row, contrast in zip(found, contrasts if treatment.labels else (), strict=False):
        for side, arm in (("reference", arms[0]), ("treated", arms[contrast.level])):
            row |= {f"{key}_{side}": arm[key] for key in SHOWN}
    if treatment.labels and (not arms[0]["n"] or arms[0]["n"] == rows.count):
        return failed("one arm" if treatment.count == 2 else "an arm is empty")
    cases = sum(arm["cases"] for arm in arms)
    support = min(cases, rows.count - cases) if analysis.outcome.binary else cases
    if not support:
        return failed(_NO_EVENTS)
    shared = {r.name for r in design.regressors if r.parent != treatment.column.name}
    fixed = frozenset(shared if support < _ROWS_PER_SLOPE * (len(design.regressors) + 1) else ())
    own, origins = yield from family.on_rows(rows)
    start = start.recoded(
        replace(design, family=own, fixed=fixed, treatment=treatment.column.name),
        start.baseline[origins],
    )
    kinds = [OBSERVED, *matrices_for(scanned.clusters, wanted=not is_trusted(design))]
    fit = yield from maximise(start, rows, kinds, far=False)
    if not fit.converged:
        return failed("the refit did not converge")
    places, infinite = (
        [start.design.places[contrast.name] for contrast in contrasts],
        unbounded(fit),
    )
    sandwich = bool(scanned.clusters) or not is_trusted(design)
    compared = (yield from compared_rows(start.design, scanned)) if sandwich else {}
    estimates, shifts = (yield from estimate(fit, places, scanned.clusters, rows, compared)), []
    few = (
        (yield from has_few_amounts(analysis.outcome, treatment))
        if family.robust
        else [False] * treatment.count
    )
    for at, (row, contrast) in enumerate(zip(found, contrasts, strict=True)):
        shift, half_width = (
            family.sign * float(estimates.values[at]),
            float(estimates.half_widths[at]),
        )
        spread = math.sqrt(analysis.null.model.spreads[at] * family.dispersion)
        vague = estimates.errors[at] * spread > _VAGUE_ERROR * family.unit**2
        unsteady = min(compared.get(places[at], [math.inf])) < _SANDWICH_ROWS
        if places[at] in fit.solver.aliased:
            row["status"] = (
                "an arm is empty"
                if treatment.labels and not arms[contrast.level]["n"]
                else "too few rows"
            )
        elif places[at] in infinite:
            row["status"] = _NO_EVENTS
        elif vague or unsteady:
            row["status"] = "too few rows"
        else:
            status = FEW_AMOUNTS if few[0] or few[contrast.level] else "ok"
            row |= family.measure.with_interval(shift, half_width) | {
                "status": status if half_width >= 0.0 else FEW_CLUSTERS
            }
        shifts.append(
            (shift, half_width / 1.959963984540054 if family.measure.name in row else math.nan)
        )
    return Effects(found, shifts, fit)

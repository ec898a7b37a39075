"""The table of coefficients, with errors where they are defined."""

from dataclasses import dataclass, field

import numpy as np

from tramscan.findings.analysis import Analysis
from tramscan.findings.arms import FEW_AMOUNTS, compared_rows, has_few_amounts
from tramscan.findings.ranking import Row
from tramscan.fit.newton import NO_SHARE, Fit
from tramscan.fit.uncertainty import Influence, estimate, is_trusted, unbounded
from tramscan.kernels.tiles import OBSERVED
from tramscan.model.structure import is_plain
from tramscan.passes.features import Column
from tramscan.passes.steps import Steps

_AT_OPTIMUM = 0.1  # Standard errors.


@dataclass(frozen=True)
class Coefficients:
    """The table's rows by term, and what gives each row's influence on the coefficients `terms`.

    `uninformative` names the levels, or other terms, whose rows the fit predicts perfectly.
    """

    rows: dict[str, Row]
    terms: list[str] = field(default_factory=list)
    influence: Influence | None = None
    uninformative: list[str] = field(default_factory=list)


def estimate_coefficients(analysis: Analysis) -> Steps[Coefficients]:
    """Give the estimates that the scan used; for a flexible model, the exported ones."""
    fit, setting, given = analysis.fit, analysis.setting, analysis.given.fitted
    family, stored = given.design.family, given.slopes()

    def as_stored(status: str) -> dict[str, Row]:
        return {
            name: {
                "estimate": value,
                family.measure.name: family.measure.of(family.sign * value),
                "status": status,
            }
            for name, value in stored.items()
        }

    if fit is None:
        return Coefficients(
            as_stored(
                "no errors: the model is not at its optimum on these rows"
                if is_plain(analysis.node)
                else _FLEXIBLE
            )
        )
    design = fit.fitted.design
    places = [
        place
        for place, r in enumerate(design.regressors, 1)
        if r.reported and place in set(fit.solver.free)
    ]
    terms = [design.regressors[place - 1].name for place in places]
    compared = {}
    if analysis.null is not None and not is_trusted(design):
        compared = yield from compared_rows(design, analysis.null.model.scanned)
    found = yield from estimate(fit, places, setting.clusters, setting.cohort.rows, compared)
    infinite = unbounded(fit)
    if not is_plain(analysis.node):
        return Coefficients(as_stored(_FLEXIBLE), terms, found.influence)
    if (
        analysis.question.classic
        and (
            np.abs(found.values - [stored[term] for term in terms]) > _AT_OPTIMUM * found.errors
        ).any()
    ):
        return Coefficients(
            as_stored("no errors: the model is not at its optimum on these rows"),
            terms,
            found.influence,
        )
    # If a level with information has no coefficient, it stands in for a reference that has none.
    shares = fit.shares()
    aliased = (design.regressors[at - 1] for at in fit.solver.aliased if shares[at] > NO_SHARE)
    adrift = {
        r.parent for r in aliased if r.level >= 0 and analysis.fitted_here and r.role == "term"
    }
    rows: dict[str, Row] = {name: {"status": "no contrast: a level has no rows"} for name in stored}
    for place, term, value, error, robust, half_width in zip(
        places, terms, *(one.tolist() for one in found[:4]), strict=True
    ):
        rows[term] = {
            "estimate": value,
            "se": error,
            "se_robust": robust,
            "status": "ok" if robust >= 0.0 else "too few clusters",
        }
        rows[term] |= family.measure.with_interval(family.sign * value, half_width)
        if place in infinite or design.regressors[place - 1].parent in adrift:
            rows[term] = {"status": "no finite estimate: separation"}
    if (
        family.robust
        and analysis.null is not None
        and (scanned := analysis.null.model.scanned).treatment.labels
    ):
        few = yield from has_few_amounts(analysis.outcome, scanned.treatment)
        for contrast in scanned.contrasts:
            if (few[0] or few[contrast.level]) and rows[contrast.name]["status"] == "ok":
                rows[contrast.name]["status"] = FEW_AMOUNTS
    return Coefficients(rows, terms, found.influence, _uninformative(fit, infinite))


_FLEXIBLE = "no errors: the model's flexible parts are held fixed"


def _uninformative(fit: Fit, infinite: list[int]) -> list[str]:
    """A reference level without events makes every contrast infinite, yet it alone is at fault."""
    design = fit.fitted.design
    information = np.diag(fit.sums.matrices[OBSERVED].gram)[-len(design.regressors) - 1 :]
    least, names = 1e-6 * design.family.dispersion, []
    for place in infinite:
        regressor = design.regressors[place - 1]
        column = regressor.feature
        if regressor.level >= 0 and information[place] > least and isinstance(column, Column):
            contrasted = {r.level for r in design.regressors if r.feature == column}
            first = next(
                label for level, label in enumerate(column.levels or ()) if level not in contrasted
            )
            names.append(f"{column.name}[{first}]")
        else:
            names.append(regressor.name)
    return list(dict.fromkeys(names))

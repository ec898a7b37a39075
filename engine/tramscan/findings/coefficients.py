"""The table of coefficients, with errors where they are defined."""

from dataclasses import dataclass

import numpy as np

from tramscan.findings.analysis import Analysis, coefficients_of
from tramscan.findings.tables import Row
from tramscan.fit.uncertainty import Contrasts, contrasts_of, odds_ratios, sandwich
from tramscan.model.structure import is_plain
from tramscan.passes.steps import Steps

_AT_OPTIMUM = 0.1  # Standard errors.
_UNBOUNDED_ERROR = 5.0  # For a standardised regressor; one without a finite optimum has far more.


@dataclass(frozen=True)
class Coefficients:
    """The table's rows, and what gives each row's influence on the coefficients `terms`."""

    rows: list[Row]
    terms: list[str]
    contrasts: Contrasts | None = None
    clusters: int | None = None
    most_influential: dict[str, list[Row]] | None = None


def estimate_coefficients(analysis: Analysis, *, influence: bool) -> Steps[Coefficients]:
    """Give the estimates that the scan used; for a flexible model, the exported ones."""
    question, fit = analysis.question, analysis.fit
    exported = coefficients_of(analysis.given.fitted)
    undefined = None
    if not is_plain(analysis.node):
        undefined = "no errors: the model's flexible parts are held fixed"
    elif fit is None or (
        question.classic and not analysis.fitted_here and fit.optimum.distance > _AT_OPTIMUM
    ):
        undefined = "no errors: the model is not at its optimum on these rows"
    ordinal = analysis.given.fitted.design.ordinal
    ratios = odds_ratios(
        np.array(list(exported.values())), np.full(len(exported), np.nan), ordinal=ordinal
    )
    rows = {
        name: {"outcome": analysis.name, "term": name, "status": "no contrast: a level has no rows"}
        | ({"estimate": value, **ratio, "status": undefined} if undefined else {})
        for (name, value), ratio in zip(exported.items(), ratios, strict=True)
    }
    if fit is None or (undefined and not influence):
        return Coefficients(list(rows.values()), [])

    regressors = fit.fitted.design.regressors
    places = [
        i for i, r in enumerate(regressors) if r.role == "term" and i not in fit.optimum.aliased
    ]
    terms = [regressors[place].name for place in places]
    contrasts = contrasts_of(fit, np.eye(len(regressors))[places])
    robust = yield from sandwich(contrasts, question.clusters, leaders=influence)
    independent = question.weight is None and question.clusters is None
    errors = contrasts.model_errors if independent else robust.errors
    ratios = odds_ratios(contrasts.estimates, errors, ordinal=ordinal, clusters=robust.bearing)
    for index, place in enumerate([] if undefined else places):
        row, regressor = rows[terms[index]], regressors[place]
        if (
            fit.optimum.diverging
            and contrasts.model_errors[index] > _UNBOUNDED_ERROR * regressor.scale
        ):
            row["status"] = "no finite estimate: separation"
            continue
        row |= {"estimate": contrasts.estimates[index], "se": contrasts.model_errors[index]}
        row |= {"se_robust": robust.errors[index], **ratios[index]}
        row["status"] = "too few clusters" if np.isnan(robust.errors[index]) else "ok"
    leaders = {
        term: [{"row": row, "change": pull} for row, pull in zip(*found, strict=True) if pull]
        for term, *found in zip(terms, robust.leaders.tolist(), robust.pulls.tolist(), strict=True)
    }
    return Coefficients(
        list(rows.values()), terms, contrasts, robust.clusters, leaders if influence else None
    )

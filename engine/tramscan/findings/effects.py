"""The treatment's odds ratios in a refit, or the reason why there is none."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tramscan.findings.analysis import Question
from tramscan.findings.coefficients import UNBOUNDED_ERROR
from tramscan.findings.tables import Row
from tramscan.fit.classical import Fit
from tramscan.fit.uncertainty import contrasts_of, odds_ratios, sandwich
from tramscan.passes.steps import Steps
from tramscan.scores.design import Fitted


def with_constant_effect(fitted: Fitted) -> Fitted:
    """Take out what lets a VC term's effect vary, so that a coefficient is the whole effect.

    Its network shares one offset with the others, for which the splines of the parents stand in.
    """
    design = fitted.design
    kept = [regressor for regressor in design.regressors if regressor.role != "modifier"]
    if len(kept) == len(design.regressors):
        return fitted
    return fitted.recoded(replace(design.with_regressors(kept), offset=None))


def effects(
    fit: Fit, question: Question, groups: Sequence[Sequence[str]]
) -> Steps[list[list[Row]]]:
    """Give an odds ratio or a status for each named term; a group's terms share a reference arm."""
    design = fit.fitted.design
    places = [design.index(name) for names in groups for name in names]
    contrasts = contrasts_of(fit, np.eye(len(design.regressors))[places])
    errors, clusters = contrasts.model_errors, None
    if question.weight is not None or question.clusters is not None:
        robust = yield from sandwich(contrasts, question.clusters)
        errors, clusters = robust.errors, robust.clusters
    ratios = odds_ratios(contrasts.estimates, errors, ordinal=design.ordinal, clusters=clusters)
    found = iter(zip(places, contrasts.model_errors, ratios, strict=True))
    tables = []
    for names in groups:
        members = [next(found) for _ in names]
        lost = any(place in fit.optimum.aliased for place, _, _ in members)
        table: list[Row] = []
        for place, error, ratio in members:
            if lost:
                table.append({"status": "one arm" if len(names) == 1 else "an arm is empty"})
            elif fit.optimum.diverging and error > UNBOUNDED_ERROR * design.regressors[place].scale:
                table.append({"status": "no events, or only events, in an arm"})
            else:
                table.append({**ratio, "status": "ok"})
        tables.append(table)
    return tables

"""The treatment's odds ratios in a refit, or the reason why there is none."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tramscan.findings.analysis import Analysis
from tramscan.findings.tables import Row
from tramscan.fit.classical import Fit
from tramscan.fit.uncertainty import contrasts_of, odds_ratios, sandwich
from tramscan.passes.steps import Steps
from tramscan.scores.design import Fitted

_VAGUE_ERROR = 1.0  # For two equal arms, an interval from 1/50 to 50 times the odds ratio.


def treatment_spread(fitted: Fitted, column: str) -> float:
    """Give the standard deviation of a standardised design's term."""
    return 1.0 / fitted.design.regressors[fitted.design.index(column)].scale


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
    fit: Fit, analysis: Analysis, groups: Sequence[Sequence[str]], spread: float
) -> Steps[list[list[Row]]]:
    """Give an odds ratio or a status for each named term; a group's terms share a reference arm.

    `spread` is the treatment's standard deviation in the whole table.
    """
    design, question = fit.fitted.design, analysis.question
    places = [design.index(name) for names in groups for name in names]
    contrasts = contrasts_of(fit, np.eye(len(design.regressors))[places])
    errors, clusters = contrasts.model_errors, None
    if question.weight is not None or question.clusters is not None:
        robust = yield from sandwich(contrasts, question.clusters)
        errors, clusters = robust.errors, robust.bearing
    ordinal = analysis.given.fitted.design.ordinal  # A refit keeps the signs of the model.
    ratios = odds_ratios(contrasts.estimates, errors, ordinal=ordinal, clusters=clusters)
    found = iter(zip(places, contrasts.model_errors, ratios, strict=True))
    tables = []
    for names in groups:
        members = [next(found) for _ in names]
        lost = any(place in fit.optimum.aliased for place, _, _ in members)
        table: list[Row] = []
        for _, error, ratio in members:
            if lost:
                table.append({"status": "one arm" if len(names) == 1 else "an arm is empty"})
            elif error * spread > _VAGUE_ERROR:
                separated = fit.optimum.diverging and design.ordinal
                why = "no events, or only events, in an arm" if separated else "too few rows"
                table.append({"status": why})
            else:
                known = not math.isnan(ratio["odds_ratio_low"])
                table.append({**ratio, "status": "ok" if known else "too few clusters"})
        tables.append(table)
    return tables

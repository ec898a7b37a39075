"""What each arm holds, and how well the covariates tell the arms apart."""

import math
from dataclasses import replace
from operator import itemgetter

import numpy as np

from tramscan.design.design import Design
from tramscan.design.family import Outcome
from tramscan.design.features import Product, Within, totals
from tramscan.families.choice import family_of
from tramscan.families.logit import Logit
from tramscan.families.squares import Squares
from tramscan.findings.ranking import Row
from tramscan.fit.classical import without_effects
from tramscan.fit.newton import climb
from tramscan.kernels.tails import log_chi_square_tail
from tramscan.limits import FEWEST_ROWS
from tramscan.passes.features import Feature
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps, locally
from tramscan.scan.null import Scanned
from tramscan.scan.treatment import Treatment

FEW_AMOUNTS = "too few amounts in an arm to trust the interval"
SHOWN = ("n", "events", "mean")
_OVERLAP_ROWS = 16_384


def describe_arms(
    outcome: Outcome, treatment: Treatment, weight: Feature | None
) -> Steps[list[Row]]:
    """Give each arm's rows, its events, and its risk, rate or mean; for a dose, each quartile's.

    Its `cases` are its rows with an event, or all where the outcome has no events.
    """
    amount, time, cases, countable = family_of(outcome).summary(outcome)
    weighted = [Product(one, weight) if one and weight else one or weight for one in (amount, time)]
    summed = dict.fromkeys([None, amount, cases, *weighted])
    sums = dict(
        zip(
            summed,
            (yield from totals(treatment.arms, treatment.count, *summed)).tolist(),
            strict=True,
        )
    )
    found = []
    counted = countable and all(map(float.is_integer, sums[amount]))
    for arm, rows in enumerate(sums[None]):
        shown = amount is not None and rows >= FEWEST_ROWS and sums[weighted[1]][arm] > 0.0
        mean = sums[weighted[0]][arm] / sums[weighted[1]][arm] if shown else None
        found.append(
            {
                "n": int(rows),
                "events": round(sums[amount][arm]) if shown and counted else None,
                "mean": mean,
                "cases": int(sums[cases][arm]),
            }
        )
    return found


def compared_rows(design: Design, scanned: Scanned) -> Steps[dict[int, tuple[float, float]]]:
    """Give, by each contrast's place, the effective rows of the two arms that it compares."""
    treatment, weight = scanned.treatment, design.weight
    if not treatment.labels:
        return {}
    sums, squares = yield from totals(
        treatment.arms, treatment.count, weight, weight and Product(weight, weight)
    )
    rows = (sums**2 / np.maximum(squares, 1e-300)).tolist()
    return {design.places[one.name]: (rows[0], rows[one.level]) for one in scanned.contrasts}


def has_few_amounts(outcome: Outcome, treatment: Treatment) -> Steps[list[bool]]:
    """Say of each arm whether its outcome is mostly zeros, with too few others for a normal mean.

    The more those amounts vary, the more it takes: 10 if they are equal, and up to 200.
    """
    column = outcome.column
    zeros = Within(column, -5e-324, 0.0)
    rows, empty, sums, squares = yield from totals(
        treatment.arms, treatment.count, None, zeros, column, Product(column, column)
    )
    amounts = rows - empty
    variation = squares.sum() * amounts.sum() / max(sums.sum() ** 2, 1e-300) - 1.0
    return ((amounts < np.clip(100.0 * variation, 10.0, 200.0)) & (2.0 * amounts < rows)).tolist()


def overlap(design: Design, treatment: Treatment, rows: Rows) -> Steps[Row | None]:
    """Regress the treatment on the covariates, on a sample of a long table.

    `overlap` is the share of its variance that they leave, in the arm that they predict best.
    """
    others = tuple(r for r in design.regressors if r.reported and r.parent != treatment.column.name)
    if not others:
        return None
    arms: list[Feature] = [
        Within(treatment.arms, level - 1, level)
        for level in range(1, min(len(treatment.labels), 9))
    ]
    features = [*arms, treatment.column, *(regressor.feature for regressor in others)]
    chunk, found = (yield from rows.sample(list(dict.fromkeys(features)), _OVERLAP_ROWS)), []
    for response in arms or [treatment.column]:
        values = response.values(chunk)
        mean, variance = float(values.mean()), float(values.var())
        if not variance > 0.0:
            continue
        family = Logit(response) if arms else Squares(response, variance)
        start = without_effects(
            replace(design, family=family, regressors=others, weight=None),
            np.array([math.log(mean / (1 - mean)) if arms else mean]),
        )
        fitted = locally(climb(start, 1e-3, None, 15), chunk).fitted
        residuals = fitted.rows(chunk, fitted.constants(expected=False), np.empty((0, 0)))[0]
        left = min(float(residuals @ residuals) / (chunk.rows * variance), 1.0)
        predicted = log_chi_square_tail(chunk.rows * (1.0 - left), len(others)) < math.log(1e-3)
        extreme = (
            float(np.mean(np.abs(values - residuals - 0.5) > 0.45)) if len(arms) == 1 else None
        )
        found.append({"predicted": predicted, "overlap": left, "extreme": extreme})
    return min(found, key=itemgetter("overlap"), default=None)

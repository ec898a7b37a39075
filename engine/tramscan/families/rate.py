"""Ratios of rates, risks or means, by Poisson's equations, for any outcome that is not negative."""

import math
from collections.abc import Sequence

import numpy as np

from tramscan.design.family import Family, Measure, Outcome, Summary
from tramscan.design.features import Product, Within, totals
from tramscan.errors import FitError
from tramscan.families.logit import constant_outcome
from tramscan.kernels.families import RATE
from tramscan.model.parts import Intercept
from tramscan.passes.features import Flags, Floats
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps
from tramscan.storage.chunks import Chunk


class Rate(Family):
    """`E[Y] = exposure * exp(shift)`."""

    measure, code, robust = Measure("ratio"), RATE, True
    kind = "amount"

    def __init__(self, outcome: Outcome, dispersion: float = 1.0) -> None:
        self.inputs, self.dispersion = (
            (outcome.column, *filter(None, [outcome.exposure])),
            dispersion,
        )
        self.other_scale = None if outcome.exposure else "difference"

    @classmethod
    def start(cls, outcome: Outcome, rows: Rows) -> Steps[tuple[Family, Floats]]:
        summed = outcome.column, Product(outcome.column, outcome.column), outcome.exposure
        (total,), (squares,), (exposure,) = yield from totals(None, 1, *summed)
        if not math.isfinite(squares * rows.count):
            raise FitError(
                f"The values of {outcome.name!r} are too large to square. Rescale the column."
            )
        if not (total and (outcome.exposure or squares * rows.count > total**2 * (1 + 1e-13))):
            raise constant_outcome(outcome.name, rows.count)
        # The variance over the mean: about one for counts, and in the outcome's units for amounts.
        dispersion = max(squares / total - total / rows.count, 1e-6 * squares / total)
        return cls(outcome, dispersion), np.array([math.log(total / exposure)])

    @classmethod
    def restore(cls, outcome: Outcome, intercept: Intercept) -> tuple[Family, Floats]:
        assert intercept.values is not None
        return cls(outcome), intercept.values

    def stored(self, baseline: Floats, constant: float) -> Intercept:
        return Intercept("rate", np.array([constant]))

    @classmethod
    def summary(cls, outcome: Outcome) -> Summary:
        if outcome.exposure is None:
            return super().summary(outcome)
        return Summary(
            outcome.column, outcome.exposure, Within(outcome.column, 0.0, math.inf), True
        )

    @classmethod
    def faults(cls, outcome: Outcome, chunk: Chunk) -> Sequence[tuple[Flags, str, str]]:
        amounts, remedy = outcome.column.values(chunk), "Correct it, or make it missing."
        advice = "A ratio needs values of zero or more: correct it, or set `effect: difference`."
        found = [(amounts < 0, f"The outcome {outcome.name!r} is negative", advice)]
        if outcome.exposure is not None:
            exposure, words = (
                outcome.exposure.values(chunk),
                f"The `exposure` {outcome.exposure.name!r} is",
            )
            found.append((exposure < 0, f"{words} negative", remedy))
            found.append(((exposure == 0) & (amounts > 0), f"{words} zero, with events,", remedy))
        return found

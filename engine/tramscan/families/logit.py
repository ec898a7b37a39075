"""Logistic regression, for an outcome with two levels."""

import math

import numpy as np

from tramscan.design.family import Family, Measure, Outcome
from tramscan.design.features import totals
from tramscan.errors import FitError
from tramscan.kernels.families import LOGIT
from tramscan.model.parts import Intercept
from tramscan.passes.features import Feature, Floats
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps

ODDS_RATIO = Measure("odds_ratio")


def constant_outcome(name: str, rows: int) -> FitError:
    """Give the error for an outcome that does not vary."""
    return FitError(
        f"{name!r} has the same value in all {rows:,} rows used, so no effect on it can be "
        "estimated. Check the outcome and its missing values."
    )


class Logit(Family):
    """`P(Y = 1) = expit(shift)`."""

    measure, code, other_scale, curvature = ODDS_RATIO, LOGIT, "difference", 0.4

    def __init__(self, events: Feature, sign: float = 1.0) -> None:
        self.inputs, self.sign = (events,), sign

    @classmethod
    def start(cls, outcome: Outcome, rows: Rows) -> Steps[tuple[Family, Floats]]:
        return (yield from cls(outcome.column).marginal(outcome.name, rows))

    def marginal(self, name: str, rows: Rows) -> Steps[tuple[Family, Floats]]:
        """Give the start for any indicator of events."""
        yield from rows.hold(self.inputs)
        ((others, events),) = yield from totals(self.inputs[0], 2, None)
        if not (others and events):
            raise constant_outcome(name, rows.count)
        return self, np.array([math.log(events / others)])

    @classmethod
    def restore(cls, outcome: Outcome, intercept: Intercept) -> tuple[Family, Floats]:
        assert intercept.values is not None
        return cls(outcome.column), -intercept.values

    def stored(self, baseline: Floats, constant: float) -> Intercept:
        return Intercept("cutpoints", np.array([-constant]))

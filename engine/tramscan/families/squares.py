"""Differences of means or of risks, by least squares."""

import math

import numpy as np

from tramscan.design.family import Family, Measure, Outcome
from tramscan.design.features import Product, totals
from tramscan.errors import FitError
from tramscan.families.logit import constant_outcome
from tramscan.kernels.families import SQUARES
from tramscan.model.parts import Intercept
from tramscan.passes.features import Feature, Floats
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps


class Squares(Family):
    """`E[Y] = shift`."""

    measure, code, robust, other_scale = Measure("difference", False), SQUARES, True, "odds_ratio"
    curvature = 0.0

    def __init__(self, response: Feature, variance: float = 1.0) -> None:
        self.inputs, self.dispersion, self.unit = (response,), variance, math.sqrt(variance)

    @classmethod
    def start(cls, outcome: Outcome, rows: Rows) -> Steps[tuple[Family, Floats]]:
        return (yield from cls.marginal(outcome.column, outcome.name, rows))

    @classmethod
    def marginal(cls, response: Feature, name: str, rows: Rows) -> Steps[tuple[Family, Floats]]:
        """Give the start for any response."""
        yield from rows.hold([response])
        mean = (yield from totals(None, 1, response)).item() / rows.count
        variance = (
            yield from totals(None, 1, Product(response, response, (mean, mean)))
        ).item() / rows.count
        if not math.isfinite(variance):
            raise FitError(f"The values of {name!r} are too large to square. Rescale the column.")
        if not variance > 1e-28 * mean * mean:
            raise constant_outcome(name, rows.count)
        return cls(response, variance), np.array([mean])

    @classmethod
    def restore(cls, outcome: Outcome, intercept: Intercept) -> tuple[Family, Floats]:
        assert intercept.values is not None
        return cls(outcome.column), intercept.values

    def stored(self, baseline: Floats, constant: float) -> Intercept:
        return Intercept("mean", np.array([constant]))

    def variance_factor(self, log_likelihood: float, freedom: int) -> float:
        return -2.0 * log_likelihood / max(freedom, 1)

    def log_likelihood(self, value: float, rows: int) -> float:
        return -0.5 * rows * (math.log(math.tau * max(-2.0 * value / rows, 1e-300)) + 1.0)

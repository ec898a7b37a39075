"""What a likelihood must offer. Nothing outside the families asks which one it has."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from tramscan.design.information import Information, Solver
from tramscan.kernels.likelihood import likelihood
from tramscan.model.parts import Intercept
from tramscan.passes.features import Column, Feature, Flags, Floats, Integers
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps
from tramscan.storage.chunks import Chunk

NO_VALUES = np.empty(0)


@dataclass(frozen=True)
class Measure:
    """A measure of effect: its name, and whether a model's shift is its logarithm."""

    name: str
    logarithmic: bool = True

    def of(self, shift: float) -> float:
        """Give the effect of a shift that raises the outcome; NaN where it overflows."""
        if not self.logarithmic:
            return shift
        return math.exp(shift) if abs(shift) < 700.0 else math.nan

    def with_interval(self, shift: float, reach: float, name: str = "") -> dict[str, float]:
        """Give the columns of an effect and its interval."""
        ends = {"": shift, "_low": shift - reach, "_high": shift + reach}
        return {(name or self.name) + end: self.of(value) for end, value in ends.items()}


@dataclass(frozen=True)
class Outcome:
    """The columns that make an outcome, and the name of the measure of an effect on it."""

    column: Column
    effect: str = "odds_ratio"
    event: Column | None = None
    entry: Column | None = None
    exposure: Column | None = None
    baseline_by: Column | None = None

    @property
    def name(self) -> str:
        """The outcome's own column."""
        return self.column.name

    @property
    def binary(self) -> bool:
        """Whether it has two levels."""
        return len(self.column.levels or ()) == 2

    @property
    def columns(self) -> list[Column]:
        """All its columns."""
        return [part for part in vars(self).values() if isinstance(part, Column)]


class Summary(NamedTuple):
    """What describes an arm: the sum of `amount`, over that of `time` or else over the rows.

    `cases` marks the rows that carry the information, unless all do. If `counted`, a whole amount
    is a number of events.
    """

    amount: Feature | None
    time: Feature | None = None
    cases: Feature | None = None
    counted: bool = False


class Family(ABC):
    """A likelihood for a row's outcome, given its shift and the `size` parameters of a baseline.

    Without a baseline, the model's constant is free instead.
    """

    measure: ClassVar[Measure]
    kind: ClassVar[str] = "continuous"  # What results call an outcome that has no levels.
    kernel: ClassVar[Callable[..., None]] = staticmethod(likelihood)
    robust: ClassVar[bool] = False  # Its information is no model of the variance of its scores.
    banded: ClassVar[bool] = True  # The kernel keeps the baseline in a band, and factors by level.
    other_scale: str | None = None  # The measure on which a flag is worth checking.
    code: int
    inputs: tuple[Feature, ...]
    score_inputs: tuple[Feature, ...] = ()  # What `scores` reads beside the kernel's rows.
    size = 0
    diagonals = 2  # Of the band that the products of a row's scores fill.
    sign = 1.0  # Minus one if a positive shift lowers the outcome, as tramdag has it.
    curvature = 1.0  # A Newton step leaves about this times its square, in the shifts.
    widest_shift = math.inf  # The standard deviation of shifts that its baseline can follow.
    unit = 1.0  # A shift of this size is large.
    dispersion = 1.0  # A change of this size in the log-likelihood is worth a standard error.

    @classmethod
    @abstractmethod
    def start(cls, outcome: Outcome, rows: Rows) -> Steps[tuple["Family", Floats]]:
        """Give the family on these rows, and its baseline and constant with no effects at all."""

    @classmethod
    @abstractmethod
    def restore(cls, outcome: Outcome, intercept: Intercept) -> tuple["Family", Floats]:
        """Give the family of a stored node, and its baseline and constant."""

    @abstractmethod
    def stored(self, baseline: Floats, constant: float) -> Intercept:
        """Give the intercept to store."""

    @classmethod
    def faults(cls, outcome: Outcome, chunk: Chunk) -> Sequence[tuple[Flags, str, str]]:
        """Give the rows that it cannot take, each with what is wrong and the remedy."""
        return ()

    @classmethod
    def summary(cls, outcome: Outcome) -> Summary:
        """Say how an arm is described: by its risk, or by its mean if the outcome has one."""
        column = outcome.column
        if outcome.binary:
            return Summary(column, None, column, True)
        return Summary(None if column.levels else column)

    def on_rows(self, rows: Rows) -> Steps[tuple["Family", Integers]]:
        """Adapt the baseline to other rows. Also give the old parameter that each new one is."""
        yield from ()
        return self, np.arange(self.size)

    def refined(
        self, hessian_under: Callable[["Family"], Steps[Information]]
    ) -> Steps["Family | None"]:
        """Give the family to fit again, if its likelihood depends on a first fit's parameters."""
        yield from ()
        return None

    def exact(self, rows: Rows) -> Steps["Family | None"]:
        """Give the family for tests, if the estimates' own makes a customary approximation."""
        yield from ()
        return None

    def by_stratum(self, strata: Feature, count: int) -> "Family | None":
        """Give each stratum a copy of the baseline, unless it has no shape that could differ."""
        return None

    def positions(self) -> Floats:
        """Say where along the baseline each of its parameters lies, from -1 to 1."""
        return NO_VALUES

    def knots(self, baseline: Floats) -> Floats:
        """Give the baseline as the kernel takes it."""
        return baseline

    def table(self, baseline: Floats, *, expected: bool) -> Floats:
        """Give what else the kernel needs, for the `expected` information too if that is wanted."""
        return NO_VALUES

    def from_knots(self, baseline: Floats, derivatives: Floats) -> Floats:
        """Turn derivatives in the knots, one a row, into those in the baseline's parameters."""
        return derivatives

    def to_knots(self, baseline: Floats, changes: Floats) -> Floats:
        """Turn changes in the baseline's parameters, one a row, into those in the knots."""
        return changes

    def hessian(self, baseline: Floats, sums: Information) -> Information:
        """Give minus the Hessian in the parameters, from the kernel's sums."""
        return sums

    def solver(
        self, information: Information, order: Sequence[int], free: Sequence[int] | None
    ) -> Solver:
        """Give what takes Newton's steps."""
        return Solver(information, order, free)

    def scores(self, terms: Floats, chunk: Chunk) -> Floats:
        """Give each row's derivative in its shift, from the kernel's rows."""
        return terms[0]

    def variance_factor(self, log_likelihood: float, freedom: int) -> float:
        """Give what the inverse information is multiplied by, for a model-based variance."""
        return 1.0

    def log_likelihood(self, value: float, rows: int) -> float:
        """Give the kernel's sum on the outcome's own scale."""
        return value

"""Features made from others, and sums of features by group."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tramscan.design.family import NO_VALUES
from tramscan.design.regressors import Regressor
from tramscan.kernels.likelihood import tally
from tramscan.passes.features import Feature, Floats
from tramscan.passes.steps import State, Steps, Summing, over_rows
from tramscan.storage.chunks import Chunk


@dataclass(frozen=True, eq=False)
class Lookup(Feature):
    """An entry of `table` for each code or level; none may be missing."""

    origin: Feature
    table: Floats

    def compute(self, chunk: Chunk) -> Floats:
        return self.table.take(self.origin.values(chunk).astype(np.intp), mode="clip")


@dataclass(frozen=True, eq=False)
class Product(Feature):
    """The product of two features, each less a center."""

    first: Feature
    second: Feature
    centers: tuple[float, float] = (0.0, 0.0)

    def compute(self, chunk: Chunk) -> Floats:
        first, second = self.first.values(chunk), self.second.values(chunk)
        with np.errstate(over="ignore"):  # Whoever sums it looks for an infinite total.
            return (first - self.centers[0]) * (second - self.centers[1])


@dataclass(frozen=True, eq=False)
class Sum(Feature):
    """One feature plus a multiple of another."""

    first: Feature
    second: Feature
    multiple: float = 1.0

    def compute(self, chunk: Chunk) -> Floats:
        # A whole multiple of one-byte codes would wrap around.
        return self.first.values(chunk) + float(self.multiple) * self.second.values(chunk)


@dataclass(frozen=True, eq=False)
class Within(Feature):
    """The indicator of a feature lying above `low`, and at or below `high`."""

    origin: Feature
    low: float
    high: float

    def compute(self, chunk: Chunk) -> Floats:
        values = self.origin.values(chunk)
        return ((values > self.low) & (values <= self.high)).astype(np.float64)


def feature_of(regressor: Regressor) -> Feature:
    """Give a regressor's number as it is stored, or the indicator of its level."""
    level = regressor.level
    return regressor.feature if level < 0 else Within(regressor.feature, level - 1, level)


class _Tally(Summing):
    def __init__(
        self, groups: Feature | None, count: int, summed: Sequence[Feature | None]
    ) -> None:
        self.groups, self.count, self.summed = groups, count, summed
        self.inputs = list(filter(None, [groups, *summed]))

    def create(self) -> State:
        return [np.zeros((len(self.summed), self.count))]

    def append(self, state: State, chunk: Chunk) -> None:
        groups = np.zeros(chunk.rows) if self.groups is None else self.groups.values(chunk)
        for sums, feature in zip(state[0], self.summed, strict=True):
            values = NO_VALUES if feature is None else feature.values(chunk)
            tally(groups.astype(np.float64, copy=False), values, sums)


def totals(groups: Feature | None, count: int, *summed: Feature | None) -> Steps[Floats]:
    """Sum each feature, or ones for None, in each of `count` groups, which no row may lack."""
    return (yield from over_rows(_Tally(groups, count, summed)))[0]

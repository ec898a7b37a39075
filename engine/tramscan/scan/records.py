"""What a scan finds along one candidate, and Holm's correction of many such findings."""

import math
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from tramscan.scan.inputs import Floats, Integers


@dataclass(frozen=True)
class Grid:
    """Bins that the data alone define: quantiles and large ties, or an unordered one's levels.

    Each array has an entry per bin, which ends at its key. `scale` is the root of the variance.
    """

    keys: Integers
    scores: Floats
    variances: Floats
    ties: Floats
    counts: Floats
    scale: float

    def shares(self, values: Floats) -> Floats:
        """Accumulate one of the arrays, as a share of its total."""
        running = np.cumsum(values)
        return running / running[-1]

    def path(self) -> Floats:
        """Give the tied-down running sum at the end of each bin."""
        return (np.cumsum(self.scores) - self.shares(self.ties) * self.scores.sum()) / self.scale

    def points(self) -> list["Split"]:
        """Give the path at the end of each bin."""
        rows = self.counts.cumsum().astype(np.int64)
        arrays = self.keys, self.shares(self.variances), rows, self.path()
        return list(map(Split, *(array.tolist() for array in arrays)))

    def chi_square(self, scores: Floats) -> Floats:
        """Give the statistic of an unordered candidate, from its levels' sums on the last axis."""
        return np.sum(self.deviations(scores) ** 2, axis=-1)

    def deviations(self, scores: Floats) -> Floats:
        """Give each level's standardised distance from a common effect, along the last axis."""
        precision = self.ties / self.variances
        common = (scores @ precision) / (self.ties @ precision)
        return (scores - np.multiply.outer(common, self.ties)) / np.sqrt(self.variances)


class Split(NamedTuple):
    """A point of the path: the key of the last value on its lower side, and what lies below."""

    key: int
    share: float
    rows: int
    height: float


@dataclass(frozen=True)
class Test:
    """A scan's outcome. Unless `status` is "ok" it has only its counts."""

    __test__ = False  # Not for pytest to collect.

    status: str
    n: int
    n_missing: int
    kind: Literal["cusum", "chisq"] | None = None
    stat: float = math.nan
    log_p: float = math.nan
    critical: float = math.nan
    split: Split | None = None
    grid: Grid | None = None
    deciles: Integers | None = None
    typical_score: float = math.nan  # The root mean variance of all used rows.

    def untested(self, status: str) -> "Test":
        """Withdraw the test, and say why."""
        return replace(Test(status, self.n, self.n_missing), deciles=self.deciles)


def holm(log_p: Floats) -> Floats:
    """Give Holm's adjusted p-values."""
    order = np.argsort(log_p, kind="stable")
    adjusted = np.empty(log_p.size)
    stepped = np.exp(log_p[order]) * np.arange(log_p.size, 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(stepped), 1.0)
    return adjusted

"""Clusters and strata: the groups of rows that repeats keep together or shuffle within."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tramscan.errors import InputError
from tramscan.kernels.cells import ROW_INFORMATION, ROW_VARIANCE
from tramscan.passes.steps import Gathering, State, Steps, Summing, over_rows
from tramscan.scan.inputs import Floats, Integers, Scores
from tramscan.storage.chunks import Chunk


@dataclass(frozen=True, eq=False)
class Grouping:
    """A column that puts each used row in one group. `role` is its key in a job."""

    name: str
    levels: tuple[str, ...]
    role: str

    def codes(self, chunk: Chunk, used: NDArray[np.bool_]) -> Integers:
        """Give each row's group, or zero for an unused row that has none."""
        codes = chunk.numbers(self.name, self.levels)
        if (lacking := np.isnan(codes) & used).any():
            raise InputError(
                f"The `{self.role}` column {self.name!r} is missing in row "
                f"{chunk.start + lacking.argmax():,} (counting from 0). "
                "Give every row a value, or remove those rows."
            )
        return np.fmax(codes, 0.0).astype(np.int64)


@dataclass(frozen=True)
class Scheme:
    """How to repeat. Rows are shuffled if `permute`, within `strata`; else signs are flipped."""

    repeats: int
    seed: int = 0
    permute: bool = False
    strata: Grouping | None = None
    clusters: Grouping | None = None


class _ClusterInformation(Summing):
    def __init__(self, scores: Scores, clusters: Grouping) -> None:
        self.scores, self.clusters = scores, clusters
        self.columns = (*scores.columns, clusters.name)

    def create(self) -> State:
        return [np.zeros(len(self.clusters.levels))]

    def append(self, state: State, chunk: Chunk) -> None:
        used = self.scores.used(chunk)
        lane = ROW_INFORMATION if self.scores.weighted else ROW_VARIANCE
        information = self.scores.lanes(chunk)[:, lane] * used
        np.add.at(state[0], self.clusters.codes(chunk, used), information)


def count_groups(scores: Scores, clusters: Grouping) -> Steps[int]:
    """Count the clusters that bear on a score."""
    (information,) = yield from over_rows(_ClusterInformation(scores, clusters))
    return int(np.count_nonzero(information))


def cluster_inflation(scores: Scores, clusters: Grouping) -> Steps[Floats]:
    """Give each cluster's `1 / sqrt(1 - share)`, which undoes the fit's pull on its scores."""
    (information,) = yield from over_rows(_ClusterInformation(scores, clusters))
    return 1.0 / np.sqrt(np.maximum(1.0 - information / information.sum(), 1e-2))


@dataclass(frozen=True, eq=False)
class Pool:
    """The residuals to shuffle, in order of stratum, and where each row of the table stands."""

    residuals: NDArray[np.float32]
    strata: Integers  # Where each stratum begins, then the end.
    places: NDArray[np.int32]
    scale: float = 1.0


class _Residuals(Gathering):
    def __init__(self, scores: Scores, strata: Grouping | None, scale: float) -> None:
        self.scores, self.strata, self.scale = scores, strata, scale
        self.columns = (*scores.columns, *([strata.name] if strata else []))

    def append(self, state: State, chunk: Chunk) -> None:
        used = self.scores.used(chunk)
        residuals = (self.scores.factors(chunk)[0][used] / self.scale).astype(np.float32)
        codes = self.strata.codes(chunk, used)[used] if self.strata else np.empty(0)
        state += [used, residuals, codes.astype(np.int32)]


def gather_pool(scores: Scores, strata: Grouping | None, scale: float) -> Steps[Pool]:
    """Hold one residual for each used row, in units of `scale` so that it fits a float32."""
    parts = yield from over_rows(_Residuals(scores, strata, scale))
    used, residuals, codes = (np.concatenate(parts[first::3]) for first in range(3))
    parts.clear()
    ranks = np.arange(residuals.size, dtype=np.int32)
    starts = np.array([0, residuals.size])
    if strata is not None:
        order = np.argsort(codes, kind="stable")
        ranks[order] = ranks.copy()
        residuals, sizes = residuals[order], np.bincount(codes)
        starts = np.concatenate([[0], np.cumsum(sizes[sizes > 0])])
        if sizes.max() < 2:
            raise InputError(
                f"Each level of the `strata` column {strata.name!r} has one row, which leaves "
                "nothing to shuffle. Use coarser strata, or `scheme: signflip`."
            )
    places = np.zeros(used.size, np.int32)
    places[used] = ranks
    return Pool(residuals, starts, places, scale)

"""What a scan takes: per-row scores, and candidates to order them by."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tramscan.kernels.cells import COUNT, INFORMATION, ROW_SCORE, ROW_VARIANCE, VARIANCE, grid_bins
from tramscan.passes.steps import Gathering, State
from tramscan.storage.chunks import Chunk

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def bits_of(keys: Integers, floating: bool) -> Integers:
    """Give the bits of the values that keys stand for."""
    return np.copysign(np.abs(keys).view(np.float64), keys).view(np.int64) if floating else keys


@dataclass(frozen=True, eq=False)
class Candidate:
    """A column to scan along. `floating` is false for integers and times, which stay exact."""

    name: str
    levels: tuple[str, ...] | None = None
    ordered: bool = True
    floating: bool = True

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns to read."""
        return (self.name,)

    def bits(self, chunk: Chunk) -> Integers:
        """Give the values' bits, as the kernels take them."""
        return chunk.ordering(self.name, self.levels).view(np.int64)

    def bins(self, chunk: Chunk, keys: Integers) -> NDArray[np.int32]:
        """Give each row the first of `keys` at or above its value; `keys.size` if it has none."""
        bins = np.empty(chunk.rows, np.int32)
        grid_bins(self.bits(chunk), self.floating, keys, bins)
        return bins

    def value(self, key: int) -> float | int:
        """Give the value, or the level's position, that a key stands for."""
        bits = bits_of(np.array([key]), self.floating)
        return (bits.view(np.float64) if self.floating else bits).item()


class Scores(ABC):
    """One score column. A row that the model does not use has a score of zero."""

    columns: tuple[str, ...]
    classic = False  # Scan the raw scores, with the same variance for every row.
    weighted = False  # The lanes carry the information beside the variance.
    expected_variance = False  # A row's variance is its squared loading, not its squared score.

    @property
    def width(self) -> int:
        """The number of a cell's sums, which is twice that of a row's lanes."""
        return 8 if self.weighted else 4

    @property
    def time_lane(self) -> int:
        """The lane whose share is the bridge's time."""
        return COUNT if self.classic else VARIANCE

    @property
    def tie_lane(self) -> int:
        """The lane in proportion to which the path is tied down."""
        return INFORMATION if self.weighted else self.time_lane

    @abstractmethod
    def lanes(self, chunk: Chunk) -> Floats:
        """Give the rows' lanes, as `tramscan.kernels.cells` defines them."""

    def write_lanes(self, chunk: Chunk, out: Floats) -> None:
        """Put the rows' lanes into `out`."""
        out[:] = self.lanes(chunk)

    def factors(self, chunk: Chunk) -> tuple[Floats, Floats]:
        """Split the score into a residual, which a permutation moves, and a loading that stays."""
        return self.lanes(chunk)[:, ROW_SCORE], self.used(chunk).astype(np.float64)

    def used(self, chunk: Chunk) -> NDArray[np.bool_]:
        """Mark the rows that the model uses."""
        return self.lanes(chunk)[:, ROW_VARIANCE] >= 0.0


class HeldScores(Scores, Gathering):
    """Scores computed once and kept in memory; one pass of it, as a reduction, fills them."""

    durable = False

    def __init__(self, origin: Scores, rows: int) -> None:
        self.origin, self.columns = origin, origin.columns
        self.classic, self.weighted = origin.classic, origin.weighted
        self._lanes = np.empty((rows, origin.width // 2))

    def append(self, state: State, chunk: Chunk) -> None:
        self.origin.write_lanes(chunk, self.lanes(chunk))

    def lanes(self, chunk: Chunk) -> Floats:
        return self._lanes[chunk.start : chunk.start + chunk.rows]

    def __getstate__(self) -> Any:
        return self.origin  # Pickled only to name a pass in the journal.

"""A candidate's first bins, and the passes that fill them and open them again."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from tramscan.kernels import binning as kernels
from tramscan.kernels.cells import MISSING, keys_of
from tramscan.passes.sampling import Extent, sample
from tramscan.passes.steps import Gathering, Reduction, State, Steps
from tramscan.scan.inputs import Floats, Integers, Scores, bits_of
from tramscan.storage.chunks import Chunk

SORTED_ROWS = 8192  # Up to here it is quickest to sort all rows.
_SAMPLE_ROWS = 4096
_MOST_BINS = 1 << 17
_NO_TABLE = np.empty((0, 4), np.int64)
_NO_RANGES = np.empty((2, 0), np.int64)


class Keyed(Protocol):
    """Values to order rows by."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def floating(self) -> bool: ...

    def bits(self, chunk: Chunk) -> Integers: ...


def bin_count(rows: int) -> int:
    """With this many bins, a few percent of the rows lie in those that could hold the maximum."""
    return min(int(12 * math.sqrt(rows)), _MOST_BINS)


@dataclass(frozen=True)
class Binning:
    """A layout of `tramscan.kernels.binning`, which all scans of a candidate share."""

    keyed: Keyed
    curve: Floats
    table: Integers
    bins: int
    smooth: bool = False  # The sample has next to no ties, so no bin is expected to be pure.
    memo: NDArray[np.uint16] = field(default_factory=lambda: np.empty(0, np.uint16))

    def noted(self, chunk: Chunk) -> NDArray[np.uint16]:
        """Give the chunk's part of the memo, which holds each row's bin after the first pass."""
        return self.memo[chunk.start : chunk.start + chunk.rows]

    def inner_keys(self) -> Integers | None:
        """Give two distinct keys inside each bin, if the curve can be inverted that finely."""
        bits = kernels.inner_bits(self.curve, self.bins).ravel()
        homes = kernels.bin_rows(*self.of(bits)).reshape(2, -1)
        keys = keys_of(bits, True).reshape(2, -1)
        return keys if (homes == np.arange(self.bins)).all() and (keys[0] < keys[1]).all() else None

    def homes(self, keys: Integers) -> Integers:
        """Give the bins of some keys."""
        return kernels.bin_rows(*self.of(bits_of(keys, self.keyed.floating)))

    def of(self, bits: Integers) -> tuple[Integers, bool, Floats, Integers, int]:
        """Give the kernels' first arguments."""
        return bits, self.keyed.floating, self.curve, self.table, self.bins


@dataclass(frozen=True)
class _Bits:
    keyed: Keyed

    def __call__(self, chunk: Chunk) -> list[Integers]:
        return [self.keyed.bits(chunk)]


def lay_out(keyed: Keyed, extent: Extent, levels: int = 0) -> Steps[Binning]:
    """Choose the first bins; a single one where the table is small enough to sort."""
    if extent.rows <= SORTED_ROWS:
        return Binning(keyed, np.zeros(4), _NO_TABLE, 1)
    if levels:
        keys, bins = np.arange(levels, dtype=np.float64).view(np.int64), 2 * levels
    else:
        (bits,) = yield from sample(_Bits(keyed), keyed.columns, _SAMPLE_ROWS, extent)
        keys, bins = np.sort(keys_of(bits, keyed.floating)), bin_count(extent.rows)
        keys = keys[np.searchsorted(keys, MISSING, "right") :]
    keys = keys if keys.size else np.zeros(1, np.int64)
    curve, used = kernels.fit_curve(bits_of(keys, keyed.floating), keyed.floating, bins)
    if used:
        smooth = keyed.floating and not levels and np.count_nonzero(keys[1:] == keys[:-1]) < 8
        binning = Binning(keyed, curve, _NO_TABLE, used, bool(smooth))
    else:
        binning = Binning(keyed, curve, *kernels.fit_table(keys, bins))
    if extent.memo and binning.bins < 1 << 16:
        return replace(binning, memo=np.empty(extent.rows, np.uint16))
    return binning


class Opening:
    """Picks from each chunk the used rows in `ranges` (lowest keys, then highest), or all.

    `whole` says that each range is all of a first bin.
    """

    def __init__(self, binning: Binning, scores: Scores, ranges: Integers, *, whole: bool) -> None:
        self.binning, self.scores, self.ranges = binning, scores, ranges
        self.columns = (*binning.keyed.columns, *scores.columns)
        self.narrower = _NO_RANGES if whole else ranges
        self.open_bins = np.full(binning.bins + 1, not ranges.size, np.uint8)
        self.open_bins[binning.homes(ranges[0])] = 1

    def rows(self, chunk: Chunk) -> tuple[Integers, Floats]:
        """Give the picked rows' keys, and their sums as cells."""
        values, lanes = self.binning.of(self.binning.keyed.bits(chunk)), self.scores.lanes(chunk)
        return kernels.select_rows(
            *values, lanes, self.open_bins, self.narrower, self.binning.noted(chunk)
        )


class _Histogram(Reduction):
    bins: int
    width: int
    tracks_ends = True

    def create(self) -> State:
        # One vector must not straddle two cache lines.
        memory = np.zeros(self.bins * self.width + 8)
        sums = memory[-memory.ctypes.data % 64 // 8 :][: self.bins * self.width]
        return [
            sums.reshape(self.bins, self.width),
            np.full((self.bins * self.tracks_ends, 2), MISSING),
        ]

    def combine(self, earlier: State, later: State) -> State:
        return [earlier[0] + later[0], np.maximum(earlier[1], later[1])]


class FirstHistogram(_Histogram):
    """The sums in each first bin, and its range of keys if `tracks_ends`."""

    def __init__(self, binning: Binning, scores: Scores, *, tracks_ends: bool) -> None:
        self.binning, self.scores, self.tracks_ends = binning, scores, tracks_ends
        self.columns = (*binning.keyed.columns, *scores.columns)
        self.bins, self.width = binning.bins + 1, scores.width

    def append(self, state: State, chunk: Chunk) -> None:
        values = self.binning.of(self.binning.keyed.bits(chunk))
        lanes, memo = self.scores.lanes(chunk), self.binning.noted(chunk)
        kernels.fill_bins(*values, lanes, state[0], state[1], memo)


class FinerHistogram(_Histogram):
    """The same for about `bins` parts of the opened cells, more for those with higher `counts`."""

    def __init__(self, opening: Opening, counts: Floats, bins: int) -> None:
        self.opening, self.columns, self.width = opening, opening.columns, opening.scores.width
        spans = opening.ranges[1].view(np.uint64) - opening.ranges[0].view(np.uint64)
        parts = np.maximum(bins * counts / counts.sum(), 4)
        drops = np.maximum(np.ceil(np.log2(spans / parts)), 0).astype(np.int64)
        sizes = (spans >> drops.view(np.uint64)).astype(np.int64) + 1
        self.cuts = np.array([*opening.ranges, drops, np.cumsum(sizes) - sizes])
        self.bins = int(sizes.sum())

    def append(self, state: State, chunk: Chunk) -> None:
        kernels.fill_finer_bins(*self.opening.rows(chunk), self.cuts, *state)


class Collect(Gathering):
    """The opened rows' keys and lanes."""

    def __init__(self, opening: Opening) -> None:
        self.opening, self.columns = opening, opening.columns

    def append(self, state: State, chunk: Chunk) -> None:
        state += self.opening.rows(chunk)


class TieWalks(Reduction):
    """The end, top and bottom of the running sum, centered by `mean`, inside each tied value.

    `crowded` says which of the `values` share their bin with others.
    """

    def __init__(
        self, binning: Binning, scores: Scores, values: Integers, crowded: Any, mean: float
    ) -> None:
        self.binning, self.scores, self.values, self.mean = binning, scores, values, mean
        self.columns = (*binning.keyed.columns, *scores.columns)
        self.slots = np.full(binning.bins + 1, values.size, np.int32)
        self.slots[binning.homes(values)] = np.where(crowded, -1, np.arange(values.size))

    def create(self) -> State:
        return [np.zeros((self.values.size + 1, 3))]

    def append(self, state: State, chunk: Chunk) -> None:
        values, lanes = self.binning.of(self.binning.keyed.bits(chunk)), self.scores.lanes(chunk)
        kernels.walk_ties(*values, lanes, self.slots, self.values, self.mean, state[0])

    def combine(self, earlier: State, later: State) -> State:
        first, second = earlier[0], later[0] + earlier[0][:, :1]
        ends = second[:, 0], np.maximum(first[:, 1], second[:, 1])
        return [np.column_stack([*ends, np.minimum(first[:, 2], second[:, 2])])]

"""A candidate's first bins, and the passes that fill them and open them again."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tramscan.binning.candidates import Candidate
from tramscan.kernels import cells as kernels
from tramscan.kernels.keys import MISSING
from tramscan.kernels.layouts import CURVE
from tramscan.kernels.memory import aligned_zeros
from tramscan.passes.features import Feature, Floats, Integers
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Gathering, Reduction, State, Steps
from tramscan.storage.chunks import Chunk

SORTED_ROWS = 8192  # Up to here it is quickest to sort all rows.
_SAMPLE_ROWS = 4096
_MOST_BINS = 1 << 17
_NO_TABLE = np.empty((0, 4), np.int64)
_NO_RANGES = np.empty((2, 0), np.int64)
_NO_SCORES = np.empty(0)


def bin_count(rows: int) -> int:
    """With this many bins, a few percent of the rows lie in those that could hold the maximum."""
    return min(int(6 * math.sqrt(rows)), _MOST_BINS)


@dataclass(frozen=True)
class Binning:
    """A candidate's layout (`tramscan.kernels.layouts`), and the `scores` to sum in its bins."""

    candidate: Candidate
    curve: Floats
    table: Integers
    bins: int
    smooth: bool = False  # The sample has next to no ties, so no bin is expected to be pure.
    memo: NDArray[np.uint16] = field(default_factory=lambda: np.empty(0, np.uint16))
    scores: Feature | None = None

    @property
    def inputs(self) -> list[Feature]:
        """The features that its passes use."""
        return [self.candidate, *filter(None, [self.scores])]

    @property
    def layout(self) -> tuple[bool, Floats, Integers, int]:
        """The layout, as the kernels take it."""
        return not self.candidate.exact, self.curve, self.table, self.bins

    def arguments(self, chunk: Chunk) -> tuple[Integers, bool, Floats, Integers, int, Floats]:
        """Give the first arguments of a kernel that passes over a chunk."""
        scores = _NO_SCORES if self.scores is None else self.scores.values(chunk)
        return self.candidate.values(chunk), *self.layout, scores

    def noted(self, chunk: Chunk) -> NDArray[np.uint16]:
        """Give the chunk's part of the memo, which holds each row's bin after the first pass."""
        return self.memo[chunk.start : chunk.start + chunk.rows]

    def inner_keys(self) -> Integers | None:
        """Give two distinct keys inside each bin, if the curve can be inverted that finely."""
        keys = kernels.inner_keys(self.curve, self.bins)
        homes = self.homes(keys.ravel()).reshape(2, -1)
        return keys if (homes == np.arange(self.bins)).all() and (keys[0] < keys[1]).all() else None

    def homes(self, keys: Integers) -> Integers:
        """Give the bins of some keys."""
        return kernels.bins_of(np.ascontiguousarray(keys), *self.layout).astype(np.int64)


def lay_out(candidate: Candidate, rows: Rows) -> Steps[Binning]:
    """Choose the first bins; a single one where the table is small enough to sort."""
    if rows.count <= SORTED_ROWS:
        return Binning(candidate, np.zeros(CURVE), _NO_TABLE, 1)
    floating = not candidate.exact
    if levels := len(candidate.levels or ()):
        keys, bins = np.arange(levels, dtype=np.float64).view(np.int64), 2 * levels
    else:
        bits = yield from rows.glimpse(candidate, _SAMPLE_ROWS)
        keys, bins = np.sort(kernels.keys_of(bits, floating)), bin_count(rows.count)
        keys = keys[np.searchsorted(keys, MISSING, "right") :]
    keys = keys if keys.size else np.zeros(1, np.int64)
    curve, table, used = kernels.first_bins(keys, floating, bins)
    smooth = (
        floating and not levels and not table.size and np.count_nonzero(keys[1:] == keys[:-1]) < 8
    )
    binning = Binning(candidate, curve, table, used, bool(smooth))
    # A pass that fills the memo must not be journalled, so there is one only if no file is read.
    if rows.route.decodes_once and (rows.route.whole or candidate in rows.held) and used < 1 << 16:
        return replace(binning, memo=np.empty(rows.count, np.uint16))
    return binning


class Opening:
    """Picks from each chunk the rows in `ranges` (lowest keys, then highest), or all.

    `whole` says that each range is all of a first bin.
    """

    def __init__(self, binning: Binning, ranges: Integers, *, whole: bool) -> None:
        self.binning, self.ranges = binning, ranges
        self.narrower = _NO_RANGES if whole else ranges
        self.open_bins = np.full(binning.bins + 1, not ranges.size, np.uint8)
        self.open_bins[binning.homes(ranges[0])] = 1

    def rows(self, chunk: Chunk) -> tuple[Integers, Floats]:
        """Give the picked rows' keys, and their sums as cells."""
        arguments, noted = self.binning.arguments(chunk), self.binning.noted(chunk)
        return kernels.select_rows(*arguments, self.open_bins, self.narrower, noted)


class _Histogram(Reduction):
    bins: int
    tracks_ends = True

    def create(self) -> State:
        sums = aligned_zeros(self.bins, kernels.SUMS)
        return [sums, np.full((self.bins * self.tracks_ends, 2), MISSING)]

    def combine(self, earlier: State, later: State) -> State:
        return [earlier[0] + later[0], np.maximum(earlier[1], later[1])]


class FirstHistogram(_Histogram):
    """The sums in each first bin, and its range of keys if `tracks_ends`."""

    def __init__(self, binning: Binning, *, tracks_ends: bool) -> None:
        self.binning, self.inputs, self.tracks_ends = binning, binning.inputs, tracks_ends
        self.bins, self.durable = binning.bins + 1, not binning.memo.size

    def append(self, state: State, chunk: Chunk) -> None:
        sums, ends = state
        kernels.fill_bins(*self.binning.arguments(chunk), sums, ends, self.binning.noted(chunk))


class FinerHistogram(_Histogram):
    """The same for about `bins` parts of the opened cells, more for those with higher `counts`."""

    def __init__(self, opening: Opening, counts: Floats, bins: int) -> None:
        self.opening, self.inputs = opening, opening.binning.inputs
        spans = opening.ranges[1].view(np.uint64) - opening.ranges[0].view(np.uint64)
        parts = np.maximum(bins * counts / counts.sum(), 4)
        drops = np.maximum(np.ceil(np.log2(spans / parts)), 0).astype(np.int64)
        sizes = (spans >> drops.view(np.uint64)).astype(np.int64) + 1
        self.cuts = np.array([*opening.ranges, drops, np.cumsum(sizes) - sizes])
        self.bins = int(sizes.sum())

    def append(self, state: State, chunk: Chunk) -> None:
        kernels.fill_finer_bins(*self.opening.rows(chunk), self.cuts, *state)


class Collect(Gathering):
    """The opened rows' keys and sums."""

    def __init__(self, opening: Opening) -> None:
        self.opening, self.inputs = opening, opening.binning.inputs

    def append(self, state: State, chunk: Chunk) -> None:
        state += self.opening.rows(chunk)


class TieWalks(Reduction):
    """The end, top and bottom of the running sum, centered by `mean`, inside each tied value.

    `crowded` says which of the `values` share their bin with others.
    """

    def __init__(self, binning: Binning, values: Integers, crowded: Any, mean: float) -> None:
        self.binning, self.inputs, self.values, self.mean = binning, binning.inputs, values, mean
        self.slots = np.full(binning.bins + 1, values.size, np.int32)
        self.slots[binning.homes(values)] = np.where(crowded, -1, np.arange(values.size))

    def create(self) -> State:
        return [np.zeros((self.values.size + 1, 3))]

    def append(self, state: State, chunk: Chunk) -> None:
        kernels.walk_ties(
            *self.binning.arguments(chunk), self.slots, self.values, self.mean, state[0]
        )

    def combine(self, earlier: State, later: State) -> State:
        first, second = earlier[0], later[0] + earlier[0][:, :1]
        ends = second[:, 0], np.maximum(first[:, 1], second[:, 1])
        return [np.column_stack([*ends, np.minimum(first[:, 2], second[:, 2])])]

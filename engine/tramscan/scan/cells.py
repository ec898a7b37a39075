"""A candidate's values as ordered cells, refined pass by pass until the wanted ones are pure."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from tramscan.kernels import cells as kernels
from tramscan.kernels.cells import COUNT, MISSING, Codes
from tramscan.passes.sampling import Extent, sample
from tramscan.passes.steps import Gathering, Reduction, State, Steps, over_rows
from tramscan.scan.inputs import Floats, Integers, Scores
from tramscan.storage.chunks import Chunk

SORTED_ROWS = 8192  # Up to here it is quickest to sort all rows.
_SAMPLE_ROWS = 4096
_MOST_BINS = 1 << 17
_NO_KEYS = np.empty(0, np.int64)


class Keyed(Protocol):
    """Values to order rows by."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def floating(self) -> bool: ...

    def bits(self, chunk: Chunk) -> Integers: ...


class Cells(NamedTuple):
    """Ascending, disjoint ranges of keys, with the sums of their rows' lanes."""

    low: Integers
    high: Integers
    sums: Floats


def bin_count(rows: int) -> int:
    """With this many bins, a few percent of the rows lie in those that could hold the maximum."""
    return min(int(10 * math.sqrt(rows)), _MOST_BINS)


class Binning:
    """The first bins of a candidate, laid out from a sample. All its scans share them."""

    def __init__(self, keyed: Keyed, keys: Integers, bins: int) -> None:
        self.keyed = keyed
        self.table, self.shift, self.bins = kernels.bin_table(keys, bins)

    def codes(self, chunk: Chunk) -> Codes:
        """Give each row's bin. The chunk remembers only the latest, while it is in cache."""
        latest: list = chunk.derived(Binning, list)
        if not latest or latest[0] is not self:
            latest[:] = self, self.locate(self.keyed.bits(chunk), self.keyed.floating)
        return latest[1]

    def locate(self, bits: Integers, floating: bool = False) -> Codes:
        """Give the bins of values, or of keys."""
        return kernels.bin_rows(bits, floating, self.table, self.shift, self.bins)


@dataclass(frozen=True)
class _Bits:
    keyed: Keyed

    def __call__(self, chunk: Chunk) -> list[np.ndarray]:
        return [self.keyed.bits(chunk)]


def lay_out(keyed: Keyed, extent: Extent, levels: int = 0) -> Steps[Binning | None]:
    """Choose the first bins; None where the table is small enough to sort."""
    if extent.rows <= SORTED_ROWS:
        return None
    if levels:
        return Binning(keyed, np.arange(levels, dtype=np.float64).view(np.int64), 2 * levels)
    (bits,) = yield from sample(_Bits(keyed), keyed.columns, _SAMPLE_ROWS, extent)
    keys = np.sort(kernels.keys_of(bits, keyed.floating))
    keys = keys[np.searchsorted(keys, MISSING, "right") :]
    return Binning(keyed, keys if keys.size else np.zeros(1, np.int64), bin_count(extent.rows))


class Opening:
    """Picks from each chunk the rows of some cells; all used rows if there is no binning."""

    def __init__(
        self, keyed: Keyed, scores: Scores, binning: Binning | None, cells: Cells, wanted: Integers
    ) -> None:
        self.keyed, self.scores, self.binning = keyed, scores, binning
        self.columns = (*keyed.columns, *scores.columns)
        self.ranges = np.array([cells.low[wanted], cells.high[wanted]])
        if binning is None:
            self.open_bins = np.full(1, 2 if wanted.size else 1, np.uint8)
            return
        homes = binning.locate(cells.low)
        self.open_bins = np.zeros(binning.bins + 1, np.uint8)
        before, after = np.maximum(wanted - 1, 0), np.minimum(wanted + 1, homes.size - 1)
        shared = (homes[before] == homes[wanted]) | (homes[after] == homes[wanted])
        self.open_bins[homes[wanted]] = 1 + shared

    def rows(self, chunk: Chunk) -> tuple[Integers, Floats]:
        """Give the picked rows' keys and lanes."""
        codes = self.binning.codes(chunk) if self.binning else np.zeros(chunk.rows, np.uint32)
        bits, lanes = self.keyed.bits(chunk), self.scores.lanes(chunk)
        floating = self.keyed.floating
        return kernels.select_rows(bits, floating, codes, lanes, self.open_bins, self.ranges)


class _Histogram(Reduction):
    bins: int
    width: int

    def create(self) -> State:
        return [np.zeros((self.bins, self.width)), np.full((self.bins, 2), MISSING)]

    def combine(self, earlier: State, later: State) -> State:
        earlier[0] += later[0]
        np.maximum(earlier[1], later[1], out=earlier[1])
        return earlier


class _FirstHistogram(_Histogram):
    def __init__(self, scores: Scores, binning: Binning) -> None:
        self.scores, self.binning = scores, binning
        self.columns = (*binning.keyed.columns, *scores.columns)
        self.bins, self.width = binning.bins + 1, scores.width

    def append(self, state: State, chunk: Chunk) -> None:
        keyed, lanes = self.binning.keyed, self.scores.lanes(chunk)
        codes = self.binning.codes(chunk)
        kernels.add_to_bins(keyed.bits(chunk), keyed.floating, codes, lanes, *state)


class _FinerHistogram(_Histogram):
    def __init__(self, opening: Opening, counts: Floats, bins: int) -> None:
        self.opening, self.columns, self.width = opening, opening.columns, opening.scores.width
        spans = opening.ranges[1].view(np.uint64) - opening.ranges[0].view(np.uint64)
        parts = np.maximum(bins * counts / counts.sum(), 4)
        drops = np.maximum(np.ceil(np.log2(spans / parts)), 0).astype(np.uint64)
        ends = np.cumsum((spans >> drops).astype(np.int64) + 1)
        self.drops, self.firsts = drops.astype(np.int64), np.concatenate([[0], ends[:-1]])
        self.bins = int(ends[-1])

    def append(self, state: State, chunk: Chunk) -> None:
        keys, lanes = self.opening.rows(chunk)
        codes = kernels.split_rows(keys, self.opening.ranges, self.drops, self.firsts)
        kernels.add_to_bins(keys, False, codes, lanes, *state)


class _Collect(Gathering):
    def __init__(self, opening: Opening) -> None:
        self.opening, self.columns = opening, opening.columns

    def append(self, state: State, chunk: Chunk) -> None:
        state += self.opening.rows(chunk)


class Refinement:
    """The cells of one score along one candidate. `missing` sums the rows that lack it."""

    def __init__(self, keyed: Keyed, scores: Scores, binning: Binning | None, extent: Extent):
        self._keyed, self._scores, self._binning, self._extent = keyed, scores, binning, extent
        self.cells = Cells(_NO_KEYS, _NO_KEYS, np.empty((0, scores.width)))
        self.missing = np.zeros(scores.width)

    def start(self) -> Steps[None]:
        """Take the first pass."""
        if self._binning is None:
            yield from self._collect(_NO_KEYS)
        else:
            self._merge_bins(
                _NO_KEYS, (yield from over_rows(_FirstHistogram(self._scores, self._binning)))
            )
        low, high, sums = self.cells
        if low.size and low[0] == MISSING:
            self.missing, self.cells = sums[0].copy(), Cells(low[1:], high[1:], sums[1:])

    def impure(self, *wanted: Integers) -> Integers:
        """Give, once each and ascending, those of the wanted cells that hold several values."""
        cells = np.concatenate(wanted)
        return np.unique(cells[self.cells.low[cells] != self.cells.high[cells]])

    def opening(self, wanted: Integers) -> Opening:
        """Prepare to read the rows of these cells again."""
        return Opening(self._keyed, self._scores, self._binning, self.cells, wanted)

    def refine(self, wanted: Integers) -> Steps[None]:
        """Take a pass that splits these impure cells: into values if they hold few rows."""
        counts = self.cells.sums[wanted, COUNT]
        # Sorting a row costs about ten times as much as passing over it.
        few = max(SORTED_ROWS, min(self._extent.gather_rows, self._extent.rows // 8))
        if counts.sum() <= few:
            yield from self._collect(wanted)
        else:
            finer = _FinerHistogram(self.opening(wanted), counts, bin_count(self._extent.rows))
            self._merge_bins(wanted, (yield from over_rows(finer)))

    def _collect(self, wanted: Integers) -> Steps[None]:
        parts = yield from over_rows(_Collect(self.opening(wanted)))
        keys, lanes = np.concatenate(parts[0::2]), np.concatenate(parts[1::2])
        parts.clear()
        self._merge(wanted, Cells(keys, keys, lanes), np.argsort(keys))

    def _merge_bins(self, opened: Integers, state: State) -> None:
        sums, ends = state
        filled = np.flatnonzero(sums[:, COUNT])
        if filled.size and ends[filled[-1], 0] == MISSING:
            filled = np.roll(filled, 1)  # The last bin is for missing values, whose key is lowest.
        self._merge(opened, Cells(~ends[:, 1], ends[:, 0].copy(), sums), filled)
        state.clear()

    def _merge(self, opened: Integers, new: Cells, order: Integers) -> None:
        stays = np.ones(self.cells.low.size, bool)
        stays[opened] = False
        self.cells = Cells(*kernels.merge_cells(*self.cells, np.flatnonzero(stays), *new, order))

    def values_at(self, ranks: Floats) -> Steps[Integers]:
        """Give the keys at these ranks, counted from zero among the rows that have a value."""
        while True:
            cells = np.searchsorted(np.cumsum(self.cells.sums[:, COUNT]), ranks, "right")
            if not (wanted := self.impure(cells)).size:
                return self.cells.low[cells]
            yield from self.refine(wanted)


def quantiles(keyed: Keyed, scores: Scores, extent: Extent, shares: list[float]) -> Steps[Floats]:
    """Give exact quantiles of floats over the rows that `scores` uses, as NumPy defines them."""
    refinement = Refinement(keyed, scores, (yield from lay_out(keyed, extent)), extent)
    yield from refinement.start()
    count = refinement.cells.sums[:, COUNT].sum()
    if not count:
        return np.full(len(shares), np.nan)
    places = np.array(shares) * (count - 1)
    keys = yield from refinement.values_at(np.concatenate([np.floor(places), np.ceil(places)]))
    below, above = np.copysign(np.abs(keys).view(np.float64), keys).reshape(2, -1)
    return below + (above - below) * (places - np.floor(places))

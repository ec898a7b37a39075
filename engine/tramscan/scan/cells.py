"""A candidate's values as ordered cells, refined pass by pass until the wanted ones are pure."""

from typing import NamedTuple

import numpy as np

from tramscan.kernels.cells import COUNT, MISSING, merge_cells
from tramscan.passes.sampling import Extent
from tramscan.passes.steps import State, Steps, over_rows
from tramscan.scan.binning import (
    SORTED_ROWS,
    Binning,
    Collect,
    FinerHistogram,
    FirstHistogram,
    Opening,
    TieWalks,
    bin_count,
)
from tramscan.scan.inputs import Floats, Integers, Scores, bits_of

_USUALLY_OPENED = 0.03
_NONE = np.empty(0, np.int64)


class Cells(NamedTuple):
    """Ascending, disjoint ranges of keys, with the sums of their rows' lanes."""

    low: Integers
    high: Integers
    sums: Floats


class Refinement:
    """The cells of one score along one candidate. `missing` sums the rows that lack it.

    Tracking each bin's range of keys takes a third of the first pass. For a smooth candidate the
    cells are `loose` instead, with two keys from inside the bin. That serves to collect whole
    bins once, which is nearly always enough; if it is not, the first pass is taken again.
    """

    def __init__(self, binning: Binning, scores: Scores, extent: Extent) -> None:
        self._binning, self._scores, self._extent = binning, scores, extent
        self.loose = binning.smooth and extent.gather_rows > extent.rows * _USUALLY_OPENED

    def start(self) -> Steps[None]:
        """Take the first pass."""
        self._whole_bins = True
        self.cells = Cells(_NONE, _NONE, np.empty((0, self._scores.width)))
        self.missing = np.zeros(self._scores.width)
        inner = self._binning.inner_keys() if self.loose else None
        self.loose = inner is not None
        if self._extent.rows <= SORTED_ROWS:
            yield from self._collect(_NONE)
        else:
            first = FirstHistogram(self._binning, self._scores, tracks_ends=inner is None)
            state = yield from over_rows(first)
            if inner is None:
                self._merge_bins(_NONE, state)
            else:
                (filled,) = np.nonzero(state[0][:-1, COUNT] > 0.0)
                self._merge(_NONE, Cells(inner[0], inner[1], state[0]), filled)
                self.missing = state[0][-1].copy()
        low, high, sums = self.cells
        if low.size and low[0] == MISSING:
            self.missing, self.cells = sums[0].copy(), Cells(low[1:], high[1:], sums[1:])

    def impure(self, *wanted: Integers) -> Integers:
        """Give, once each and ascending, those of the wanted cells that hold several values."""
        cells = np.concatenate(wanted)
        cells = cells[self.cells.low[cells] != self.cells.high[cells]]
        return np.unique(cells) if cells.size else cells

    def walk(self, ties: Integers, mean: float) -> Steps[Floats]:
        """Take a pass that follows the running sum inside these pure cells, as `TieWalks` does."""
        low, homes = self.cells.low, self._binning.homes
        before, after = low[np.maximum(ties - 1, 0)], low[np.minimum(ties + 1, low.size - 1)]
        own = homes(low[ties])
        crowded = ((homes(before) == own) & (ties > 0)) | (
            (homes(after) == own) & (ties < low.size - 1)
        )
        walks = TieWalks(self._binning, self._scores, low[ties], crowded, mean)
        return (yield from over_rows(walks))[0][:-1]

    def _opening(self, wanted: Integers) -> Opening:
        ranges = np.array([self.cells.low[wanted], self.cells.high[wanted]])
        return Opening(self._binning, self._scores, ranges, whole=self._whole_bins)

    def refine(self, wanted: Integers) -> Steps[None]:
        """Take a pass that splits these impure cells: into values if they hold few rows."""
        counts, rows = self.cells.sums[wanted, COUNT], self._extent.rows
        # Sorting a row costs far more than passing over it.
        few = counts.sum() <= max(SORTED_ROWS, min(self._extent.gather_rows, rows // 8))
        if self.loose and not (few and self._whole_bins):
            self.loose = False
            yield from self.start()
        elif few:
            yield from self._collect(wanted)
        else:
            finer = FinerHistogram(self._opening(wanted), counts, bin_count(rows))
            self._whole_bins = False
            self._merge_bins(wanted, (yield from over_rows(finer)))

    def _collect(self, wanted: Integers) -> Steps[None]:
        parts = yield from over_rows(Collect(self._opening(wanted)))
        keys, lanes = np.concatenate(parts[0::2]), np.concatenate(parts[1::2])
        parts.clear()
        self._whole_bins = False
        self._merge(wanted, Cells(keys, keys, lanes), np.argsort(keys))

    def _merge_bins(self, opened: Integers, state: State) -> None:
        sums, ends = state
        filled = np.flatnonzero(sums[:, COUNT] > 0.0)
        if filled.size and ends[filled[-1], 0] == MISSING:
            filled = np.roll(filled, 1)  # The last bin is for missing values, whose key is lowest.
        self._merge(opened, Cells(~ends[:, 1], ends[:, 0].copy(), sums), filled)
        state.clear()

    def _merge(self, opened: Integers, new: Cells, order: Integers) -> None:
        stays = np.ones(self.cells.low.size, bool)
        stays[opened] = False
        self.cells = Cells(*merge_cells(*self.cells, np.flatnonzero(stays), *new, order))

    def values_at(self, ranks: Floats) -> Steps[Integers]:
        """Give the keys at these ranks, counted from zero among the rows that have a value."""
        while True:
            cells = np.searchsorted(np.cumsum(self.cells.sums[:, COUNT]), ranks, "right")
            if not (wanted := self.impure(cells)).size:
                return self.cells.low[cells]
            yield from self.refine(wanted)


def quantiles(
    binning: Binning, scores: Scores, extent: Extent, shares: list[float]
) -> Steps[Floats]:
    """Give exact quantiles of floats over the rows that `scores` uses, as NumPy defines them."""
    refinement = Refinement(binning, scores, extent)
    yield from refinement.start()
    count = refinement.cells.sums[:, COUNT].sum()
    if not count:
        return np.full(len(shares), np.nan)
    places = np.array(shares) * (count - 1)
    keys = yield from refinement.values_at(np.concatenate([np.floor(places), np.ceil(places)]))
    below, above = bits_of(keys, floating=True).view(np.float64).reshape(2, -1)
    return below + (above - below) * (places - np.floor(places))

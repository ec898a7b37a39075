"""Candidates to their grids and codes: from one reading where a column fits, or else streamed."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tramscan.binning.candidates import Candidate, Coded
from tramscan.kernels import grids
from tramscan.kernels.memory import address_of
from tramscan.passes.features import Column
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Gathering, State, Steps, over_rows, together
from tramscan.storage import arrays
from tramscan.storage.chunks import Chunk

_NARROW = {kind.id for kind in (pa.float32(), pa.int32(), pa.int16(), pa.int8(), pa.uint8())}


class _Segments(Gathering):
    """Each chunk's part of each candidate, without a copy, and narrow types as they are stored."""

    durable = False

    def __init__(self, candidates: Sequence[Candidate]) -> None:
        self.inputs = self.candidates = candidates

    def append(self, state: State, chunk: Chunk) -> None:
        for candidate in self.candidates:
            plain = candidate.levels is None and isinstance(candidate.numbers, Column)
            array = chunk.columns.get(candidate.name) if plain else None
            if array is not None and array.type.id in _NARROW and not array.null_count:
                state.append(arrays.stored(array))
            else:
                state.append(candidate.values(chunk))


def encode(candidates: Sequence[Candidate], rows: Rows, bins: int = 0) -> Steps[list[Coded]]:
    """Cut each ordered candidate into `bins` bins, or as many as suit it, and hold its codes."""
    ordered = [candidate for candidate in candidates if candidate.ordered]
    by_level = [Coded(candidate) for candidate in candidates if not candidate.ordered]
    if rows.route.decodes_once:
        cut, _ = yield from together(_decoded_once(ordered, rows, bins), rows.hold(by_level))
    else:
        cut = yield from together(*(_streamed(candidate, rows, bins) for candidate in ordered))
    found = {coded.candidate: coded for coded in (*cut, *by_level)}
    return [found[candidate] for candidate in candidates]


def _decoded_once(candidates: Sequence[Candidate], rows: Rows, bins: int) -> Steps[list[Coded]]:
    from tramscan.kernels.encoding import SEGMENT_TYPES, encode_columns

    if not (count := len(candidates)):
        return []
    parts = yield from over_rows(_Segments(candidates))
    kinds = {dtype: place for place, dtype in enumerate(SEGMENT_TYPES)}
    segments = np.array([(address_of(part), part.size, kinds[part.dtype]) for part in parts])
    segments = np.ascontiguousarray(segments.reshape(-1, count, 3).swapaxes(0, 1))
    grid, knots = (
        np.empty((count, 2 * bins or grids.MOST_BINS, 4), np.int64),
        np.zeros((count, grids.KNOTS), np.int64),
    )
    floating, codes = (
        np.array([not one.exact for one in candidates]),
        np.empty((count, rows.count), np.uint8),
    )
    sizes = encode_columns(segments, floating, bins, grid, knots, codes).tolist()
    parts.clear()
    found = [Coded(one, grid[at, : sizes[at]], knots[at]) for at, one in enumerate(candidates)]
    rows.held.update(zip(found, codes, strict=True))
    return found


def _streamed(candidate: Candidate, rows: Rows, bins: int) -> Steps[Coded]:
    from tramscan.binning.cells import refinement_of

    refinement = yield from refinement_of(candidate, rows)
    grid, knots = (
        np.empty((2 * bins or grids.MOST_BINS, 4), np.int64),
        np.zeros(grids.KNOTS, np.int64),
    )
    if not (present := refinement.present):
        return Coded(candidate, grid[:0], knots)
    ranks = grids.quantile_ranks(present, bins or grids.bin_count(present))
    quantiles = yield from refinement.order_statistics(ranks)
    neighbours = yield from refinement.order_statistics(grids.neighbour_ranks(quantiles, present))
    return Coded(
        candidate, grid[: grids.fill_grid(quantiles, neighbours, grid, knots)].copy(), knots
    )

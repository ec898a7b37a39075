"""Samples of a table. They only steer the work; no result depends on which rows they hold."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tramscan.passes.steps import Gathering, State, Steps, over_rows
from tramscan.storage.chunks import Chunk

Arrays = Callable[[Chunk], list[NDArray[Any]]]


@dataclass(frozen=True)
class Extent:
    """The table's size, and how many rows one computation may gather in a pass."""

    rows: int
    resident: bool
    gather_rows: int


class _Sample(Gathering):
    def __init__(self, arrays: Arrays, columns: tuple[str, ...], rows: int, stride: int) -> None:
        self.arrays, self.columns, self.sample_rows, self.stride = arrays, columns, rows, stride

    def append(self, state: State, chunk: Chunk) -> None:
        first = -chunk.start % self.stride
        state.append(np.array([array[first :: self.stride] for array in self.arrays(chunk)]))


def sample(
    arrays: Arrays, columns: tuple[str, ...], rows: int, extent: Extent
) -> Steps[NDArray[Any]]:
    """Give about `rows` entries of each array: evenly spaced, or the heads of some row groups."""
    stride = (extent.rows // rows) | 1 if extent.resident else 1
    parts = yield from over_rows(_Sample(arrays, columns, rows, stride))
    return np.concatenate(parts, axis=1)

"""Samples of a table, to steer the work."""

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
    """The table's size, and how many rows one computation may gather in a pass.

    `memo` allows it two bytes a row between passes, which then all run in this process.
    """

    rows: int
    resident: bool
    memo: bool
    gather_rows: int


class _Sample(Gathering):
    def __init__(self, arrays: Arrays, columns: tuple[str, ...], rows: int, stride: int) -> None:
        self.arrays, self.columns, self.sample_rows, self.stride = arrays, columns, rows, stride

    def append(self, state: State, chunk: Chunk) -> None:
        first = -chunk.start % self.stride
        state.append(np.array([array[first :: self.stride] for array in self.arrays(chunk)]))


def sample(
    arrays: Arrays, columns: tuple[str, ...], rows: int, extent: Extent, *, even: bool = False
) -> Steps[NDArray[Any]]:
    """Give about `rows` entries of each array, evenly spaced.

    Unless they must be `even`, the heads of some row groups serve, which saves a pass over files.
    """
    whole = even or extent.resident
    stride = (extent.rows // rows) | 1 if whole else 1
    parts = yield from over_rows(_Sample(arrays, columns, 0 if even else rows, stride))
    return np.concatenate(parts, axis=1)

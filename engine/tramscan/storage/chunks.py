"""Consecutive rows of a table, as the arrays that kernels take."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Value = TypeVar("Value")


class Chunk:
    """Rows `start` to `start + rows` of the input. Conversions are made once and remembered."""

    def __init__(self, start: int, rows: int, columns: Mapping[str, pa.Array]) -> None:
        self.start = start
        self.rows = rows
        self.columns = columns
        self._derived: dict[Hashable, Any] = {}

    def derived(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """Compute something once for all the reductions that share this chunk."""
        if key not in self._derived:
            self._derived[key] = compute()
        return self._derived[key]

    def numbers(self, name: str, levels: tuple[str, ...] | None = None) -> NDArray[np.float64]:
        """Give a column as contiguous floats, NaN where missing; with `levels`, their positions."""
        raise NotImplementedError

    def ordering(self, name: str, levels: tuple[str, ...] | None = None) -> NDArray[Any]:
        """Give a column as float64 (NaN: missing) or int64 (its minimum: missing), in its order."""
        raise NotImplementedError

"""Consecutive rows of a table, as the arrays that kernels take."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tramscan.errors import InputError
from tramscan.storage import arrays
from tramscan.storage.columns import UNSIGNED_SHIFT, column_kind, is_number_like, unsupported
from tramscan.storage.levels import positions, present_labels

Value = TypeVar("Value")

_FLOAT64 = pa.float64().id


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
        """Give a column as contiguous floats, NaN where missing; with `levels`, their positions.

        Dates, times and durations are in days. The result is shared: never write to it.
        """
        array = self.columns[name]
        if levels is None:
            return self.derived(("numbers", name), lambda: _numbers(name, array))
        # Keeping `levels` beside the result stops its id from being used again.
        return self.derived(
            ("positions", name, id(levels)),
            lambda: (positions(name, array, levels), levels),
        )[0]

    def ordering(self, name: str, levels: tuple[str, ...] | None = None) -> NDArray[Any]:
        """Give a column as float64 (NaN: missing) or int64 (its minimum: missing), in its order.

        Integers and times without `levels` are int64; everything else is as in `numbers`.
        """
        array = self.columns[name]
        floats = levels is not None or array.type.id == _FLOAT64
        if floats or column_kind(array.type) not in ("integer", "time"):
            return self.numbers(name, levels)
        return self.derived(("ordering", name), lambda: _integers(name, arrays.plain(array)))

    def labels(self, name: str) -> list[str]:
        """Give the labels of the values that occur in this chunk."""
        return present_labels(name, self.columns[name])

    def arrow(self, name: str) -> pa.Array:
        """Give a column's own values, in the type that `Source.type` reports."""
        return arrays.plain(self.columns[name])


def join_chunks(chunks: Sequence[Chunk]) -> Chunk:
    """Join consecutive chunks."""
    first = chunks[0]
    if len(chunks) == 1:
        return first
    columns = {name: arrays.joined([c.columns[name] for c in chunks]) for name in first.columns}
    return Chunk(first.start, sum(chunk.rows for chunk in chunks), columns)


def _numbers(name: str, array: pa.Array) -> NDArray[np.float64]:
    if array.type.id == _FLOAT64:
        return arrays.filled(arrays.stored(array), array, np.nan)
    kind = column_kind(array.type)
    if kind == "unsupported":
        raise unsupported(name, array.type)
    if array.null_count == len(array):
        return np.full(len(array), np.nan)
    if kind == "text":
        return _refuse_text(name, array)
    array = arrays.plain(array)
    if pa.types.is_decimal(array.type):
        values = arrays.decimals_as_floats(array)
    elif kind == "time":
        values = arrays.stored(array) / float(arrays.ticks_per_day(array.type))
    else:
        values = arrays.stored(array).astype(np.float64, copy=False)
    return arrays.filled(values, array, np.nan)


def _refuse_text(name: str, array: pa.Array) -> NDArray[np.float64]:
    labels = present_labels(name, array)
    if not labels:
        return np.full(len(array), np.nan)
    word = next((label for label in labels if not is_number_like(label)), labels[0])
    raise InputError(
        f"Column {name!r} holds text, such as {word!r}, where numbers are needed. "
        "Correct those cells, or give the column's `levels`."
    )


def _integers(name: str, array: pa.Array) -> NDArray[np.int64]:
    values = arrays.stored(array)
    if pa.types.is_uint64(array.type):
        if arrays.filled(values, array, 0).max(initial=0) == 2**64 - 1:
            raise InputError(
                f"Column {name!r} holds {2**64 - 1}, the largest unsigned integer. "
                "If that marks a missing value, make it null."
            )
        values = (values - np.uint64(UNSIGNED_SHIFT)).view(np.int64)
    return arrays.filled(values.astype(np.int64, copy=False), array, arrays.MISSING_INTEGER)

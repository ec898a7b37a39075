"""Rows as codes into a few labels, and labels as positions in a column's levels."""

import os
import threading
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tramscan.errors import InputError, listing
from tramscan.storage import arrays
from tramscan.storage.columns import canonical, column_kind, labels_of, unsupported

_FEW_VALUES = 64  # Spelling this many is quicker than finding out which of them occur.
_MANY_LEVELS = 4_096
_NARROW_RANGE = 1 << 16
_REMEMBERED_LEVELS = 1 << 18  # Beside the two largest lookups, whatever their size.
_LACKING = -1


def present_labels(name: str, array: pa.Array) -> list[str]:
    """Give the label of each value that occurs, once."""
    codes, values = _encode(name, array)
    labels = labels_of(values.take(arrays.from_numpy(_used(codes, len(values)))))
    return list(dict.fromkeys(filter(None, labels)))


def positions(name: str, array: pa.Array, levels: tuple[str, ...]) -> NDArray[np.float64]:
    """Give each row's position in `levels`, NaN where it is missing."""
    lookup = _lookups.get(name, levels, arrays.plain_type(array.type))
    if isinstance(lookup, dict):
        found, suspect = _by_label(name, array, lookup)
    else:
        found, suspect = _by_number(arrays.plain(array), lookup), True
    if suspect and (lacking := found == _LACKING).any():
        (label,) = labels_of(array.slice(int(lacking.argmax()), 1))
        raise InputError(
            f"Column {name!r} holds the value {label!r}, which its levels lack: "
            f"{listing(levels)}. List every value under `levels` as the data spells it, "
            "or correct the data."
        )
    return found


def _by_label(
    name: str, array: pa.Array, lookup: dict[str | None, float]
) -> tuple[NDArray[np.float64], bool]:
    codes, values = _encode(name, array)
    table = np.full(len(values) + 1, np.nan)
    used: Any = slice(0, -1)
    if len(values) > _FEW_VALUES:
        used = _used(codes, len(values))
        values = values.take(arrays.from_numpy(used))
    table[used] = [lookup.get(label, _LACKING) for label in labels_of(values)]
    return arrays.stored(arrays.from_numpy(table).take(arrays.from_numpy(codes))), bool(
        (table == _LACKING).any()
    )


def _by_number(array: pa.Array, index: Any) -> NDArray[np.float64]:
    values = arrays.stored(array)
    found = index.get_indexer(values).astype(np.float64)
    found[np.isnan(values)] = np.nan
    return arrays.filled(found, array, np.nan)


def _used(codes: NDArray[Any], size: int) -> NDArray[Any]:
    seen = np.zeros(size + 1, bool)
    seen[codes] = True
    return np.flatnonzero(seen[:size])


def _encode(name: str, array: pa.Array) -> tuple[NDArray[Any], pa.Array]:
    """Give the rows' codes and each code's value. Null rows get the code after the last."""
    if column_kind(array.type) == "unsupported":
        raise unsupported(name, array.type)
    if array.null_count == len(array):
        return np.zeros(len(array), np.intp), arrays.from_texts([])
    if pa.types.is_integer(array.type) or pa.types.is_boolean(array.type):
        numbers = arrays.stored(array)
        low, high = int(numbers.min()), int(numbers.max())
        if high - low < min(_NARROW_RANGE, len(array)) and high < 2**63 - 1:  # No need to hash.
            codes = numbers.astype(np.intp) if low or array.null_count else numbers
            values = arrays.from_numpy(np.arange(low, high + 1)).cast(array.type)
            return arrays.filled(codes - low if low else codes, array, len(values)), values
    if not isinstance(array, pa.DictionaryArray):
        array = arrays.plain(array).dictionary_encode()
    indices, values = array.indices, array.dictionary
    if values.type == pa.string_view():  # Arrow cannot select from these.
        values = arrays.plain(values)
    if indices.null_count:
        indices = indices.cast(pa.int64())  # The code for null may not fit a narrow type.
    return arrays.filled(arrays.stored(indices), indices, len(values)), values


class _Lookups:
    """Prepared levels, recognised by identity: hashing millions of labels would be slow."""

    def __init__(self) -> None:
        self._known: dict[Any, tuple[tuple[str, ...], Any]] = {}
        self._unlock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._unlock)

    def _unlock(self) -> None:
        self._lock = threading.Lock()

    def get(self, name: str, levels: tuple[str, ...], kind: pa.DataType) -> Any:
        middle = len(levels) // 2
        key = (len(levels), levels[:8], levels[middle : middle + 8], levels[-8:], kind)
        with self._lock:
            known, lookup = self._known.get(key, (None, None))
            # A worker unpickles equal levels for each task; comparing beats preparing again.
            if known is not levels and known != levels:
                lookup = _prepare(name, levels, kind)
                sizes = sorted([len(levels), *(other[0] for other in self._known)])
                if len(sizes) > 1024 or sum(sizes[:-2]) > _REMEMBERED_LEVELS:
                    self._known.clear()
            self._known[key] = (levels, lookup)
            return lookup


def _prepare(name: str, levels: tuple[str, ...], kind: pa.DataType) -> Any:
    """Give a map from label to position or, for many plain numbers, an index of them."""
    numeric = pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())
    if numeric and len(levels) > _MANY_LEVELS and (index := _index(levels, kind)) is not None:
        return index
    labels = levels if pa.types.is_string(kind) else [canonical(label, kind) for label in levels]
    lookup: dict[str | None, float] = dict(zip(labels, range(len(levels)), strict=True))
    if len(lookup) < len(levels):
        first = next(place for place, label in enumerate(labels) if lookup[label] != place)
        raise InputError(
            f"The levels {levels[first]!r} and {levels[int(lookup[labels[first]])]!r} are the "
            f"same value of column {name!r}. List each value once."
        )
    lookup[None] = np.nan
    return lookup


def _index(levels: tuple[str, ...], kind: pa.DataType) -> Any:
    import pandas as pd  # Arrow's `index_in` would build its hash table again for each chunk.

    try:
        index = pd.Index(arrays.stored(pa.array(levels, pa.large_string()).cast(kind)))
    except pa.ArrowInvalid:
        return None
    if not index.is_unique:
        return None
    index.get_indexer(index[:1].to_numpy())  # Builds the table, which is not safe across threads.
    return index


_lookups = _Lookups()

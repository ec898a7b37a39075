"""Rows as codes into a few labels, and labels as positions in a column's levels."""

import os
import threading
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tramscan.errors import InputError, listing
from tramscan.storage import arrays
from tramscan.storage.columns import canonical, column_kind, labels_of, unsupported

_NARROW_RANGE = 1 << 16
_REMEMBERED_LEVELS = 1 << 18  # Beside the two largest lookups, whatever their size.


class Coded(NamedTuple):
    """A chunk's column: row i has label `labels[j]` where `codes[i] == used[j]`."""

    codes: NDArray[np.intp]
    size: int  # Codes lie below this; null rows have code `size`.
    used: NDArray[np.intp]
    labels: list[str | None]


def encode(name: str, array: pa.Array) -> Coded:
    """Find the values that occur, so that only those are spelled and looked up."""
    if column_kind(array.type) == "unsupported":
        raise unsupported(name, array.type)
    if array.null_count == len(array):
        return Coded(np.zeros(len(array), np.intp), 0, np.empty(0, np.intp), [])
    indices, codes, dictionary = _dictionary(array)
    size = len(dictionary)
    codes = arrays.filled(codes, indices, size)
    seen = np.zeros(size + 1, bool)
    seen[codes] = True
    used = np.flatnonzero(seen[:size])
    if dictionary.type == pa.string_view():
        dictionary = arrays.plain(dictionary)
    return Coded(codes, size, used, labels_of(dictionary.take(arrays.from_numpy(used))))


def _dictionary(array: pa.Array) -> tuple[pa.Array, NDArray[np.intp], pa.Array]:
    """Give an array with the rows' nulls, the rows' codes, and the value of each code."""
    if pa.types.is_integer(array.type):
        values = arrays.stored(array)
        low, high = int(values.min()), int(values.max())
        if high - low < min(_NARROW_RANGE, len(values)) and high < 2**63 - 1:  # No need to hash.
            codes = np.subtract(values, low, dtype=np.intp, casting="unsafe")
            return array, codes, arrays.from_numpy(np.arange(low, high + 1))
    if not isinstance(array, pa.DictionaryArray):
        array = arrays.plain(array).dictionary_encode()
    indices = array.indices
    return indices, arrays.stored(indices).astype(np.intp), array.dictionary


def positions(
    name: str, coded: Coded, levels: tuple[str, ...], arrow_type: pa.DataType
) -> NDArray[np.float64]:
    """Give each row's position in `levels`, NaN where it is missing."""
    lookup = _lookups.get(name, levels, arrays.plain_type(arrow_type))
    table = np.full(coded.size + 1, np.nan)
    try:
        table[coded.used] = list(map(lookup.__getitem__, coded.labels))
    except KeyError as error:
        raise InputError(
            f"Column {name!r} holds the value {error.args[0]!r}, which its levels lack: "
            f"{listing(levels[:1000])}. Add it to `levels`, or correct the data."
        ) from None
    return table.take(coded.codes, mode="clip")


class _Lookups:
    """Label-to-position maps, found by the identity of the levels: hashing them would be slow."""

    def __init__(self) -> None:
        self._unlock()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._unlock)
        self._known: dict[Any, tuple[tuple[str, ...], dict[str | None, float]]] = {}

    def _unlock(self) -> None:
        self._lock = threading.Lock()

    def get(self, name: str, levels: tuple[str, ...], kind: pa.DataType) -> dict[str | None, float]:
        key = (len(levels), levels[:2], levels[-2:], kind)
        with self._lock:
            known = self._known.get(key)
            # A worker unpickles equal levels for each task; comparing beats building again.
            same = known is not None and (known[0] is levels or known[0] == levels)
            lookup = known[1] if known is not None and same else _build(name, levels, kind)
            self._known[key] = (levels, lookup)
            if not same:
                self._trim(key)
            return lookup

    def _trim(self, newest: Any) -> None:
        sizes = sorted(key[0] for key in self._known)
        if len(sizes) > 1024 or sum(sizes[:-2]) > _REMEMBERED_LEVELS:
            self._known = {newest: self._known[newest]}


def _build(name: str, levels: tuple[str, ...], kind: pa.DataType) -> dict[str | None, float]:
    text = pa.types.is_string(kind)
    labels = levels if text else [canonical(label, kind) for label in levels]
    lookup: dict[str | None, float] = dict(zip(labels, range(len(levels)), strict=True))
    if len(lookup) < len(levels):
        first = next(place for place, label in enumerate(labels) if lookup[label] != place)
        raise InputError(
            f"The levels {levels[first]!r} and {levels[int(lookup[labels[first]])]!r} are the "
            f"same value of column {name!r}. List each value once."
        )
    lookup[None] = np.nan
    return lookup


_lookups = _Lookups()

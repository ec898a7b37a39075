"""What a computation knows of its rows: their number, a sample, and what is held."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tramscan.passes.features import Feature, Held, Integers
from tramscan.passes.planner import Route
from tramscan.passes.steps import Gathering, State, Steps, over_rows
from tramscan.storage.chunks import Chunk

_RUN = 8  # Sampled rows come in runs, which share a cache line.


class Room:
    """Bytes that arrays may take, then those of an `annex`. A freed array gives them back."""

    def __init__(self, size: int, annex: "Room | None" = None) -> None:
        self._free, self._annex, self._lock = size, annex, threading.RLock()

    def allocate(self, rows: int, dtype: Any) -> NDArray[Any] | None:
        """Give a new array, or None if it does not fit."""
        size = rows * np.dtype(dtype).itemsize
        with self._lock:
            if size > self._free:
                return self._annex.allocate(rows, dtype) if self._annex else None
            self._free -= size
        array = np.empty(rows, dtype)
        weakref.finalize(array, self._release, size)
        return array

    def _release(self, size: int) -> None:
        with self._lock:
            self._free += size


class _Fill(Gathering):
    durable = False

    def __init__(self, arrays: Held) -> None:
        self.arrays, self.inputs = arrays, tuple(arrays)

    def append(self, state: State, chunk: Chunk) -> None:
        for feature, array in self.arrays.items():
            array[chunk.start : chunk.start + chunk.rows] = feature.values(chunk)


class _Pick(Gathering):
    def __init__(self, features: Sequence[Feature], rows: Integers) -> None:
        self.inputs, self.rows = features, rows

    def append(self, state: State, chunk: Chunk) -> None:
        first, end = np.searchsorted(self.rows, [chunk.start, chunk.start + chunk.rows])
        own = self.rows[first:end] - chunk.start
        state += [feature.values(chunk).take(own) for feature in self.inputs]


class _Heads(Gathering):
    def __init__(self, feature: Feature, rows: int, stride: int) -> None:
        self.inputs, self.sample_rows, self.stride = (feature,), rows, stride

    def append(self, state: State, chunk: Chunk) -> None:
        state.append(self.inputs[0].values(chunk)[-chunk.start % self.stride :: self.stride].copy())


class Rows:
    """A table's rows, or a subset's. A held feature stays in memory for as long as it is in use."""

    def __init__(self, count: int, route: Route, room: Room) -> None:
        self.count, self.route, self.room = count, route, room
        self.held: weakref.WeakKeyDictionary[Feature, NDArray[Any]] = weakref.WeakKeyDictionary()
        self._sampled: weakref.WeakKeyDictionary[Feature, NDArray[Any]] = (
            weakref.WeakKeyDictionary()
        )
        self._picks = np.empty(0, np.int64)

    def holds(self, features: Iterable[Feature]) -> bool:
        """Say whether all these features are held."""
        return all(feature in self.held for feature in features)

    def hold(self, features: Iterable[Feature]) -> Steps[None]:
        """Keep those of these features that fit. This saves passes, and changes no answer."""
        wanted = [feature for feature in dict.fromkeys(features) if feature not in self.held]
        arrays = {feature: self.room.allocate(self.count, feature.dtype) for feature in wanted}
        if fitting := {feature: array for feature, array in arrays.items() if array is not None}:
            yield from over_rows(_Fill(fitting))
            self.held.update(fitting)

    def carry(
        self,
        origin: "Rows",
        features: Iterable[Feature],
        places: Integers,
        spread: Callable[..., Iterable[Any]],
    ) -> None:
        """Hold those features that fit, and that `origin` holds. These rows are its `places`."""
        by_type = defaultdict(list)
        for feature in dict.fromkeys(features):
            if (whole := origin.held.get(feature)) is not None:
                by_type[whole.dtype].append((feature, whole))
        for dtype, own in by_type.items():
            while own and (block := self.room.allocate(len(own) * self.count, dtype)) is None:
                own.pop()
            if own and block is not None:
                names, wholes = zip(*own, strict=True)
                parts = block.reshape(len(own), self.count)
                taken = spread(
                    lambda whole, part: whole.take(places, 0, part, "clip"), wholes, parts
                )
                self.held.update(zip(names, taken, strict=True))

    def sample(self, features: Sequence[Feature], size: int) -> Steps[Chunk]:
        """Give a chunk that knows these features on `size` rows, however the table is laid out."""
        picks = self._picks
        if size >= self.count:
            picks = np.arange(self.count)
        elif picks.size != size // _RUN * _RUN:
            runs, stride = np.arange(size // _RUN), self.count // (size // _RUN)
            firsts = runs * stride + (runs * 2654435761 >> 7) % (stride - _RUN + 1)
            picks = self._picks = (firsts[:, None] + np.arange(_RUN)).ravel()
        found = {feature: self._sampled.get(feature, picks[:0]) for feature in features}
        if wanted := [feature for feature, values in found.items() if values.size != picks.size]:
            parts = yield from over_rows(_Pick(wanted, picks))
            for place, feature in enumerate(wanted):
                found[feature] = self._sampled[feature] = np.concatenate(
                    parts[place :: len(wanted)]
                )
        chunk = Chunk(0, picks.size, {})
        for feature, values in found.items():
            chunk.derived(feature, values.view)
        return chunk

    def glimpse(self, feature: Feature, size: int) -> Steps[NDArray[Any]]:
        """Give about `size` values: of files, from the heads of some row groups, to save a pass."""
        in_memory = self.route.whole or feature in self.held
        stride = (self.count // size) | 1 if in_memory else 1
        return np.concatenate(
            (yield from over_rows(_Heads(feature, 0 if in_memory else size, stride)))
        )

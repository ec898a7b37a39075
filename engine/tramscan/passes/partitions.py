"""Computations on groups of a table's rows. They share their passes, and keep no copy of them."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tramscan.kernels.partitions import sort_by_group
from tramscan.passes.features import Feature, Integers
from tramscan.passes.rows import Room, Rows
from tramscan.passes.steps import Reduction, State, Steps
from tramscan.storage.chunks import Chunk

Value = TypeVar("Value")


@dataclass(frozen=True, eq=False)
class Partition:
    """`homes` has the group of each value of `codes`, or the number of `groups` for none."""

    codes: Feature
    homes: NDArray[np.uint16]
    groups: int

    def members(self, chunk: Chunk, group: int) -> Integers:
        """Give a group's rows in a chunk."""

        def sort() -> tuple[Integers, Integers]:
            found = np.empty(chunk.rows, np.int64), np.zeros(self.groups + 3, np.int64)
            sort_by_group(self.homes.take(self.codes.values(chunk)), *found)
            return found

        order, firsts = chunk.derived(self, sort)
        return order[firsts[group] : firsts[group + 1]]


class _InGroup(Reduction):
    def __init__(
        self, inner: Reduction, partition: Partition, group: int, common: Collection[Feature]
    ) -> None:
        assert not inner.columns
        assert not inner.sample_rows
        self.inner, self.durable = inner, inner.durable
        self.partition, self.group = partition, group
        self.taken = list(dict.fromkeys(_origins(inner.inputs, common)))
        self.inputs = [partition.codes, *self.taken]

    def create(self) -> State:
        return self.inner.create()

    def append(self, state: State, chunk: Chunk) -> None:
        if (rows := self.partition.members(chunk, self.group)).size:
            own = Chunk(0, rows.size, {})
            for feature in self.taken:
                own.derived(feature, feature.values(chunk).take(rows).view)
            self.inner.append(state, own)

    def combine(self, earlier: State, later: State) -> State:
        return self.inner.combine(earlier, later)


def _origins(features: Iterable[Feature], common: Collection[Feature]) -> Iterable[Feature]:
    """Give what to take from all rows. The rest is a group's own, and computed on its rows."""
    for feature in features:
        whole = feature in common or feature.columns
        yield from [feature] if whole else _origins(feature.inputs, common)


def in_group(
    compute: Callable[[Rows], Steps[Value]],
    partition: Partition,
    group: int,
    rows: Rows,
    count: int,
    common: Collection[Feature],
) -> Steps[Value]:
    """Run a computation on a group of `count` of the `rows`. It must not ask where a row lies."""
    steps, answers = compute(Rows(count, rows.route, Room(0))), None
    while True:
        try:
            reductions = steps.send(answers)  # type: ignore[arg-type]
        except StopIteration as stop:
            return stop.value
        answers = yield [_InGroup(one, partition, group, common) for one in reductions]

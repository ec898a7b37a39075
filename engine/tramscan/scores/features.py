"""Features: float arrays over a chunk's rows, NaN where they are missing."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from tramscan.kernels.cells import look_up_side
from tramscan.kernels.latent import bernstein_values, within_group
from tramscan.model.parameters import Model, Node
from tramscan.model.structure import needed_columns
from tramscan.scan.inputs import Candidate, Floats, Integers
from tramscan.scores.flexible import flexible_parts
from tramscan.storage.arrays import from_numpy
from tramscan.storage.chunks import Chunk


class Feature(ABC):
    """Computed once for each chunk, however many reductions use it."""

    floating = True

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The columns to read."""

    @abstractmethod
    def compute(self, chunk: Chunk) -> Floats:
        """Give the values, as a contiguous array."""

    def values(self, chunk: Chunk) -> Floats:
        """Give the values; they are shared, so never write to them."""
        return chunk.derived(self, partial(self.compute, chunk))

    def bits(self, chunk: Chunk) -> Integers:
        """Give the values' bits, to order rows by."""
        return self.values(chunk).view(np.int64)


@dataclass(frozen=True, eq=False)
class Column(Feature):
    """A column's numbers, or its positions in `levels`."""

    name: str
    levels: tuple[str, ...] | None = None

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,)

    def compute(self, chunk: Chunk) -> Floats:
        return chunk.numbers(self.name, self.levels)


@dataclass(frozen=True, eq=False)
class FlexiblePart(Feature):
    """One of a node's `FlexibleParts`: its offset, its intercept, or a VC term's regressor."""

    model: Model
    node: Node
    part: Literal["offset", "intercept", "regressors"]
    treatment: str = ""

    @property
    def columns(self) -> tuple[str, ...]:
        return needed_columns(self.model, self.node)

    def compute(self, chunk: Chunk) -> Floats:
        parts = chunk.derived(self.node, partial(flexible_parts, self.model, self.node, chunk))
        values = getattr(parts, self.part)
        return values[self.treatment] if self.part == "regressors" else values


@dataclass(frozen=True, eq=False)
class _Derived(Feature):
    origin: Feature

    @property
    def columns(self) -> tuple[str, ...]:
        return self.origin.columns


@dataclass(frozen=True, eq=False)
class Hinge(_Derived):
    """`(max(x, knot) - center) * scale`; a line where the knot is minus infinity."""

    knot: float
    center: float
    scale: float

    def compute(self, chunk: Chunk) -> Floats:
        values = np.maximum(self.origin.values(chunk), self.knot)
        values -= self.center
        values *= self.scale
        return values


@dataclass(frozen=True, eq=False)
class Lookup(_Derived):
    """An entry of `table` for each level."""

    table: Floats

    def compute(self, chunk: Chunk) -> Floats:
        codes = np.fmax(self.origin.values(chunk), -1.0).astype(np.intp)
        return np.append(self.table, np.nan)[codes]


@dataclass(frozen=True, eq=False)
class CutpointShift(_Derived):
    """The shift that does what each row's cutpoint `cut` does, plus the other terms' `offset`."""

    cut: int
    offset: Feature | None

    def compute(self, chunk: Chunk) -> Floats:
        shift = -self.origin.values(chunk)[self.cut]
        return shift if self.offset is None else shift + self.offset.values(chunk)


@dataclass(frozen=True, eq=False)
class Product(_Derived):
    """The product of two features."""

    other: Feature

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.origin.columns, *self.other.columns)

    def compute(self, chunk: Chunk) -> Floats:
        return self.origin.values(chunk) * self.other.values(chunk)


@dataclass(frozen=True, eq=False)
class Group(Feature):
    """The first of `keys` at or above a candidate's value picks an entry of `table`.

    The table's one further entry is for missing values.
    """

    candidate: Candidate
    keys: Integers
    table: Floats

    @property
    def columns(self) -> tuple[str, ...]:
        return self.candidate.columns

    def compute(self, chunk: Chunk) -> Floats:
        candidate = self.candidate
        if self.keys.size == 2:
            return look_up_side(candidate.bits(chunk), candidate.floating, self.keys[0], self.table)
        return self.table.take(candidate.bins(chunk, self.keys))


@dataclass(frozen=True, eq=False)
class Within(_Derived):
    """A feature, or the indicator of its `level`, inside one group and zero outside it."""

    level: int
    groups: Group
    group: int

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.origin.columns, *self.groups.columns)

    def compute(self, chunk: Chunk) -> Floats:
        values, groups = self.origin.values(chunk), self.groups.values(chunk)
        return within_group(values, self.level, groups, self.group)


@dataclass(frozen=True, eq=False)
class Transformed(_Derived):
    """A Bernstein polynomial of a feature."""

    domain: tuple[float, float]
    steps: Floats

    def compute(self, chunk: Chunk) -> Floats:
        return bernstein_values(self.origin.values(chunk), *self.domain, self.steps)


@dataclass(frozen=True, eq=False)
class TransformAt(Feature):
    """Each row's `h` at one `value` of the outcome, plus the other terms' `offset`."""

    model: Model
    node: Node
    value: float
    offset: Feature | None

    @property
    def columns(self) -> tuple[str, ...]:
        return needed_columns(self.model, self.node)

    def compute(self, chunk: Chunk) -> Floats:
        node, outcome = self.node, from_numpy(np.full(chunk.rows, self.value))
        fixed = Chunk(chunk.start, chunk.rows, {**chunk.columns, node.name: outcome})
        values = flexible_parts(self.model, replace(node, terms=()), fixed).intercept
        assert values is not None
        return values if self.offset is None else values + self.offset.values(chunk)


@dataclass(frozen=True, eq=False)
class AtMost(_Derived):
    """The indicator of a feature being at most `value`."""

    value: float

    def compute(self, chunk: Chunk) -> Floats:
        values = self.origin.values(chunk)
        return (values <= self.value) + 0.0 * values

"""Which rows a model uses, and the range of its columns."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tramscan.design.family import Family, Outcome
from tramscan.design.features import Product, totals
from tramscan.errors import FitError, InputError
from tramscan.model.parameters import Model, Node
from tramscan.model.structure import needed_columns, optional_columns
from tramscan.passes.features import Column, Feature, Flags, Floats, Rule
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Gathering, Reduction, State, Steps, over_rows
from tramscan.storage.chunks import Chunk

_FEWEST_EFFECTIVE_ROWS = 20


class Range(NamedTuple):
    """A column's least and greatest value, the rows that lack it, and its sum if none does."""

    low: float
    high: float
    missing: int
    total: float


def refuse_rows(faulty: Flags, chunk: Chunk, fault: str, remedy: str) -> None:
    """Name the first row of a chunk that has a fault, if there is one."""
    if faulty.any():
        raise InputError(
            f"{fault} in row {chunk.start + faulty.argmax():,} (counting from 0). {remedy}"
        )


def _refuse_infinite(column: Column, chunk: Chunk) -> None:
    infinite = np.isinf(column.values(chunk))
    refuse_rows(
        infinite,
        chunk,
        f"Column {column.name!r} is infinite",
        "Correct the value, or make it missing.",
    )


class _Range(Reduction):
    def __init__(self, column: Column) -> None:
        self.column, self.inputs = column, (column,)

    def create(self) -> State:
        return [np.array([math.inf, -math.inf, 0.0, 0.0])]

    def append(self, state: State, chunk: Chunk) -> None:
        values = self.column.values(chunk)
        low, high, missing = values.min(), values.max(), 0
        if math.isnan(low):
            low, high, missing = (
                np.fmin.reduce(values),
                np.fmax.reduce(values),
                np.isnan(values).sum(),
            )
        if math.isinf(low) or math.isinf(high):
            _refuse_infinite(self.column, chunk)
        state[:] = self.combine(state, [np.array([low, high, missing, np.einsum("i->", values)])])

    def combine(self, earlier: State, later: State) -> State:
        (first,), (second,) = earlier, later
        ends = np.fmin(first[0], second[0]), np.fmax(first[1], second[1])
        return [np.array([*ends, *(first[2:] + second[2:])])]


def range_of(column: Column) -> Steps[Range]:
    """Give a column's range, and refuse an infinite value."""
    low, high, missing, total = (yield from over_rows(_Range(column)))[0].tolist()
    return Range(low, high, int(missing), total)


class _Faults(Gathering):
    def __init__(self, family: type[Family], outcome: Outcome) -> None:
        self.family, self.outcome, self.inputs = family, outcome, outcome.columns

    def append(self, state: State, chunk: Chunk) -> None:
        for faulty, fault, remedy in self.family.faults(self.outcome, chunk):
            refuse_rows(faulty, chunk, fault, remedy)


def check_outcome(family: type[Family], outcome: Outcome) -> Steps[None]:
    """Refuse values that the family cannot take."""
    yield from over_rows(_Faults(family, outcome))


@dataclass(frozen=True)
class Complete(Rule):
    """The rows that have all of `required`, and a weight above zero."""

    required: frozenset[Column]
    weight: Column | None = None

    @property
    def inputs(self) -> tuple[Feature, ...]:
        return (
            *sorted(self.required, key=lambda column: column.name),
            *filter(None, [self.weight]),
        )

    def compute(self, chunk: Chunk) -> Flags:
        kept = np.ones(chunk.rows, bool)
        for column in self.required:
            if not (finite := np.isfinite(column.values(chunk))).all():
                _refuse_infinite(column, chunk)
                kept &= finite
        if self.weight is not None:
            weights, words = (
                self.weight.values(chunk),
                f"The `weights` column {self.weight.name!r} is",
            )
            remedy = "Give every row a weight of zero or more."
            refuse_rows(kept & (weights < 0), chunk, f"{words} negative", remedy)
            refuse_rows(kept & np.isnan(weights), chunk, f"{words} missing", remedy)
            kept &= weights > 0
        return kept

    def spread(
        self,
        chunk: Chunk,
        columns: Sequence[Column],
        compute: Callable[[Chunk, Floats], object],
        out: Floats,
    ) -> None:
        """Have `compute` fill the columns of `out` for these rows; the others get NaN."""
        kept = self.values(chunk)
        if kept.all():
            compute(chunk, out)
            return
        out[:] = np.nan
        if kept.any():
            found = np.empty((len(out), np.count_nonzero(kept)))
            complete = Chunk(chunk.start, found.shape[1], {})
            for column in columns:
                complete.derived(column, column.values(chunk)[kept].view)
            compute(complete, found)
            out[:, kept] = found


def node_columns(model: Model, node: Node) -> tuple[list[Column], list[Column]]:
    """Give the columns that a stored node needs of a row, and those that a row may lack."""
    columns = [Column(name, model.variables[name].levels) for name in needed_columns(model, node)]
    optional = optional_columns(node)
    return [one for one in columns if one.name not in optional], [
        one for one in columns if one.name in optional
    ]


def weight_scale(weight: Column, largest: float, rows: Rows) -> Steps[float]:
    """Give what makes the weights average one, and refuse those that leave only a few rows."""
    (total,), (squares,) = yield from totals(None, 1, weight, Product(weight, weight))
    if not total * total > min(_FEWEST_EFFECTIVE_ROWS, rows.count / 4) * squares:
        raise FitError(
            f"The `weights` column {weight.name!r} lets a few rows outweigh all others: its "
            f"largest value, {largest:g}, is {largest / total:.0%} of the total. Correct or trim "
            "the weights."
        )
    return rows.count / total

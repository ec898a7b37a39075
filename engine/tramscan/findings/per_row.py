"""Results with one row per row of the data: scores and influence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tramscan.errors import InputError
from tramscan.fit.uncertainty import Contrasts
from tramscan.passes.steps import Gathering, State
from tramscan.scan.inputs import Floats
from tramscan.scores.nodes import ScoredNode
from tramscan.storage.arrays import from_numpy
from tramscan.storage.chunks import Chunk


@dataclass(frozen=True)
class Columns:
    """Named arrays that `compute` gives for a chunk, from the data's columns `inputs`."""

    names: Sequence[str]
    inputs: tuple[str, ...]
    compute: Callable[[Chunk], Floats]


@dataclass(frozen=True)
class _Scores:
    node: ScoredNode

    def __call__(self, chunk: Chunk) -> Floats:
        out = np.empty((len(self.node.names), chunk.rows))
        self.node.write_scores(chunk, out, 0)
        return out


@dataclass(frozen=True)
class _Influence:
    contrasts: Contrasts

    def __call__(self, chunk: Chunk) -> Floats:
        influence, used = self.contrasts.influence(chunk)
        return np.where(used, influence, np.nan)


def score_columns(node: ScoredNode, prefix: str) -> Columns:
    """Give every score column of a node; NaN in incomplete rows."""
    return Columns(
        [prefix + name for name in node.names], node.fitted.design.columns, _Scores(node)
    )


def influence_columns(contrasts: Contrasts, terms: Sequence[str], prefix: str) -> Columns:
    """Give each row's influence on each coefficient; NaN in unused rows."""
    inputs = contrasts.fitted.design.columns
    return Columns([prefix + term for term in terms], inputs, _Influence(contrasts))


class WriteParts(Gathering):
    """Writes a Parquet file for each chunk, named so that the files sort in input order."""

    durable = False

    def __init__(self, folder: Path, keep: Sequence[str], parts: Sequence[Columns]) -> None:
        self.folder, self.keep, self.parts = folder, keep, parts
        self.columns = (*keep, *(name for part in parts for name in part.inputs))
        computed = [f"term:{n}" if n == "row" else n for part in parts for n in part.names]
        taken = {"row", *computed}
        self.names = ["row", *(f"kept:{n}" if n in taken else n for n in keep), *computed]

    def append(self, state: State, chunk: Chunk) -> None:
        arrays = [from_numpy(np.arange(chunk.start, chunk.start + chunk.rows))]
        arrays += [chunk.arrow(name) for name in self.keep]
        arrays += [from_numpy(values) for part in self.parts for values in part.compute(chunk)]
        try:
            with (self.folder / f"part-{chunk.start:013d}.parquet").open("wb") as file:
                table = pa.Table.from_arrays(arrays, self.names)
                pq.write_table(table, file, use_dictionary=False, write_statistics=["row"])
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.folder}: {error.strerror or error}. Free some space; "
                "with Dask, choose an `output` that the workers share."
            ) from None


class FillScores(Gathering):
    """Fills an array in this process with a node's scores."""

    durable = False

    def __init__(self, node: ScoredNode, rows: int) -> None:
        self.node, self.columns = node, node.fitted.design.columns
        self.scores = np.empty((len(node.names), rows))

    def append(self, state: State, chunk: Chunk) -> None:
        self.node.write_scores(chunk, self.scores, chunk.start)

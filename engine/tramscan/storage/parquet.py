"""Parquet files as one table, read a row group at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from tramscan.errors import InputError
from tramscan.storage import arrays
from tramscan.storage.chunks import Chunk
from tramscan.storage.footers import Footer, footers, open_reader
from tramscan.storage.frames import LoadedSource, is_ordered, levels_of
from tramscan.storage.locations import DataFile, reading
from tramscan.storage.partitions import partition_values
from tramscan.storage.schemas import Layout, Schemas, enum_levels
from tramscan.storage.tables import Source, common_order

_REQUESTS = 16
_JOINED_ROWS = 32_768
_DAMAGED = (
    "It is damaged, incomplete or not Parquet (a text table must end in .csv, .tsv or .txt). "
    "Write it again, or leave it out of `data`."
)


@contextmanager
def _opened(file: DataFile) -> Iterator[tuple[pa.NativeFile, Footer]]:
    with reading(file.label, _DAMAGED):
        file.check_unchanged()
        with (pa.OSFile if file.is_local else file.filesystem.open_input_file)(file.path) as handle:
            try:
                yield handle, footers.get(file, handle)
            except (pa.ArrowException, OSError):
                file.check_unchanged()  # The likelier cause, and the more useful message.
                raise


def _fresh_footer(file: DataFile) -> Footer:
    footers.forget(file)  # Size and time cannot tell every rewrite from the cached file.
    with _opened(file) as (_, footer):
        return footer


def _fresh_footers(files: Sequence[DataFile]) -> Iterator[Footer]:
    if all(file.is_local for file in files):
        yield from map(_fresh_footer, files)
        return
    with ThreadPoolExecutor(_REQUESTS) as pool:  # These threads only wait for the store.
        for first in range(0, len(files), _REQUESTS):
            yield from pool.map(_fresh_footer, files[first : first + _REQUESTS])


@dataclass(frozen=True, eq=False)
class RowGroups:
    """One row group of one file, or a run of small ones: opening a wide file is slow."""

    start: int
    rows: int
    file: DataFile
    indexes: tuple[int, ...]
    keys: Mapping[str, pa.Array] = field(repr=False)
    widened: Mapping[str, pa.DataType] = field(repr=False)  # Where the files' types differ.

    def read(self, columns: Iterable[str], batch_rows: int) -> Iterator[Chunk]:
        """Give these columns in chunks of at most `batch_rows` rows."""
        names = list(dict.fromkeys(columns))
        keys = [name for name in names if name in self.keys]
        done = 0
        with _opened(self.file) as (handle, footer):
            stored = [name for name in names if name not in self.keys]
            for rows, values in self._batches(handle, footer, stored, batch_rows):
                for name in keys:
                    zeros = arrays.from_numpy(np.zeros(rows, np.int8))
                    values[name] = pa.DictionaryArray.from_arrays(zeros, self.keys[name])
                if self.widened:
                    values = {name: self._widen(name, array) for name, array in values.items()}
                yield Chunk(self.start + done, rows, values)
                done += rows
            if done != self.rows:
                raise OSError(f"a row group has {done} of its {self.rows} rows")
            self.file.check_unchanged()

    def _batches(
        self, handle: pa.NativeFile, footer: Footer, names: list[str], batch_rows: int
    ) -> Iterator[tuple[int, dict[str, pa.Array]]]:
        if not names:
            for done in range(0, self.rows, batch_rows):
                yield min(batch_rows, self.rows - done), {}
            return
        if absent := [name for name in names if name not in footer.leaves]:
            raise InputError(f"{self.file.label} has no column {absent[0]!r}.")
        leaves = [leaf for name in names for leaf in footer.leaves[name]]
        coded = [footer.leaves[name][0] for name in names if self._has_few_texts(footer, name)]
        reader = open_reader(handle, metadata=footer.metadata, read_dictionary=coded or None)
        rows = min(batch_rows, self.rows)
        for batch in reader.iter_batches(rows, self.indexes, leaves, use_threads=False):
            values = dict(zip(names, batch.columns, strict=True))
            for array in values.values():
                if isinstance(array, pa.DictionaryArray):
                    array.validate(full=True)  # A damaged code would point outside the dictionary.
            yield batch.num_rows, values

    def _has_few_texts(self, footer: Footer, name: str) -> bool:
        """Spot text stored as codes. Read as a dictionary, unique text would pile up in memory."""
        if name not in footer.texts:
            return False
        group = footer.metadata.row_group(self.indexes[0])
        stored = group.column(footer.leaves[name][0])
        return stored.has_dictionary_page and stored.total_uncompressed_size < 3 * group.num_rows

    def _widen(self, name: str, array: pa.Array) -> pa.Array:
        wanted = self.widened.get(name)
        if wanted is None or arrays.plain_type(array.type) == wanted:
            return array
        if array.null_count == len(array):
            return pa.nulls(len(array), wanted)
        try:
            return arrays.plain(array).cast(wanted)
        except pa.ArrowException as error:
            raise InputError(
                f"Column {name!r} has type {array.type} in {self.file.label}, and does not fit the "
                f"{wanted} that the other files need ({error}). Save it with one type throughout."
            ) from None


class ParquetSource(Source):
    """Parquet files, one after another."""

    pieces: list[RowGroups]

    def __init__(self, files: Sequence[DataFile]) -> None:
        self._files = files
        self._schemas = Schemas()
        self._file_rows: list[int] = []
        self._layouts: dict[DataFile, Layout] = {}
        self.rows = 0
        self.pieces = []
        described = zip(files, _fresh_footers(files), partition_values(files), strict=True)
        for file, footer, keys in described:
            self._add(file, footer, keys)
        self._schemas.finish()
        self.names = self._schemas.names

    def _add(self, file: DataFile, footer: Footer, keys: dict[str, pa.Array]) -> None:
        with reading(file.label, _DAMAGED):
            metadata = footer.metadata
            sizes = [metadata.row_group(index).num_rows for index in range(metadata.num_row_groups)]
            if min(sizes, default=0) < 0 or sum(sizes) != metadata.num_rows:
                raise OSError("its row counts disagree")
            # A key that the file also stores is read from the file, which knows its type.
            keys = {key: value for key, value in keys.items() if key not in footer.leaves}
            self._layouts[file] = self._schemas.add(file.label, footer.schema, keys, sum(sizes))
        self._file_rows.append(sum(sizes))
        runs: list[list[int]] = []
        filled = _JOINED_ROWS
        for index, rows in enumerate(sizes):
            if rows and filled + rows > _JOINED_ROWS:
                runs.append([])
                filled = 0
            if rows:
                runs[-1].append(index)
                filled += rows
        for run in runs:
            rows, widened = sum(sizes[index] for index in run), self._schemas.widened
            self.pieces.append(RowGroups(self.rows, rows, file, tuple(run), keys, widened))
            self.rows += rows

    def type(self, name: str) -> pa.DataType:
        return self._schemas.type(name)

    def declared_levels(self, name: str) -> tuple[str, ...] | None:
        self.type(name)
        if name not in self._schemas.factors:
            return None
        orders: dict[tuple[str, ...], str] = {}
        for piece in (replace(run, indexes=(i,)) for run in self.pieces for i in run.indexes):
            column = self._layouts[piece.file].fields[name]
            order = enum_levels(column)
            if order is None and is_ordered(column.type):
                order = levels_of(next(piece.read([name], 1)).columns[name])
            orders.setdefault(order or (), piece.file.label)
        return common_order(name, orders) or None

    def inputs(self) -> list[dict[str, Any]]:
        return [file.describe(n) for file, n in zip(self._files, self._file_rows, strict=True)]

    def load(self, columns: Iterable[str]) -> Source:
        return LoadedSource(self, columns)

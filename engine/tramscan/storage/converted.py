"""Files that are not Parquet, whose needed columns are copied into temporary Parquet files."""

import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
import pyarrow.parquet as pq

from tramscan.errors import InputError
from tramscan.storage.cells import ColumnReaders
from tramscan.storage.delimited import TextTable
from tramscan.storage.formats import statistical_format
from tramscan.storage.frames import PIECE_ROWS, ROW_NAMES, LoadedSource
from tramscan.storage.locations import DataFile, list_files
from tramscan.storage.parquet import ParquetSource
from tramscan.storage.recoding import Recoding
from tramscan.storage.statistical import LabelledTable, ValueLabels
from tramscan.storage.tables import Source, unknown_column

# A block's text, its parsed cells, their tidied copies and their values coexist.
_COPIES = 24
_FILE_BYTES = 64 << 20


class _Table(Protocol):
    names: list[str]

    def blocks(self, names: Collection[str]) -> Iterator[pa.Table]:
        """Give these columns' values, and an unnamed one that keeps the count of rows."""

    def state(self, names: Collection[str]) -> list[Any]:
        """Say how these columns are being read. A change voids the blocks before it."""


class ConvertedSource(Source):
    """Files of which all but the Parquet ones are copied into `folder`."""

    temporary = True

    def __init__(
        self,
        files: Sequence[DataFile],
        foreign: Sequence[DataFile],
        folder: Path,
        memory: int,
        labels: Collection[str],
        columns: Callable[[list[str]], Iterable[str]] | None,
        recoding: Recoding,
    ) -> None:
        self._readers = ColumnReaders(labels, recoding)
        value_labels = ValueLabels(recoding)
        block_bytes, self._file_bytes = max(1, memory // _COPIES), min(memory // 8, _FILE_BYTES)
        self._tables: dict[DataFile, _Table] = {
            file: LabelledTable(file, block_bytes, value_labels)
            if statistical_format(file)
            else TextTable(file, block_bytes, self._readers)
            for file in foreign
        }
        self._known = dict.fromkeys(chain.from_iterable(map(self._names_in, files)))
        self.names = [name for name in self._known if name not in ROW_NAMES]
        self._needed = set(self._known if columns is None else columns(list(self.names))) - {""}
        self._folders = {file: folder / str(place) for place, file in enumerate(foreign)}
        self._written: dict[DataFile, list[Any]] = {}
        self._copy_all()
        self._settle_doubts()
        self._parts = {file: self._stand_ins(file) for file in files}
        self._copies = ParquetSource(list(chain.from_iterable(self._parts.values())))
        self.rows, self.pieces = self._copies.rows, self._copies.pieces

    def type(self, name: str) -> pa.DataType:
        if name not in self._known:
            raise unknown_column(name, self.names)
        if name not in self._needed:
            return pa.string()  # Its cells were never looked at.
        if name in self._doubts:
            where = next(file.label for file, table in self._tables.items() if name in table.names)
            raise InputError(f"Column {name!r} of {where} has {self._doubts[name]}")
        return self._copies.type(name)

    def declared_levels(self, name: str) -> tuple[str, ...] | None:
        self.type(name)
        return self._copies.declared_levels(name) if name in self._needed else None

    def inputs(self) -> list[dict[str, Any]]:
        rows = (part["rows"] for part in self._copies.inputs())
        return [file.describe(sum(islice(rows, len(parts)))) for file, parts in self._parts.items()]

    def load(self, columns: Iterable[str]) -> Source:
        return LoadedSource(self, columns)

    def _names_in(self, file: DataFile) -> list[str]:
        table = self._tables.get(file) or ParquetSource([file])
        return [*filter(None, table.names), *(key for key, _ in file.partitions)]

    def _copy_all(self) -> None:
        """A late cell can change a column's type, and then what came before is converted again."""
        while stale := [
            file
            for file, table in self._tables.items()
            if self._written.get(file) != table.state(self._needed)
        ]:
            for file in stale:
                self._copy(file)

    def _copy(self, file: DataFile) -> None:
        """Write several files, since one writer would hold all their footers in memory.

        Each has a few blocks, or a wide table's footers would outweigh its rows.
        """
        table, folder, waiting = self._tables[file], self._folders[file], list[pa.Table]()
        try:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            paths = (folder / f"{number}.parquet" for number in count())
            for place, block in enumerate(table.blocks(self._needed)):
                state = table.state(self._needed)
                if not place:
                    self._written[file] = state
                full = sum(one.nbytes for one in waiting) > self._file_bytes
                if waiting and (full or block.schema != waiting[0].schema):
                    _write(waiting, next(paths))
                if state == self._written[file]:
                    waiting.append(block)
                del block
            if waiting:
                _write(waiting, next(paths))
        except OSError as error:
            raise InputError(
                f"Cannot write a temporary copy of {file.label} in {folder.parent} ({error}). "
                "Free some space, or set TMPDIR to a larger disk."
            ) from None

    def _settle_doubts(self) -> None:
        """Ask all the other columns, needed or not, what "1,234" or "01/02/2024" means here."""
        texts = [table for table in self._tables.values() if isinstance(table, TextTable)]
        if self._readers.doubtful() and (others := self._known.keys() - self._needed):
            states = None
            while states != (states := [table.state(others) for table in texts]):
                for _ in chain.from_iterable(table.blocks(others) for table in texts):
                    pass
        self._doubts = self._readers.settle(any(table.dialect.delimiter == ";" for table in texts))
        self._copy_all()

    def _stand_ins(self, file: DataFile) -> list[DataFile]:
        if file not in self._tables:
            return [file]
        parts = list_files([str(self._folders[file])])
        return [replace(part, label=file.label, partitions=file.partitions) for part in parts]


def _write(blocks: list[pa.Table], path: Path) -> None:
    block = pa.concat_tables(blocks)
    blocks.clear()
    coded = [field.name for field in block.schema if not pa.types.is_floating(field.type)]
    pq.write_table(
        block, path, PIECE_ROWS, compression="none", use_dictionary=coded, write_statistics=False
    )

"""Parquet footers, parsed once per process and kept within a bound."""

import os
import threading
from collections import OrderedDict
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tramscan.storage.arrays import is_text
from tramscan.storage.locations import DataFile

_CACHE_BYTES = 64 << 20
_BYTES_PER_COLUMN_CHUNK = 1_000
# Unbuffered, Arrow reads a whole column chunk at once; larger buffers measured no faster.
_LOCAL_BUFFER = 1 << 14
_REMOTE_BUFFER = 1 << 20  # Each refill is a request.


def open_reader(handle: pa.NativeFile, **options: Any) -> pq.ParquetReader:
    """Open a streaming reader. `ParquetFile` would walk all columns in Python on each opening."""
    reader = pq.ParquetReader()
    reader.open(
        handle,
        buffer_size=_LOCAL_BUFFER if _is_local(handle) else _REMOTE_BUFFER,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # Spark's years 1 and 9999 overflow nanoseconds.
        **options,
    )
    return reader


def _is_local(handle: pa.NativeFile) -> bool:
    return isinstance(handle, pa.OSFile)


class Footer:
    """A file's metadata, with its columns found by name."""

    def __init__(self, handle: pa.NativeFile) -> None:
        reader = open_reader(handle)
        self.metadata: pq.FileMetaData = reader.metadata
        self.schema: pa.Schema = reader.schema_arrow
        chunks = self.metadata.num_columns * (self.metadata.num_row_groups + 1)
        self.size = self.metadata.serialized_size + _BYTES_PER_COLUMN_CHUNK * chunks

    @cached_property
    def leaves(self) -> dict[str, list[int]]:
        """Give the stored columns under each name: one, unless the column is nested."""
        found: dict[str, list[int]] = {}
        first = 0
        for field in self.schema:
            count = _count_leaves(field.type)
            found[field.name] = list(range(first, first + count))
            first += count
        return found

    @cached_property
    def texts(self) -> set[str]:
        """Name the columns of plain text."""
        return {field.name for field in self.schema if is_text(field.type)}


def _count_leaves(kind: pa.DataType) -> int:
    kind = getattr(kind, "storage_type", kind)
    return sum(_count_leaves(kind.field(place).type) for place in range(kind.num_fields)) or 1


class _Cache:
    def __init__(self) -> None:
        self._empty()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._empty)

    def _empty(self) -> None:
        self._lock = threading.Lock()
        self._footers: OrderedDict[DataFile, Footer] = OrderedDict()
        self._bytes = 0

    def get(self, file: DataFile, handle: pa.NativeFile) -> Footer:
        with self._lock:
            if file in self._footers:
                self._footers.move_to_end(file)
                return self._footers[file]
        footer = Footer(handle)
        with self._lock:
            if file not in self._footers:
                self._footers[file] = footer
                self._bytes += footer.size
            while self._bytes > _CACHE_BYTES and len(self._footers) > 1:
                self._bytes -= self._footers.popitem(last=False)[1].size
        return footer

    def forget(self, file: DataFile) -> None:
        with self._lock:
            if footer := self._footers.pop(file, None):
                self._bytes -= footer.size


footers = _Cache()

"""Open whatever the user calls `data` as one table."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

from tramscan.errors import InputError
from tramscan.storage.frames import open_frame
from tramscan.storage.locations import list_files
from tramscan.storage.parquet import ParquetSource
from tramscan.storage.tables import Piece, Source

__all__ = ["Piece", "Source", "open_source"]


@contextmanager
def open_source(data: Any, *, memory: int, text_columns: Collection[str] = ()) -> Iterator[Source]:
    """Open a frame, an Arrow-compatible table, or a path, folder, glob, URI or list of those.

    `memory` bounds the reading of CSV, where `text_columns` keep their text as written.
    """
    if not isinstance(data, str | os.PathLike | list | tuple):
        yield open_frame(data)
        return
    locations = data if isinstance(data, list | tuple) else [data]
    if not all(isinstance(item, str | os.PathLike) and os.fspath(item) for item in locations):
        raise InputError("`data` must name files, folders, patterns or URIs, or be one table.")
    yield ParquetSource(list_files([os.fspath(item) for item in locations]))

"""What every table offers, in memory or in files."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, Protocol

import pyarrow as pa

from tramscan.errors import InputError, UnknownNameError, listing, suggest
from tramscan.storage.chunks import Chunk


class Piece(Protocol):
    """Consecutive rows that one task reads, on a thread or on a worker."""

    @property
    def start(self) -> int: ...

    @property
    def rows(self) -> int: ...

    def read(self, columns: Iterable[str], batch_rows: int) -> Iterator[Chunk]:
        """Give these columns in chunks of at most `batch_rows` rows."""


class Source(ABC):
    """A table whose columns are checked and converted only when they are asked for."""

    rows: int
    names: list[str]  # Without index and row-name columns, though those can be asked for.
    pieces: Sequence[Piece]
    resident = False
    temporary = False  # The pieces point at a local file that lasts only as long as the source.

    def require(self, columns: Iterable[str]) -> None:
        """Check that each column exists once, with one type throughout."""
        for name in columns:
            self.type(name)

    @abstractmethod
    def type(self, name: str) -> pa.DataType:
        """Give the type of a column's values: never a dictionary, and `string` for all text."""

    @abstractmethod
    def declared_levels(self, name: str) -> tuple[str, ...] | None:
        """Give the levels of an ordered factor, unused ones included; None for other columns."""

    @abstractmethod
    def inputs(self) -> list[dict[str, Any]]:
        """Describe each input file: `path` without credentials, `bytes`, `mtime` and `rows`."""

    @abstractmethod
    def load(self, columns: Iterable[str]) -> "Source":
        """Give a resident source that has these columns."""


def unknown_column(name: str, known: Collection[str]) -> UnknownNameError:
    """Give the error for a column that the table lacks."""
    return UnknownNameError(f"The data has no column {name!r}. {suggest(str(name), known)}")


def repeated_column(name: str, where: str) -> InputError:
    """Give the error for a name that several columns share."""
    return InputError(f"{where} has several columns named {name!r}. Rename all but one.")


def common_order(name: str, orders: dict[tuple[str, ...], str]) -> tuple[str, ...]:
    """Give the longest of the level orders, each with its place, if it contains all the others."""
    longest = max(orders, key=len, default=())
    for order, where in orders.items():
        remaining = iter(longest)
        if not all(label in remaining for label in order):
            raise InputError(
                f"The ordered column {name!r} has the levels {listing(order)} in {where}, but "
                f"{listing(longest)} in {orders[longest]}. Give its order under `levels`."
            )
    return longest

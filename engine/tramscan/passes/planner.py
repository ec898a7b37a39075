"""The one place that decides how a table is read and what is kept. No route changes an answer."""

from dataclasses import dataclass

from tramscan.passes.budget import Budget
from tramscan.storage.tables import Source

BATCH_ROWS = 131_072
_SMALLEST_BATCH = 256
_WIDEST_WAVE = 256
_SMALL_TABLE_BYTES = 16 << 20
_SMALL_PIECE_ROWS = 16_384
_PAGE_BYTES = 2_500_000  # What a Parquet reader holds for each column.
_READER_BYTES = 128 << 20
_DECODED_ROW_BYTES = 12  # A candidate's value, its fine bin and its code.
_BLOCK_BYTES = 16 << 20  # Decoded at once, so that they are still in the cache when binned.
_GRID_BYTES = 8192
_SHORT_ROWS = 4 * BATCH_ROWS


@dataclass(frozen=True)
class Route:
    """`whole` reads the needed columns once and keeps them. `decodes_once` turns each candidate
    into codes from a single reading; otherwise it is streamed, and read three or four times."""

    budget: Budget
    local: bool
    whole: bool
    decodes_once: bool
    page_bytes: int
    piece_rows: int  # The rows that one opening of a file yields, on average.

    @property
    def reading(self) -> int:
        """Bytes for the chunks or the whole candidates that are being read."""
        return self.budget.memory // 4

    @property
    def states(self) -> int:
        """Bytes for the sums of the computations that share a pass."""
        return self.budget.memory // 4

    @property
    def features(self) -> int:
        """Bytes for the model's columns, between passes."""
        return self.local * self.budget.memory * (1 if self.whole else 3) // 8

    @property
    def subsets(self) -> int:
        """Bytes for subsets' columns. They come out of `reading`, which a held subset spares."""
        return self.local * self.reading // 4

    @property
    def codes(self) -> int:
        """Bytes for the candidates' codes."""
        return self.budget.memory // 8

    def coded_at_once(self, rows: int) -> int:
        """Say how many candidates' codes and grids may be kept."""
        return max(self.codes // (rows * self.decodes_once + _GRID_BYTES), 1)

    def decoded_at_once(self, rows: int) -> int:
        """Say how many candidates one thread reads together: more, the smaller the pieces are."""
        wanted = max(_BLOCK_BYTES // (8 * rows), 4 * _SMALL_PIECE_ROWS // self.piece_rows)
        room = self.reading // (self.budget.threads * _DECODED_ROW_BYTES * rows)
        return max(1, min(wanted, room, _WIDEST_WAVE))

    def wave(self, footprint: float) -> int:
        """Say how many computations share a pass, if each has a state of `footprint` bytes."""
        each = (self.budget.threads + 1) * (footprint + self.page_bytes * (not self.decodes_once))
        return max(1, min(int(self.states // max(each, 1)), _WIDEST_WAVE))

    def works_alone(self, rows: int, computations: int, *, held: bool) -> bool:
        """Say whether each thread should take computations of its own, and wait for no other.

        That repeats the reading, so it needs what they share to be `held`.
        """
        threads = self.budget.threads
        even = computations % threads == 0 or computations > 4 * threads or rows < _SHORT_ROWS
        return self.local and (held or self.whole) and even

    def batch_rows(self, columns: int, row_bytes: int) -> int:
        """Give the length of a chunk, from each row of which `row_bytes` are derived."""
        room = self.reading // self.budget.threads // (16 * columns + row_bytes + 64)
        return min(BATCH_ROWS, max(room, _SMALLEST_BATCH))

    def readers(self, columns: int) -> int:
        """Say how many threads may read so many columns side by side."""
        return max(max(2 * self.states, _READER_BYTES) // max(columns * self.page_bytes, 1), 1)

    def describe(self, rows: int, model_columns: int, candidates: int) -> dict[str, str]:
        """Say what was chosen."""
        if self.whole:
            table = "the table is read once and held"
        elif 8 * rows * model_columns <= self.features:
            table = "the model's columns are read once and held"
        else:
            table = "the model's columns are streamed in each pass"
        waves = -(-candidates // self.coded_at_once(rows))
        kept = "all kept" if waves <= 1 else f"in {waves:,} waves"
        coded = f"decoded once into codes, {kept}" if self.decodes_once else "streamed in each pass"
        return {"table": table, "candidates": coded}


def choose_route(
    source: Source, columns: int, budget: Budget, *, local: bool, rereads: bool
) -> Route:
    """Choose how to read `columns` columns. `rereads` says that subsets will need them again."""
    size = 16 * source.rows * columns  # Joining a column's pieces copies it.
    pieces = max(len(source.pieces), len(source.inputs()))
    scattered = source.rows < _SMALL_PIECE_ROWS * (pieces - 1)
    worth = size <= 2 * _SMALL_TABLE_BYTES or scattered or rereads
    whole = local and (source.resident or (worth and size <= budget.memory // 2))
    fits = _DECODED_ROW_BYTES * source.rows * budget.threads <= budget.memory // 4
    longest = 0 if whole else max(piece.rows for piece in source.pieces)
    return Route(
        budget,
        local,
        whole,
        local and fits,
        min(24 * longest, _PAGE_BYTES),
        source.rows if whole else source.rows // pieces + 1,
    )

"""Where a CSV file's table starts, and how its cells are separated."""

import csv
import io
from collections import Counter
from dataclasses import dataclass

import chardet
import clevercsv
import pyarrow as pa

from tramscan import limits
from tramscan.errors import InputError
from tramscan.storage.columns import is_number_like
from tramscan.storage.locations import DataFile

_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")
_NOT_ASCII = bytes(range(128, 256))
_SAMPLE_BYTES = 1 << 18
_SAMPLE_LINES = 200
_FEWEST_LINES = 8
_SNIFFED_CHARACTERS = 1 << 14  # CleverCSV scores cells in Python, so it gets a short sample.


@dataclass(frozen=True)
class Dialect:
    """What Arrow's reader needs to be told about a file."""

    encoding: str
    delimiter: str
    names: list[str]  # One for each cell of a row; empty for row names and other unnamed cells.
    skipped_lines: int  # Titles and the header.
    longest_line: int
    has_rows: bool


def open_bytes(file: DataFile) -> pa.NativeFile:
    """Open a file, decompressing it if its suffix says so."""
    return file.filesystem.open_input_stream(file.path, compression=file.compression)


def find_dialect(file: DataFile) -> Dialect:
    """Read the top of a file."""
    sample, whole = _read_top(file)
    guess = chardet.detect(sample, max_bytes=len(sample) + 1, include_encodings=_ENCODINGS)
    # Given plain "utf-8", Arrow meets bad bytes in a callback, and prints a traceback.
    found_utf8 = guess["encoding"] in (None, "ascii", "utf-8")
    encoding = "utf-8-sig" if found_utf8 else str(guess["encoding"])
    lines = io.StringIO(sample.decode(encoding, "replace"), newline="").readlines()
    lines = (lines if whole else lines[:-1])[:_SAMPLE_LINES]
    longest = max(map(len, lines), default=0)
    sniffed = "".join(lines[: max(_FEWEST_LINES, _SNIFFED_CHARACTERS // (longest + 1))])
    found = clevercsv.Detector().detect(sniffed.replace("\0", ""), delimiters=list(",;\t| "))
    delimiter = (found and found.delimiter) or ","
    reader = csv.reader(lines, delimiter=delimiter)
    try:
        records = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    except csv.Error as error:
        raise OSError(f"line {reader.line_num}: {error}") from None
    records = [record for record in records if any(record[0])]
    if not records:
        raise InputError(f"{file.label} has no header line. Write it again, or leave it out.")
    rows = [row for row, _ in records]
    place, width = _find_header(rows)
    if width > limits.CSV_COLUMNS:
        raise InputError(f"{file.label} has over {limits.CSV_COLUMNS:,} columns. Use Parquet.")
    body = rows[place + 1 :]
    names = _name_cells(file, rows[place], body, width)
    return Dialect(encoding, delimiter, names, records[place][1], longest, bool(body) or not whole)


def _read_top(file: DataFile) -> tuple[bytes, bool]:
    """Give at least a few lines, and whether they are the whole file."""
    blocks, lines = [], 0
    with open_bytes(file) as stream:
        while len(block := stream.read(_SAMPLE_BYTES)) == _SAMPLE_BYTES:
            blocks.append(block)
            lines += max(block.count(b"\n"), block.count(b"\r"))
            if lines >= _FEWEST_LINES:
                return b"".join(blocks).rstrip(_NOT_ASCII), False  # No half of a character.
            if len(blocks) * _SAMPLE_BYTES > (lines + 1) * limits.CSV_LINE_BYTES:
                raise InputError(
                    f"{file.label} has lines of over {limits.CSV_LINE_BYTES >> 20} MB. Use Parquet."
                )
    return b"".join([*blocks, block]), True


def _find_header(rows: list[list[str]]) -> tuple[int, int]:
    """Give the first row that names most columns, and the number of cells in a data row."""
    width = Counter(map(len, rows[::-1][: (len(rows) + 1) // 2])).most_common(1)[0][0]
    used = len({place for row in rows for place, cell in enumerate(row[:width]) if cell})
    for place, (row, below) in enumerate(zip(rows, [*rows[1:], []], strict=True)):
        filled = sum(map(bool, row))
        unnamed_first = not row[0] or len(row) == width - 1
        if len(row) < width - 1 or 2 * (filled + unnamed_first) <= used:
            continue
        # A title can fill most of a narrow table, but the row below it is fuller and all names.
        if sum(map(bool, below)) <= filled or any(map(is_number_like, below)):
            return place, width
    return 0, width


def _name_cells(file: DataFile, header: list[str], body: list[list[str]], width: int) -> list[str]:
    if len(header) != width - 1:
        return header[:width] if len(header) > width and not any(header[width:]) else header
    if not any(any(row[width - 1 :]) for row in body):  # Only the rows end in a separator.
        return [*header, ""]
    # R's write.table leaves out the header's cell for the row names.
    firsts = [row[0] for row in body]
    measured = (is_number_like(cell) and not cell.isdigit() for cell in firsts)
    if len(set(firsts)) < len(firsts) or all(measured):
        raise InputError(
            f"The header of {file.label} has {len(header)} names, but its rows have {width} cells "
            "and do not start with row names. Name every column, and quote cells that hold the "
            "separator."
        )
    return ["", *header]

"""Entries as the rows of the scan's table and of the paths' table."""

import math
import sys
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

from tramscan.findings.ranking import Entry, tested
from tramscan.scan.inputs import Candidate
from tramscan.storage.columns import format_ordering
from tramscan.storage.tables import Source

Row = dict[str, Any]


def label(source: Source, candidate: Candidate, key: int) -> str:
    """Spell the value that a key stands for: a number, a date or a level."""
    value = candidate.value(key)
    if candidate.levels is not None:
        return candidate.levels[int(value)]
    return format_ordering(value, source.type(candidate.name))


def identity(outcome: str, entry: Entry) -> Row:
    """Give the columns that say which test a row belongs to."""
    return {"outcome": outcome, "column": entry.scores.name, "candidate": entry.candidate.name}


def scan_rows(source: Source, outcome: str, entries: Sequence[Entry]) -> Iterator[Row]:
    """Give a row for each entry. A p-value too small for a float is the smallest one, not zero."""
    for entry in entries:
        test = entry.test
        yield {
            **identity(outcome, entry),
            "test": test.kind,
            "stat": test.stat,
            "p_value": max(math.exp(test.log_p), sys.float_info.min),
            "crit_5pct": test.critical,
            "flag": entry.flag,
            "p_adjusted": max(entry.p_adjusted, sys.float_info.min),
            "neg_log10_p": abs(test.log_p) / math.log(10.0),
            "n": test.n,
            "n_missing": test.n_missing,
            "split": None if test.split is None else label(source, entry.candidate, test.split.key),
            "status": test.status,
            **entry.extras,
        }


def path_rows(source: Source, outcome: str, entries: Sequence[Entry]) -> Iterator[Row]:
    """Give the running sums on their grids, or the levels' deviations."""
    for entry in tested(entries):
        test, grid = entry.test, entry.test.grid
        assert grid is not None
        points: list[Any]
        if test.split is None:
            heights = grid.deviations(grid.scores)
            points = list(zip(grid.keys, repeat(None), grid.counts, heights, strict=False))
        else:
            points = sorted({point.key: point for point in [test.split, *grid.points()]}.values())
        for key, share, rows, height in points:
            point = {"value": label(source, entry.candidate, key), "share": share, "n": rows}
            yield {**identity(outcome, entry), **point, "path": height}

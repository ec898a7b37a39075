"""Where to cut a tree's node along one candidate."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tramscan.findings.ranking import Entry
from tramscan.findings.tables import label
from tramscan.kernels.cells import HIGHEST_KEY
from tramscan.scan.inputs import Candidate, Integers
from tramscan.scan.records import Grid, Split
from tramscan.scores.features import Group
from tramscan.storage.tables import Source


class Side(NamedTuple):
    """One side of a cut, in words and as a feature that is 1 inside it and NaN outside."""

    condition: str
    inside: Group


class _Cut(NamedTuple):
    keys: Integers
    upper: NDArray[np.bool_]  # Which of the bins that end at `keys` go to the second side.
    rows_below: int
    conditions: list[str]


def best_sides(source: Source, entry: Entry, smallest: int) -> list[Side]:
    """Give the two sides of the best cut that leaves `smallest` rows on both; none if none does.

    Rows that lack the candidate go with the larger side.
    """
    test, candidate = entry.test, entry.candidate
    assert test.grid is not None
    if test.split is None:
        cut = _between_levels(source, candidate, test.grid, smallest)
    else:
        cut = _at_threshold(source, candidate, test.grid, test.split, smallest)
    if cut is None:
        return []
    upper = np.append(cut.upper, 2 * cut.rows_below < test.n)
    return [
        Side(
            condition + (" or missing" if test.n_missing and upper[-1] == side else ""),
            Group(candidate, cut.keys, np.where(upper == side, 1.0, np.nan)),
        )
        for side, condition in enumerate(cut.conditions)
    ]


def _at_threshold(
    source: Source, candidate: Candidate, grid: Grid, peak: Split, smallest: int
) -> _Cut | None:
    most = grid.counts.sum() - smallest
    points = [point for point in (peak, *grid.points()) if smallest <= point.rows <= most]
    if not points:
        return None
    best = max(points, key=lambda point: abs(point.height))
    if len(candidate.levels or ()) == 2:
        conditions = [_membership(source, candidate, [key]) for key in grid.keys]
    else:
        value = label(source, candidate, best.key)
        conditions = [f"{candidate.name} {sign} {value}" for sign in ("<=", ">")]
    return _Cut(np.array([best.key, HIGHEST_KEY]), np.array([False, True]), best.rows, conditions)


def _between_levels(source: Source, candidate: Candidate, grid: Grid, smallest: int) -> _Cut | None:
    """Order the levels by their estimated effect, and cut where the two sides differ most."""
    order = np.argsort(grid.scores / np.maximum(grid.ties, 1e-300), kind="stable")
    rows, share = np.cumsum(grid.counts[order]), grid.shares(grid.ties[order])
    allowed = np.flatnonzero((rows >= smallest) & (rows <= rows[-1] - smallest))
    if not allowed.size:
        return None
    gaps = np.abs(np.cumsum(grid.scores[order]) - share * grid.scores.sum())
    cut = allowed[np.argmax((gaps / np.sqrt(np.maximum(share * (1 - share), 1e-300)))[allowed])]
    upper = np.isin(np.arange(order.size), order[cut + 1 :])
    conditions = [_membership(source, candidate, grid.keys[upper == side]) for side in (0, 1)]
    return _Cut(grid.keys, upper, int(rows[cut]), conditions)


def _membership(source: Source, candidate: Candidate, keys: Iterable[int]) -> str:
    labels = [label(source, candidate, key) for key in keys]
    chosen = f"= {labels[0]}" if len(labels) == 1 else f"in {{{', '.join(labels)}}}"
    return f"{candidate.name} {chosen}"

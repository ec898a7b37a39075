"""tramdag's scan: the largest running sum of the raw scores, with ties in the order of the rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tramscan.binning.candidates import Candidate, Coded
from tramscan.binning.cells import Refinement, footprint
from tramscan.binning.cohort import Cohort
from tramscan.binning.passes import Binning, lay_out
from tramscan.design.features import Product, totals
from tramscan.errors import InputError
from tramscan.families.nodes import ScoredNode
from tramscan.kernels import readings as read
from tramscan.kernels.cells import COUNT, SCORE, path_peak
from tramscan.kernels.centering import INFORMATION, ROWS, VARIANCE
from tramscan.kernels.centering import SCORE as GROUP_SCORE
from tramscan.kernels.tables import RR, N, R
from tramscan.kernels.tiles import ROW_FORMS
from tramscan.passes.features import Feature, Floats
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps, together
from tramscan.scan.kolmogorov import KOLMOGOROV_5PCT, log_kolmogorov_tail
from tramscan.scan.tables import Block, tabulate
from tramscan.scan.tests import Profile, Redraws, Tests
from tramscan.scan.treatment import ONE_CLASS
from tramscan.storage.chunks import Chunk

_NEGLIGIBLE = 1e-12
_STEPS = 4096  # Whole numbers in a typical score, for repeats.


@dataclass(frozen=True, eq=False)
class _RawScores(Feature):
    node: ScoredNode

    @property
    def inputs(self) -> tuple[Feature, ...]:
        return tuple(self.node.inputs)

    def compute(self, chunk: Chunk) -> Floats:
        return self.node.columns(chunk)[0]


@dataclass(frozen=True, eq=False)
class _Present(Feature):
    """Scores, and zero where a candidate is missing."""

    scores: Feature
    candidate: Candidate

    def compute(self, chunk: Chunk) -> Floats:
        bits = self.candidate.values(chunk)
        lacking = (
            bits == np.iinfo(np.int64).min
            if self.candidate.exact
            else np.isnan(bits.view(np.float64))
        )
        return self.scores.values(chunk) * ~lacking


@dataclass(frozen=True, eq=False)
class _Standardised(Feature):
    scores: Feature
    typical: float

    def compute(self, chunk: Chunk) -> Floats:
        return self.scores.values(chunk) / self.typical


class _Raw:
    """Raw scores as the source of a table, which then just sums them by bin."""

    contrasts, clusters, fitted_by_cluster = (ONE_CLASS,), None, 0
    weighted = robust = dose = False

    def __init__(self, scores: Feature, typical: float) -> None:
        self.inputs, self.scales = [scores], np.array([typical])

    def terms(self, chunk: Chunk) -> Floats:
        terms = np.ones((ROW_FORMS + 1, chunk.rows))
        terms[0] = self.inputs[0].values(chunk)
        return terms


class Classic:
    """The classic statistic of one outcome. Paths and repeats see the running sum on the grid."""

    def __init__(
        self, scores: Sequence[Feature], columns: list[str], squares: Sequence[float], rows: int
    ) -> None:
        self.scores, self.columns, self.squares = scores, columns, squares
        self.typical = [math.sqrt(total / rows) for total in squares]
        self._pooled = list(map(_Standardised, scores, self.typical))

    def profiles(self, cohort: Cohort, column: int, coded: Sequence[Coded]) -> list[Profile]:
        """Give the running sums of some tested candidates."""
        block, found = Block(coded), []
        (sums,) = cohort.passes.run(
            tabulate(_Raw(self.scores[column], self.typical[column]), block), row_bytes=64
        )
        for one, (first, size, _) in zip(coded, block.layout.tolist(), strict=True):
            code_rows = sums[0, 0, first : first + size + 1, N].copy()
            filled = np.flatnonzero(code_rows[:-1])
            rows, scores, squares = sums[0, 0, first + filled][:, [N, R, RR]].T
            variance = squares.sum() - scores.sum() ** 2 / rows.sum()
            groups, group_of = np.zeros((filled.size, read.GROUP_COLUMNS)), np.full(size + 1, -1)
            groups[:, ROWS], groups[:, GROUP_SCORE], groups[:, INFORMATION] = rows, scores, rows
            groups[:, VARIANCE], groups[:, read.SHARE] = (
                variance * rows / rows.sum(),
                np.cumsum(rows) / rows.sum(),
            )
            groups[:, read.STEP_ERROR], groups[:, read.LAST_CODE] = math.sqrt(variance), filled
            group_of[filled] = np.arange(filled.size)
            found.append(
                Profile(
                    one,
                    np.full(read.READINGS, np.nan),
                    groups,
                    group_of,
                    code_rows,
                    None,
                    KOLMOGOROV_5PCT,
                )
            )
        return found

    def observed(
        self, cohort: Cohort, column: int, candidates: Sequence[Candidate], tests: Tests
    ) -> Floats:
        found, tested = np.full(len(candidates), np.nan), np.flatnonzero(tests.log_p <= 0.0)
        for first, coded in cohort.waves([candidates[at] for at in tested.tolist()]):
            peaks = [
                np.abs(profile.path()[2]).max() for profile in self.profiles(cohort, column, coded)
            ]
            # An equal one must count.
            found[tested[first : first + len(coded)]] = 1e-3 - np.array(peaks)
        return found

    def pool(self, column: int) -> tuple[Feature, int]:
        return self._pooled[column], _STEPS

    def redraws(
        self, cohort: Cohort, column: int, coded: Sequence[Coded], *, permute: bool
    ) -> Redraws:
        return _Redraws(
            self.scores[column],
            self.typical[column],
            self.profiles(cohort, column, coded),
            permute=permute,
        )


class _Redraws:
    def __init__(
        self, scores: Feature, typical: float, profiles: list[Profile], *, permute: bool
    ) -> None:
        from tramscan.kernels import draws

        block = Block([profile.coded for profile in profiles])
        self.inputs, self.addresses = [scores, *block.coded], block.addresses
        self.scheme, self.permute = draws.SHUFFLE if permute else draws.SIGN, permute
        self.unit, self.groups = typical / _STEPS, [profile.groups for profile in profiles]
        self.offsets, self.codes = (
            np.cumsum([0, *map(len, self.groups)]),
            np.zeros((block.bins, read.CODE_COLUMNS)),
        )
        self.codes[block.firsts[0] :, read.GROUP] = np.concatenate(
            [profile.group_of for profile in profiles]
        )

    def amplitudes(self, chunk: Chunk) -> tuple[Floats, Floats]:
        ones = np.ones(chunk.rows)
        return ones if self.permute else self.inputs[0].values(chunk) / self.unit, ones

    def read(self, sums: Floats, *, stats: bool) -> Floats:
        peaks = np.empty((len(self.groups), sums.shape[0] * sums.shape[2]))
        for out, groups, first in zip(peaks, self.groups, self.offsets, strict=False):
            running = sums[:, first : first + len(groups)].cumsum(axis=1)
            running -= groups[:, read.SHARE, None] * running[:, -1:]
            out[:] = np.abs(running).max(axis=1).ravel() * (self.unit / groups[0, read.STEP_ERROR])
        return np.array([-peaks, peaks])


def classic_statistic(node: ScoredNode, columns: list[str], rows: Rows) -> Steps[Classic]:
    """Prepare a node's score columns as they are."""
    scores = [_RawScores(node.only([name])) for name in columns]
    yield from rows.hold(scores)
    squares = (yield from totals(None, 1, *(Product(one, one) for one in scores)))[:, 0].tolist()
    if constant := [name for name, total in zip(columns, squares, strict=True) if not total > 0.0]:
        raise InputError(
            f"The score column {constant[0]!r} is constant, so there is nothing to scan."
        )
    return Classic(scores, columns, squares, rows.count)


def scan_classic(
    cohort: Cohort,
    statistics: Sequence[Classic],
    candidates: Sequence[Candidate],
    alpha: float,
    drawn: int,
) -> list[list[Tests]]:
    """Give each outcome's tests of each score column. The `drawn` strongest get a profile."""
    passes, rows = cohort.passes, cohort.rows
    found = [
        [Tests.empty(len(candidates), KOLMOGOROV_5PCT) for _ in one.columns] for one in statistics
    ]
    columns = [
        column
        for one, tests in zip(statistics, found, strict=True)
        for column in zip(one.scores, one.squares, tests, strict=True)
    ]

    def scan(at: int) -> Steps[None]:
        candidate = replace(candidates[at])  # A copy, so that it is held for this scan alone.
        if passes.route.decodes_once and not passes.route.whole:
            yield from rows.hold([candidate])
        binning = yield from lay_out(candidate, rows)
        yield from together(
            *(
                _peak(replace(binning, scores=scores), squares, rows, tests, at)
                for scores, squares, tests in columns
            )
        )

    size = passes.route.decoded_at_once(rows.count)
    sizes: dict[str, Any] = {
        "footprint": footprint(rows.count) * len(columns),
        "together": min(size, 4 if passes.route.whole else size),
    }
    passes.gather(
        map(scan, range(len(candidates))), shared=[scores for scores, _, _ in columns], **sizes
    )
    for statistic, own in zip(statistics, found, strict=True):
        for column, tests in enumerate(own if drawn else ()):
            kept = sorted(tests.strongest(alpha, drawn))
            for first, coded in cohort.waves([candidates[at] for at in kept]):
                tests.profiles |= zip(
                    kept[first:], statistic.profiles(cohort, column, coded), strict=False
                )
    return found


def _peak(binning: Binning, all_squares: float, rows: Rows, tests: Tests, at: int) -> Steps[None]:
    """Refine the cells until the largest running sum is exact, and fill a row of `tests`."""
    refinement, row, squares = Refinement(binning, rows.count), tests.readings[at], all_squares
    yield from refinement.start()
    row[read.USED] = count = refinement.present
    if not count or refinement.cells.low[0] == refinement.cells.high[-1]:
        row[read.STATUS] = read.CONSTANT if count else read.EMPTY
        return
    mean = refinement.cells.sums[:, SCORE].sum() / count
    if count < rows.count:
        assert binning.scores is not None
        present = _Present(binning.scores, binning.candidate)
        squares = (yield from totals(None, 1, Product(present, present))).item()
    variance, drift = (
        squares - count * mean**2,
        mean * (count < rows.count),
    )  # tramdag does not center.
    while variance > _NEGLIGIBLE * all_squares:
        path, where, rivals = path_peak(refinement.cells.sums, drift)
        last = path.size - 1
        wanted = refinement.impure(
            np.append(rivals, [max(min(where, last - 1), 0), min(where + 1, last)])
        )
        if not wanted.size:
            break
        yield from refinement.refine(wanted)
    if not variance > _NEGLIGIBLE * all_squares or not last:
        row[read.STATUS] = (
            read.CONSTANT if variance > _NEGLIGIBLE * all_squares else read.NO_INFORMATION
        )
        return
    peak, sums = abs(path[where]), refinement.cells.sums
    if (
        ties := rivals[sums[rivals, COUNT] > 1]
    ).size:  # Inside them the path follows the rows' order.
        walks = yield from refinement.walk(ties, drift)
        start = path[ties] - (sums[ties, SCORE] - drift * sums[ties, COUNT])
        reach = np.maximum(start + walks[:, 1], -start - walks[:, 2])
        peak, where = max((peak, where), (reach.max(), ties[reach.argmax()]))
    where = min(where, last - 1)  # The peak may lie in the last value.
    if refinement.impure(np.array([where, where + 1])).size:
        below = sums[: where + 1, COUNT].sum()
        (key, fewer, _), (above, _, _) = yield from refinement.order_statistics(
            np.array([below - 1, below], np.int64)
        )
        tests.splits[at] = key, above, below - fewer
    else:
        tests.splits[at] = *refinement.cells.low[where : where + 2], sums[where, COUNT]
    row[read.STAT] = stat = peak / math.sqrt(variance)
    row[read.STATUS] = read.OK if math.isfinite(stat) else read.OVERFLOW
    row[read.LOG_P], row[read.SPLIT_CODE] = log_kolmogorov_tail(stat), 0

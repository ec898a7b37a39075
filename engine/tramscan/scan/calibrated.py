"""The calibrated scan: each candidate's table, taken again where its own effect joins the model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tramscan.binning.candidates import Candidate, Coded
from tramscan.binning.cohort import Cohort
from tramscan.kernels import readings as read
from tramscan.kernels.grids import CUT, NEXT, TIED
from tramscan.kernels.tiles import ROW_EXPECTED, ROW_FORMS, ROW_SCORE, ROW_WEIGHT
from tramscan.passes.features import Feature, Floats
from tramscan.scan.null import NullModel
from tramscan.scan.retests import read_wave, retest
from tramscan.scan.tables import ROW_BYTES, Block, Read, read_block
from tramscan.scan.tests import Redraws, Tests
from tramscan.storage.chunks import Chunk

_CRITICAL = 1.959963984540054
_POOL_STEPS = 64


def scan_calibrated(
    cohort: Cohort,
    models: Sequence[NullModel],
    candidates: Sequence[Candidate],
    alpha: float,
    drawn: int,
    *,
    refit: bool = True,
) -> list[list[Tests]]:
    """Give each model's tests of each contrast. The flagged and `drawn` best keep a profile."""
    found = [[Tests.empty(len(candidates), _CRITICAL) for _ in model.contrasts] for model in models]
    for first, coded in cohort.waves(candidates):
        origins = read_wave(cohort, models, coded)
        for own, model, tests in zip(origins, models, found, strict=True):
            retested = retest(cohort, model, own) if refit else {}
            tests[0].confounders += [first + at for at, one in retested.items() if one.confounds]
            for contrast, one in enumerate(tests):
                tables = [(reads[contrast], place) for reads, place in own]
                for at, again in retested.items():
                    tables[at] = again.tables[contrast]
                _record(one, first, tables, alpha, drawn)
    return found


def _record(
    tests: Tests, first: int, origins: list[tuple[Read, int]], alpha: float, drawn: int
) -> None:
    own = slice(first, first + len(origins))
    tests.readings[own] = readings = np.array([found.readings[place] for found, place in origins])
    for at in np.flatnonzero(readings[:, read.SPLIT_CODE] >= 0).tolist():
        (found, place), code = origins[at], int(readings[at, read.SPLIT_CODE])
        if (grid := found.block.coded[place].grid) is not None:
            tests.splits[first + at] = grid[code, CUT : TIED + 1]
        else:  # Two levels.
            keys = np.array([code, code + 1], np.float64).view(np.int64)
            tests.splits[first + at, [CUT, NEXT, TIED]] = *keys, found.code_rows(place)[code]
    kept = tests.strongest(alpha, drawn)
    tests.profiles = {at: profile for at, profile in tests.profiles.items() if at in kept}
    tests.profiles |= {
        at: Read.profile(*origins[at - first]) for at in kept if first <= at < own.stop
    }


@dataclass(frozen=True, eq=False)
class _Residuals(Feature):
    model: NullModel

    @property
    def inputs(self) -> tuple[Feature, ...]:
        return tuple(self.model.inputs)

    def compute(self, chunk: Chunk) -> Floats:
        terms = self.model.terms(chunk)
        # An event where next to none was expected would be huge on any row that it is moved to.
        return terms[ROW_SCORE] / np.sqrt(
            np.maximum(terms[ROW_EXPECTED], 0.004 * self.model.mean_information)
        )


class Calibrated:
    """The calibrated statistic of one outcome.

    Repeats redraw the null model's rows, and are read by the law of their own draws. So each gives
    a p-value that is uniform, and they share the dependence of the candidates' own.
    """

    def __init__(self, model: NullModel) -> None:
        self.model, self.columns = model, [contrast.name for contrast in model.contrasts]
        self._residuals = _Residuals(model)

    def observed(
        self, cohort: Cohort, column: int, candidates: Sequence[Candidate], tests: Tests
    ) -> Floats:
        return tests.log_p + 0.01  # A repeat's is interpolated, and an equal one must count.

    def pool(self, column: int) -> tuple[Feature, int]:
        return self._residuals, _POOL_STEPS

    def redraws(
        self, cohort: Cohort, column: int, coded: Sequence[Coded], *, permute: bool
    ) -> Redraws:
        draws = read.SKEWED_DRAWS if permute else read.NORMAL_DRAWS
        reads = cohort.passes.run(
            read_block(self.model, Block(coded), cohort.most_bins, draws), row_bytes=ROW_BYTES
        )
        return _Redraws(self.model, column, reads[column], permute=permute)


class _Redraws:
    def __init__(self, model: NullModel, column: int, found: Read, *, permute: bool) -> None:
        from tramscan.kernels import draws

        self.model, self.column, self.inputs = model, column, [*model.inputs, *found.block.coded]
        self.addresses, self.codes = found.block.addresses, found.codes
        self.readings, self.maps = found.readings, found.maps
        tested = found.readings[:, read.STATUS] == read.OK
        self.groups = [found.groups_of(place) if ok else None for place, ok in enumerate(tested)]
        self.offsets = np.cumsum(
            [0, *np.nan_to_num(found.readings[:, read.GROUPS]).astype(np.int64)]
        )
        typical = math.sqrt(model.spreads[column] * model.mean_information)
        if model.clusters:
            self.scheme, self.step, draw = draws.SIGN, model.scales[column] / 2048, found.inflation
        elif not permute:
            self.scheme, self.step, draw = draws.SIGNS, typical / 1024, draws.SIGNS_VARIANCE**-0.5
        else:
            self.scheme, self.step, draw = draws.SHUFFLE, typical / 256, 1.0 / _POOL_STEPS
        self.unit = self.step * draw

    def amplitudes(self, chunk: Chunk) -> tuple[Floats, Floats]:
        terms = self.model.terms(chunk)
        base = (
            terms[ROW_SCORE]
            if self.model.clusters
            else np.sqrt(terms[ROW_EXPECTED] * terms[ROW_WEIGHT])
        )
        return base / self.step, terms[ROW_FORMS + self.column]

    def read(self, sums: Floats, *, stats: bool) -> Floats:
        from tramscan.kernels.repeats import read_repeats

        found = np.full((2, len(self.groups), sums.shape[0] * sums.shape[2]), np.nan)
        for place, groups in enumerate(self.groups):
            if groups is not None:
                own = self.offsets[place], self.unit, groups, self.readings[place], self.maps[place]
                found[:, place] = read_repeats(sums, *own, stats)
        return found

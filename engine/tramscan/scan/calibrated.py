"""The calibrated scan: each candidate's table, taken again where its own effect joins the model."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from tramscan.binning.candidates import Candidate, Coded
from tramscan.binning.cohort import Cohort
from tramscan.design.regressors import Regressor
from tramscan.errors import FitError
from tramscan.kernels import readings as read
from tramscan.kernels.grids import CUT, NEXT, TIED
from tramscan.kernels.tiles import ROW_EXPECTED, ROW_FORMS, ROW_SCORE, ROW_WEIGHT
from tramscan.passes.features import Feature, Floats
from tramscan.passes.steps import Steps
from tramscan.scan.null import NullModel
from tramscan.scan.products import MOST_PARTNERS
from tramscan.scan.tables import ROW_BYTES, Block, Read, blocks_of, read_block
from tramscan.scan.tests import Redraws, Tests
from tramscan.storage.chunks import Chunk

_CRITICAL = 1.959963984540054
_POOL_STEPS = 64
_LOG_FLAG, _LOG_INTERACTS = math.log(0.05), math.log(0.003)
_CONFOUNDING = 0.01  # The share of the treatment's variance that a candidate must explain.

Origin = tuple[list[Read], int]  # Each contrast's readings of a block, and a candidate's place.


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
        origins = _read_wave(cohort, models, coded)
        for own, model, tests in zip(origins, models, found, strict=True) if refit else ():
            tests[0].confounders += [first + at for at in _refit_wave(cohort, model, own)]
        for own, tests in zip(origins, found, strict=True):
            for contrast, one in enumerate(tests):
                _record(
                    one, first, [(reads[contrast], place) for reads, place in own], alpha, drawn
                )
    return found


def _read_wave(
    cohort: Cohort, models: Sequence[NullModel], coded: Sequence[Coded]
) -> list[list[Origin]]:
    """Tabulate each candidate under each model."""
    route = cohort.passes.route
    room = route.states // (route.budget.threads + 1) // len(models)
    # Reading a short table's bins takes as long as filling them, so every thread needs a block.
    parts = (
        1
        if cohort.rows.count > 100_000 or len(models) > 1 or len(coded) < 16
        else route.budget.threads
    )
    blocks = blocks_of(coded, max(models, key=lambda model: len(model.contrasts)), room, parts)
    work = (read_block(model, block, cohort.most_bins) for model in models for block in blocks)
    shared = [*coded, *(feature for model in models for feature in model.inputs)]
    reads = iter(cohort.passes.gather(work, footprint=room, row_bytes=ROW_BYTES, shared=shared))
    return [
        [
            (own, place)
            for block in blocks
            for own in [next(reads)]
            for place in range(len(block.coded))
        ]
        for _ in models
    ]


def _flags(reads: list[Read], place: int) -> bool:
    return any(found.readings[place, read.LOG_P] < _LOG_FLAG for found in reads)


def _refit_wave(cohort: Cohort, model: NullModel, origins: list[Origin]) -> list[int]:
    """Read again the candidates that need a wider model, and give those that confound."""
    terms, suspects = {}, {}
    for at, (reads, place) in enumerate(origins):
        if own := model.lacking(reads[0], place):
            terms[at] = own
        coded = reads[0].block.coded[place]
        if model.confounders and (own or _flags(reads, place)) and not model.has_terms_of(coded):
            suspects[at] = coded
    interacting = set()
    if suspects:  # Does a confounder's effect change along them, as the treatment's seems to?
        (tested,) = _read_wave(cohort, [model.of_confounders()], list(suspects.values()))
        for at, (reads, place) in zip(suspects, tested, strict=True):
            if any(found.readings[place, read.LOG_P] < _LOG_INTERACTS for found in reads):
                interacting.add(at)
    work = sorted({*terms, *interacting})
    most = max(map(len, terms.values()), default=0) + bool(interacting) * MOST_PARTNERS * len(
        model.confounders
    )
    width = model.fitted.design.layout.width + 2 * most + 6  # A kernel has two for each segment.
    results = cohort.passes.gather(
        (
            _refitted(cohort, model, terms.get(at, []), origins[at], crossed=at in interacting)
            for at in work
        ),
        footprint=48 * (width + model.fitted.design.family.size) * width + 1e6,
        row_bytes=ROW_BYTES,
        shared=model.inputs,
    )
    for at, (origin, _) in zip(work, results, strict=True):
        origins[at] = origin
    return [at for at, (_, confounds) in zip(work, results, strict=True) if confounds]


def _refitted(
    cohort: Cohort, model: NullModel, terms: list[Regressor], origin: Origin, *, crossed: bool
) -> Steps[tuple[Origin, bool]]:
    """Tabulate a candidate again with its own terms, and say if they predict the treatment.

    If it is `crossed` and flags, its products with the confounders join them.
    """
    reads, place = origin
    try:
        wider = (yield from model.with_terms(terms, cohort.rows)) if terms else model
    except FitError:
        for found in reads:
            row = found.readings[place]
            row[read.STATUS] = (
                read.REFIT_FAILED if row[read.STATUS] == read.OK else row[read.STATUS]
            )
        return origin, False
    block, again, at = Block([reads[0].block.coded[place]]), reads, place
    if terms:
        again, at = (yield from read_block(wider, block, cohort.most_bins)), 0
    if crossed and _flags(again, at):
        with suppress(FitError):  # They separate the outcomes.
            widest = yield from wider.with_terms(wider.products(again[0], at), cohort.rows)
            again = yield from read_block(widest, block, cohort.most_bins)
    if again is reads:
        return origin, False
    for before, after in zip(reads, again, strict=True):
        after.readings[0, read.LOG_MISFIT] = before.readings[place, read.LOG_MISFIT]
    explained = 1.0 - (wider.spreads / model.spreads).min()
    return (again, 0), bool(explained > _CONFOUNDING + (10 + 3 * len(terms)) / model.information)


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

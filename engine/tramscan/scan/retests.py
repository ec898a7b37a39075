"""A wave of candidates' tables, taken again for those that need more than the null model has."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import numpy as np

from tramscan.binning.candidates import Coded
from tramscan.binning.cohort import Cohort
from tramscan.design.regressors import Regressor
from tramscan.errors import FitError
from tramscan.kernels import readings as read
from tramscan.passes.features import Flags
from tramscan.passes.steps import Steps
from tramscan.scan.doubts import CERTAIN, LOG_FLAG, Doubt, allowing_for, doubts, footprint
from tramscan.scan.jumps import jumps
from tramscan.scan.null import LOG_MISFIT, NullModel
from tramscan.scan.products import MOST_PARTNERS
from tramscan.scan.tables import ROW_BYTES, Block, Read, blocks_of, read_block

_LOG_INTERACTS = math.log(0.003)
_TABLE_BYTES = 2e6
_CONFOUNDING = 0.01  # The share of the treatment's variance that a candidate must explain.

Origin = tuple[list[Read], int]  # Each contrast's readings of a block, and a candidate's place.


@dataclass
class Retested:
    """A candidate's last `model`, and by contrast the readings that count with its place in them.

    It `confounds` if it predicts both the outcome and the treatment.
    """

    model: NullModel
    tables: list[tuple[Read, int]]
    confounds: bool = False

    def replace(self, contrast: int, found: Read) -> None:
        """Let a reading of this candidate alone count. Its misfit stays that of the first model."""
        before, place = self.tables[contrast]
        found.readings[0, read.LOG_MISFIT] = before.readings[place, read.LOG_MISFIT]
        self.tables[contrast] = found, 0

    def fail(self, contrasts: Iterable[int]) -> None:
        """Withhold the p-values of a model that is known to be wrong."""
        for found, place in (self.tables[contrast] for contrast in contrasts):
            if found.readings[place, read.STATUS] == read.OK:
                found.readings[place, read.STATUS] = read.REFIT_FAILED

    def origin(self) -> Origin:
        """Give the same while all contrasts are of one block."""
        return [found for found, _ in self.tables], self.tables[0][1]


def read_wave(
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


def _is_below(log_p: float, reads: list[Read], place: int) -> bool:
    return any(found.readings[place, read.LOG_P] < log_p for found in reads)


def _notable(reads: list[Read]) -> Flags:
    """Mark a block's candidates that flag, or show an effect on the outcome or its baseline."""
    readings = np.array([one.readings for one in reads])
    notable = readings[..., read.LOG_P] < LOG_FLAG
    notable |= readings[..., read.LOG_MISFIT] < LOG_MISFIT
    return np.logical_or.reduce(notable | (readings[..., read.SHAPE] > CERTAIN))


def retest(cohort: Cohort, model: NullModel, origins: list[Origin]) -> dict[int, Retested]:
    """Read again the candidates that need a wider model, and then those that are in doubt."""
    notable = np.concatenate([_notable(reads) for reads, place in origins if not place])
    found, terms, suspects = {}, {}, {}
    for at in np.flatnonzero(notable).tolist():
        reads, place = origins[at]
        found[at], coded = (
            Retested(model, [(one, place) for one in reads]),
            reads[0].block.coded[place],
        )
        if own := model.lacking(reads[0], place):
            terms[at] = own
        if (
            model.confounders
            and (own or _is_below(LOG_FLAG, reads, place))
            and not model.has_terms_of(coded)
        ):
            suspects[at] = coded
    crossed = _interacting(cohort, model, suspects)
    added = max(map(len, terms.values()), default=0)
    added += bool(crossed) * MOST_PARTNERS * len(model.confounders)
    gather = partial(cohort.passes.gather, row_bytes=ROW_BYTES, shared=model.inputs)
    gather(
        (
            _widen(cohort, found[at], terms.get(at, []), crossed=at in crossed)
            for at in sorted({*terms, *crossed})
        ),
        footprint=model.fitted.design.footprint(added) + _TABLE_BYTES,
    )
    work, largest = [], 0
    for one in found.values():
        reads, place = one.origin()
        raised = doubts(one.model, reads, place)
        work += [_settle(cohort, one, raised)] if raised else []
        sizes = (footprint(doubt, one.model, reads[own[0]], place) for doubt, own in raised.items())
        largest = max(largest, *sizes, 0)
    gather(work, footprint=largest + _TABLE_BYTES)
    return found


def _interacting(cohort: Cohort, model: NullModel, suspects: dict[int, Coded]) -> set[int]:
    """Give the suspects along which a confounder's effect changes, as the treatment's seems to."""
    if not suspects:
        return set()
    (tested,) = read_wave(cohort, [model.of_confounders()], list(suspects.values()))
    pairs = zip(suspects, tested, strict=True)
    return {at for at, origin in pairs if _is_below(_LOG_INTERACTS, *origin)}


def _widen(cohort: Cohort, own: Retested, terms: list[Regressor], *, crossed: bool) -> Steps[None]:
    """Add a candidate's own `terms`; if it is `crossed` and flags, its products too."""
    first, (reads, place) = own.model, own.origin()

    def add(regressors: list[Regressor]) -> Steps[None]:
        own.model = yield from own.model.with_terms(regressors, cohort.rows)
        block = Block([reads[0].block.coded[place]])
        for contrast, found in enumerate(
            (yield from read_block(own.model, block, cohort.most_bins))
        ):
            own.replace(contrast, found)

    if terms:
        terms = terms + (yield from jumps(first, reads, place, terms))
        try:
            yield from add(terms)
        except FitError:
            return own.fail(range(len(reads)))
        explained = 1.0 - (own.model.spreads / first.spreads).min()
        own.confounds = bool(explained > _CONFOUNDING + (10 + 3 * len(terms)) / first.information)
    if crossed and _is_below(LOG_FLAG, *own.origin()):
        with suppress(FitError):  # They separate the outcomes.
            yield from add(own.model.products(*own.tables[0]))


def _settle(cohort: Cohort, own: Retested, raised: dict[Doubt, list[int]]) -> Steps[None]:
    """Read some contrasts under each model that allows for a doubt, and keep what counts."""
    reads, place = own.origin()
    for doubt, contrasts in raised.items():
        try:
            model = yield from allowing_for(
                doubt, own.model, reads[contrasts[0]], place, cohort.rows
            )
        except FitError:  # Too few rows for so wide a model.
            own.fail(contrasts if doubt.settled else ())
            continue
        if model is own.model:  # The doubt does not concern this candidate after all.
            continue
        others = yield from read_block(
            model, Block([reads[0].block.coded[place]]), cohort.most_bins
        )
        for contrast in contrasts:
            row, (counting, at) = others[contrast].readings[0], own.tables[contrast]
            weaker = row[read.LOG_P] > counting.readings[at, read.LOG_P]
            if doubt.settled or (weaker and row[read.STATUS] == read.OK):
                own.replace(contrast, others[contrast])

"""A wave of candidates' tables, taken again for those that need more than the null model has."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from tramscan.binning.candidates import Coded
from tramscan.binning.cohort import Cohort
from tramscan.design.regressors import Regressor
from tramscan.errors import FitError
from tramscan.kernels import readings as read
from tramscan.passes.features import Flags
from tramscan.passes.steps import Steps
from tramscan.scan.doubts import CERTAIN, LOG_FLAG, allowing_for, doubts
from tramscan.scan.jumps import jumps
from tramscan.scan.null import LOG_MISFIT, NullModel
from tramscan.scan.products import MOST_PARTNERS
from tramscan.scan.tables import ROW_BYTES, Block, Read, blocks_of, read_block

_LOG_INTERACTS = math.log(0.003)
_CONFOUNDING = 0.01  # The share of the treatment's variance that a candidate must explain.

Origin = tuple[list[Read], int]  # Each contrast's readings of a block, and a candidate's place.


class Retested(NamedTuple):
    """For each contrast the readings that count, and the candidate's place among them."""

    tables: list[tuple[Read, int]]
    confounds: bool = False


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
    """Mark the candidates of a block that flag, or show an effect on the outcome or its baseline."""
    log_p, misfit, shape = np.array([one.readings for one in reads]).T[
        [read.LOG_P, read.LOG_MISFIT, read.SHAPE]
    ]
    return ((log_p < LOG_FLAG) | (misfit < LOG_MISFIT) | (shape > CERTAIN)).any(axis=1)


def retest(cohort: Cohort, model: NullModel, origins: list[Origin]) -> dict[int, Retested]:
    """Read again the candidates that need a wider model, or whose flags are in doubt."""
    terms, suspects, doubted = {}, {}, set()
    notable = np.concatenate([_notable(reads) for reads, place in origins if not place])
    for at in np.flatnonzero(notable).tolist():
        reads, place = origins[at]
        if own := model.lacking(reads[0], place):
            terms[at] = own
        if doubts(model, reads, place):
            doubted.add(at)
        coded = reads[0].block.coded[place]
        if (
            model.confounders
            and (own or _is_below(LOG_FLAG, reads, place))
            and not model.has_terms_of(coded)
        ):
            suspects[at] = coded
    interacting = set()
    if suspects:  # Does a confounder's effect change along them, as the treatment's seems to?
        (tested,) = read_wave(cohort, [model.of_confounders()], list(suspects.values()))
        pairs = zip(suspects, tested, strict=True)
        interacting = {at for at, origin in pairs if _is_below(_LOG_INTERACTS, *origin)}
    work = sorted({*terms, *interacting, *doubted})
    most = max(map(len, terms.values()), default=16 * bool(doubted)) * len(model.contrasts)
    most += bool(interacting) * MOST_PARTNERS * len(model.confounders)
    results = cohort.passes.gather(
        (
            _retested(cohort, model, terms.get(at, []), origins[at], crossed=at in interacting)
            for at in work
        ),
        footprint=model.fitted.design.footprint(most) + 2e6,
        row_bytes=ROW_BYTES,
        shared=model.inputs,
    )
    return dict(zip(work, results, strict=True))


def _retested(
    cohort: Cohort, model: NullModel, terms: list[Regressor], origin: Origin, *, crossed: bool
) -> Steps[Retested]:
    """Tabulate a candidate again with its own terms, and say if they predict the treatment.

    If it is `crossed` and flags, its products with the confounders join them.
    """
    (reads, place), wider, rows = origin, model, cohort.rows
    block, again, at = Block([reads[0].block.coded[place]]), reads, place
    if terms:
        terms = terms + (yield from jumps(model, reads, place, terms))
        try:
            wider = yield from model.with_terms(terms, rows)
        except FitError:
            for found in reads:
                if found.readings[place, read.STATUS] == read.OK:
                    found.readings[place, read.STATUS] = read.REFIT_FAILED
            return Retested([(found, place) for found in reads])
        again, at = (yield from read_block(wider, block, cohort.most_bins)), 0
    explained = 1.0 - (wider.spreads / model.spreads).min()
    if crossed and _is_below(LOG_FLAG, again, at):
        with suppress(FitError):  # They separate the outcomes.
            wider = yield from wider.with_terms(wider.products(again[0], at), rows)
            again, at = (yield from read_block(wider, block, cohort.most_bins)), 0
    tables = yield from _weakest(cohort, wider, again, at)
    for before, (after, at) in zip(reads, tables, strict=True):
        after.readings[at, read.LOG_MISFIT] = before.readings[place, read.LOG_MISFIT]
    return Retested(
        tables, bool(explained > _CONFOUNDING + (10 + 3 * len(terms)) / model.information)
    )


def _weakest(
    cohort: Cohort, model: NullModel, reads: list[Read], place: int
) -> Steps[list[tuple[Read, int]]]:
    """Give each contrast's readings, or those that allow for a doubt if they are weaker."""
    tables, block = [(found, place) for found in reads], Block([reads[0].block.coded[place]])
    for doubt, contrasts in doubts(model, reads, place).items():
        with suppress(FitError):  # Too few rows for so wide a model.
            other = yield from allowing_for(doubt, model, reads[contrasts[0]], place, cohort.rows)
            others = yield from read_block(other, block, cohort.most_bins)
            for own in contrasts:
                row, log_p = others[own].readings[0], reads[own].readings[place, read.LOG_P]
                if row[read.STATUS] == read.OK and (doubt.settled or row[read.LOG_P] > log_p):
                    tables[own] = others[own], 0
    return tables

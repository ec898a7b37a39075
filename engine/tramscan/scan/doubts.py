"""What else could have made a candidate flag, and the model that allows for it.

A flag in doubt is read again under that model, and the weaker reading counts. So the test holds its
level if either model is right. A baseline whose shape is certain to differ may also hide a
modifier, and then the second reading counts in any case.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tramscan.design.design import Fitted
from tramscan.design.features import Lookup, Product, totals
from tramscan.fit.uncertainty import CLUSTER_GROUPS
from tramscan.kernels import readings as read
from tramscan.kernels.centering import INFORMATION, ROWS, SCORE
from tramscan.kernels.tails import normal_deviate
from tramscan.passes.features import Feature
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps
from tramscan.scan.null import NullModel, extended, fit_null, with_baseline_by_arm
from tramscan.scan.tables import Read

LOG_FLAG = math.log(0.05)
_SUSPECT = 2.5  # The deviate from which another departure from the model is taken seriously.
CERTAIN, _SAFE = 4.5, 6.0
# What one unit of another deviate can add to a flag's, with a wide margin: a baseline's, for each
# standard deviation of the treatment's part in the shift, and that of another arm's modification.
_SHAPE_LEAK, _ARM_LEAK = 3.0, 0.5
# Shares of a candidate's variance: the most that may lie between strata for a test within them, and
# the least, beyond chance, that makes it a property of matched sets.
_WITHIN_STRATA, _SHARED = 0.1, 0.2
_STRATUM_INFORMATION, _MOST_RANGES, _MOST_LEVELS, _MOST_CELLS = 150, 32, 128, 1 << 21


class Doubt(NamedTuple):
    """Whether the baseline's `shape` changes along the candidate, and which `arms`' effects do.

    If it is `settled`, the first model is wrong and the second has all that it had. A doubt
    `by_arm` is that the arms need their own baselines within each stratum.
    """

    shape: bool
    arms: tuple[int, ...]
    settled: bool = False
    by_arm: bool = False


def doubts(model: NullModel, reads: Sequence[Read], place: int) -> dict[Doubt, list[int]]:
    """Give each doubt about a candidate, with the contrasts that it concerns."""
    rows = {at: one.readings[place] for at, one in enumerate(reads)}
    rows = {at: row for at, row in rows.items() if row[read.STATUS] == read.OK}
    deviates = {at: normal_deviate(row[read.LOG_P]) for at, row in rows.items()}
    found, matched = defaultdict(list), model.scanned.matched
    shared = model.fitted.design.family.size == model.plain.design.family.size
    for own, row in rows.items():
        reach = min(deviates[own] / 2, deviates[own] - _SAFE)  # A leak under this changes little.
        least = max(_SUSPECT, reach / _ARM_LEAK)
        arms = tuple(at for at, deviate in deviates.items() if at != own and deviate > least)
        leak = _SHAPE_LEAK * model.effects[own] * row[read.SHAPE]
        shape = bool(row[read.SHAPE] > _SUSPECT and leak > max(reach, 0.5) and _room(model))
        settled = shape and row[read.SHAPE] > CERTAIN and shared and not model.lacks_arms
        flags = row[read.LOG_P] < LOG_FLAG
        if settled or (flags and (shape or arms or matched)):
            found[Doubt(shape, arms, bool(settled))].append(own)
        if flags and model.lacks_arms:
            found[Doubt(False, arms, by_arm=True)].append(own)
    return found


def footprint(doubt: Doubt, model: NullModel, found: Read, place: int) -> int:
    """Give the bytes that reading a candidate under a doubt takes."""
    groups, matched = int(found.readings[place, read.GROUPS]), model.scanned.matched
    added = (len(doubt.arms) + 1) * max(groups, 20) if doubt.arms else 0
    strata = min(groups, _room(model)) + 2 if doubt.shape else 1
    strata = max(strata, model.scanned.treatment.count * doubt.by_arm)
    by_set = (
        32 * min(matched.count, CLUSTER_GROUPS) * groups * len(model.contrasts) if matched else 0
    )
    return model.fitted.design.footprint(added, strata) + by_set


def _room(model: NullModel) -> int:
    """Say how many copies of the baseline a fit can bear."""
    size = model.plain.design.family.size
    return size and min(
        _MOST_CELLS // (size * (model.fitted.design.layout.width + 8)), _MOST_LEVELS
    )


def allowing_for(
    doubt: Doubt, model: NullModel, found: Read, place: int, rows: Rows
) -> Steps[NullModel]:
    """Give the model under which a doubt could not make the candidate flag."""
    coded, fitted, scanned = found.block.coded[place], model.fitted, model.scanned
    if doubt.shape:
        fitted = yield from _with_baseline_by_stratum(model, found, place, rows)
    elif doubt.by_arm and scanned.strata:
        shared = yield from _share_between(
            scanned.strata, len(scanned.strata.levels or ()), found, place
        )
        if shared < _WITHIN_STRATA:
            fitted = yield from with_baseline_by_arm(fitted, scanned.treatment, rows)
    if doubt.arms:
        basis = model.own_terms(coded, found.code_rows(place))
        terms = model.modification(coded, basis, [model.contrasts[arm] for arm in doubt.arms])
        fitted = extended(fitted, [replace(term, role="curve") for term in terms])
    if fitted is not model.fitted:
        model = yield from fit_null(fitted, model.scanned, rows, plain=model.plain)
    if sets := scanned.matched:  # A set's own parameter shrinks its residuals, but not their sum.
        chance = sets.count / rows.count
        if (yield from _share_between(sets, sets.count, found, place)) > chance + _SHARED * (
            1.0 - chance
        ):
            model = copy(model)
            model.clusters = sets
    return model


def _share_between(sets: Feature, count: int, found: Read, place: int) -> Steps[float]:
    """Give the share of a candidate's variance that lies between some sets of rows.

    Its values are its bins' normal scores, or its levels' effects.
    """
    groups, group_of = found.groups_of(place), found.codes[found.rows_of(place), read.GROUP]
    by_group = groups[:, read.TREND_WEIGHT]
    if found.readings[place, read.FREEDOM] > 0.0:
        by_group = groups[:, SCORE] / np.maximum(groups[:, INFORMATION], 1e-300)
    by_group = by_group - np.average(by_group, weights=groups[:, ROWS])
    values = Lookup(found.block.coded[place], np.append(by_group, 0.0)[group_of.astype(np.intp)])
    sizes, sums, squares = yield from totals(sets, count, None, values, Product(values, values))
    return float(sums**2 @ (1.0 / np.maximum(sizes, 1.0)) / max(squares.sum(), 1e-300))


def _with_baseline_by_stratum(
    model: NullModel, found: Read, place: int, rows: Rows
) -> Steps[Fitted]:
    """Give parts of the candidate their own baselines, which the arms must then share."""
    information, row = found.groups_of(place)[:, INFORMATION], found.readings[place]
    if row[read.FREEDOM] > 0.0:
        strata = np.argsort(np.argsort(-information, kind="stable")).clip(max=_room(model))
    else:
        count = min(max(model.information // _STRATUM_INFORMATION, 3), _MOST_RANGES, _room(model))
        middles = (np.cumsum(information) - information / 2) / information.sum()
        strata = np.floor(middles * count + 1e-9) + (np.arange(middles.size) > row[read.BEST])
    group_of = found.codes[found.rows_of(place), read.GROUP].astype(np.intp)
    kept, homes = np.unique(np.append(strata, -1)[group_of], return_inverse=True)
    plain, design, treatment = model.plain, model.fitted.design, model.scanned.treatment.column
    arms = {r.name for r in plain.design.regressors if r.feature == treatment}
    shared = replace(design, family=plain.design.family, fixed=design.fixed - arms)
    start = model.fitted.recoded(shared, plain.baseline)
    strata_of = Lookup(found.block.coded[place], homes.astype(np.float64))
    return (yield from start.by_stratum(strata_of, kept.size, rows))

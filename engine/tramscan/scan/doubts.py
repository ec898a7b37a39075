"""What else could have made a candidate flag, and the model that allows for it.

A flag in doubt is read again under that model, and the weaker reading counts. So the test holds its
level if either model is right. A baseline whose shape is certain to differ may also hide a modifier,
and then the second reading counts in any case.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tramscan.design.design import Fitted
from tramscan.design.features import Lookup, feature_of
from tramscan.fit.widening import modified
from tramscan.kernels import readings as read
from tramscan.kernels.centering import INFORMATION
from tramscan.kernels.tails import normal_deviate
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps
from tramscan.scan.null import NullModel, extended, fit_null
from tramscan.scan.tables import Read

LOG_FLAG = math.log(0.05)
_SUSPECT = 2.5  # The deviate from which another departure from the model is taken seriously.
CERTAIN, _SAFE = 4.5, 6.0
# What one unit of another deviate can add to a flag's, with a wide margin: a baseline's, for each
# standard deviation of the treatment's part in the shift, and that of another arm's modification.
_SHAPE_LEAK, _ARM_LEAK = 3.0, 0.5
_STRATUM_INFORMATION, _MOST_STRATA, _MOST_LEVELS, _MOST_KNOTS = 150, 32, 128, 1 << 17


class Doubt(NamedTuple):
    """Whether the baseline's `shape` changes along the candidate, and which `arms`' effects do.

    If it is `settled`, the first model is wrong and the second has all that it had.
    """

    shape: bool
    arms: tuple[int, ...]
    settled: bool


def doubts(model: NullModel, reads: Sequence[Read], place: int) -> dict[Doubt, list[int]]:
    """Give each doubt about a candidate, with the contrasts that it concerns."""
    rows = {at: one.readings[place] for at, one in enumerate(reads)}
    rows = {at: row for at, row in rows.items() if row[read.STATUS] == read.OK}
    deviates = {at: normal_deviate(row[read.LOG_P]) for at, row in rows.items()}
    found, size = defaultdict(list), model.plain.design.family.size
    for own, row in rows.items():
        reach = min(deviates[own] / 2, deviates[own] - _SAFE)  # A leak under this changes little.
        least = max(_SUSPECT, reach / _ARM_LEAK)
        arms = tuple(at for at, deviate in deviates.items() if at != own and deviate > least)
        leak = _SHAPE_LEAK * model.effects[own] * row[read.SHAPE]
        shape = bool(size and row[read.SHAPE] > _SUSPECT and leak > max(reach, 0.5))
        settled = shape and row[read.SHAPE] > CERTAIN and model.fitted.design.family.size == size
        if settled or (row[read.LOG_P] < LOG_FLAG and (shape or arms or model.scanned.matched)):
            found[Doubt(shape, arms, bool(settled))].append(own)
    return found


def allowing_for(
    doubt: Doubt, model: NullModel, found: Read, place: int, rows: Rows
) -> Steps[NullModel]:
    """Give the model under which a doubt could not make the candidate flag."""
    coded, design, fitted = found.block.coded[place], model.fitted.design, model.fitted
    if doubt.shape:
        fitted = yield from _with_baseline_by_stratum(model, found, place, rows)
    if doubt.arms:
        basis = model.own_terms(coded, found.code_rows(place))
        terms = [] if model.has_room_for(coded) else list(basis)
        for arm in doubt.arms:
            own = design.regressors[design.places[model.contrasts[arm].name] - 1]
            terms += [replace(r, role="curve") for r in modified(basis, own.name, feature_of(own))]
        fitted = extended(fitted, [term for term in terms if term.name not in design.places])
    if fitted is not model.fitted:
        model = yield from fit_null(fitted, model.scanned, rows, plain=model.plain)
    if model.scanned.matched:  # A set's own parameter shrinks its residuals, but not their sum.
        model = copy(model)
        model.clusters = model.scanned.matched
    return model


def _with_baseline_by_stratum(
    model: NullModel, found: Read, place: int, rows: Rows
) -> Steps[Fitted]:
    """Give parts of the candidate their own baselines, which the arms must then share."""
    groups, row, plain = found.groups_of(place), found.readings[place], model.plain
    information, room = groups[:, INFORMATION], _MOST_KNOTS // plain.design.family.size - 2
    if row[read.FREEDOM] > 0.0:
        ranks = np.argsort(np.argsort(-information, kind="stable"))
        strata = ranks.clip(max=min(_MOST_LEVELS, room))
    else:
        count = max(min(model.information // _STRATUM_INFORMATION, _MOST_STRATA, room), 3)
        middles = (np.cumsum(information) - information / 2) / information.sum()
        strata = np.floor(middles * count + 1e-9) + (np.arange(len(groups)) > row[read.BEST])
    group_of = found.codes[found.rows_of(place), read.GROUP].astype(np.intp)
    kept, homes = np.unique(np.append(strata, -1)[group_of], return_inverse=True)
    strata_of = Lookup(found.block.coded[place], homes.astype(np.float64))
    arms = {r.name for r in plain.design.regressors if r.feature == model.scanned.treatment.column}
    design = model.fitted.design
    shared = replace(design, family=plain.design.family, fixed=design.fixed - arms)
    return (
        yield from model.fitted.recoded(shared, plain.baseline).by_stratum(
            strata_of, kept.size, rows
        )
    )

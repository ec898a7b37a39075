"""What else could have made a candidate flag, and the model that allows for it.

A flag in doubt is read again under that model, and the weaker reading counts. So the test holds its
level if either model is right.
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
from tramscan.kernels.centering import INFORMATION, SCORE
from tramscan.kernels.tables import HISTOGRAM, MOMENTS, RR, UR, UU, R, W
from tramscan.kernels.tails import normal_deviate
from tramscan.passes.features import Integers
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps
from tramscan.scan.null import NullModel, extended, fit_null
from tramscan.scan.tables import Read

LOG_FLAG = math.log(0.05)
_SUSPECT = 2.5  # The deviate from which another departure from the model is taken seriously.
_SAFE = 6.0
# What one unit of another deviate can add to a flag's, with a wide margin: a baseline's, for each
# standard deviation of the treatment's part in the shift, and that of another arm's modification.
_SHAPE_LEAK, _ARM_LEAK = 3.0, 0.5
_STRATUM_INFORMATION, _MOST_STRATA, _MOST_LEVELS, _MOST_KNOTS = 150, 32, 128, 1 << 17


class Doubt(NamedTuple):
    """Whether the baseline's `shape` changes along the candidate, and which `arms`' effects do."""

    shape: bool
    arms: tuple[int, ...]


def doubts(model: NullModel, reads: Sequence[Read], place: int) -> dict[Doubt, list[int]]:
    """Give each doubt about a candidate, with the flagged contrasts that it concerns."""
    rows, found = [one.readings[place] for one in reads], defaultdict(list)
    log_p = [row[read.LOG_P] if row[read.STATUS] == read.OK else 0.0 for row in rows]
    if min(log_p) >= LOG_FLAG:
        return {}
    deviates = list(map(normal_deviate, log_p))
    for own in np.flatnonzero(np.less(log_p, LOG_FLAG)).tolist():
        reach = min(deviates[own] / 2, deviates[own] - _SAFE)  # A leak under this changes little.
        arms = tuple(
            other
            for other, deviate in enumerate(deviates)
            if other != own and deviate > max(_SUSPECT, reach / _ARM_LEAK)
        )
        shape = False
        if model.plain.design.family.size:
            deviate = _shape_deviate(reads[own], place)
            shape = deviate > _SUSPECT and _SHAPE_LEAK * model.effects[own] * deviate > max(
                reach, 0.5
            )
        if shape or arms or model.scanned.matched:
            found[Doubt(shape, arms)].append(own)
    return found


def _group_of(found: Read, place: int) -> Integers:
    return found.codes[found.rows_of(place), read.GROUP].astype(np.int64)


def _shape_deviate(found: Read, place: int) -> float:
    """Test whether `u = r^2 - w`, less its regression on `r`, changes along the flag's pattern."""
    groups, row, homes = found.groups_of(place), found.readings[place], _group_of(found, place) + 1
    first, last = (found.sums[part, :, found.rows_of(place)].sum(axis=0) for part in (0, -1))
    scores, squares, expected = (
        np.bincount(homes, lane)[1:] for lane in (first[:, R], first[:, RR], last[:, W])
    )
    moments, total = found.sums[0, :, MOMENTS].sum(axis=0), found.sums[0, :, :HISTOGRAM, RR].sum()
    slope = moments[UR] / total
    if row[read.FREEDOM] > 0.0:
        patterns = groups[:, [SCORE]].T / np.maximum(groups[:, INFORMATION], 1e-300)
    else:
        below = np.arange(len(groups)) <= row[read.BEST]
        patterns = np.array([below, *groups[:, [read.TREND_WEIGHT, read.BEND_WEIGHT]].T])
    patterns -= (patterns @ expected / expected.sum())[:, None]
    variances = patterns**2 @ expected * ((moments[UU] - slope * moments[UR]) / total)
    sums = patterns @ (squares - expected - slope * scores)
    return math.sqrt((sums**2 / np.maximum(variances, 1e-300)).max())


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
    kept, homes = np.unique(np.append(strata, -1)[_group_of(found, place)], return_inverse=True)
    strata_of = Lookup(found.block.coded[place], homes.astype(np.float64))
    arms = {r.name for r in plain.design.regressors if r.feature == model.scanned.treatment.column}
    design = model.fitted.design
    shared = replace(design, family=plain.design.family, fixed=design.fixed - arms)
    return (
        yield from model.fitted.recoded(shared, plain.baseline).by_stratum(
            strata_of, kept.size, rows
        )
    )

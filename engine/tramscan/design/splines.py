"""A variable as regressors: a line, its levels, or a linear spline with knots on its grid."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from tramscan.binning.candidates import Coded
from tramscan.design.features import Lookup
from tramscan.design.regressors import Regressor, Role
from tramscan.kernels.grids import NEXT, ROWS, TIED
from tramscan.kernels.tiles import IS_MISSING
from tramscan.limits import FEWEST_ROWS
from tramscan.model.structure import missing_name, piece_name
from tramscan.passes.features import Column, Feature

# More information reveals finer errors in a curve, and can pay for more knots.
_INFORMATION = (40, 400, 4000)
_SHARES = (
    [0.5],
    [0.2, 0.5, 0.8],
    [0.03, 0.12, 0.3, 0.5, 0.7, 0.88, 0.97],
    [0.015, 0.06, 0.15, 0.3, 0.5, 0.7, 0.85, 0.94, 0.985],
)
_PILED_SHARE = 0.1


def line(name: str, feature: Feature, low: float, high: float, role: Role = "term") -> Regressor:
    """Give a number that lies between `low` and `high` as one regressor, at most one in size.

    It is centered on the value nearest zero, which one wild value cannot move.
    """
    return Regressor(
        name,
        name,
        feature,
        center=min(max(0.0, low), high),
        scale=1.0 / (high - low or 1.0),
        role=role,
    )


def indicators(column: Column, levels: Iterable[int], role: Role = "term") -> list[Regressor]:
    """Give the indicators of some levels."""
    labels = column.levels or ()
    return [
        Regressor(f"{column.name}[{labels[level]}]", column.name, column, level, role=role)
        for level in levels
    ]


def missing_indicator(name: str, feature: Feature, role: Role) -> Regressor:
    """Give the regressor that stands in for a variable where it is missing."""
    return Regressor(missing_name(name), name, feature, IS_MISSING, role=role)


def step(name: str, feature: Feature, low: float, high: float, number: int = 0) -> list[Regressor]:
    """Give a curve that rises by one from `low` to `high`, if floats can hold its slope."""
    if not 1e-300 < high - low < math.inf:
        return []
    scale, label = 1.0 / (high - low), f"{name}[step {number}]"
    return [
        Regressor(label, name, feature, center=low, scale=scale, low=low, high=high, role="curve")
    ]


def pieces(
    name: str, feature: Feature, knots: Sequence[float], center: float, role: Role
) -> list[Regressor]:
    """Give a spline whose coefficients are its slopes between `knots`, the outer two left open."""
    bounds = pairwise([-math.inf, *knots[1:-1], math.inf])
    return [
        Regressor(
            piece_name(name, place),
            name,
            feature,
            center=min(max(center, low), high),
            scale=1.0 / (end - start),
            low=low,
            high=high,
            role=role,
        )
        for place, ((low, high), (start, end)) in enumerate(
            zip(bounds, pairwise(knots), strict=True)
        )
    ]


def spline(coded: Coded, information: float, role: Role) -> list[Regressor]:
    """Give the spline of an ordered candidate that this much information supports.

    A value that many rows share gets knots on both sides, since an effect often jumps there.
    """
    assert coded.grid is not None
    assert coded.knots is not None
    grid, cuts, tier = coded.grid, coded.cuts, int(np.searchsorted(_INFORMATION, information))
    chosen = np.rint(np.array(_SHARES[tier]) * len(grid) - 1).clip(0).astype(np.intp)
    keys = [coded.knots if tier == len(_INFORMATION) else coded.knots[[0, -1]]]
    keys.append(cuts if len(grid) <= chosen.size + 2 else cuts[chosen])
    least = np.full(len(grid), _PILED_SHARE * grid[:, ROWS].sum())
    least[[0, -1]] = max(least[0] / 10, FEWEST_ROWS)  # Floors, ceilings and codes such as -99.
    piled = np.flatnonzero(grid[:, TIED] > least)
    keys += [cuts[piled], cuts[np.maximum(piled - 1, 0)], grid[piled, NEXT]]
    knots = np.unique(coded.candidate.numbers_of(np.concatenate(keys)))
    knots = knots[np.abs(knots) < 1e300]
    knots = knots[np.diff(knots, prepend=-math.inf) > 1e-300].tolist()
    numbers = coded.candidate.numbers
    if len(knots) < 2 and role != "chosen":  # No line joins such values, but one joins their bins.
        numbers = Lookup(coded, np.append(np.arange(len(grid)), np.nan))
        knots = np.unique([0.0, *chosen, len(grid) - 1]).tolist()
    if len(knots) < 2:
        return []
    found = pieces(coded.candidate.name, numbers, knots, knots[len(knots) // 2], role)
    if role != "chosen":  # It serves these rows alone, among which a candidate may be infinite.
        found[0] = replace(found[0], low=knots[0])
        found[-1] = replace(found[-1], high=knots[-1])
    return found

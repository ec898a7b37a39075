"""The cumulative logit: for an ordinal outcome, and for a continuous one by its ranks."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tramscan.binning.candidates import Coded, as_candidate, keys_of
from tramscan.binning.grids import encode
from tramscan.design.family import Family, Outcome
from tramscan.design.features import Lookup, Sum, totals
from tramscan.design.information import Information
from tramscan.families.logit import ODDS_RATIO, constant_outcome
from tramscan.kernels.families import CUMULATIVE_LOGIT, INFORMATION_POINTS
from tramscan.model.parts import Intercept
from tramscan.passes.features import Feature, Flags, Floats, Integers
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps
from tramscan.storage.chunks import Chunk

_ENDLESS = 1e300
_EMPTY_END, _EMPTY_GAP = 30.0, 1e-9
_WIDEST_GAP = 200.0  # Past it, one of a level's two cutpoints is too far away to matter.
_MARGIN = 16.0  # The expected information is tabulated this far past the outer cutpoints.


@dataclass(frozen=True, eq=False)
class CumulativeLogit(Family):
    """`P(Y <= k) = expit(cutpoint[k] - shift)`.

    The baseline lists the cutpoints between two `ends`, which stand for the infinities; with
    several strata it lists those of each in turn. `lower` gives each row the knot below its level.
    `levels` has the level, as the outcome first had them, above each knot.
    """

    measure, code, curvature = ODDS_RATIO, CUMULATIVE_LOGIT, 0.3

    lower: Feature
    ends: Flags
    levels: Integers
    declared: int

    def __post_init__(self) -> None:
        vars(self).update(inputs=(self.lower,), size=self.ends.size)

    @classmethod
    def _of(cls, lower: Feature, count: int, **fields: Any) -> "CumulativeLogit":
        knots = np.arange(count + 1)
        return cls(lower, knots % count == 0, knots, count, **fields)

    @classmethod
    def start(cls, outcome: Outcome, rows: Rows) -> Steps[tuple[Family, Floats]]:
        family = cls._of(outcome.column, len(outcome.column.levels or ()))
        return (yield from family._marginal(outcome.name, rows))

    @classmethod
    def restore(cls, outcome: Outcome, intercept: Intercept) -> tuple[Family, Floats]:
        assert intercept.values is not None
        return cls._of(outcome.column, intercept.values.size + 1), _with_ends(intercept.values)

    def stored(self, baseline: Floats, constant: float) -> Intercept:
        """A level without rows gets an interval of next to no probability."""
        cutpoints, present = (
            baseline[1:-1] - constant,
            np.isin(np.arange(self.declared), self.levels[:-1]),
        )
        padded = np.concatenate(
            [cutpoints[:1] - _EMPTY_END, cutpoints, cutpoints[-1:] + _EMPTY_END]
        )
        return Intercept(
            "cutpoints", padded[np.cumsum(present)[:-1]] + _EMPTY_GAP * np.cumsum(~present)[:-1]
        )

    def _marginal(self, name: str, rows: Rows) -> Steps[tuple[Family, Floats]]:
        yield from rows.hold(self.inputs)
        (counts,) = yield from totals(self.lower, self.size, None)
        below = np.cumsum(counts[counts > 0])[:-1]
        if not below.size:
            raise constant_outcome(name, rows.count)
        family, _ = yield from self._without_empty_levels(counts, rows)
        return family, _with_ends(np.log(below / (rows.count - below)))

    def on_rows(self, rows: Rows) -> Steps[tuple[Family, Integers]]:
        yield from rows.hold(self.inputs)
        (counts,) = yield from totals(self.lower, self.size, None)
        return (yield from self._without_empty_levels(counts, rows))

    def _without_empty_levels(self, counts: Floats, rows: Rows) -> Steps[tuple[Family, Integers]]:
        """Their cutpoints have no optimum. One stays if it has rows just above, and some below."""
        passed = np.cumsum(counts) - counts
        kept = self.ends | ((counts > 0) & (passed > np.maximum.accumulate(passed * self.ends)))
        if kept.all():
            return self, np.arange(self.size)
        places, levels = np.cumsum(kept) - 1, self.levels[kept]
        levels[places[counts > 0]] = self.levels[counts > 0]
        family = replace(
            self,
            lower=Lookup(self.lower, places.astype(float)),
            ends=self.ends[kept],
            levels=levels,
        )
        yield from rows.hold(family.inputs)
        return family, np.flatnonzero(kept)

    def by_stratum(self, strata: Feature, count: int) -> Family | None:
        if self.size < 4:
            return None
        ends, levels = np.tile(self.ends, count), np.tile(self.levels, count)
        return replace(self, lower=Sum(self.lower, strata, self.size), ends=ends, levels=levels)

    def positions(self) -> Floats:
        return np.linspace(-1.0, 1.0, self.size)

    def hessian(self, baseline: Floats, sums: Information) -> Information:
        """Raising all cutpoints is lowering the shift, so each row of the Hessian sums to zero."""
        beside = sums.band[:, 1]
        diagonal = -sums.cross[:, 0] - beside - np.append(0.0, beside[:-1])
        diagonal[self.ends] = 0.0  # They stay put, whatever a far row's rounding suggests.
        return Information(np.column_stack([diagonal, beside]), sums.cross, sums.gram)

    def table(self, baseline: Floats, *, expected: bool) -> Floats:
        """Give each level's `exp(-gap)`. For the `expected` information, also tabulate
        `(1 - sum P^3) / 3` along the shift, as positive terms that cannot cancel."""
        narrowing = np.exp(np.append(baseline[:-1] - baseline[1:], 0.0).clip(-_WIDEST_GAP, 1.0))
        if not expected:
            return narrowing
        heads = np.zeros((self.size, 3))
        parts: list[Floats] = []
        for first, last in np.flatnonzero(self.ends).reshape(-1, 2).tolist():
            cutpoints = baseline[first + 1 : last]
            low, high = (
                (cutpoints[0] - _MARGIN, cutpoints[-1] + _MARGIN) if cutpoints.size else (0.0, 1.0)
            )
            heads[first:last] = (
                heads.size + len(parts) * INFORMATION_POINTS,
                low,
                (INFORMATION_POINTS - 1) / (high - low),
            )
            middle, below = (low + high) / 2, np.zeros((cutpoints.size + 2, INFORMATION_POINTS))
            odds = np.outer(
                np.exp((middle - cutpoints).clip(-300, 300)),
                np.exp(
                    np.linspace(low - middle, high - middle, INFORMATION_POINTS).clip(-300, 300)
                ),
            )
            below[1:-1], below[-1] = 1.0 / (1.0 + odds), 1.0
            parts.append(np.einsum("kp,kp->p", odds * below[1:-1] ** 2, below[2:] - below[:-2]))
        return np.concatenate([narrowing, heads.ravel(), *parts])


@dataclass(frozen=True, eq=False)
class Ranks(CumulativeLogit):
    """A continuous outcome cut at its quantiles `cuts`, which the continuous model implies exactly.

    The levels run downwards, so that the shift has tramdag's sign:
    `P(Y <= y) = expit(h(y) + shift)`.
    """

    sign, other_scale = -1.0, "difference"

    cuts: Floats

    @classmethod
    def _cut(cls, coded: Coded) -> CumulativeLogit:
        downwards = Lookup(coded, np.arange(coded.size - 1.0, -1.0, -1.0))
        return cls._of(downwards, coded.size, cuts=coded.candidate.numbers_of(coded.cuts[:-1]))

    @classmethod
    def start(cls, outcome: Outcome, rows: Rows) -> Steps[tuple[Family, Floats]]:
        (coded,) = yield from encode([as_candidate(outcome.column)], rows)
        return (yield from cls._cut(coded)._marginal(outcome.name, rows))

    @classmethod
    def restore(cls, outcome: Outcome, intercept: Intercept) -> tuple[Family, Floats]:
        assert intercept.values is not None
        assert intercept.knots is not None
        coded = Coded.at(as_candidate(outcome.column), keys_of(intercept.knots))
        return cls._cut(coded), _with_ends(-intercept.values[::-1])

    def stored(self, baseline: Floats, constant: float) -> Intercept:
        return Intercept("ranks", constant - baseline[-2:0:-1], knots=self.cuts)


def _with_ends(cutpoints: Floats) -> Floats:
    """Give the baseline with these cutpoints, and a constant of zero."""
    return np.concatenate([[-_ENDLESS], cutpoints, [_ENDLESS, 0.0]])


def scores_between(cutpoints: Floats, levels: Floats, shift: Floats, chunk: Chunk) -> Floats:
    """Give `P(Y < y) - P(Y > y)` where each row has its own `cutpoints`, a column each."""
    rows, upper = np.arange(chunk.rows), levels.astype(np.intp)
    below = np.tanh((cutpoints[upper - 1, rows] - shift) / 2)
    up_to = np.tanh((cutpoints[np.minimum(upper, len(cutpoints) - 1), rows] - shift) / 2)
    return (np.where(upper > 0, below, -1.0) + np.where(upper < len(cutpoints), up_to, 1.0)) / 2

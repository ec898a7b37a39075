"""Proportional hazards, with a baseline that is constant between quantiles of the event times."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tramscan.binning.candidates import Coded, as_candidate, keys_of
from tramscan.binning.grids import encode
from tramscan.design.design import Design, Fitted
from tramscan.design.family import NO_VALUES, Family, Measure, Outcome, Summary
from tramscan.design.features import Product, Sum, totals
from tramscan.design.information import Information
from tramscan.errors import FitError
from tramscan.kernels.families import DELAYED_HAZARD, HAZARD
from tramscan.kernels.keys import grid_bins
from tramscan.model.parts import Intercept
from tramscan.passes.features import Column, Feature, Flags, Floats, Integers
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps, together
from tramscan.storage.chunks import Chunk

_LEADING = 2  # A stratum's knots start with a spare one, and with the cumulative hazard of zero.
_LEAST_SHARE = 1e-7  # Of its interval that an event has been at risk in, so that it lies inside.
_INTERVALS = (
    127  # The most whose codes fit a byte. With 64, estimates stray from Cox's twice as far.
)
# Delayed entry gives the sandwich a sum for each pair of a stratum's intervals.
_MOST_PAIRS = 1 << 21
_EFRON_POINTS = (np.arange(32) + 0.5) / 32


@dataclass(frozen=True, eq=False)
class _EventTimes(Feature):
    time: Column
    event: Column

    def compute(self, chunk: Chunk) -> Floats:
        with np.errstate(invalid="ignore"):  # NaN for a censored row, without a branch.
            return self.time.values(chunk) + 0.0 / self.event.values(chunk)


@dataclass(frozen=True, eq=False)
class _Position(Feature):
    """A time's place among the knots: how many intervals lie behind it, and how much of its own.

    `intervals` has their first event times and their last. Tied events lie in the middle.
    """

    time: Column
    event: Column | None
    intervals: Floats

    def compute(self, chunk: Chunk) -> Floats:
        times, (first, last) = self.time.values(chunk), self.intervals
        found = np.empty(chunk.rows, np.int32)
        grid_bins(times.view(np.int64), True, keys_of(last), found)
        interval = found.astype(np.intp)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            passed = (times - first.take(interval)) * (1.0 / (last - first)).take(interval)
        passed = np.fmin(passed, 1.0, out=passed).clip(0.0, out=passed)
        if self.event is not None:
            events = self.event.values(chunk)
            passed = np.maximum(passed, events * _LEAST_SHARE, out=passed)
            if (tied := first == last).any():
                passed *= 1.0 - events * (0.5 * tied).take(interval)
        return passed + (interval + (_LEADING - 1))


@dataclass(frozen=True, eq=False)
class _Interval(Feature):
    position: Feature

    def compute(self, chunk: Chunk) -> Floats:
        return np.ceil(self.position.values(chunk))


@dataclass(frozen=True, eq=False)
class _Exit(Feature):
    """A position, with each event moved so that it `misses` only part of the rest of its interval.

    The `j`th of `d` events is at risk at `j` of them, so it misses `(d - 1) / d` of the rest.
    Without that, every interval with few events would bias the coefficients away from zero.
    """

    position: Feature
    event: Column
    misses: Floats

    def compute(self, chunk: Chunk) -> Floats:
        position = self.position.values(chunk)
        end = np.ceil(position)
        missed = 1.0 + self.event.values(chunk) * (self.misses - 1.0).take(end.astype(np.intp))
        return end - np.minimum((end - position) * missed, 1.0 - _LEAST_SHARE)


def _intervals(coded: Coded) -> Floats:
    """Give the grid's bins, and finer ones in the tails, where a hazard can change fastest."""
    assert coded.knots is not None
    lows, cuts = coded.lows, coded.cuts
    knots = np.setdiff1d(coded.knots, np.append(lows, cuts))
    keys = np.sort([np.append(lows, knots), np.append(cuts, knots)])
    return coded.candidate.numbers_of(keys)


@dataclass(frozen=True, eq=False)
class Hazard(Family):
    """The baseline has each stratum's log hazard over each interval that is `open`, or has events.

    The kernel's knots are the cumulative hazards.
    """

    measure, kind, widest_shift = Measure("hazard_ratio"), "time", 6.0

    event: Column
    times: tuple[Feature, ...]  # The positions of the exit and, if it is delayed, of the entry.
    intervals: Floats
    open: Flags
    misses: Floats
    grouped: bool = False  # Tied events get their exact likelihood, not Efron's approximation.

    def __post_init__(self) -> None:
        delayed = len(self.times) > 1
        vars(self).update(
            inputs=(self.event, _Exit(self.times[0], self.event, self.misses), *self.times[1:]),
            size=self.open.size,
            code=DELAYED_HAZARD if delayed else HAZARD,
        )
        vars(self).update(diagonals=self._stride if delayed else 2)

    @property
    def _stride(self) -> int:
        return _LEADING + self.intervals.shape[1]

    @classmethod
    def _of(cls, outcome: Outcome, intervals: Floats) -> "Hazard":
        assert outcome.event is not None
        times = [_Position(outcome.column, outcome.event, intervals)]
        times += [_Position(outcome.entry, None, intervals)] if outcome.entry else []
        knots = np.arange(_LEADING + intervals.shape[1])
        family = cls(outcome.event, tuple(times), intervals, knots >= _LEADING, np.ones(knots.size))
        strata = outcome.baseline_by
        return family.by_stratum(strata, len(strata.levels or ())) if strata else family

    @classmethod
    def start(cls, outcome: Outcome, rows: Rows) -> Steps[tuple[Family, Floats]]:
        assert outcome.event is not None
        times = as_candidate(_EventTimes(outcome.column, outcome.event))
        strata = len(outcome.baseline_by.levels or ()) if outcome.baseline_by else 1
        most = math.isqrt(_MOST_PAIRS // max(strata, 1)) if outcome.entry else _INTERVALS
        (coded,) = yield from encode([times], rows, min(most, _INTERVALS))
        if not coded.size:
            raise FitError(
                f"{outcome.event.name!r} shows no event in the {rows.count:,} rows used. Check the "
                "column."
            )
        family, events = yield from cls._of(outcome, _intervals(coded))._counted(rows)
        flat = Fitted(Design(outcome.name, family, ()), np.zeros(family.size + 1))
        at_risk = (yield from flat.hessian_under(family)).band[:, 0]
        return family, np.append(
            np.log(np.maximum(events, 1.0) / np.maximum(at_risk, _LEAST_SHARE)), 0.0
        )

    @classmethod
    def restore(cls, outcome: Outcome, intercept: Intercept) -> tuple[Family, Floats]:
        assert intercept.values is not None
        assert intercept.knots is not None
        intervals, misses = np.split(intercept.knots, [-intercept.values.size])
        family = cls._of(outcome, intervals.reshape(2, -1))
        hazards, misses = (
            np.pad(one.reshape(-1, intervals.size // 2), ((0, 0), (_LEADING, 0))).ravel()
            for one in (intercept.values, misses)
        )
        baseline = np.log(hazards + (hazards == 0))
        return replace(family, open=hazards > 0, misses=misses), np.append(baseline, 0.0)

    def stored(self, baseline: Floats, constant: float) -> Intercept:
        hazards = self._hazards(baseline + constant)[:, _LEADING:]
        misses = self.misses.reshape(-1, self._stride)[:, _LEADING:]
        return Intercept("hazard", hazards.ravel(), knots=np.append(self.intervals, misses))

    @classmethod
    def faults(cls, outcome: Outcome, chunk: Chunk) -> Sequence[tuple[Flags, str, str]]:
        assert outcome.event is not None
        time, event, name = (
            outcome.column.values(chunk),
            outcome.event.values(chunk),
            outcome.event.name,
        )
        found = [
            (time < 0, f"The time {outcome.name!r} is negative", "Correct it, or make it missing."),
            (
                np.abs(event * (1 - event)) > 0,
                f"The `event` column {name!r} is neither 0 nor 1",
                "A coding of 1 and 2, as R's Surv takes it, is ambiguous here. If the column has "
                f"two values, list them as `levels: {{{name}: [censored, event]}}`; otherwise "
                "recode it.",
            ),
        ]
        if outcome.entry is not None:
            entry, words = outcome.entry.values(chunk), f"The `entry` {outcome.entry.name!r} is"
            late = (entry > time) | ((entry == time) & (event == 1))
            found.append(
                (late, f"{words} not before the exit {outcome.name!r}", "Give both on one clock.")
            )
        return found

    @classmethod
    def summary(cls, outcome: Outcome) -> Summary:
        at_risk = Sum(outcome.column, outcome.entry, -1.0) if outcome.entry else outcome.column
        return Summary(outcome.event, at_risk, outcome.event, True)

    def _events(self) -> Steps[Floats]:
        return (yield from totals(_Interval(self.times[0]), self.size, self.event))[0]

    def _staying(self, events: Floats) -> Steps[Floats]:
        """Scale the correction of `_Exit`, which supposes that rows stay for whole intervals.

        On a scale of age they may pass through in much less. So multiply the share of an interval's
        rows that it starts with by the share of its time that censoring leaves. Squared, that
        vanishes as fast as the risk sets do.
        """
        exits, entries = (_Interval(time) for time in self.times)
        unused, used = Sum(exits, self.times[0], -1.0), Sum(entries, self.times[1], -1.0)
        (leaving, left, by_events), (entering, entered) = yield from together(
            totals(exits, self.size, None, unused, Product(unused, self.event)),
            totals(entries, self.size, None, used),
        )
        first = np.cumsum((leaving - entering)[::-1])[::-1]
        at_risk = np.maximum(first - left + entered, _LEAST_SHARE)
        present = first / np.maximum(first + 2.0 * entered, _LEAST_SHARE)  # Entry is halfway.
        return np.where(events > 0, present * at_risk / (at_risk + left - by_events), 1.0) ** 2

    def _counted(self, rows: Rows) -> Steps[tuple["Hazard", Floats]]:
        yield from rows.hold([self.event, *self.times])
        events = yield from self._events()
        staying = (yield from self._staying(events)) if self.code == DELAYED_HAZARD else 1.0
        family = replace(self, open=events > 0, misses=1.0 - staying / np.maximum(events, 1.0))
        yield from rows.hold(family.inputs)
        return family, events

    def on_rows(self, rows: Rows) -> Steps[tuple[Family, Integers]]:
        return (yield from self._counted(rows))[0], np.arange(self.size)

    @cached_property
    def _tied(self) -> Flags:
        """Which intervals have several events at one time."""
        single = np.pad(self.intervals[0] == self.intervals[1], (_LEADING, 0))
        return np.resize(single, self.size) & (self.misses > 0.0)

    def table(self, baseline: Floats, *, expected: bool) -> Floats:
        return self._tied.astype(np.float64) if self.grouped else NO_VALUES

    def exact(self, rows: Rows) -> Steps[Family | None]:
        """Efron's approximation shrinks the effects most where the risk is highest."""
        if not self._tied.any():
            return None
        return (yield from replace(self, grouped=True)._counted(rows))[0]

    def refined(
        self, hessian_under: Callable[[Family], Steps[Information]]
    ) -> Steps[Family | None]:
        """Give tied events the share of their interval under which the score is Efron's (1977).

        It depends on their part of the risk set, which a first fit tells well enough.
        """
        (places,) = np.nonzero(self._tied)
        if self.grouped or not places.size:
            return None
        trials = (replace(self, misses=np.full(self.size, part)) for part in (0.0, 1.0))
        events, *hessians = yield from together(self._events(), *map(hessian_under, trials))
        whole, halved = (hessian.band[places, 0] for hessian in hessians)  # The expected events.
        part = (2.0 - 2.0 * halved / whole).clip(0.0, 1.0)
        gone = _EFRON_POINTS - 0.5 / events[places, None]
        misses = self.misses.copy()
        misses[places] = 2.0 * np.average(gone, 1, 1.0 / (1.0 - gone * part[:, None]))
        return replace(self, misses=misses)

    def by_stratum(self, strata: Feature, count: int) -> "Hazard":
        times = tuple(Sum(time, strata, self.size) for time in self.times)
        is_open, misses = np.tile(self.open, count), np.tile(self.misses, count)
        return replace(self, times=times, open=is_open, misses=misses)

    def positions(self) -> Floats:
        return np.tile(np.linspace(-1.0, 1.0, self._stride), self.size // self._stride)

    def _hazards(self, baseline: Floats) -> Floats:
        return (np.exp(baseline.clip(-300.0, 300.0)) * self.open).reshape(-1, self._stride)

    def knots(self, baseline: Floats) -> Floats:
        return self._hazards(baseline).cumsum(axis=1).ravel()

    def from_knots(self, baseline: Floats, derivatives: Floats) -> Floats:
        later = derivatives.reshape(-1, self._stride, derivatives.shape[1])[:, ::-1].cumsum(axis=1)[
            :, ::-1
        ]
        return (later * self._hazards(baseline)[:, :, None]).reshape(derivatives.shape)

    def to_knots(self, baseline: Floats, changes: Floats) -> Floats:
        scaled = (
            changes.reshape(-1, self._stride, changes.shape[1])
            * self._hazards(baseline)[:, :, None]
        )
        return scaled.cumsum(axis=1).reshape(changes.shape)

    def hessian(self, baseline: Floats, sums: Information) -> Information:
        """A log hazard acts as the constant does, on its own interval alone."""
        cross = self.from_knots(baseline, sums.cross)
        return Information(np.column_stack([cross[:, 0], np.zeros(self.size)]), cross, sums.gram)

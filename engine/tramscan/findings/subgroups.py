"""The treatment's effect on either side of a flagged split, or in each level."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from tramscan.errors import FitError
from tramscan.findings.analysis import Analysis
from tramscan.findings.effects import effects, with_constant_effect
from tramscan.findings.ranking import Entry
from tramscan.findings.tables import Row, identity, label
from tramscan.fit.description import describe
from tramscan.fit.refit import refit
from tramscan.passes.driver import Passes
from tramscan.passes.steps import Steps, checked
from tramscan.scan.inputs import Floats
from tramscan.scores.design import Fitted, Regressor
from tramscan.scores.features import Feature, Group
from tramscan.storage.chunks import Chunk
from tramscan.storage.tables import Source

HIGHEST_KEY = np.iinfo(np.int64).max
MOST_GROUPS = 100
_ROUGH_ROWS = 250_000


@dataclass(frozen=True, eq=False)
class _Within(Feature):
    """A regressor inside one group, and zero outside it."""

    regressor: Regressor
    groups: Group
    group: int

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.regressor.feature.columns, *self.groups.columns)

    def compute(self, chunk: Chunk) -> Floats:
        values, inside = (
            self.regressor.feature.values(chunk),
            self.groups.values(chunk) == self.group,
        )
        if self.regressor.level < 0:
            return values * inside
        return np.where(inside & (values == self.regressor.level), 1.0, values * 0.0)


def subgroup_rows(
    passes: Passes, scans: Sequence[tuple[Analysis, Sequence[Entry]]]
) -> Iterator[Row]:
    """Refit for each flagged entry, and add the two sides' odds ratios to its row of the scan."""
    flagged = [(analysis, entry) for analysis, entries in scans for entry in entries if entry.flag]
    for _, entries in scans:
        for entry in entries:
            entry.extras |= _sides({}, {})
    if not flagged:
        return
    widths = [
        analysis.given.fitted.design.width
        + len(_keys(entry)[:MOST_GROUPS]) * (1 + len(analysis.scores))
        for analysis, entry in flagged
    ]
    wave = min(16, passes.wave_size(48 * max(widths) ** 2, "a subgroup's refit"))
    work = (_estimate(passes.source, analysis, entry) for analysis, entry in flagged)
    with passes.stage("subgroups", 4 * len(flagged)):
        row_bytes = 8 * sum(sorted(widths)[-wave:])
        for rows in passes.attempt(work, wave=wave, row_bytes=row_bytes):
            yield from checked(rows)


def _keys(entry: Entry) -> np.ndarray:
    if entry.test.split is not None:
        return np.array([entry.test.split.key, HIGHEST_KEY])
    assert entry.test.grid is not None
    return entry.test.grid.keys


def _sides(below: Row, above: Row) -> Row:
    return {
        f"odds_ratio_{side}{end}": found.get(f"odds_ratio{end}")
        for side, found in (("below", below), ("above", above))
        for end in ("", "_low", "_high")
    }


def _estimate(source: Source, analysis: Analysis, entry: Entry) -> Steps[list[Row]]:
    candidate, keys, grid = entry.candidate, _keys(entry), entry.test.grid
    if keys.size > MOST_GROUPS:
        return [
            {
                **identity(analysis.name, entry),
                "group": "all levels",
                "n": entry.test.n,
                "status": f"over {MOST_GROUPS} levels",
            }
        ]
    assert grid is not None
    split = entry.test.split
    counts = grid.counts if split is None else [split.rows, entry.test.n - split.rows]
    if split is None or len(candidate.levels or ()) == 2:
        names = [label(source, candidate, key) for key in grid.keys]
    else:
        names = [f"{sign} {label(source, candidate, split.key)}" for sign in ("<=", ">")]
    found: list[Row] = [{"status": "the refit did not converge"}] * keys.size
    if analysis.fit is not None:
        groups = Group(candidate, keys, np.append(np.arange(float(keys.size)), np.nan))
        with suppress(FitError):
            found = yield from _group_effects(
                analysis, analysis.fit.fitted, groups, entry.scores.name
            )
    if split is not None:
        entry.extras |= _sides(*found)
    return [
        {**identity(analysis.name, entry), "group": name, "n": count, **effect}
        for name, count, effect in zip(names, counts, found, strict=True)
    ]


def _group_effects(
    analysis: Analysis, fitted: Fitted, groups: Group, column: str
) -> Steps[list[Row]]:
    """Give each group its own intercept, and its own coefficient for each arm."""
    fitted = with_constant_effect(fitted)
    design = fitted.design
    terms = {r.name: r for r in design.regressors if r.role == "term"}
    if column not in terms:
        return [{"status": "a reference level has no effect"}] * groups.keys.size
    arms = [
        replace(r, center=0.0, scale=1.0)
        for r in terms.values()
        if r.parent == terms[column].parent
    ]
    others = [r for r in design.regressors if r.name not in {arm.name for arm in arms}]
    fitted = fitted.recoded(design.with_regressors(others + arms))
    numbers = range(groups.keys.size)
    own = [Regressor(f"group {number}\0", "", groups, number) for number in numbers[1:]]
    within = [
        [Regressor(f"{arm.name}\0{number}", "", _Within(arm, groups, number)) for arm in arms]
        for number in numbers
    ]
    design = design.with_regressors([*others, *own, *(r for group in within for r in group)])
    shared, effect = np.split(fitted.parameters, [-len(arms)])
    start = Fitted(
        design, np.concatenate([shared, np.zeros(len(own)), np.tile(effect, len(numbers))])
    )
    description = yield from describe(design)
    # On a long table one step less leaves an error far below the standard error.
    fit = yield from refit(
        start, description, tolerance=3e-3 if description.rows > _ROUGH_ROWS else 1e-6
    )
    found = yield from effects(
        fit, analysis.question, [[r.name for r in group] for group in within]
    )
    return [group[[arm.name for arm in arms].index(column)] for group in found]

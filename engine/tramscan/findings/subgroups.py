"""The treatment's effect on either side of a flagged split, or in each level."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from tramscan.errors import FitError
from tramscan.findings.analysis import Analysis
from tramscan.findings.effects import effects, treatment_spread, with_constant_effect
from tramscan.findings.ranking import Entry
from tramscan.findings.tables import Row, identity, label
from tramscan.fit.refit import refit
from tramscan.kernels.cells import HIGHEST_KEY
from tramscan.passes.driver import Passes
from tramscan.passes.steps import Steps, checked
from tramscan.scan.inputs import Floats, Integers
from tramscan.scores.design import Fitted, Regressor
from tramscan.scores.features import Group, Transformed, Within
from tramscan.storage.tables import Source

MOST_GROUPS = 100
_REFITS_AT_ONCE = 16
_LONG_ROWS, _LARGE_GROUP = 2_000_000, 50_000


def subgroup_rows(
    passes: Passes, scans: Sequence[tuple[Analysis, Sequence[Entry]]]
) -> Iterator[Row]:
    """Refit for each flagged entry, and add the two sides' odds ratios to its row of the scan."""
    work, widths = [], []
    for analysis, entries in scans:
        base = _base(analysis.fit.fitted, analysis.description.rows) if analysis.fit else None
        for entry in entries:
            entry.extras |= _sides({}, {})
            if entry.flag:
                work.append(_estimate(passes.source, analysis, base, entry))
                added = min(_groups(entry)[0].size, MOST_GROUPS) * (1 + len(analysis.scores))
                widths.append(added + (base.design.width if base else 0))
    if not work:
        return
    wave = min(_REFITS_AT_ONCE, passes.wave_size(48 * max(widths) ** 2, "a subgroup's refit"))
    with passes.stage("subgroups", 4 * len(work)):
        for rows in passes.attempt(work, wave=wave, row_bytes=8 * sum(sorted(widths)[-wave:])):
            yield from checked(rows)


def _base(fitted: Fitted, rows: int) -> Fitted:
    """Give the fit to extend. On a long table `h` keeps its shape, and only shifts and scales."""
    fitted = with_constant_effect(fitted)
    design = fitted.design
    if rows < _LONG_ROWS or design.ordinal or any(r.slope for r in design.regressors):
        return fitted
    steps, coefficients = np.split(fitted.parameters, [design.size])
    latent = Transformed(design.outcome, design.domain, steps)
    design = replace(design, outcome=latent, size=2, domain=(0.0, 1.0))
    return Fitted(design, np.concatenate([[0.0, 1.0], coefficients]))


def _groups(entry: Entry) -> tuple[Integers, Floats]:
    """Give the groups' highest keys, and their rows."""
    split, grid = entry.test.split, entry.test.grid
    if split is not None:
        return np.array([split.key, HIGHEST_KEY]), np.array([split.rows, entry.test.n - split.rows])
    assert grid is not None
    return grid.keys, grid.counts


def _sides(below: Row, above: Row) -> Row:
    return {
        f"odds_ratio_{side}{end}": found.get(f"odds_ratio{end}")
        for side, found in (("below", below), ("above", above))
        for end in ("", "_low", "_high")
    }


def _estimate(
    source: Source, analysis: Analysis, base: Fitted | None, entry: Entry
) -> Steps[list[Row]]:
    candidate, split, own = entry.candidate, entry.test.split, identity(analysis.name, entry)
    keys, counts = _groups(entry)
    if keys.size > MOST_GROUPS:
        return [{**own, "group": "all", "n": entry.test.n, "status": f"over {MOST_GROUPS} levels"}]
    if split is None:
        names = [label(source, candidate, key) for key in keys]
    elif candidate.levels is not None and len(candidate.levels) == 2:
        names = list(candidate.levels)
    else:
        names = [f"{sign} {label(source, candidate, split.key)}" for sign in ("<=", ">")]
    found: list[Row] = [{"status": "the refit did not converge"}] * keys.size
    if base is not None:
        with suppress(FitError):
            found = yield from _group_effects(analysis, base, entry)
    if split is not None:
        entry.extras |= _sides(*found)
    return [
        {**own, "group": name, "n": count, **effect}
        for name, count, effect in zip(names, counts, found, strict=True)
    ]


def _group_effects(analysis: Analysis, base: Fitted, entry: Entry) -> Steps[list[Row]]:
    """Give each group its own intercept, and its own coefficient for each arm."""
    design, column, (keys, counts) = base.design, entry.scores.name, _groups(entry)
    terms = {r.name: r for r in design.regressors if r.role == "term"}
    if column not in terms:
        return [{"status": "a reference level has no effect"}] * keys.size
    arms = [replace(r, center=0.0) for r in terms.values() if r.parent == terms[column].parent]
    names = [arm.name for arm in arms]
    others = [r for r in design.regressors if r.name not in names]
    shared, effect = np.split(
        base.recoded(design.with_regressors(others + arms)).parameters, [-len(arms)]
    )

    numbers = range(keys.size)
    groups = Group(entry.candidate, keys, np.append(np.array(numbers, np.float64), np.nan))
    intercepts = [Regressor(f"\0{number}", "", groups, number) for number in numbers[1:]]
    slopes = [
        Regressor(
            f"{arm.name}\0{n}", "", Within(arm.feature, arm.level, groups, n), scale=arm.scale
        )
        for n in numbers
        for arm in arms
    ]
    parameters = np.concatenate([shared, np.zeros(len(intercepts)), np.tile(effect, keys.size)])
    start = Fitted(design.with_regressors([*others, *intercepts, *slopes]), parameters)
    if entry.test.n >= _LONG_ROWS and counts.min() >= _LARGE_GROUP and not entry.test.n_missing:
        # The rows are those of the fit. A last step this short leaves a tenth of a standard error.
        assert analysis.fit is not None
        known = analysis.fit.description.of_standardised(start.design)
        fit = yield from refit(start, known, tolerance=0.7 * entry.test.n**-0.25)
    else:
        fit = yield from refit(start, tolerance=1e-6)
    named = [[r.name for r in slopes[n * len(arms) :][: len(arms)]] for n in numbers]
    found = yield from effects(fit, analysis, named, treatment_spread(base, column))
    return [group[names.index(column)] for group in found]

"""The effect on either side of a flagged split, in each level, and in prespecified groups."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np

from tramscan.binning.candidates import Candidate, Coded
from tramscan.binning.labels import (
    OTHER_LEVELS,
    cut_label,
    keys_of_cuts,
    range_label,
    value_label,
)
from tramscan.design.design import Fitted
from tramscan.design.features import totals
from tramscan.findings.analysis import Analysis
from tramscan.findings.effects import Effects, carried, estimate_group, with_constant_effect
from tramscan.findings.profiles import curve_spans, level_labels, side_labels, span_label
from tramscan.findings.ranking import Ranking, Row
from tramscan.kernels import readings as read
from tramscan.kernels.centering import ROWS
from tramscan.kernels.tails import log_chi_square_tail
from tramscan.limits import FEWEST_ROWS
from tramscan.passes.features import Flags
from tramscan.passes.partitions import Partition, in_group
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps
from tramscan.scan.tests import Profile

MOST_LEVELS = 20
_MOST_VALUES = 8  # A prespecified number with more is cut at its median, unless it is given cuts.
Groups = list[tuple[str, Flags]]


def _estimates(analysis: Analysis, cuts: Sequence[tuple[Coded, Groups]]) -> list[list[Effects]]:
    """Estimate the effect in each group of each of these ways to cut the rows."""
    cohort, start = analysis.setting.cohort, with_constant_effect(analysis)
    passes, clusters, design = cohort.passes, analysis.setting.clusters, start.design
    passes.run(cohort.rows.hold(coded for coded, _ in cuts))
    sizes = passes.gather(totals(coded, coded.size + 1, None) for coded, _ in cuts)
    estimate, common, work = partial(_estimate, analysis, start), {*carried(analysis, start)}, []
    for (coded, groups), (counts,) in zip(cuts, sizes, strict=True):
        homes = np.full(coded.size + 1, len(groups), np.uint16)
        partition = Partition(coded, homes, len(groups))
        for group, (_, chosen) in enumerate(groups):
            homes[chosen], count = group, int(counts[chosen].sum())
            work.append(in_group(estimate, partition, group, cohort.rows, count, common))
    by_cluster = 8 * clusters.count * len(analysis.columns) if clusters else 0
    found = iter(passes.gather(work, footprint=design.footprint + by_cluster, row_bytes=8))
    return [list(islice(found, len(groups))) for _, groups in cuts]


def _estimate(analysis: Analysis, start: Fitted, rows: Rows) -> Steps[Effects]:
    return (yield from estimate_group(analysis, start, rows))._replace(fit=None)


def _each_code(labels: Sequence[str]) -> Groups:
    return list(zip(labels, np.eye(len(labels), len(labels) + 1, dtype=bool), strict=True))


def _notable_levels(profile: Profile) -> Groups:
    """Give the largest levels and those that depart most, and all the others as one group."""
    labels, homes = level_labels(profile), profile.group_of
    named = np.flatnonzero(np.array(labels) != OTHER_LEVELS)
    by_size = named[np.argsort(-profile.groups[named, ROWS], kind="stable")]
    rest = by_size[MOST_LEVELS // 2 :]
    departing = rest[np.argsort(-np.abs(profile.deviations()[rest]), kind="stable")]
    shown = np.sort([*by_size[: MOST_LEVELS // 2], *departing[: MOST_LEVELS // 2]]).astype(np.intp)
    others = (homes >= 0) & ~np.isin(homes, shown)
    return [(labels[group], homes == group) for group in shown] + [(OTHER_LEVELS, others)] * bool(
        len(labels) > shown.size
    )


class Followed(NamedTuple):
    """The tables `subgroups` and `curves`, and by scan row the effects on its split's sides."""

    subgroups: list[Row]
    curves: list[Row]
    sides: dict[int, list[Effects]]


def follow_flags(analysis: Analysis, ranking: Ranking) -> Followed:
    """Estimate the effect in the groups of each survivor and shown lead."""
    found, followed = Followed([], [], {}), ranking.followed()
    cuts = [_cuts(analysis, ranking, *one) for one in followed] if analysis.null else []
    estimates = iter(_estimates(analysis, [cut for own in cuts for cut in own]) if cuts else ())
    for place, (row, profile) in enumerate(followed):
        column = int(ranking.column_at[row])
        own = {
            "outcome": analysis.name,
            "column": analysis.columns[column],
            "candidate": profile.coded.candidate.name,
        }
        if analysis.null is None:
            rows = profile.code_rows[:-1].sum()
            found.subgroups.append(
                {**own, "group": "all", "n": rows, "status": "no effect can be estimated"}
            )
            continue
        effects = list(islice(estimates, len(cuts[place])))
        tables = [
            [
                {**own, "group": label, **one.rows[column]}
                for (label, _), one in zip(groups, by_group, strict=True)
            ]
            for (_, groups), by_group in zip(cuts[place], effects, strict=True)
        ]
        found.subgroups.extend(tables[0])
        found.sides.update({row: effects[0]} if profile.ordered else {})
        if not analysis.question.classic:
            steps = _drawn(analysis, tables[-1], ordered=profile.ordered)
            found.curves.extend(own | step for step in steps)
    return found


def _cuts(
    analysis: Analysis, ranking: Ranking, row: int, profile: Profile
) -> list[tuple[Coded, Groups]]:
    """Give a flag's subgroups, then the steps of its curve if they differ."""
    coded, homes = profile.coded, profile.group_of
    if not profile.ordered:
        return [(coded, _notable_levels(profile))]
    labels = side_labels(ranking, row, profile)
    if analysis.question.classic:  # Its split may lie inside a bin.
        return [(Coded.at(coded.candidate, np.array(ranking.split(row)[:1])), _each_code(labels))]
    above = homes > profile.readings[read.BEST]
    sides = list(zip(labels, [(homes >= 0) & ~above, above], strict=True))
    if len(profile.groups) < 3:
        return [(coded, sides)]
    steps = [
        (span_label(profile, first, last), (homes >= first) & (homes <= last))
        for first, last in curve_spans(profile)
    ]
    return [(coded, sides), (coded, steps)]


def _drawn(analysis: Analysis, steps: list[Row], *, ordered: bool) -> Iterator[Row]:
    """Give the steps that have an estimate, each with its middle rank."""
    measure, rows = analysis.family.measure.name, np.array([step["n"] for step in steps])
    for step, share in zip(steps, (np.cumsum(rows) - rows / 2) / rows.sum(), strict=True):
        if measure in step:
            kept = {
                key: step[key]
                for key in ("group", "n", measure, f"{measure}_low", f"{measure}_high")
            }
            yield kept | {"share": share if ordered else None}


def prespecified_rows(
    analysis: Analysis, variables: Mapping[Candidate, tuple[str, ...]]
) -> list[Row]:
    """Give each contrast's overall effect, then each group's, with a Wald test of equality."""
    cohort = analysis.setting.cohort
    if analysis.null is None:
        return []
    overall = cohort.passes.run(
        estimate_group(analysis, with_constant_effect(analysis), cohort.rows)
    )
    tables = [[{"variable": None, "group": "all", **row}] for row in overall.rows]
    cuts = [_prespecified_groups(analysis, *variable) for variable in variables.items()]
    for candidate, (_, groups), found in zip(
        variables, cuts, _estimates(analysis, cuts), strict=True
    ):
        for column, table in enumerate(tables):
            own = {
                "variable": candidate.name,
                "p_interaction": _p_interaction([one.shifts[column] for one in found]),
            }
            table += [
                {**own, "group": label, **one.rows[column]}
                for (label, _), one in zip(groups, found, strict=True)
            ]
    return [
        {"outcome": analysis.name, "column": name, **row}
        for name, table in zip(analysis.columns, tables, strict=True)
        for row in table
    ]


def _prespecified_groups(
    analysis: Analysis, candidate: Candidate, cuts: tuple[str, ...]
) -> tuple[Coded, Groups]:
    cohort = analysis.setting.cohort
    if cuts:
        labels = [range_label(*ends) for ends in pairwise([None, *cuts, None])]
        return Coded.at(candidate, keys_of_cuts(candidate, cuts)), _each_code(labels)
    coded = Coded(candidate) if candidate.levels else cohort.encode([candidate])[0]
    counts = cohort.passes.run(totals(coded, coded.size + 1, None))[0, :-1]
    if coded.grid is not None and not (coded.size <= _MOST_VALUES and coded.single.all()):
        middle = min(int(np.abs(np.cumsum(counts) - counts.sum() / 2).argmin()), coded.size - 2)
        cut = cut_label(candidate, *coded.grid[middle, :3].tolist())
        return Coded.at(candidate, coded.cuts[middle : middle + 1]), _each_code(
            [range_label(None, cut), range_label(cut, None)]
        )
    shown = np.sort(
        np.argsort(-counts, kind="stable")[
            : min(np.count_nonzero(counts >= FEWEST_ROWS), 5 * MOST_LEVELS)
        ]
    )
    codes = np.arange(coded.size + 1)
    names = candidate.levels or [value_label(candidate, key) for key in coded.cuts]
    others = np.append(counts > 0, False) & ~np.isin(codes, shown)
    groups = [(names[code], codes == code) for code in shown]
    return coded, [*groups, (OTHER_LEVELS, others)] if others.any() else groups


def _p_interaction(shifts: Sequence[tuple[float, float]]) -> float:
    known = np.array([(shift, error**-2.0) for shift, error in shifts if error > 0.0]).reshape(
        -1, 2
    )
    if len(known) < 2:
        return math.nan
    values, precisions = known.T
    stat = precisions @ (values - np.average(values, weights=precisions)) ** 2
    return math.exp(log_chi_square_tail(stat, len(known) - 1))

"""The effect on either side of a flagged split, along its curve, and in each level."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tramscan.binning.candidates import Coded
from tramscan.binning.labels import (
    OTHER_LEVELS,
)
from tramscan.design.design import Fitted
from tramscan.design.features import totals
from tramscan.findings.analysis import Analysis
from tramscan.findings.effects import Effects, carried, estimate_group, with_constant_effect
from tramscan.findings.profiles import curve_spans, level_labels, side_labels, span_label
from tramscan.findings.ranking import Ranking, Row
from tramscan.kernels import readings as read
from tramscan.kernels.centering import ROWS
from tramscan.passes.features import Flags
from tramscan.passes.partitions import Partition, in_group
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps
from tramscan.scan.tests import Profile

MOST_LEVELS = 20
Groups = list[tuple[str, Flags]]


def estimate_groups(
    analysis: Analysis, cuts: Sequence[tuple[Coded, Groups]]
) -> list[list[Effects]]:
    """Estimate the effect in each group of each of these ways to cut the rows."""
    cohort, start = analysis.setting.cohort, with_constant_effect(analysis)
    passes, clusters, design = cohort.passes, analysis.setting.clusters, start.design
    passes.run(cohort.rows.hold(coded for coded, _ in cuts))
    sizes = passes.gather(totals(coded, coded.size + 1, None) for coded, _ in cuts)
    estimate, common, work = partial(_estimate, analysis, start), {*carried(analysis, start)}, []
    for (coded, groups), (counts,) in zip(cuts, sizes, strict=True):
        partition = Partition(coded, homes_of(coded, groups), len(groups))
        for group, (_, chosen) in enumerate(groups):
            count = int(counts[chosen].sum())
            work.append(in_group(estimate, partition, group, cohort.rows, count, common))
    by_cluster = 8 * clusters.count * len(analysis.columns) if clusters else 0
    found = iter(passes.gather(work, footprint=design.footprint() + by_cluster, row_bytes=8))
    return [list(islice(found, len(groups))) for _, groups in cuts]


def homes_of(coded: Coded, groups: Groups) -> NDArray[np.uint16]:
    """Give each code its group, or the number of groups if it is in none."""
    homes = np.full(coded.size + 1, len(groups), np.uint16)
    for group, (_, chosen) in enumerate(groups):
        homes[chosen] = group
    return homes


def _estimate(analysis: Analysis, start: Fitted, rows: Rows) -> Steps[Effects]:
    return (yield from estimate_group(analysis, start, rows))._replace(fit=None)


def each_code(labels: Sequence[str]) -> Groups:
    """Make a group of each code."""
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
    estimates = iter(
        estimate_groups(analysis, [cut for own in cuts for cut in own]) if cuts else ()
    )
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
        return [(Coded.at(coded.candidate, np.array(ranking.split(row)[:1])), each_code(labels))]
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

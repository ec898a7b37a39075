"""The effect in groups that the job names, whatever the scan found."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from tramscan.binning.candidates import Candidate, Coded
from tramscan.binning.cohort import Cohort
from tramscan.binning.labels import (
    OTHER_LEVELS,
    cut_label,
    keys_of_cuts,
    range_label,
    value_label,
)
from tramscan.design.features import totals
from tramscan.errors import FitError
from tramscan.findings.analysis import Analysis, null_of
from tramscan.findings.effects import FEW_CLUSTERS, estimate_group, with_constant_effect
from tramscan.findings.ranking import Row, p_values
from tramscan.findings.subgroups import MOST_LEVELS, Groups, each_code, estimate_groups, homes_of
from tramscan.fit.newton import Fit
from tramscan.limits import FEWEST_ROWS
from tramscan.passes.features import Column, Feature, Floats
from tramscan.passes.steps import Steps
from tramscan.scan.calibrated import scan_calibrated
from tramscan.scan.null import NullModel
from tramscan.scan.tables import Block, read_block
from tramscan.storage.chunks import Chunk

_MOST_VALUES = 8  # A number with more is cut at its median, unless it is given cuts.


@dataclass(frozen=True, eq=False, kw_only=True)
class _Grouped(Column):
    """A variable's groups as a column of levels. `homes` has the group of each of its codes."""

    coded: Coded
    homes: Floats

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def columns(self) -> tuple[str, ...]:
        return ()

    @property
    def inputs(self) -> tuple[Feature, ...]:
        return (self.coded,)

    def compute(self, chunk: Chunk) -> Floats:
        return self.homes.take(self.coded.values(chunk))


def prespecified_rows(
    analysis: Analysis, variables: Mapping[Candidate, tuple[str, ...]]
) -> list[Row]:
    """Give each contrast's overall effect, then each group's, with a test that they are equal."""
    cohort = analysis.setting.cohort
    if analysis.null is None:
        return []
    overall = cohort.passes.run(
        estimate_group(analysis, with_constant_effect(analysis), cohort.rows)
    )
    tables = [[{"variable": None, "group": "all", **row}] for row in overall.rows]
    cuts = [_prespecified_groups(analysis, *variable) for variable in variables.items()]
    tested = zip(
        variables,
        cuts,
        estimate_groups(analysis, cuts),
        _p_interaction(analysis, overall.fit, cuts),
        strict=True,
    )
    for candidate, (_, groups), found, p_value in tested:
        for column, table in enumerate(tables):
            compared = sum(one.rows[column]["status"] != FEW_CLUSTERS for one in found) > 1
            own = {
                "variable": candidate.name,
                "p_interaction": p_value[column] if compared else None,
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
        return Coded.at(candidate, keys_of_cuts(candidate, cuts)), each_code(labels)
    coded = Coded(candidate) if candidate.levels else cohort.encode([candidate])[0]
    counts = cohort.passes.run(totals(coded, coded.size + 1, None))[0, :-1]
    if coded.grid is not None and not (coded.size <= _MOST_VALUES and coded.single.all()):
        middle = min(int(np.abs(np.cumsum(counts) - counts.sum() / 2).argmin()), coded.size - 2)
        cut = cut_label(candidate, *coded.grid[middle, :3].tolist())
        return Coded.at(candidate, coded.cuts[middle : middle + 1]), each_code(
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


def _p_interaction(
    analysis: Analysis, overall: Fit | None, cuts: Sequence[tuple[Coded, Groups]]
) -> Floats:
    """Scan each variable's groups. A Wald test of their estimates would trust the errors of small
    groups, and take groups that share clusters to be independent."""
    assert analysis.null is not None
    cohort, model, found = analysis.setting.cohort, analysis.null.model, []
    if overall and any(r.role == "modifier" for r in model.fitted.design.regressors):
        model = null_of(analysis, overall)  # A VC term would have explained the groups' effects.
    for coded, groups in cuts:
        name, labels = f"{coded.candidate.name}[groups]", tuple(map(str, range(len(groups))))
        homes = homes_of(coded, groups)
        column = _Grouped(
            name, labels, coded=coded, homes=np.where(homes < len(groups), homes, np.nan)
        )
        candidate, own = Candidate(name, column, labels, ordered=False), model
        if coded.candidate.ordered:  # It may confound within its groups too.
            with suppress(FitError):
                own = cohort.passes.run(
                    _with_own_effect(model, cohort, *cohort.encode([coded.candidate]))
                )
        (tests,) = scan_calibrated(cohort, [own], [candidate], 0.0, 0)
        found.append([one.log_p[0] for one in tests])
    return p_values(np.array(found))


def _with_own_effect(model: NullModel, cohort: Cohort, coded: Coded) -> Steps[NullModel]:
    reads = yield from read_block(model, Block([coded]), cohort.most_bins)
    terms = model.lacking(reads[0], 0)
    return (yield from model.with_terms(terms, cohort.rows)) if terms else model

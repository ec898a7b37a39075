"""Subgroup trees: scan, split on the strongest candidate, refit on each side, and go on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tramscan.binning.candidates import Candidate, InBins
from tramscan.binning.cohort import Cohort
from tramscan.binning.labels import OTHER_LEVELS
from tramscan.design.design import Fitted
from tramscan.errors import FitError
from tramscan.findings.analysis import Analysis, null_of
from tramscan.findings.effects import FEW_CLUSTERS, carried, estimate_group, with_constant_effect
from tramscan.findings.profiles import span_label
from tramscan.findings.ranking import Ranking, Row
from tramscan.fit.newton import Fit
from tramscan.kernels import readings as read
from tramscan.kernels.centering import INFORMATION, ROWS, SCORE
from tramscan.limits import FEWEST_ROWS
from tramscan.scan.calibrated import scan_calibrated
from tramscan.scan.tests import Profile


class _Side(NamedTuple):
    """One side of a cut, in words and as a rule."""

    variable: str
    condition: str
    rule: InBins
    takes_missing: bool


def _sides(profile: Profile, smallest: int) -> list[_Side]:
    """Give the two sides of the best cut that leaves `smallest` rows on both; none if none does.

    Levels are ordered by their effect. Rows that lack the candidate go with the larger side.
    """
    groups, name = profile.groups, profile.coded.candidate.name
    order = np.arange(len(groups))
    if not profile.ordered:
        order = np.argsort(
            groups[:, SCORE] / np.maximum(groups[:, INFORMATION], 1e-300), kind="stable"
        )
    rows, scores, information, variance = np.cumsum(
        [*groups[order][:, [ROWS, SCORE, INFORMATION]].T, profile.variances()[order]], axis=1
    )
    share = information / information[-1]
    allowed = np.flatnonzero(
        (np.minimum(rows, rows[-1] - rows) >= smallest) & (share > 0.0) & (share < 1.0)
    )
    if not allowed.size:
        return []
    errors = np.sqrt((1.0 - share) ** 2 * variance + share**2 * (variance[-1] - variance))
    cut = int(allowed[(np.abs(scores - share * scores[-1])[allowed] / errors[allowed]).argmax()])
    upper = np.where(
        profile.group_of < 0, 2 * rows[cut] < rows[-1], np.isin(profile.group_of, order[cut + 1 :])
    )
    found = []
    for side, span in enumerate([(0, cut), (cut + 1, len(groups) - 1)]):
        chosen = upper == side
        label = span_label(profile, *span) if profile.ordered else _levels(profile, chosen)
        words = label if label.startswith(("<= ", "> ", "in {")) else f"= {label}"
        found.append(
            _Side(
                name,
                f"{name} {words}",
                InBins(profile.coded, chosen),
                bool(chosen[-1] and profile.code_rows[-1]),
            )
        )
    return found


def _levels(profile: Profile, chosen: np.ndarray) -> str:
    levels, rows = profile.coded.candidate.levels or (), (profile.code_rows * chosen)[:-1]
    labels = [levels[code] for code in np.flatnonzero(rows >= FEWEST_ROWS)]
    labels += [OTHER_LEVELS] * bool(((rows > 0) & (rows < FEWEST_ROWS)).any())
    return labels[0] if len(labels) == 1 else f"in {{{', '.join(labels)}}}"


@dataclass(frozen=True)
class _Grower:
    analysis: Analysis
    candidates: Sequence[Candidate]
    max_depth: int
    smallest: int

    def grow(
        self,
        cohort: Cohort,
        start: Fitted,
        number: int,
        path: tuple[_Side, ...],
        ranking: Ranking | None,
    ) -> Iterator[Row]:
        """Give the rows of a node and of all below it. A finished node's own rows are freed."""
        analysis, sides = self.analysis, list[_Side]()
        effects = cohort.passes.run(estimate_group(analysis, start, cohort.rows))
        decision: Row = {
            "status": "at the greatest depth"
            if len(path) == self.max_depth
            else "too few rows to split"
        }
        estimable = effects.fit is not None and all(error > 0.0 for _, error in effects.shifts)
        if any(row["status"] == FEW_CLUSTERS for row in effects.rows):
            decision = {"status": FEW_CLUSTERS}
        if (
            effects.fit
            and estimable
            and len(path) < self.max_depth
            and cohort.rows.count >= 2 * self.smallest
        ):
            try:
                decision, sides = self._decide(ranking or self._scan(cohort, effects.fit))
            except FitError:
                decision = {"status": "the refit failed"}
        conditions = [side.condition + " or missing" * side.takes_missing for side in path] or [
            "all rows"
        ]
        clauses = [
            f"({words})" if side.takes_missing and len(path) > 1 else words
            for side, words in zip(path, conditions, strict=False)
        ]
        own = {
            "outcome": analysis.name,
            "node": number,
            "parent": number // 2 or None,
            "depth": len(path),
            "leaf": not sides,
        }
        own |= {
            "condition": conditions[-1],
            "rule": " and ".join(clauses or conditions),
            "variable": path[-1].variable if path else None,
        }
        for column, row in zip(analysis.columns, effects.rows, strict=True):
            effect = {
                key: value
                for key, value in row.items()
                if not key.endswith(("_reference", "_treated"))
            }
            yield {
                **own,
                "column": column,
                **effect,
                **decision,
                **({} if analysis.family.measure.name in row else effect),
            }
        for place, side in enumerate(sides):
            assert effects.fit is not None
            child = cohort.where(
                side.rule, [*carried(analysis, effects.fit.fitted), *cohort.coded.values()]
            )
            yield from self.grow(child, effects.fit.fitted, 2 * number + place, (*path, side), None)

    def _scan(self, cohort: Cohort, fit: Fit) -> Ranking:
        question, model = self.analysis.question, null_of(self.analysis.on(cohort), fit)
        (tests,) = scan_calibrated(cohort, [model], self.candidates, question.alpha, 0)
        return Ranking(self.candidates, tests, question.alpha, question.correction)

    def _decide(self, ranking: Ranking) -> tuple[Row, list[_Side]]:
        """Split on the strongest significant candidate that leaves enough rows on both sides."""
        if not ranking.tested:
            statuses = {read.STATUSES[int(code)] for code in ranking.readings[:, read.STATUS]} - {
                "constant",
                "empty",
            }
            return {"status": min(statuses, default="no candidate varies")}, []
        for row in np.flatnonzero(ranking.p_adjusted < ranking.alpha).tolist():
            if (profile := ranking.profile(row)) and (sides := _sides(profile, self.smallest)):
                return {
                    "status": "split",
                    "split_candidate": sides[0].variable,
                    "p_adjusted": ranking.p_adjusted[row],
                }, sides
        status = (
            "a leaf would be too small" if ranking.p_adjusted[0] < ranking.alpha else "no modifier"
        )
        return {"status": status, "p_adjusted": ranking.p_adjusted[0]}, []


def grow_tree(
    analysis: Analysis, ranking: Ranking, max_depth: int, min_leaf: int | None
) -> list[Row]:
    """Give a row for each node and contrast. `ranking` is the outcome's own scan.

    A tree always uses the calibrated scan, since a prognostic covariate must not split it.
    """
    if analysis.null is None or analysis.working is None:
        return []
    cohort, start = analysis.setting.cohort, with_constant_effect(analysis)
    smallest = max(min_leaf or max(100, cohort.rows.count // 100), FEWEST_ROWS)
    reusable = (
        start.design.width == analysis.working.fitted.design.width and not analysis.question.classic
    )
    for _ in cohort.waves(ranking.candidates):  # Every node needs the whole cohort's grids.
        pass
    rows = _Grower(analysis, ranking.candidates, max_depth, smallest).grow(
        cohort, start, 1, (), ranking if reusable else None
    )
    return sorted(rows, key=lambda row: row["node"])

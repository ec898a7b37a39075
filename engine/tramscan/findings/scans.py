"""Outcomes to their ranked tests, and each ranking to the scan's table."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from tramscan.binning.candidates import Candidate
from tramscan.findings.analysis import Analysis
from tramscan.findings.attribution import check_learnt_curves, explain, other_scale
from tramscan.findings.effects import Effects
from tramscan.findings.gaps import corrected_gap
from tramscan.findings.ranking import Ranking, p_values
from tramscan.kernels import readings as read
from tramscan.passes.features import Floats
from tramscan.scan.calibrated import Calibrated, scan_calibrated
from tramscan.scan.tests import Statistic, Tests

Recorder = Callable[[str, str, list[str], int, Floats], None]


@dataclass(frozen=True)
class Scan:
    """An outcome's ranking, the statistic that made it, and each candidate's `misfit` if known."""

    analysis: Analysis
    statistic: Statistic
    ranking: Ranking
    misfit: Floats | None

    def repeat(self, repeats: int, seed: int, record: Recorder | None, *, permute: bool) -> None:
        """Add the resampled p-values to the ranking."""
        # Its kernels load only for jobs that repeat.
        from tramscan.scan.repeats import Scheme, resample

        setting, ranking = self.analysis.setting, self.ranking
        scheme = Scheme(repeats, seed, permute, setting.strata, setting.clusters)
        own = record and partial(record, self.analysis.name)
        ranking.add_repeats(
            resample(
                setting.cohort, self.statistic, ranking.candidates, ranking.tests, scheme, own
            ),
            repeats,
        )

    def table(self, sides: Mapping[int, Sequence[Effects]] | None = None) -> dict[str, Any]:
        """Give the scan's columns; with the effects on some splits' two `sides`, those as well."""
        analysis, ranking = self.analysis, self.ranking
        table = ranking.table(analysis.name, analysis.columns, analysis.setting.cohort.rows.count)
        if self.misfit is not None:
            table["misfit_p"] = p_values(self.misfit[ranking.candidate_at])
        if not analysis.question.classic:
            table |= ranking.readings_table(analysis.family.sign) | explain(analysis, ranking)
            table |= self._gaps(sides or {}) | {"p_other_scale": other_scale(analysis, ranking)}
        measure = analysis.outcome.effect
        for (place, side), end in (
            product(enumerate(("below", "above")), ("", "_low", "_high"))
            if sides is not None
            else ()
        ):
            own = table[f"{measure}_{side}{end}"] = np.full(len(ranking.log_p), np.nan)
            for row, effects in (sides or {}).items():
                own[row] = effects[place].rows[ranking.column_at[row]].get(measure + end, np.nan)
        return table

    def _gaps(self, sides: Mapping[int, Sequence[Effects]]) -> dict[str, Floats]:
        ranking, family = self.ranking, self.analysis.family
        gaps = np.full((3, len(ranking.log_p)), np.nan)
        for row, profile in ranking.followed():
            if profile.ordered:
                threshold = (
                    ranking.log_threshold if ranking.survives[row] else math.log(ranking.alpha)
                )
                shifts = [effects.shifts[ranking.column_at[row]] for effects in sides.get(row, ())]
                gaps[:, row] = list(
                    map(family.measure.of, corrected_gap(profile, threshold, family.sign, shifts))
                )
        return dict(zip(("gap", "gap_low", "gap_high"), gaps, strict=True))


def scan_outcomes(
    analyses: Sequence[Analysis], candidates: Sequence[Candidate], drawn: int, *, misfit: bool
) -> list[Scan]:
    """Scan outcomes that share their rows. A classic scan tests for `misfit` only on request."""
    question, cohort = analyses[0].question, analyses[0].setting.cohort
    modelled = [
        one for one in analyses if one.null is not None and (misfit or not question.classic)
    ]
    models = [one.null.model for one in modelled if one.null is not None]
    found = (
        scan_calibrated(
            cohort, models, candidates, question.alpha, drawn, refit=not question.classic
        )
        if models
        else []
    )
    misfits = {
        one: _misfits(one, candidates, tests[0]) for one, tests in zip(modelled, found, strict=True)
    }
    statistics: Sequence[Statistic] = list(map(Calibrated, models))
    if question.classic:
        from tramscan.scan.classic import classic_statistic, scan_classic

        raw = cohort.passes.gather(
            classic_statistic(one.given, one.columns, cohort.rows) for one in analyses
        )
        statistics, found = raw, scan_classic(cohort, raw, candidates, question.alpha, drawn)
    else:
        for analysis, tests in zip(analyses, found, strict=True):
            check_learnt_curves(analysis, candidates, tests[0])
    return [
        Scan(
            analysis,
            statistic,
            Ranking(candidates, tests, question.alpha, question.correction),
            misfits.get(analysis),
        )
        for analysis, statistic, tests in zip(analyses, statistics, found, strict=True)
    ]


def _misfits(analysis: Analysis, candidates: Sequence[Candidate], tests: Tests) -> Floats:
    """A covariate that the null model has mended keeps its p-value from the job's model."""
    assert analysis.null is not None
    found, mended = tests.readings[:, read.LOG_MISFIT].copy(), analysis.null.misfits
    for at, candidate in enumerate(candidates if mended else ()):
        found[at] = mended.get(candidate.name, found[at])
    return found

"""The stages that the command line and Python share: from columns to ranked tests."""

import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from tramscan.binning.candidates import Candidate
from tramscan.design.family import Outcome
from tramscan.errors import TramscanError, listing
from tramscan.findings.analysis import (
    Analysis,
    Question,
    Setting,
    fit_classic,
    fit_working,
    linear_covariates,
    with_null,
    working_start,
)
from tramscan.findings.scans import Recorder, Scan, scan_outcomes
from tramscan.fit.census import Complete
from tramscan.jobs.plan import Plan
from tramscan.jobs.settings import Census, piles
from tramscan.jobs.variables import resolve_variables
from tramscan.limits import FEWEST_CLUSTERS
from tramscan.passes.driver import Passes
from tramscan.passes.features import Column, Integers
from tramscan.passes.steps import Steps, checked
from tramscan.scan.tables import ROW_BYTES

Value = TypeVar("Value")
_OUTCOMES_AT_ONCE = 16
_FIT_PASSES = 6
_SPLINE_WIDTH = 34  # The coefficients that a kernel may come to need for a numeric covariate.


class Study:
    """A job's outcomes, stage by stage. One that fails moves to `failed`; the last one raises.

    `errors` says whether coefficients will be reported.
    """

    def __init__(self, passes: Passes, plan: Plan, *, errors: bool) -> None:
        job, self.passes, self.plan = plan.job, passes, plan
        self.failed: dict[str, TramscanError] = {}
        self.notices: list[str] = []
        variables = resolve_variables(passes, plan)
        for notice in variables.notices:
            self.notify(notice)
        classic = job.method == "classic"
        follows_up = (
            job.misfit
            or job.tree is not None
            or bool(job.prespecified_cuts)
            or (errors and job.wants_subgroups)
        )
        self.question = Question(
            variables.column(job.treatment)
            if job.treatment in variables.columns
            else Column(job.treatment),
            [variables.column(name) for name in plan.covariates],
            plan.model,
            variables.columns,
            Column(job.weights) if job.weights else None,
            job.column,
            classic,
            bool(plan.candidates) and (follows_up or not classic),
            errors,
            job.alpha,
            job.correction,
        )
        self.candidates = [variables.columns[name] for name in plan.candidates]
        self.outcomes = self.for_each(variables.outcomes, checked)
        with passes.stage("reading", 2):
            self.census = Census(passes, plan, self.question, list(self.outcomes.values()))

    def notify(self, notice: str) -> None:
        """Tell the user something, once."""
        if notice not in self.notices:
            self.notices.append(notice)
            logging.getLogger("tramscan").info(notice)

    def for_each(
        self, items: Mapping[str, Value], function: Callable[[Value], Any]
    ) -> dict[str, Any]:
        """Apply a function to each outcome's item, and drop the outcomes for which it fails."""
        found = {}
        for name, item in items.items():
            try:
                found[name] = function(item)
            except TramscanError as error:
                self.failed[name] = error
        if len(self.failed) == len(self.plan.job.outcome):
            raise _joined(self.failed)
        return found

    def side_by_side(
        self, stage: str, setting: Setting, work: Mapping[str, Steps[Value]]
    ) -> dict[str, Value]:
        """Run a computation for each outcome, sharing their passes."""
        passes, question = setting.cohort.passes, self.question
        width = 150 + sum(
            len(column.levels or ()) or _SPLINE_WIDTH for column in question.covariates
        )
        shared = [question.treatment, *question.covariates]
        with passes.stage(stage, _FIT_PASSES * len(work)):
            results = passes.attempt(
                work.values(), footprint=64 * width**2, row_bytes=ROW_BYTES, shared=shared
            )
            return self.for_each(dict(zip(work, results, strict=True)), checked)

    def batches(self) -> Iterator[list[Analysis]]:
        """Fit the outcomes, as many at a time as share their rows and a scan."""
        sharing: dict[Complete, list[str]] = {}
        for name, rule in self.for_each(
            {name: name for name in self.outcomes}, self.census.rule
        ).items():
            sharing.setdefault(rule, []).append(name)
        for rule, names in sharing.items():
            try:
                setting = self.census.setting(rule, names)
            except TramscanError as error:
                self.for_each(dict.fromkeys(names, error), checked)
                continue
            for first in range(0, len(names), _OUTCOMES_AT_ONCE):
                outcomes = {
                    name: self.outcomes[name] for name in names[first : first + _OUTCOMES_AT_ONCE]
                }
                if analyses := list(self._analyse(setting, outcomes).values()):
                    for analysis in analyses:
                        self._notify_of(analysis)
                    yield analyses

    def _analyse(self, setting: Setting, outcomes: Mapping[str, Outcome]) -> dict[str, Analysis]:
        question, cohort = self.question, setting.cohort
        if question.classic:
            work = {
                name: fit_classic(question, setting, outcome) for name, outcome in outcomes.items()
            }
        else:
            starts = self.side_by_side(
                "fit",
                setting,
                {name: working_start(question, setting, one) for name, one in outcomes.items()},
            )
            if columns := [question.variables[name] for name in self.plan.prognostic]:
                from tramscan.findings.prognostic import choose_prognostic

                with cohort.passes.stage("prognostic", 12 * len(starts)):
                    starts = self.for_each(
                        starts, lambda start: choose_prognostic(cohort, start, columns)
                    )
            work = {
                name: fit_working(question, setting, outcomes[name], start)
                for name, start in starts.items()
            }
        analyses = self.side_by_side("fit", setting, work)
        if not question.calibrated:
            return analyses
        designs = {name: one.working.fitted.design for name, one in analyses.items() if one.working}
        with cohort.passes.stage("fit", 1):
            coded = {
                name: cohort.encode(linear_covariates(question, design))
                for name, design in designs.items()
            }
        return self.side_by_side(
            "fit",
            setting,
            {name: with_null(one, coded.get(name, [])) for name, one in analyses.items()},
        )

    def scan(
        self, analyses: list[Analysis], drawn: int, record: Recorder | None = None
    ) -> list[Scan]:
        """Scan a batch of outcomes, and repeat their scans if the job asks."""
        job, cohort = self.plan.job, analyses[0].setting.cohort
        try:
            with cohort.passes.stage("scan", (1 + len(analyses)) * len(self.candidates) // 4):
                scans = scan_outcomes(analyses, self.candidates, drawn, misfit=job.misfit)
        except TramscanError as error:
            self.for_each({analysis.name: error for analysis in analyses}, checked)
            return []
        self._notify_of_piles(cohort.extremes)

        def repeat(scan: Scan) -> Scan:
            if job.repeats:
                with cohort.passes.stage(
                    "repeats", -(-job.repeats // 1024) * -(-len(self.candidates) // 128)
                ):
                    scan.repeat(
                        job.repeats,
                        job.resampling.seed,
                        record,
                        permute=job.resampling.scheme == "permutation",
                    )
            return scan

        return list(self.for_each({scan.analysis.name: scan for scan in scans}, repeat).values())

    def _notify_of_piles(self, extremes: dict[Candidate, Integers]) -> None:
        numbers: list[tuple[Any, ...]] = [
            (one.name, *one.ordering(ends).tolist())
            for one, ends in extremes.items()
            if one.levels is None
        ]
        extremes.clear()
        for message in filter(None, self.passes.gather(piles(self.plan, numbers))):
            self.notify(message)

    def _notify_of(self, analysis: Analysis) -> None:
        name, setting = analysis.name, analysis.setting
        if dropped := setting.rows_read - setting.cohort.rows.count:
            missing = self.census.missing(name)
            cause = f"missing values in {listing(missing)}" if missing else "zero weights"
            self.notify(f"{name}: {dropped:,} rows were dropped for {cause}.")
        if moved := analysis.moved():
            term = max(moved, key=lambda term: abs(moved[term]))
            self.notify(
                f"{name}: the model was refitted on these rows for the scan. "
                f"That moved the coefficient of {term!r} the most, by {moved[term]:+.3g}."
            )
        if setting.clusters and setting.clusters.count < FEWEST_CLUSTERS:
            self.notify(
                f"{name}: {setting.clusters.count} clusters are too few to test; at least "
                f"{FEWEST_CLUSTERS} are needed."
            )


def _joined(failed: Mapping[str, TramscanError]) -> TramscanError:
    first = next(iter(failed.values()))
    if len({str(error) for error in failed.values()}) == 1:
        return first
    return type(first)("\n".join(f"Outcome {name!r}: {error}" for name, error in failed.items()))

"""The stages that the command line and Python share: from columns to ranked tests."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TypeVar

from tramscan.errors import TramscanError
from tramscan.findings.analysis import Analysis, Question, analyse_given, analyse_new
from tramscan.findings.misfit import add_misfit
from tramscan.findings.ranking import Entry, Family, Recorder, rank
from tramscan.fit.classical import coefficient_count
from tramscan.jobs.plan import Plan
from tramscan.jobs.variables import resolve_variables
from tramscan.passes.driver import Passes
from tramscan.passes.steps import Steps, checked
from tramscan.scan.groups import Scheme
from tramscan.scores.features import Column

Value = TypeVar("Value")

_OUTCOMES_AT_ONCE = 16
_FIT_PASSES = 6


class Study:
    """A job's outcomes, stage by stage. One that fails moves to `failed`; the last one raises."""

    def __init__(self, passes: Passes, plan: Plan) -> None:
        job = plan.job
        self.passes, self.plan = passes, plan
        self.variables = variables = resolve_variables(passes, plan)
        weight = None if job.weights is None else Column(job.weights)
        classic, permute = job.method == "classic", job.resampling.scheme == "permutation"
        self.question = Question(
            job.treatment, job.column, classic, job.alpha, weight, variables.clusters
        )
        self.scheme = Scheme(
            job.repeats, job.resampling.seed, permute, variables.strata, variables.clusters
        )
        self.failed: dict[str, TramscanError] = {}
        self.analyses: dict[str, Analysis] = {}
        self.entries: dict[str, list[Entry]] = {}

    def analyse(self, *, needs_fit: bool) -> None:
        """Fit or refit each outcome. `needs_fit` asks for the optimum even if the scan does not."""
        extent, model, variables = self.passes.extent(), self.plan.model, self.variables

        def one(name: str) -> Steps[Analysis]:
            if model is not None:
                return (
                    yield from analyse_given(
                        self.question, model, name, extent, needs_fit=needs_fit
                    )
                )
            outcome = checked(variables.outcomes[name])
            return (yield from analyse_new(self.question, outcome, variables.parents, extent))

        self.analyses = self.for_each(
            "fit", {name: one(name) for name in self.plan.job.outcome}, _FIT_PASSES
        )

    def for_each(
        self, stage: str, work: Mapping[str, Steps[Value]], passes: int
    ) -> dict[str, Value]:
        """Run a computation for each outcome, sharing about this many passes."""
        designs = [
            analysis.fit.fitted.design for analysis in self.analyses.values() if analysis.fit
        ]
        guess = 30 + coefficient_count(self.variables.parents)
        width = max((design.width for design in designs), default=guess)
        wave = min(len(work), _OUTCOMES_AT_ONCE, self.passes.wave_size(32 * width**2, "the fit"))
        row_bytes = wave * (24 * width if designs else 128 if self.plan.model is None else 1024)
        with self.passes.stage(stage, passes * len(work)):
            return self.settle(
                work, self.passes.attempt(work.values(), wave=wave, row_bytes=row_bytes)
            )

    def settle(
        self, names: Iterable[str], results: Iterable[Value | TramscanError]
    ) -> dict[str, Value]:
        """Give the results by outcome, less those that are errors."""
        found = {}
        for name, result in zip(list(names), results, strict=True):
            if isinstance(result, TramscanError):
                self.failed[name] = result
                self.analyses.pop(name, None)
                self.entries.pop(name, None)
            else:
                found[name] = result
        if len(self.failed) == len(self.plan.job.outcome):
            raise _joined(self.failed)
        return found

    def scan(self, record: Recorder | None = None, *, keep_grids: bool = False) -> None:
        """Scan and repeat, and test for misfit if the job asks."""
        job, analyses = self.plan.job, list(self.analyses.values())
        ranked = partial(rank, deciles=job.misfit, keep_grids=keep_grids, record=record)
        for first in range(0, len(analyses), _OUTCOMES_AT_ONCE):
            some = analyses[first : first + _OUTCOMES_AT_ONCE]
            families = [Family(one.name, one.scores, frozenset(one.modelled())) for one in some]
            found = ranked(self.passes, families, self.variables.candidates, self.scheme, job.alpha)
            self.entries |= self.settle([one.name for one in some], found)
        for name, analysis in self.analyses.items():
            if job.misfit and analysis.fit is not None:
                add_misfit(self.passes, analysis, self.entries[name])


def _joined(failed: Mapping[str, TramscanError]) -> TramscanError:
    first = next(iter(failed.values()))
    if len({str(error) for error in failed.values()}) == 1:
        return first
    return type(first)("\n".join(f"Outcome {name!r}: {error}" for name, error in failed.items()))

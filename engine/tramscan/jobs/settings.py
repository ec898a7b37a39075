"""The rows that each outcome uses. Outcomes that use the same ones share a setting."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from tramscan.binning.cohort import Cohort
from tramscan.binning.groupings import find_groups
from tramscan.design.family import Outcome
from tramscan.errors import FitError, InputError, TramscanError, listing
from tramscan.families.choice import family_of, takes_amounts
from tramscan.findings.analysis import Question, Setting
from tramscan.fit.census import Complete, Range, check_outcome, node_columns, range_of, weight_scale
from tramscan.jobs.piles import find_pile, is_missing_code
from tramscan.jobs.plan import Plan
from tramscan.passes.driver import Passes
from tramscan.passes.features import Column
from tramscan.passes.steps import Steps, checked

_LARGEST = 1e70  # Sums of fourth powers must stay finite.


def model_columns(question: Question, outcome: Outcome) -> tuple[list[Column], list[Column]]:
    """Give the columns that a row must have to be used, and those that it may lack."""
    if (model := question.model) is None:
        return [*outcome.columns, question.treatment, *question.covariates], []
    return node_columns(model, model.node(outcome.name))


def piles(plan: Plan, extremes: Iterable[tuple[str, float, float]]) -> Iterator[Steps[str | None]]:
    """Look into each column whose least or greatest value is commonly written for a missing one."""

    def message(name: str, code: float) -> Steps[str | None]:
        pile = yield from find_pile(name, code)
        return pile.message if pile else None

    listed = list(extremes)
    exempt = plan.job.missing if isinstance(plan.job.missing, Mapping) else ()
    for (name, *ends), suspect in zip(
        listed, is_missing_code([ends for _, *ends in listed]).tolist(), strict=True
    ):
        yield from (
            message(name, end)
            for end, own in zip(ends, suspect, strict=True)
            if own and name not in exempt
        )


class Census:
    """The ranges of all outcomes' columns, from which their rows follow."""

    def __init__(
        self, passes: Passes, plan: Plan, question: Question, outcomes: Sequence[Outcome]
    ) -> None:
        self.passes, self.plan, self.question = passes, plan, question
        self.columns = {outcome.name: model_columns(question, outcome) for outcome in outcomes}
        weights = [question.weight] if question.weight else []
        # What all outcomes share comes first, in case there is no room to hold everything.
        listed = [
            column
            for required, optional in self.columns.values()
            for column in (*required, *optional)
        ]
        own = {outcome.column for outcome in outcomes}
        # Held values last only while their columns are referred to.
        self._kept = columns = sorted(dict.fromkeys([*weights, *listed]), key=own.__contains__)
        # A column's error comes again with its range.
        next(passes.attempt([passes.rows.hold(columns)]))
        work = [
            *map(range_of, columns),
            *(check_outcome(family_of(outcome), outcome) for outcome in outcomes),
        ]
        found: list[Any] = list(passes.attempt(work, row_bytes=8))
        self.ranges: dict[Column, Range | TramscanError] = dict(zip(columns, found, strict=False))
        self.faults = dict(zip(self.columns, found[len(columns) :], strict=True))
        ranked = {outcome.column for outcome in outcomes if not takes_amounts(outcome.effect)}
        for column, known in self.ranges.items():
            if isinstance(known, Range) and column not in ranked:
                size = max(-known.low, known.high, 0.0)  # Zero without values.
                if size > _LARGEST or 0.0 < size < 1.0 / _LARGEST:
                    self.ranges[column] = InputError(
                        f"The largest value of {column.name!r}, {size:g}, is too "
                        f"{'large' if size > 1 else 'small'} to square. Rescale the column, or "
                        "make that value missing."
                    )
            if isinstance(known, Range) and column.levels is None and column not in weights:
                searches = piles(plan, [(column.name, known.low, known.high)])
                for message in filter(None, passes.gather(searches)):
                    self.ranges[column] = InputError(message)

    def missing(self, name: str) -> dict[str, int]:
        """Count the gaps in the columns that an outcome needs."""
        counts = {
            column.name: checked(self.ranges[column]).missing for column in self.columns[name][0]
        }
        return {column: count for column, count in counts.items() if count}

    def rule(self, name: str) -> Complete:
        """Give the rule for an outcome's rows, which names only the columns that drop some."""
        required, optional = self.columns[name]
        for column in (*required, *optional):
            checked(self.ranges[column])
        checked(self.faults[name])
        lacking = frozenset(column for column in required if checked(self.ranges[column]).missing)
        weight = self.question.weight
        sound = weight is None or (
            checked(self.ranges[weight]).low > 0 and not checked(self.ranges[weight]).missing
        )
        return Complete(lacking, None if sound else weight)

    def setting(self, rule: Complete, names: Sequence[str]) -> Setting:
        """Select the rows that the outcomes `names` share, and find their weights and groups."""
        passes, job, weight = self.passes, self.plan.job, self.question.weight
        listed = [column for name in names for part in self.columns[name] for column in part]
        columns = list(dict.fromkeys([*listed, *filter(None, [weight])]))
        ranges = {column: checked(self.ranges[column]) for column in columns}
        if rule.inputs:
            passes = passes.where(rule, columns)
            if not passes.rows.count:
                gaps = self.missing(names[0])
                worst = sorted(gaps, key=gaps.__getitem__, reverse=True)
                remedy = f" Check {listing(worst, 3)}, where the most are missing." if worst else ""
                raise FitError(
                    f"No row has a value for {names[0]!r} and for all its terms"
                    f"{', with a weight above zero' if weight else ''}.{remedy}"
                )
            ranges = dict(zip(columns, passes.gather(map(range_of, columns)), strict=True))
        scale = (
            passes.run(weight_scale(weight, ranges[weight].high, passes.rows)) if weight else 1.0
        )
        clusters = (
            passes.run(find_groups(job.cluster, "cluster", passes.rows)) if job.cluster else None
        )
        strata = (
            passes.run(find_groups((job.resampling.strata,), "strata", passes.rows))
            if job.resampling.strata
            else None
        )
        cohort = Cohort(passes, len(self.plan.variables), keep_grids=job.tree is not None)
        return Setting(cohort, rule, self.passes.rows.count, ranges, scale, clusters, strata)

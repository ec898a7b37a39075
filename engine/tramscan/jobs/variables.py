"""What each column is: numeric or with levels, ordered or not. One pass finds unlisted levels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tramscan import limits
from tramscan.binning.candidates import Candidate
from tramscan.design.family import Outcome
from tramscan.errors import InputError, TramscanError, listing
from tramscan.families.choice import takes_amounts
from tramscan.families.nodes import outcome_of
from tramscan.jobs.plan import Plan
from tramscan.passes.driver import Passes
from tramscan.passes.features import Column
from tramscan.passes.steps import Reduction, State, Steps, checked, over_rows
from tramscan.storage.chunks import Chunk
from tramscan.storage.columns import column_kind, sorted_levels
from tramscan.storage.levels import DistinctValues

FEWEST_CONTINUOUS_VALUES = 21


@dataclass(frozen=True)
class Variables:
    """The job's columns by name. An outcome that cannot be understood has its error instead."""

    outcomes: Mapping[str, Outcome | TramscanError]
    columns: Mapping[str, Candidate]
    notices: list[str]

    def column(self, name: str) -> Column:
        """Give a column as the model reads it."""
        return Column(name, self.columns[name].levels)


class _Labels(Reduction):
    """A column's distinct labels; it stops looking once there are more than `most`."""

    durable = False

    def __init__(self, name: str, most: int) -> None:
        self.name, self.most, self.columns = name, most, (name,)

    def create(self) -> State:
        return [np.array(DistinctValues(self.name))]

    def append(self, state: State, chunk: Chunk) -> None:
        if (found := state[0].item()).at_least <= self.most:
            found.add(chunk.columns[self.name])

    def combine(self, earlier: State, later: State) -> State:
        earlier[0].item().merge(later[0].item())
        return earlier


def resolve_variables(passes: Passes, plan: Plan) -> Variables:
    """Settle every column's levels."""
    job, source, model = plan.job, passes.source, plan.model
    known = {name: one for name, one in (model.variables if model else {}).items() if one.levels}
    types = {name: source.type(name) for name in plan.variables}
    kinds = {kind: column_kind(kind) for kind in set(types.values())}
    levels: dict[str, tuple[str, ...] | None] = {}
    for name in types:
        levels[name] = (
            known[name].levels
            if name in known
            else job.levels.get(name) or source.declared_levels(name)
        )
    unlisted = [
        name
        for name, kind in types.items()
        if not levels[name] and (kinds[kind] == "text" or name in plan.categorical)
    ]
    work: list[Steps[Any]] = [_levels(passes, plan, name) for name in unlisted]
    work += [_outcome(passes, plan, name) for name in job.outcome if model is None]
    with passes.stage("levels", len(unlisted)):
        found = passes.attempt(work)
        levels |= {name: checked(next(found)) for name in unlisted}
        outcomes = {
            name: outcome_of(model, model.node(name)) if model else next(found)
            for name in job.outcome
        }
    unordered = {
        *unlisted,
        *plan.categorical,
        *(name for name, one in known.items() if not one.ordered),
    }
    columns = {}
    for name, kind in types.items():
        own, exact = levels[name], not levels[name] and kinds[kind] in ("integer", "time")
        columns[name] = Candidate(
            name, Column(name, own), own, not own or name not in unordered, kind, exact
        )
    notices = [
        notice for name in unlisted if (notice := _spelling_notice(plan, name, levels[name]))
    ]
    if (
        job.treatment in unlisted
        and kinds[types[job.treatment]] == "text"
        and (arms := levels[job.treatment])
    ):
        notices.insert(0, _order_notice(job.treatment, arms[0], "the reference arm"))
    for name, outcome in outcomes.items():
        stated = (
            model
            or name in job.levels
            or isinstance(outcome, TramscanError)
            or source.declared_levels(name)
        )
        if (
            not stated
            and column_kind(source.type(name)) == "text"
            and (own := checked(outcome).column.levels)
        ):
            notices.append(_order_notice(name, own[-1], "the higher outcome"))
    return Variables(outcomes, columns, notices)


def _order_notice(name: str, level: str, role: str) -> str:
    """Say which way the effects point, where only the alphabet decided it."""
    return (
        f"{name}: {level!r} is {role}, by alphabetical order. "
        "List the order under `levels` to change that."
    )


def _spelling_notice(plan: Plan, name: str, levels: tuple[str, ...] | None) -> str | None:
    """Case is never folded: `AA` and `Aa` are genotypes. `Yes` and `yes` are seldom two arms."""
    folded = [level.strip().casefold() for level in levels or ()]
    if len(set(folded)) == len(folded):
        return None
    shared = next(word for word, count in Counter(folded).items() if count > 1)
    twins = [level for level, word in zip(levels or (), folded, strict=True) if word == shared]
    message = (
        f"Column {name!r} has the values {listing(twins)}, which differ only in case or spaces. To "
        f"merge them, list its `levels` with these in an inner list, as [..., [{twins[0]!r}, "
        f"{twins[1]!r}]]; if they do differ, list each on its own."
    )
    if name == plan.job.treatment or name in plan.job.outcome:
        raise InputError(message)
    return message


def _labels(passes: Passes, name: str, most: int, *, categorical: bool) -> Steps[tuple[str, ...]]:
    (found,) = yield from over_rows(_Labels(name, most))
    labels = found.item().labels()
    return sorted_levels(name, labels, passes.source.type(name), categorical=categorical)


def _within_limit(name: str, levels: tuple[str, ...], most: int, remedy: str) -> tuple[str, ...]:
    if len(levels) > most:
        raise InputError(f"Column {name!r} has more than {most:,} levels, the limit. {remedy}")
    return levels


def _levels(passes: Passes, plan: Plan, name: str) -> Steps[tuple[str, ...] | None]:
    levels = yield from _labels(passes, name, limits.LEVELS, categorical=name in plan.categorical)
    remedy = "If it is an identifier, leave it out; otherwise merge its levels."
    return _within_limit(name, levels, limits.LEVELS, remedy) or None


def _outcome(passes: Passes, plan: Plan, name: str) -> Steps[Outcome]:
    job, effect = plan.job, plan.job.effect_of(name)
    event, entry, exposure = (
        one and Column(one)
        for one in (job.event_of(name), job.entry_of(name), job.exposure_of(name))
    )
    if not event:
        return Outcome(
            Column(name, (yield from _outcome_levels(passes, plan, name))),
            effect,
            exposure=exposure or None,
        )
    event, strata = Column(event.name, job.levels.get(event.name)), None
    if event.levels and len(event.levels) != 2:
        raise InputError(
            f"The `event` column {event.name!r} needs two `levels`: [censored, event]."
        )
    if job.baseline_by:
        levels = job.levels.get(job.baseline_by) or (
            yield from _labels(passes, job.baseline_by, limits.BASELINES, categorical=True)
        )
        strata = Column(
            job.baseline_by,
            _within_limit(job.baseline_by, levels, limits.BASELINES, "Use larger strata.") or None,
        )
    return Outcome(Column(name), effect, event, entry or None, None, strata)


def _outcome_levels(passes: Passes, plan: Plan, name: str) -> Steps[tuple[str, ...] | None]:
    """An amount has none, unless it is 0 or 1, or a pair of labels."""
    kind, source = plan.job.kind_of(name), passes.source
    amounts = takes_amounts(plan.job.effect_of(name))
    text = column_kind(source.type(name)) == "text"
    levels = plan.job.levels.get(name) or source.declared_levels(name)
    if name in plan.categorical and len(levels or ()) > 2:
        raise InputError(f"The outcome {name!r} needs an order. Remove it from `categorical`.")
    if kind == "continuous":
        return None
    if not levels and (kind is None or amounts) and not text:
        values = yield from passes.rows.glimpse(Column(name), 4096)
        if np.unique(values[~np.isnan(values)]).size >= (
            3 if amounts else FEWEST_CONTINUOUS_VALUES
        ):
            return None
    if not levels:
        levels = yield from _labels(passes, name, limits.OUTCOME_LEVELS, categorical=False)
        if not levels:
            raise InputError(f"The outcome {name!r} is missing in every row. Check the column.")
        if amounts and not text:
            return levels if levels in (("0", "1"), ("false", "true")) else None
        _spelling_notice(plan, name, levels)
        if not text and {"inf", "-inf"} & set(levels):
            raise InputError(f"The outcome {name!r} has an infinite value. Make it missing.")
        if text and len(levels) > 2 and not amounts:
            raise InputError(
                f"The outcome {name!r} has the values {listing(levels)}, in no known order. "
                "List them from lowest to highest under `levels`."
            )
        if kind is None and len(levels) >= FEWEST_CONTINUOUS_VALUES and not text:
            return None
        if kind is None and len(levels) > 2 and not text:
            raise InputError(
                f"The outcome {name!r} has only {len(levels)} distinct values, so it could be "
                "either kind. Set `kind: ordinal` or `kind: continuous`."
            )
    if amounts and len(levels) > 2:
        if text:
            raise InputError(
                f"The levels of {name!r} have no mean to compare. Code them as numbers, or remove "
                "`effect`."
            )
        return None
    return _within_limit(
        name, levels, limits.OUTCOME_LEVELS, "Set `kind: continuous`, or merge its levels."
    )

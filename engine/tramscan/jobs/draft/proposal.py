"""Every choice in a first job."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tramscan.errors import InputError, listing
from tramscan.jobs.draft import names
from tramscan.jobs.draft.design import FEW_SITES, Design, is_site, propose_design
from tramscan.jobs.draft.patterns import as_patterns
from tramscan.jobs.draft.roles import Outcome, Role, propose_arms, propose_outcome
from tramscan.jobs.draft.sample import Column, Sample, draw_sample
from tramscan.jobs.draft.screening import HARMLESS, Screen
from tramscan.model.parameters import Model
from tramscan.model.structure import needed_columns
from tramscan.storage.columns import canonical, column_kind, unsupported
from tramscan.storage.tables import Source

MOST_COLUMNS_WITH_CODES = 20


@dataclass(frozen=True)
class Proposal:
    """A job's values. `left_out` lists columns by the reason why they have no role."""

    outcomes: list[Outcome]
    treatment: Role
    listed: list[Role]  # The columns under `levels`.
    design: Design
    missing: dict[str, tuple[str, ...]] | tuple[str, ...]
    categorical: list[str]
    prognostic: list[str]
    candidates: list[str]
    left_out: dict[str, list[str]]


def propose(
    source: Source,
    outcomes: Sequence[str],
    treatment: str,
    events: Sequence[str],
    model: Model | None,
) -> Proposal:
    """Give every column of `source` a role, or a reason to have none."""
    event_of = _pair_events(outcomes, treatment, events)
    taken = {*outcomes, treatment, *events}
    modelled: list[str] = []
    if model is not None:
        if events:
            raise InputError("A model names its own event indicator. Remove --event.")
        for node in map(model.node, outcomes):
            modelled += needed_columns(model, node)
            taken.update(filter(None, (node.event, node.entry, node.exposure)))
            event_of |= {node.name: node.event} if node.event else {}
    for name in (*outcomes, treatment, *events, *modelled):
        if column_kind(source.type(name)) == "unsupported":
            raise unsupported(name, source.type(name))
    if not source.rows:
        raise InputError("The data has no rows. Name another table.")
    sample = draw_sample(source, [*taken, *modelled])
    arms = propose_arms(source, sample, treatment)
    found = [propose_outcome(source, sample, one, event_of.get(one), taken) for one in outcomes]
    roles = [*(role for outcome in found for role in outcome.parts), arms]
    taken |= {role.name for role in roles}
    free = [one for one in sample.columns.values() if one.name not in (*taken, *modelled)]
    design = propose_design(free, arms.column, sample.share)
    taken |= {*design.cluster, *filter(None, [design.weights])}

    offered = [name for name in dict.fromkeys(source.names) if name not in taken]
    reasons = Screen(source, sample, found, arms.column, design).reasons(offered)
    if model is not None:
        # The model's graph says what comes before the treatment, and what after.
        reasons = {name: reason for name, reason in reasons.items() if name not in modelled}
        caused = model.descendants(treatment).intersection(offered)
        reasons |= dict.fromkeys(sorted(caused), "the model has the treatment change it")
    kept = [sample.columns[name] for name in offered if name not in reasons]
    if not kept:
        raise InputError(
            "The data has no column to scan besides the outcome and the treatment. Add the "
            "covariates that might change the effect."
            + "".join(
                f"\nLeft out ({why}): {listing(of)}." for why, of in _by_reason(reasons).items()
            )
        )
    # A job's patterns skip its outcomes and its treatment anyway.
    unwanted = {name for name, reason in reasons.items() if reason not in HARMLESS} | taken
    unwanted -= {*outcomes, treatment}

    def listed(columns: list[Column]) -> list[str]:
        chosen = dict.fromkeys(column.name for column in columns)
        return as_patterns(list(chosen), unwanted | {one.name for one in kept} - chosen.keys())

    if model is not None:
        roles = [role for role in roles if _model_lacks_labels(source, model, role)]
    return Proposal(
        found,
        arms,
        list({role.name: role for role in roles if role.levels}.values()),
        design,
        _missing(sample, taken | {*modelled, *(column.name for column in kept)}),
        [one.name for one in kept if _is_coded(one) and one.name not in modelled],
        [] if model else listed([column for column in kept if _can_adjust(column)]),
        listed(kept),
        _by_reason(reasons),
    )


def _pair_events(outcomes: Sequence[str], treatment: str, events: Sequence[str]) -> dict[str, str]:
    stated = [*outcomes, treatment, *dict.fromkeys(events)]
    if repeated := [name for name in stated if stated.count(name) > 1]:
        raise InputError(f"{repeated[0]!r} is named twice, and it cannot have both roles.")
    if len(events) > len(outcomes):
        raise InputError("There are more events than outcomes. Give each --event an --outcome.")
    return dict(zip(outcomes, events, strict=False))


def _model_lacks_labels(source: Source, model: Model, role: Role) -> bool:
    """Say whether a column's values are other than those that the model knows its levels by."""
    variable, kind = model.variables.get(role.name), source.type(role.name)
    if variable is None or variable.levels is None:
        return variable is None
    known = {canonical(label, kind) for label in variable.levels}
    return not known.issuperset(label for level in role.levels for label in level)


def _is_coded(column: Column) -> bool:
    """Say whether a column's numbers only name its categories."""
    named = names.CODED(column.name) or names.IDENTIFIER(column.name) or names.GROUP(column.name)
    if not (named and column.is_whole and column.distinct.size > 2 and is_site(column)):
        return False
    # Mostly zeros are a count, as of hospital stays.
    return bool(np.mean(column.values == 0) < 0.5)


def _can_adjust(column: Column) -> bool:
    many_levels = column.levels is not None and column.distinct.size > FEW_SITES
    return not (many_levels or column.infinite)


def _missing(sample: Sample, used: set[str]) -> dict[str, tuple[str, ...]] | tuple[str, ...]:
    """List the codes by column, or once if many columns share them and none has them as data."""
    by_column = {name: codes for name, codes in sample.missing.items() if name in used}
    if len(by_column) <= MOST_COLUMNS_WITH_CODES:
        return by_column
    codes = sorted({code for own in by_column.values() for code in own})
    numbers = [float(code) for code in codes if code[-1].isdigit()]
    for column in (sample.columns[name] for name in used):
        measured = column.is_number and column.distinct.size > 10
        if measured and any(column.distinct[0] <= code <= column.distinct[-1] for code in numbers):
            return by_column
    return tuple(codes)


def _by_reason(reasons: dict[str, str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for name, reason in reasons.items():
        grouped.setdefault(reason, []).append(name)
    return grouped

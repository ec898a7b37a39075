"""A stored node as a design with its score columns, and a fitted design as a node to store."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from tramscan.design.design import Design, Fitted
from tramscan.design.family import Family, Outcome
from tramscan.design.flexible import FlexiblePart
from tramscan.design.regressors import Regressor
from tramscan.design.splines import indicators, missing_indicator, pieces
from tramscan.families.choice import family_of
from tramscan.families.cumulative import scores_between
from tramscan.families.logit import ODDS_RATIO
from tramscan.families.squares import Squares
from tramscan.kernels.tiles import IS_MISSING, ROW_FORMS
from tramscan.model.parameters import Convergence, LinearShift, Model, Node, VaryingCoefficient
from tramscan.model.structure import effect_of, has_plain_intercept, score_names
from tramscan.passes.features import Column, Feature, Floats
from tramscan.storage.chunks import Chunk


def outcome_of(model: Model, node: Node) -> Outcome:
    """Give the columns of a stored node's outcome."""
    names = node.name, node.event, node.entry, node.exposure, node.baseline_by
    own, *others = (Column(name, model.variables[name].levels) if name else None for name in names)
    assert own is not None
    return Outcome(own, effect_of(node), *others)


@dataclass(frozen=True, eq=False)
class ScoredNode:
    """A node with its parameters as they are. `forms` gives each score column's regressor."""

    fitted: Fitted
    names: list[str]
    forms: Floats
    constants: tuple[Any, ...]

    @property
    def inputs(self) -> list[Feature]:
        """The features that its scores need."""
        return [*self.fitted.design.features, *self.fitted.design.family.score_inputs]

    def only(self, names: list[str]) -> "ScoredNode":
        """Keep some of the score columns."""
        return replace(
            self, names=names, forms=self.forms[[self.names.index(name) for name in names]]
        )

    def columns(self, chunk: Chunk, out: Floats | None = None) -> Floats:
        """Give the score columns of complete rows, one a row."""
        terms = self.fitted.rows(chunk, self.constants, self.forms)
        return np.multiply(
            terms[ROW_FORMS:], self.fitted.design.family.scores(terms, chunk), out=out
        )


def scored_node(model: Model, node: Node) -> ScoredNode:
    """Lay a node out for the kernels."""
    values: dict[Regressor, float] = {}
    references: dict[str, list[Regressor]] = {}
    constant = 0.0
    for term in node.terms:
        if isinstance(term, VaryingCoefficient):
            feature = FlexiblePart(model, node, "regressors", term.treatment)
            values[Regressor(term.treatment, term.treatment, feature)] = term.beta0
        elif isinstance(term, LinearShift):
            column = Column(term.parent, model.variables[term.parent].levels)
            first = float(term.weights[0]) if column.levels else 0.0
            own = dict(
                zip(
                    _regressors(term, column),
                    term.weights[bool(column.levels) :] - first,
                    strict=True,
                )
            )
            if term.missing is not None:
                own[missing_indicator(term.parent, column, "term")] = term.missing - first
            if column.levels:
                references[f"{term.parent}[{column.levels[0]}]"] = list(own)
            values, constant = values | own, constant + first
    family, start = _family(model, node)
    linear = all(isinstance(term, LinearShift) for term in node.terms)
    design = Design(
        node.name, family, tuple(values), None if linear else FlexiblePart(model, node, "offset")
    )
    names, places = score_names(model, node), design.places
    forms = np.zeros((len(names), 1 + len(values)))
    for form, name in zip(forms, names, strict=True):
        if name in references:
            form[0], form[[places[other.name] for other in references[name]]] = 1.0, -1.0
        else:
            form[0], form[places[name]] = design.regressors[places[name] - 1].center, 1.0
    fitted = Fitted(
        design, np.array([*start[:-1], start[-1] + constant, *map(values.get, design.regressors)])
    )
    return ScoredNode(fitted, names, forms, fitted.constants(expected=False))


def _regressors(term: LinearShift, column: Column) -> list[Regressor]:
    if column.levels:
        return indicators(column, range(1, len(column.levels)))
    if not term.knots:
        return [Regressor(term.parent, term.parent, column, center=term.center)]
    found = pieces(term.parent, column, [-np.inf, *term.knots, np.inf], term.center, "term")
    return [replace(regressor, scale=1.0) for regressor in found]


class _OwnCutpoints(Squares):
    """A complex intercept's ordinal node, which has scores but cannot be fitted.

    The kernel's residual from an outcome of zeros is minus the shift.
    """

    measure = ODDS_RATIO

    def __init__(self, outcome: Feature, cutpoints: Feature) -> None:
        self.inputs, self.score_inputs = (), (outcome, cutpoints)

    def scores(self, terms: Floats, chunk: Chunk) -> Floats:
        levels, cutpoints = (feature.values(chunk) for feature in self.score_inputs)
        return scores_between(cutpoints, levels, -terms[0], chunk)


def _family(model: Model, node: Node) -> tuple[Family, Floats]:
    outcome, intercept = outcome_of(model, node), FlexiblePart(model, node, "intercept")
    if has_plain_intercept(node):
        return family_of(outcome, classic=node.intercept.kind == "bernstein").restore(
            outcome, node.intercept
        )
    if outcome.column.levels is not None:
        return _OwnCutpoints(outcome.column, intercept), np.zeros(1)
    from tramscan.families.bernstein import Bernstein

    # `h(y)` stands in for the outcome, under the identity.
    return Bernstein(intercept, (0.0, 1.0), 2), np.array([0.0, 1.0, 0.0])


def fitted_node(
    fitted: Fitted, outcome: Outcome, parents: Mapping[str, Column], convergence: Convergence
) -> Node:
    """Store a fit in its variables' own units. A level without rows gets no shift."""
    slopes, terms = fitted.slopes(), {}
    by_parent = sorted(fitted.design.regressors, key=lambda regressor: regressor.parent)
    own = {
        name: list(group) for name, group in groupby(by_parent, lambda regressor: regressor.parent)
    }
    for name, column in parents.items():
        present = [regressor for regressor in own.get(name, []) if regressor.level != IS_MISSING]
        missing = next((slopes[r.name] for r in own.get(name, []) if r.level == IS_MISSING), None)
        weights = np.zeros(len(column.levels or present))
        for place, regressor in enumerate(present):
            weights[regressor.level if column.levels else place] = slopes[regressor.name]
        knots = () if column.levels else tuple(regressor.high for regressor in present[:-1])
        center = next((r.center for r in present if r.center < r.high), 0.0)
        terms[name] = LinearShift(name, weights, center, knots, missing)
    intercept = fitted.design.family.stored(fitted.baseline, float(fitted.coefficients[0]))
    roles = (
        part.name if part else None
        for part in (outcome.event, outcome.entry, outcome.exposure, outcome.baseline_by)
    )
    return Node(outcome.name, intercept, tuple(terms.values()), convergence, *roles)

"""One outcome, from its model to the score columns that are ready to scan."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from tramscan.errors import FitError, InputError
from tramscan.fit.classical import Fit, fit_classical, fitted_node, require_arms
from tramscan.fit.description import Description, describe
from tramscan.fit.refit import refit
from tramscan.fit.widening import widen
from tramscan.model.parameters import Model, Node, Variable
from tramscan.model.structure import is_plain, modifiers_of, needed_columns, scanned_columns
from tramscan.passes.sampling import Extent
from tramscan.passes.steps import Steps, together
from tramscan.scan.groups import Grouping
from tramscan.scan.inputs import Floats
from tramscan.scores.contrasts import ColumnScores, Forms, calibrated_scores, moments
from tramscan.scores.design import Fitted
from tramscan.scores.features import Feature
from tramscan.scores.nodes import ScoredNode, scored_node

_SETTLED = 1e-6  # Standard errors within which the scores count as summing to zero.


@dataclass(frozen=True)
class Question:
    """What is asked of every outcome."""

    treatment: str
    column: str | None = None
    classic: bool = False
    alpha: float = 0.05
    weight: Feature | None = None
    clusters: Grouping | None = None


@dataclass(frozen=True, eq=False)
class Analysis:
    """`given` has the model's parameters as they are, and `fit` their optimum on these rows.

    There is no `fit` where nothing needed one, or where the classic scan could do without.
    """

    question: Question
    model: Model
    node: Node
    given: ScoredNode
    description: Description
    fit: Fit | None
    scores: list[ColumnScores]
    fitted_here: bool

    @property
    def name(self) -> str:
        """The outcome."""
        return self.node.name

    @property
    def columns(self) -> list[str]:
        """The scanned score columns."""
        return [scores.name for scores in self.scores]

    def modelled(self) -> set[str]:
        """Name the modifiers that the calibrated scan cannot flag, since a VC term has them."""
        terms = [t for t in self.node.terms if getattr(t, "treatment", None) in self.columns]
        return set() if self.question.classic else {n for t in terms for n in modifiers_of(t)}

    def moved(self) -> dict[str, float] | None:
        """Say how far the refit moved each exported coefficient that it left comparable."""
        if self.fitted_here or self.fit is None or self.question.classic:
            return None
        curved = {r.parent for r in self.fit.fitted.design.regressors if r.role == "spline"}
        before, after = coefficients_of(self.given.fitted), coefficients_of(self.fit.fitted)
        return {name: after[name] - value for name, value in before.items() if name not in curved}


def coefficients_of(fitted: Fitted) -> dict[str, float]:
    """Give the terms' coefficients in their covariates' own units."""
    pairs = zip(fitted.design.regressors, fitted.parameters[fitted.design.size :], strict=True)
    return {r.name: float(value * r.scale) for r, value in pairs if r.role == "term"}


def fit_model(
    outcome: Variable, parents: Sequence[Variable], weight: Feature | None, extent: Extent
) -> Steps[tuple[Model, Fit]]:
    """Fit one outcome on the treatment and the covariates, in that order."""
    fit = yield from fit_classical(outcome, parents, weight, extent)
    node = fitted_node(fit, parents, extent.rows)
    outcome = replace(outcome, parents=tuple(parent.name for parent in parents))
    return Model({v.name: v for v in (*parents, outcome)}, {node.name: node}), fit


def analyse_new(
    question: Question, outcome: Variable, parents: Sequence[Variable], extent: Extent
) -> Steps[Analysis]:
    """Fit the classical model, and prepare its scores."""
    model, fit = yield from fit_model(outcome, parents, question.weight, extent)
    node = model.node(outcome.name)
    given = scored_node(model, node, question.weight)
    names = scanned_columns(
        model, node, question.treatment, question.column, classic=question.classic
    )
    if question.classic:
        scores = _raw_scores(given, names)
    else:
        scores = yield from residualised(fit.fitted, names)
    return Analysis(question, model, node, given, fit.description, fit, scores, True)


def analyse_given(
    question: Question, model: Model, name: str, extent: Extent, *, needs_fit: bool
) -> Steps[Analysis]:
    """Prepare the scores of a given model; the calibrated ones at its optimum on these rows."""
    node = model.node(name)
    given = scored_node(model, node, question.weight)
    names = scanned_columns(
        model, node, question.treatment, question.column, classic=question.classic
    )
    levels = {column: model.variables[column].levels for column in needed_columns(model, node)}
    describing, gram = describe(given.fitted.design, levels), None
    if is_plain(node) and not (needs_fit or question.classic):
        description, (gram, sums) = yield from together(describing, moments(given.fitted))
        gram = gram if _is_settled(gram, sums) else None
    else:
        description = yield from describing
    if not question.classic and question.column is None:
        require_arms(given.fitted.design, description, model.variables[question.treatment])

    fit = None
    if needs_fit or not (question.classic or gram is not None):
        try:
            start = yield from widen(
                model, node, given.fitted, description, question.treatment, extent
            )
            known = description if is_plain(node) else None
            fit = yield from refit(start, known, essential=tuple(names))
        except FitError:
            if not question.classic:
                raise
    if question.classic:
        scores = _raw_scores(given, names, description)
    elif fit is not None:
        scores = yield from residualised(fit.fitted, names)
    else:
        assert gram is not None
        scores = calibrated_scores(given.fitted, gram, names)
    return Analysis(question, model, node, given, description, fit, scores, False)


def _is_settled(gram: Floats, sums: Floats) -> bool:
    lengths = np.sqrt(np.maximum(np.diag(gram), 1e-300))
    correlations = gram / np.outer(lengths, lengths)
    # Regressors far from zero would make this Gram too inexact to judge, or to residualise by.
    if not np.isfinite(correlations).all() or np.linalg.eigvalsh(correlations)[0] < 1e-4:
        return False
    distance = (sums / lengths) @ np.linalg.solve(correlations, sums / lengths)
    return bool(distance < _SETTLED**2)


def residualised(fitted: Fitted, names: Sequence[str]) -> Steps[list[ColumnScores]]:
    """Give the calibrated scan's score columns."""
    terms = {r.name for r in fitted.design.regressors}
    if absent := [name for name in names if name not in terms]:
        raise FitError(f"{absent[0]!r} has no contrast in the rows used. Scan another column.")
    gram, _ = yield from moments(fitted)
    return calibrated_scores(fitted, gram, names)


def _raw_scores(
    given: ScoredNode, names: Sequence[str], description: Description | None = None
) -> list[ColumnScores]:
    matrix = given.forms[[given.names.index(name) for name in names]]
    for name, form in zip(names, matrix, strict=True) if description else ():
        assert description is not None
        several = np.count_nonzero(form[1:]) > 1  # A reference level, whose mean is its share.
        constant = several or not description.deviations @ np.abs(form[1:])
        if constant and abs(form[0] + form[1:] @ description.means) < 1e-13:
            raise InputError(f"The score column {name!r} is constant, so there is nothing to scan.")
    forms = Forms(given.fitted, matrix)
    return [ColumnScores(name, forms, place, classic=True) for place, name in enumerate(names)]

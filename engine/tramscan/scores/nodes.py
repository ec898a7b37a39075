"""A model's node as a design, and its score columns."""

from dataclasses import dataclass

import numpy as np

from tramscan.kernels.latent import score_columns
from tramscan.model.parameters import LinearShift, Model, Node, Variable, VaryingCoefficient
from tramscan.model.structure import has_plain_intercept, level_name, score_names
from tramscan.scan.inputs import Floats
from tramscan.scores.design import Design, Fitted, Regressor
from tramscan.scores.features import Column, Feature, FlexiblePart
from tramscan.storage.chunks import Chunk


def linear_regressors(variable: Variable, center: float = 0.0) -> list[Regressor]:
    """Give a number's one regressor, or the contrasts of each level against the first."""
    name, column = variable.name, Column(variable.name, variable.levels)
    if variable.levels is None:
        return [Regressor(name, name, column, center=center)]
    contrasts = range(1, len(variable.levels))
    return [Regressor(level_name(variable, level), name, column, level) for level in contrasts]


@dataclass(frozen=True, eq=False)
class ScoredNode:
    """A node with its parameters as they are. `forms` gives each score column's regressor."""

    fitted: Fitted
    names: list[str]
    forms: Floats

    def write_scores(self, chunk: Chunk, out: Floats, at: int) -> None:
        """Fill `out` (score columns by rows) from row `at`; NaN in incomplete rows."""
        score_columns(self.fitted.latent(chunk, self.forms), out, at)


def scored_node(model: Model, node: Node, weight: Feature | None = None) -> ScoredNode:
    """Lay a node out for the kernels."""
    regressors: list[Regressor] = []
    values: list[float] = []
    entries: list[tuple[float, range, float]] = []  # A constant, regressors, and their factor.
    reference = 0.0
    for term in node.terms:
        first = len(regressors)
        if isinstance(term, VaryingCoefficient):
            feature = FlexiblePart(model, node, "regressors", term.treatment)
            regressors.append(Regressor(term.treatment, term.treatment, feature))
            values.append(term.beta0)
        elif isinstance(term, LinearShift):
            variable = model.variables[term.parent]
            regressors += linear_regressors(variable, term.center)
            if variable.levels is None:
                values.append(term.weights[0])
            else:
                values += list(term.weights[1:] - term.weights[0])
                reference += term.weights[0]
                entries.append((1.0, range(first, len(regressors)), -1.0))
        for place in range(first, len(regressors)):
            entries.append((regressors[place].center, range(place, place + 1), 1.0))
    names = score_names(model, node)
    forms = np.zeros((len(entries), 1 + len(regressors)))
    for form, (constant, places, factor) in zip(forms, entries, strict=True):
        form[0], form[places.start + 1 : places.stop + 1] = constant, factor
    design, intercept = _intercept_design(model, node, tuple(regressors), weight)
    fitted = Fitted(design, np.concatenate([intercept, values])).shifted(reference)
    return ScoredNode(fitted, names, forms)


def _intercept_design(
    model: Model, node: Node, regressors: tuple[Regressor, ...], weight: Feature | None
) -> tuple[Design, Floats]:
    intercept, levels = node.intercept, model.variables[node.name].levels
    outcome: Feature = Column(node.name, levels)
    domain, row_cutpoints = (0.0, 1.0), None
    if has_plain_intercept(node):
        assert intercept.values is not None
        values = intercept.values
        if levels is None:
            values, domain = np.diff(values, prepend=0.0), (intercept.lower, intercept.upper)
    elif levels is None:  # `h(y)` stands in for the outcome, under the identity.
        outcome, values = FlexiblePart(model, node, "intercept"), np.array([0.0, 1.0])
    else:
        row_cutpoints, values = FlexiblePart(model, node, "intercept"), np.zeros(len(levels) - 1)
    linear = all(isinstance(term, LinearShift) for term in node.terms)
    offset: Feature | None = None if linear else FlexiblePart(model, node, "offset")
    if linear and row_cutpoints is not None:
        offset = _Incomplete(row_cutpoints)
    ordinal, size = levels is not None, len(values)
    parts = node.name, outcome, ordinal, size, regressors, domain, offset, row_cutpoints, weight
    return Design(*parts), values


@dataclass(frozen=True, eq=False)
class _Incomplete(Feature):
    """Zero, or NaN where the cutpoints are: the kernels do not look for gaps in those."""

    cutpoints: Feature

    @property
    def columns(self) -> tuple[str, ...]:
        return self.cutpoints.columns

    def compute(self, chunk: Chunk) -> Floats:
        return self.cutpoints.values(chunk)[0] * 0.0

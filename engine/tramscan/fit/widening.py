"""Give a flexible model room to correct itself on the scanned rows.

What its networks got wrong makes the scores drift along covariates, which a scan of many rows
would mistake for effect modification. docs/method.md gives the reason for each added regressor.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from tramscan import limits
from tramscan.errors import InputError
from tramscan.fit import starts
from tramscan.fit.description import Description, UsedRows
from tramscan.model.parameters import ComplexShift, LinearShift, Model, Node, VaryingCoefficient
from tramscan.model.structure import modifiers_of
from tramscan.passes.sampling import Extent
from tramscan.passes.steps import Steps, together
from tramscan.scan.binning import lay_out
from tramscan.scan.cells import quantiles
from tramscan.scan.inputs import Floats
from tramscan.scores.design import Design, Fitted, Regressor
from tramscan.scores.features import (
    AtMost,
    Column,
    CutpointShift,
    Feature,
    FlexiblePart,
    Hinge,
    Lookup,
    Product,
    TransformAt,
)

_KNOTS = [0.1, 0.3, 0.5, 0.7, 0.9]
_FINE_KNOTS = [0.01, 0.04, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.96, 0.99]
_ROWS_PER_FINE_SPLINE, _ROWS_TO_HALVE = 10_000, 20_000
_MOST_FINE_SPLINES = _MOST_CROSSED_INPUTS = 8

Bases = Mapping[str, list[Feature]]


def widen(
    model: Model,
    node: Node,
    given: Fitted,
    description: Description,
    treatment: str,
    extent: Extent,
) -> Steps[Fitted]:
    """Give the same function in a wider design; a plain node's design stays as it is."""
    shaping = [name for network in node.intercept.networks for name in network.inputs]
    shifting = [term.network for term in node.terms if isinstance(term, ComplexShift)]
    networks = [*node.intercept.networks, *shifting]
    modifiers = [name for term in node.terms for name in modifiers_of(term)]
    inputs = {*modifiers, *(name for network in networks for name in network.inputs)}
    linear = [term.parent for term in node.terms if isinstance(term, LinearShift)]
    parents = sorted({*inputs, *linear} - {treatment}) if inputs else []
    fine = len(inputs) <= min(_MOST_FINE_SPLINES, description.rows // _ROWS_PER_FINE_SPLINE)

    columns = {name: Column(name, model.variables[name].levels) for name in parents}
    shares: dict[Feature, list[float]] = {
        column: _FINE_KNOTS if fine and name in inputs else _KNOTS
        for name, column in columns.items()
        if column.levels is None
    }
    outcome, used = given.design.outcome, UsedRows(given.design)
    # So many rows would reveal every error in the shape that a network gives `h`.
    halved = bool(shaping) and not given.design.ordinal and description.rows >= _ROWS_TO_HALVE
    if halved:
        outcome = Column(node.name)
        shares[outcome] = [0.5]
    elif isinstance(outcome, FlexiblePart):
        shares[outcome] = starts.DOMAIN_SHARES
    binnings = yield from together(*(lay_out(feature, extent) for feature in shares))
    rankings = (quantiles(one, used, extent, shares[one.keyed]) for one in binnings)
    found = yield from together(*rankings)
    knots = dict(zip(shares, found, strict=True))
    bases = {name: list(_basis(column, knots.get(column))) for name, column in columns.items()}

    stretches = []
    if halved:
        given = _at_one_value(model, node, given, float(knots[outcome][0]))
    elif outcome in knots:
        given = _under_bernstein(given, knots[outcome])
        stretches = list(_stretches(given.design, bases, shaping))
    elif given.design.row_cutpoints is not None:
        given = _at_one_cutpoint(given, description)
    design = given.design
    regressors = [*stretches, *design.regressors, *_splines(model, bases, linear)]
    for network in networks:
        regressors += _crossings(bases, [name for name in network.inputs if name in bases])
    for term in node.terms:
        if isinstance(term, VaryingCoefficient):
            regressors += _modifications(design, term, bases)
    if design.offset is not None and inputs:  # Many rows may find the networks worse than splines.
        regressors.append(
            Regressor("networks", "", design.offset, role="modifier" if modifiers else "spline")
        )
    if len(regressors) > limits.COEFFICIENTS:
        raise InputError(
            f"The calibrated scan of {node.name!r} needs {len(regressors):,} coefficients; the "
            f"limit is {limits.COEFFICIENTS:,}. Use fewer parents, or set `method: classic`."
        )
    return given.recoded(design.with_regressors(regressors))


def _basis(column: Column, knots: Floats | None) -> Iterator[Feature]:
    """Give a line and hinges that are zero at the median, or the indicators of the levels."""
    if knots is None:
        yield from (Lookup(column, row) for row in np.eye(len(column.levels or ()))[1:])
        return
    median, spread = knots[len(knots) // 2], (knots[-1] - knots[0]) or 1.0
    for knot in [-np.inf, *np.unique(knots)]:
        yield Hinge(column, knot, max(knot, median), 1.0 / spread)


def _under_bernstein(given: Fitted, ends: Floats) -> Fitted:
    """Put a Bernstein polynomial, at first the identity, over the model's own `h(y)`."""
    domain = starts.bernstein_domain(given.design.name, ends)
    design = replace(given.design, size=starts.CONTROL_POINTS, domain=domain)
    identity = np.concatenate([starts.straight_line(design.size, *domain), given.parameters[2:]])
    return Fitted(design, identity).shifted(given.parameters[0])


def _at_one_cutpoint(given: Fitted, description: Description) -> Fitted:
    """Split the levels in two halves. The one cutpoint left is a shift, which splines can mend."""
    design = given.design
    assert design.row_cutpoints is not None
    cut = int(np.abs(np.cumsum(description.levels)[:-1] - description.rows / 2).argmin())
    outcome = Lookup(design.outcome, (np.arange(design.size + 1) > cut).astype(np.float64))
    offset = CutpointShift(design.row_cutpoints, cut, design.offset)
    halved = replace(design, outcome=outcome, size=1, offset=offset, row_cutpoints=None)
    return Fitted(halved, np.append(given.parameters[cut], given.parameters[design.size :]))


def _at_one_value(model: Model, node: Node, given: Fitted, value: float) -> Fitted:
    """Model only whether the outcome is at most `value`, whose log odds are `h(value) + s`."""
    outcome = AtMost(Column(node.name), value)
    offset = TransformAt(model, node, value, given.design.offset)
    halved = replace(given.design, outcome=outcome, ordinal=True, size=1, offset=offset)
    return Fitted(halved, np.append(-given.parameters[0], given.parameters[2:]))


def _stretches(design: Design, bases: Bases, parents: list[str]) -> Iterator[Regressor]:
    latent = Hinge(design.outcome, -np.inf, sum(design.domain) / 2, 1.0)
    for name in parents:
        for place, feature in enumerate(bases.get(name, [])):
            product = Product(feature, latent)
            yield Regressor(f"{name}#{place}", "", product, role="stretch", slope=feature)


def _splines(model: Model, bases: Bases, linear: list[str]) -> Iterator[Regressor]:
    for name, basis in bases.items():
        # A linear shift already has its line, or all its levels.
        known = 0 if name not in linear else len(model.variables[name].levels or "1")
        for place, feature in enumerate(basis[known:]):
            yield Regressor(f"{name}#{place}", name, feature, role="spline")


def _crossings(bases: Bases, names: list[str]) -> Iterator[Regressor]:
    for one, other in combinations(names if len(names) <= _MOST_CROSSED_INPUTS else [], 2):
        product = Product(bases[one][0], bases[other][0])
        yield Regressor(f"{one}#{other}", "", product, role="spline")


def _modifications(design: Design, term: VaryingCoefficient, bases: Bases) -> Iterator[Regressor]:
    treatment = design.regressors[design.index(term.treatment)].feature
    for name in modifiers_of(term):
        for place, feature in enumerate(bases.get(name, [])):
            product = Product(treatment, feature)
            yield Regressor(f"{term.treatment}:{name}#{place}", "", product, role="modifier")

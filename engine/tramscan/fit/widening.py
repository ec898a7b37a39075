"""A stored node's regressors for a refit, with room for a flexible one to correct itself.

What its networks got wrong makes the scores drift along covariates, which a scan of many rows
would mistake for effect modification. docs/method.md gives the reason for each added regressor.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import combinations

import numpy as np

from tramscan.binning.candidates import Coded, as_candidate
from tramscan.binning.grids import encode
from tramscan.design.family import Family, Outcome
from tramscan.design.features import Product, Within, totals
from tramscan.design.flexible import FlexiblePart, InterceptAt
from tramscan.design.regressors import Regressor, Role
from tramscan.design.splines import indicators, spline
from tramscan.families.choice import family_of
from tramscan.families.logit import Logit
from tramscan.fit.census import Range
from tramscan.model.parameters import ComplexShift, LinearShift, Model, Node, VaryingCoefficient
from tramscan.model.structure import modifiers_of
from tramscan.passes.features import Column, Feature, Floats
from tramscan.passes.rows import Rows
from tramscan.passes.steps import Steps

NETWORKS = "(networks)"
_MOST_CROSSED_INPUTS = 8


def rescaled(regressor: Regressor, ranges: Mapping[Column, Range]) -> Regressor:
    """Center and scale a stored node's regressor on the rows at hand, as a new one would be."""
    if not isinstance(regressor.feature, Column) or regressor.level != -1:
        return regressor
    low, high = np.clip(ranges[regressor.feature][:2], regressor.low, regressor.high).tolist()
    if not low <= high:  # No row has a value.
        return regressor
    return replace(regressor, center=min(max(0.0, low), high), scale=1.0 / (high - low or 1.0))


def refit_family(
    model: Model, node: Node, outcome: Outcome, rows: Rows
) -> Steps[tuple[Family, Floats, list[Regressor]]]:
    """Give the family in which a node is refitted, its start, and what stands for its intercept.

    Many rows would reveal every error in the shape that a network gives the intercept. So there the
    outcome is cut in two, which leaves one cutpoint: a shift, which splines can mend.
    """
    if not node.intercept.networks:
        return *(yield from family_of(outcome).start(outcome, rows)), []
    if levels := outcome.column.levels:
        (counts,) = yield from totals(outcome.column, len(levels), None)
        cut = float(np.abs(np.cumsum(counts)[:-1] - rows.count / 2).argmin())
        family = Logit(Within(outcome.column, cut, np.inf))
    else:
        (halves,) = yield from encode([as_candidate(outcome.column)], rows, 2)
        cut = float(halves.candidate.numbers_of(halves.cuts)[max(halves.size - 2, 0)])
        family = Logit(Within(outcome.column, -np.inf, cut), sign=-1.0)
    intercept = Regressor("(intercept)", "", InterceptAt(model, node, cut), role="curve")
    return *(yield from family.marginal(outcome.name, rows)), [intercept]


def widening(
    model: Model, node: Node, treatment: str, terms: list[Regressor], rows: Rows
) -> Steps[list[Regressor]]:
    """Give the regressors that a refit adds to the node's own `terms`; none without a network."""
    shifts = [term.network for term in node.terms if isinstance(term, ComplexShift)]
    networks = [*node.intercept.networks, *shifts]
    modifiers = [name for term in node.terms for name in modifiers_of(term)]
    if not (inputs := {*modifiers, *(name for network in networks for name in network.inputs)}):
        return []
    linear = {term.parent for term in node.terms if isinstance(term, LinearShift)}
    columns = [
        Column(name, model.variables[name].levels)
        for name in sorted((inputs | linear) - {treatment})
    ]
    numbers = yield from encode(
        [as_candidate(column) for column in columns if not column.levels], rows
    )
    # Only the networks' own inputs get the finest splines.
    bases = {
        one.candidate.name: spline(
            one, rows.count / 4 if one.candidate.name in inputs else 100, "curve"
        )
        for one in numbers
    }
    bases |= {
        one.name: indicators(one, range(1, len(one.levels)), "curve")
        for one in columns
        if one.levels
    }
    known = {term.name for term in terms}
    added = [
        regressor for basis in bases.values() for regressor in basis if regressor.name not in known
    ]
    for network in networks:
        added += _products(
            [one for one in numbers if one.candidate.name in network.inputs and one.size > 1]
        )
    for term in node.terms:
        if isinstance(term, VaryingCoefficient):
            times = next(own.feature for own in terms if own.name == term.treatment)
            for name in modifiers_of(term):
                added += modified(bases.get(name, []), term.treatment, times)
    if shifts or modifiers:  # Many rows may find the networks worse than the splines.
        role: Role = "modifier" if modifiers else "curve"
        added.append(Regressor(NETWORKS, "", FlexiblePart(model, node, "offset"), role=role))
    return added


def modified(basis: list[Regressor], column: str, times: Feature) -> list[Regressor]:
    """Let the coefficient of `column`, whose regressor is `times`, change along a basis."""
    return [replace(r, name=f"{column}:{r.name}", role="modifier", times=times) for r in basis]


def _products(inputs: list[Coded]) -> Iterator[Regressor]:
    for pair in combinations(inputs if len(inputs) <= _MOST_CROSSED_INPUTS else [], 2):
        (first, second), ends = (
            (one.candidate for one in pair),
            [one.candidate.numbers_of(one.lows) for one in pair],
        )
        product = Product(
            first.numbers, second.numbers, (float(np.median(ends[0])), float(np.median(ends[1])))
        )
        scale = 1.0 / float(np.ptp(ends[0]) * np.ptp(ends[1]))
        yield Regressor(f"{first.name}*{second.name}", "", product, scale=scale, role="curve")

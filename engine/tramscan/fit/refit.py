"""Bring a given model to its optimum on the scanned rows, with its networks as an offset.

Away from that optimum the scores drift along every covariate that matters, which a scan would
mistake for effect modification. docs/method.md gives the reasons for each added regressor.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from tramscan import limits
from tramscan.errors import InputError
from tramscan.fit import starts
from tramscan.fit.classical import Fit, require_convergence
from tramscan.fit.description import Description, UsedRows, describe
from tramscan.fit.newton import Optimum, maximise
from tramscan.model.parameters import ComplexShift, LinearShift, Model, Node, VaryingCoefficient
from tramscan.model.structure import modifiers_of
from tramscan.passes.sampling import Extent
from tramscan.passes.steps import Steps, together
from tramscan.scan.cells import quantiles
from tramscan.scan.inputs import Floats
from tramscan.scores.design import Fitted, Regressor
from tramscan.scores.features import Column, Feature, FlexiblePart, Hinge, Lookup, Product

_KNOT_SHARES = [0.1, 0.3, 0.5, 0.7, 0.9]
_RIDGE = 1.0  # On standardised added regressors: as much as a few rows, enough against separation.


def network_inputs(node: Node) -> dict[str, list[str]]:
    """Name the parents that enter through networks, by the kind of term."""
    inputs = {"intercept": [name for net in node.intercept.networks for name in net.inputs]}
    inputs["shift"] = [
        n for t in node.terms if isinstance(t, ComplexShift) for n in t.network.inputs
    ]
    inputs["modifier"] = [name for term in node.terms for name in modifiers_of(term)]
    return inputs


def widen(model: Model, node: Node, given: Fitted, treatment: str, extent: Extent) -> Steps[Fitted]:
    """Give the same function, in a design with room to correct what networks got wrong."""
    design, inputs = given.design, network_inputs(node)
    used, added = UsedRows(design), []
    flexible = [name for names in inputs.values() for name in names]
    linear = [term.parent for term in node.terms if isinstance(term, LinearShift)]
    parents = [name for name in dict.fromkeys(flexible + linear) if flexible and name != treatment]
    numeric = [name for name in parents if model.variables[name].levels is None]
    columns = {name: Column(name, model.variables[name].levels) for name in parents}
    rankings = [quantiles(columns[name], used, extent, _KNOT_SHARES) for name in numeric]
    transformed = isinstance(design.outcome, FlexiblePart)
    if transformed:
        rankings.append(quantiles(design.outcome, used, extent, starts.DOMAIN_SHARES))
    found = yield from together(*rankings)
    knots = dict(zip(numeric, found, strict=False))
    bases = {name: list(_basis(columns[name], knots.get(name))) for name in parents}

    if transformed:  # A Bernstein polynomial of the given `h(y)`, starting from the identity.
        lower, upper = starts.bernstein_domain(node.name, found[-1])
        design = replace(design, size=starts.CONTROL_POINTS, domain=(lower, upper))
        line = (
            starts.straight_line(design.size, lower, upper)
            + np.eye(design.size)[0] * given.parameters[0]
        )
        given = Fitted(design, np.concatenate([line, given.parameters[2:]]))
        latent = Hinge(design.outcome, -np.inf, 0.5 * (lower + upper), 1.0)
        for name, feature in _named(bases, inputs["intercept"]):
            added.append(
                Regressor(name, "", Product(feature, latent), role="stretch", slope=feature)
            )
    added += design.regressors
    for name in parents:  # A linear shift already has its line, or its levels.
        own = (
            bases[name][1 if name in knots else len(bases[name]) :]
            if name in linear
            else bases[name]
        )
        for label, feature in _named({name: own}, [name]):
            added.append(Regressor(label, name, feature, role="spline"))
    for term in node.terms:
        for label, feature in _named(bases, modifiers_of(term)):
            assert isinstance(term, VaryingCoefficient)
            regressor = design.regressors[design.index(term.treatment)].feature
            product = Product(regressor, feature)
            added.append(Regressor(f"{term.treatment}:{label}", "", product, role="modifier"))
    if len(added) > limits.COEFFICIENTS:
        raise InputError(
            f"The calibrated scan of {node.name!r} needs {len(added):,} coefficients; the limit "
            f"is {limits.COEFFICIENTS:,}. Use fewer parents, or set `method: classic`."
        )
    return given.recoded(design.with_regressors(added))


def _basis(column: Column, knots: Floats | None) -> Iterator[Feature]:
    """Give a line and hinges that are zero at the median, or the indicators of the levels."""
    if knots is None:
        assert column.levels is not None
        yield from (Lookup(column, row) for row in np.eye(len(column.levels))[1:])
        return
    median, spread = knots[len(knots) // 2], (knots[-1] - knots[0]) or 1.0
    for knot in [-np.inf, *np.unique(knots)]:
        yield Hinge(column, knot, max(knot, median), 1.0 / spread)


def _named(bases: dict[str, list[Feature]], names: object) -> Iterator[tuple[str, Feature]]:
    for name, basis in bases.items():
        if name in names:  # type: ignore[operator]
            yield from ((f"{name}#{place}", feature) for place, feature in enumerate(basis))


def refit(
    start: Fitted,
    description: Description | None = None,
    *,
    essential: tuple[str, ...] = (),
    tolerance: float | None = None,
) -> Steps[Fit]:
    """Climb from `start` on the rows at hand, which `description` describes if it is known.

    Other terms may turn out aliased or separated there, which leaves the fit of the `essential`
    ones sound.
    """
    if description is None:
        description = yield from describe(start.design)
    start = start.recoded(description.standardised(start.design))
    start = _with_open_intervals(starts.without_empty_levels(start, description))
    design = start.design
    optimum = yield from maximise(
        start,
        description.rows,
        tolerance=tolerance or starts.tolerance_for(description.rows),
        last=essential,
        ridge=np.array([_RIDGE * (r.role != "term") for r in design.regressors]),
    )
    lost = [place for place in optimum.diverging if design.regressors[place].name in essential]
    if lost or not (optimum.converged or _is_limit(optimum)):
        require_convergence(replace(optimum, diverging=lost or optimum.diverging))
    return Fit(optimum, description)


def _is_limit(optimum: Optimum) -> bool:
    """Say whether the fitted probabilities settled, though some coefficient did not."""
    return bool(optimum.diverging) and optimum.fitted.design.ordinal


def _with_open_intervals(start: Fitted) -> Fitted:
    """Reopen the intervals of levels that had no rows when the model was fitted."""
    design = start.design
    cutpoints = start.parameters[: design.size]
    if not design.ordinal or design.row_cutpoints is not None:
        return start
    gaps = np.diff(cutpoints)
    if not ((gaps < 1e-8) | (gaps > 25.0)).any():
        return start
    nearest = np.abs(cutpoints).argmin()
    opened = np.cumsum(np.concatenate([[0.0], gaps.clip(1e-2, 5.0)]))
    opened += cutpoints[nearest] - opened[nearest]
    return Fitted(design, np.concatenate([opened, start.parameters[design.size :]]))

"""One node of a flow, term by term."""

from collections.abc import Mapping
from dataclasses import replace

from tramscan.errors import InputError, listing
from tramscan.export.spec import (
    InterceptOptions,
    NetworkOptions,
    NodeSpec,
    Strict,
    TermSpec,
    VaryingOptions,
    parse,
)
from tramscan.export.weights import Weights, fold_network, input_scalings, variable_width
from tramscan.model.constraints import constrain
from tramscan.model.parameters import (
    ComplexShift,
    Intercept,
    LinearShift,
    Network,
    Node,
    Term,
    Variable,
    VaryingCoefficient,
)


def export_node(
    name: str, spec: NodeSpec, variables: Mapping[str, Variable], weights: Weights
) -> Node:
    """Convert a node. Its terms keep the formula's order, which is that of its score columns."""
    first, *shifts = ((term, [variables[p] for p in term.parents]) for term in spec.terms)
    intercept = _intercept(*first, variables[name], weights)
    terms = tuple(_shift(*shift, weights) for shift in shifts)
    weights.ignore("calibrated")
    weights.finish()
    return Node(name, intercept, terms)


def _intercept(
    term: TermSpec, parents: list[Variable], own: Variable, weights: Weights
) -> Intercept:
    if term.term != "I":
        raise _custom(term)
    options = parse(InterceptOptions, term.options, "the intercept")
    if own.levels is None:
        kind, settings = options.transform or "bernstein", options.transform_kwargs
        size = {"bernstein": settings.n_coeffs, "spline": 3 * settings.bins - 1, "affine": 2}[kind]
        lower, upper = float(weights.take("ut.xmin")), float(weights.take("ut.xmax"))
        bare = Intercept(kind, lower=lower, upper=upper, bound=settings.bound)
    else:
        bare, size = Intercept("cutpoints"), len(own.levels) - 1

    if not parents:
        free = weights.take("intercept.theta", size)
        return replace(bare, values=constrain(bare.kind, free[:, None], bare.bound)[:, 0])
    scalings = input_scalings(weights, "intercept", parents, options)
    additive = {f"intercept.nets.{i}": [parent] for i, parent in enumerate(parents)}
    groups = {"intercept.net": parents} if options.allow_interaction else additive
    networks = tuple(
        fold_network(weights, module, inputs, size, options, scalings)
        for module, inputs in groups.items()
    )
    return replace(bare, networks=networks)


def _shift(term: TermSpec, parents: list[Variable], weights: Weights) -> Term:
    if term.term not in ("LS", "CS", "VC"):
        raise _custom(term)
    label = f"the {term.term} term of {listing(term.parents)}"
    if not parents or (term.term == "LS" and len(parents) > 1):
        raise InputError(f"one of its {term.term} terms has {len(parents)} parents")
    if term.term == "CS":
        options = parse(NetworkOptions, term.options, label)
        module = "shifts." + "+".join(term.parents)
        return ComplexShift(_shift_network(weights, module, parents, options))

    first, *modifiers = parents
    module = f"shifts.{first.name}"
    if term.term == "LS":
        parse(Strict, term.options, label)
        coefficients = weights.take(f"{module}.fc.weight", 1, variable_width(first))
        return LinearShift(first.name, coefficients[0])
    varying = parse(VaryingOptions, term.options, label)
    return VaryingCoefficient(
        treatment=first.name,
        beta0=float(weights.take(f"{module}.beta0")),
        center=float(weights.take(f"{module}.center")),
        network=_shift_network(weights, module, modifiers, varying) if modifiers else None,
        centered=bool(varying.propensity),
    )


def _shift_network(
    weights: Weights, module: str, inputs: list[Variable], options: NetworkOptions
) -> Network:
    scalings = input_scalings(weights, module, inputs, options)
    return fold_network(weights, f"{module}.net", inputs, 1, options, scalings)


def _custom(term: TermSpec) -> InputError:
    return InputError(
        f"it has the custom term {term.term!r}, where only tramdag's own intercepts and its "
        "LS, CS and VC terms can be exported"
    )

"""What a node has beyond linear shifts and a simple intercept, evaluated on one chunk.

Kernels are imported where they are used, so that a model compiles only those it needs.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tramscan.errors import InputError, listing
from tramscan.model.constraints import constrain
from tramscan.model.parameters import (
    ComplexShift,
    Intercept,
    LinearShift,
    Model,
    Network,
    Node,
    VaryingCoefficient,
)
from tramscan.model.structure import needed_columns
from tramscan.storage.chunks import Chunk

if TYPE_CHECKING:
    from tramscan.scores.networks import PackedNetwork

Floats = NDArray[np.float64]
Columns = Mapping[str, Floats]

# A complex intercept's parameters are made for about this many cells at a time, to stay in cache.
_BLOCK_CELLS = 1 << 17


class FlexibleParts(NamedTuple):
    """Arrays over a chunk's rows, NaN where any of `needed_columns` is missing.

    `offset` sums the CS networks and each VC term's `(network - center) * z`; the linear shifts
    and `beta0 * z` are left out. `regressors` has that `z` by treatment. `intercept` is `h(y)`,
    or an ordinal node's finite cutpoints as (levels - 1, rows), or None where `Intercept.values`
    holds cutpoints or Bernstein control points that all rows share.
    """

    offset: Floats | None
    regressors: dict[str, Floats]
    intercept: Floats | None


def flexible_parts(model: Model, node: Node, chunk: Chunk) -> FlexibleParts:
    """Run the node's networks, propensities and transform on a chunk."""
    simple = node.intercept.kind in ("cutpoints", "bernstein") and not node.intercept.networks
    if simple and all(isinstance(term, LinearShift) for term in node.terms):
        return FlexibleParts(None, {}, None)

    names = needed_columns(model, node)
    columns = {name: chunk.numbers(name, model.variables[name].levels) for name in names}
    missing = _missing_rows(columns, chunk)
    with np.errstate(all="ignore"):  # Missing rows warn; overflow in others is refused below.
        offset, regressors = _shifts(model, node, columns)
        intercept = None if simple else _intercept(model, node, columns)
    for part in (offset, *regressors.values(), intercept):
        if part is None:
            continue
        sound = np.isfinite(np.atleast_2d(part)).all(axis=0) | missing
        if not sound.all():
            raise InputError(
                f"The model of {node.name!r} overflows in row {chunk.start + sound.argmin():,} "
                f"(counting from 0). Check that {listing(names)} have the units it was trained on."
            )
        if missing.any():
            part[..., missing] = np.nan
    return FlexibleParts(offset, regressors, intercept)


def _missing_rows(columns: Columns, chunk: Chunk) -> NDArray[np.bool_]:
    missing = np.zeros(chunk.rows, bool)
    for name, values in columns.items():
        finite = np.isfinite(values)
        if not finite.all():
            if (infinite := np.isinf(values)).any():
                raise InputError(
                    f"Column {name!r} is infinite in row {chunk.start + infinite.argmax():,} "
                    "(counting from 0). Correct the value, or make it missing."
                )
            missing |= ~finite
    return missing


def _shifts(model: Model, node: Node, columns: Columns) -> tuple[Floats | None, dict[str, Floats]]:
    offset, regressors = None, {}
    for term in node.terms:
        if isinstance(term, LinearShift):
            continue
        output = 0.0 if term.network is None else _packed(model, term.network)(columns)[0]
        shift = np.asarray(output, np.float64)
        if not isinstance(term, ComplexShift):
            # Of two levels, the position is the last one's indicator.
            regressor = columns[term.treatment].copy()
            if term.centered:
                regressor -= _propensity(model, model.node(term.treatment), columns)
            regressors[term.treatment] = regressor
            shift = (shift - term.center) * regressor
        offset = shift if offset is None else np.add(offset, shift, out=offset)
    return offset, regressors


def _propensity(model: Model, treatment: Node, columns: Columns) -> Floats:
    """Give P(second level) from all the terms of a binary node."""
    offset, regressors = _shifts(model, treatment, columns)
    log_odds = np.zeros(len(columns[treatment.name])) if offset is None else offset
    for term in treatment.terms:
        if isinstance(term, VaryingCoefficient):
            log_odds += term.beta0 * regressors[term.treatment]
        elif isinstance(term, LinearShift) and model.variables[term.parent].levels is None:
            log_odds += term.weights[0] * (columns[term.parent] - term.center)
        elif isinstance(term, LinearShift):
            log_odds += term.weights[np.fmax(columns[term.parent], 0).astype(np.intp)]
    cutpoints = treatment.intercept.values
    log_odds -= (_intercept(model, treatment, columns) if cutpoints is None else cutpoints)[0]
    return 1 / (1 + np.exp(-log_odds))


def _intercept(model: Model, node: Node, columns: Columns) -> Floats:
    own, levels = columns[node.name], model.variables[node.name].levels
    values = np.empty(len(own) if levels is None else (len(levels) - 1, len(own)))
    for rows, parameters in _parameter_blocks(model, node, columns):
        if levels is None:
            _transform(node.intercept, parameters, own[rows], values[rows])
        else:
            values[:, rows] = parameters
    return values


def _parameter_blocks(model: Model, node: Node, columns: Columns) -> Iterator[tuple[slice, Floats]]:
    intercept = node.intercept
    if intercept.values is not None:
        yield slice(None), intercept.values.reshape(-1, 1)
        return
    first, *others = (_packed(model, network) for network in intercept.networks)
    step = max(_BLOCK_CELLS // len(intercept.networks[0].biases[-1]), 1024)
    for start in range(0, len(columns[node.name]), step):
        rows = slice(start, start + step)
        free = sum((network(columns, rows) for network in others), first(columns, rows))
        yield rows, constrain(intercept.kind, free, intercept.bound)


def _transform(intercept: Intercept, parameters: Floats, outcome: Floats, h: Floats) -> None:
    position = (outcome - intercept.lower) / (intercept.upper - intercept.lower)
    if intercept.kind != "bernstein":
        position = (2 * position - 1) * intercept.bound
    if intercept.kind == "affine":
        h[:] = parameters[0] + parameters[1] * position
        return
    from tramscan.kernels.transforms import rational_spline, varying_bernstein

    evaluate = rational_spline if intercept.kind == "spline" else varying_bernstein
    evaluate(parameters, position, h)


def _packed(model: Model, network: Network) -> "PackedNetwork":
    from tramscan.scores.networks import PackedNetwork

    return PackedNetwork(network, model.variables)

"""From a tramdag flow to a model that needs no Torch."""

import graphlib
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from tramscan.errors import InputError, listing
from tramscan.export.nodes import export_node
from tramscan.export.spec import NodeSpec, parse_spec
from tramscan.export.weights import Weights
from tramscan.model.checks import check_node
from tramscan.model.labels import level_codes
from tramscan.model.parameters import Model, Node, Variable, VaryingCoefficient

_REMEDY = "Save or train the flow again without that part."


def from_torch(flow_or_checkpoint: Any) -> Model:
    """Export a live `tramdag.CausalFlowDAG`, or the checkpoint at a path.

    A checkpoint is exported whole or not at all. Of a live flow, the nodes that need something
    unsupported are listed in `Model.refused`, and raise when they are asked for.
    """
    from tramscan.export.sources import read_checkpoint, read_flow  # This imports Torch.

    saved = isinstance(flow_or_checkpoint, str | os.PathLike)
    source = (read_checkpoint if saved else read_flow)(flow_or_checkpoint)
    origin = f"the checkpoint {flow_or_checkpoint}" if saved else "the flow"
    try:
        model = _export(parse_spec(source.spec), source.state)
    except InputError as error:
        raise InputError(f"Cannot export {origin}: {error}. {_REMEDY}") from None
    if model.refused and (saved or not model.nodes):
        name, reason = next(iter(model.refused.items()))
        raise InputError(f"Cannot export node {name!r} of {origin}: {reason}")

    flags = (source.state.get(_flag(name), source.state.get("calibrated")) for name in model.nodes)
    if any(flag is not None and not flag.any() for flag in flags):
        warnings.warn(
            f"Exporting {origin}, which was never fitted: its weights are the random start.",
            stacklevel=2,
        )
    return model


def _flag(node: str) -> str:
    return f"nodes.{node}.calibrated"


def _export(specs: Mapping[str, NodeSpec], state: Mapping[str, Any]) -> Model:
    variables = {
        name: Variable(name, level_codes(spec.levels) if spec.levels else None, True, spec.parents)
        for name, spec in specs.items()
    }
    weights = _weights_by_node(specs, state)
    nodes: dict[str, Node] = {}
    refused: dict[str, str] = {}
    for name in _causal_order(specs):
        try:
            with np.errstate(all="ignore"):  # The check refuses whatever has overflowed.
                node = export_node(name, specs[name], variables, weights[name])
            _check_propensities(node, refused)
            check_node(node, variables, nodes)
            nodes[name] = node
        except InputError as error:
            refused[name] = f"{error}. {_REMEDY}"
    return Model(variables, {name: nodes[name] for name in specs if name in nodes}, refused)


def _weights_by_node(specs: Mapping[str, NodeSpec], state: Mapping[str, Any]) -> dict[str, Weights]:
    owned: dict[str, dict[str, Any]] = {f"nodes.{name}": {} for name in specs}
    for key, tensor in state.items():
        owner = ".".join(key.split(".")[:2])  # Torch allows no dot in a node's name.
        if owner in owned:
            owned[owner][key] = tensor
        elif key != "calibrated":
            raise InputError(f"it has the unknown weight {key!r}")
    return {name: Weights(f"nodes.{name}.", owned[f"nodes.{name}"]) for name in specs}


def _causal_order(specs: Mapping[str, NodeSpec]) -> list[str]:
    graph = {name: spec.parents for name, spec in specs.items()}
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        raise InputError(f"its graph has the cycle {listing(error.args[1])}") from None


def _check_propensities(node: Node, refused: Mapping[str, str]) -> None:
    for term in node.terms:
        if isinstance(term, VaryingCoefficient) and term.centered and term.treatment in refused:
            reason = refused[term.treatment].removesuffix(f". {_REMEDY}")
            raise InputError(f"its centered VC term needs node {term.treatment!r}, but {reason}")

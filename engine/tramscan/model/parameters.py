"""A model as frozen, typed arrays. docs/method.md says what each part means."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from os import PathLike
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tramscan.errors import InputError, UnknownNameError, listing, suggest


@dataclass(frozen=True)
class Variable:
    """A column that the model knows: numeric, or with `levels`, the first being the reference."""

    name: str
    levels: tuple[str, ...] | None = None
    ordered: bool = True
    parents: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Network:
    """A multilayer perceptron of its `inputs`; one with levels enters one-hot, all levels.

    Features are `(x - input_center) * input_scale`. `weights[i]` is (inputs, outputs), with
    batch normalisation folded in. The last layer has no activation.
    """

    inputs: tuple[str, ...]
    input_center: NDArray[np.float64]
    input_scale: NDArray[np.float64]
    weights: tuple[NDArray[np.float32], ...]
    biases: tuple[NDArray[np.float32], ...]
    activation: Literal["relu", "sigmoid", "tanh"]


@dataclass(frozen=True, eq=False)
class LinearShift:
    """Adds `weights[0] * (parent - center)`, or `weights[level]` for a parent with levels."""

    parent: str
    weights: NDArray[np.float64]
    center: float = 0.0


@dataclass(frozen=True, eq=False)
class ComplexShift:
    """Adds a network of its parents."""

    network: Network


@dataclass(frozen=True, eq=False)
class VaryingCoefficient:
    """Adds `(beta0 + network - center) * z`: the treatment, less its propensity if centered."""

    treatment: str
    beta0: float
    center: float
    network: Network | None
    centered: bool


Term = LinearShift | ComplexShift | VaryingCoefficient


@dataclass(frozen=True, eq=False)
class Intercept:
    """The cutpoints of an ordinal node, or the transform `h` of a continuous one.

    A simple intercept has `values`: the finite cutpoints, or all Bernstein control points, or
    the parameters of a spline or affine `h`. A complex one has `networks`, whose outputs add up
    to each row's unconstrained parameters. `lower` and `upper` are the ends of the domain of `h`.
    """

    kind: Literal["cutpoints", "bernstein", "spline", "affine"]
    values: NDArray[np.float64] | None = None
    networks: tuple[Network, ...] = ()
    lower: float = 0.0
    upper: float = 1.0
    bound: float = 5.0  # a spline or affine `h` sees its domain as -bound to bound


@dataclass(frozen=True)
class Convergence:
    """How a classical fit ended. `max_abs_score` is the largest mean score, at the last pass."""

    converged: bool
    iterations: int
    log_likelihood: float
    max_abs_score: float
    rows_used: int
    rows_dropped: int


@dataclass(frozen=True, eq=False)
class Node:
    """One variable's transformation model."""

    name: str
    intercept: Intercept
    terms: tuple[Term, ...]
    convergence: Convergence | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """A fitted TRAM-DAG, or classical fits of one or more outcomes.

    `refused` gives the reason for each node of a flow that could not be exported.
    """

    variables: Mapping[str, Variable]
    nodes: Mapping[str, Node]
    refused: Mapping[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<tramscan model of {listing(self.nodes)}>"

    def node(self, name: str) -> Node:
        """Look a node up by name."""
        if name in self.refused:
            raise InputError(f"Node {name!r} was not exported: {self.refused[name]}")
        if name not in self.nodes:
            raise UnknownNameError(f"The model has no node {name!r}. {suggest(name, self.nodes)}")
        return self.nodes[name]

    @property
    def convergence(self) -> dict[str, Convergence]:
        """The convergence report of each node that tramscan fitted."""
        return {name: node.convergence for name, node in self.nodes.items() if node.convergence}

    def descendants(self, name: str) -> set[str]:
        """Give the variables that `name` causes, directly or not."""
        found: set[str] = set()
        frontier = {name}
        while frontier:
            children = {v.name for v in self.variables.values() if frontier.intersection(v.parents)}
            frontier = children - found
            found |= children
        return found

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model as one versioned file that `load_model` reads."""
        from tramscan.model.file import save_model

        save_model(self, path)

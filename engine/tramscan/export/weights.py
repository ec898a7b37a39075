"""One node's tensors, each taken exactly once, and networks folded from them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from tramscan.errors import InputError, listing
from tramscan.export.spec import NetworkOptions
from tramscan.model.parameters import Network, Variable

if TYPE_CHECKING:
    from torch import Tensor

Floats = NDArray[np.float64]

_BATCH_NORM_EPSILON = 1e-5  # Torch's default, which tramdag keeps.


class Weights:
    """The tensors under `prefix`. One that is never taken stands for a part we would skip."""

    def __init__(self, prefix: str, tensors: Mapping[str, "Tensor"]) -> None:
        self._prefix = prefix
        self._left = dict(tensors)

    def take(self, name: str, *shape: int) -> Floats:
        """Give a copy of a tensor that must be there, finite and of this shape."""
        key = self._prefix + name
        if key not in self._left:
            raise InputError(f"the weight {key!r} is missing")
        tensor = self._left.pop(key)
        if tensor.shape != shape:
            raise InputError(f"the weight {key!r} has shape {tuple(tensor.shape)}, not {shape}")
        if not tensor.is_floating_point() or tensor.is_sparse or tensor.is_meta:
            raise InputError(f"the weight {key!r} is not a plain tensor of floats")
        values = tensor.detach().cpu().double().numpy().copy()
        if not np.isfinite(values).all():
            raise InputError(f"the weight {key!r} is NaN or infinite, so training has diverged")
        return values

    def ignore(self, name: str) -> None:
        """Pass over bookkeeping that has no part in the model's function."""
        self._left.pop(self._prefix + name, None)

    def finish(self) -> None:
        """Refuse whatever is left."""
        if self._left:
            raise InputError(f"it has the unknown weight {listing(self._left)}")


def input_scalings(
    weights: Weights, module: str, inputs: list[Variable], options: NetworkOptions
) -> dict[str, tuple[float, float]]:
    """Give the center and scale of each of a term's inputs. One-hot inputs are never scaled."""
    scalings = {variable.name: (0.0, 1.0) for variable in inputs}
    numeric = [variable.name for variable in inputs if variable.levels is None]
    method, stored = options.input_transform, f"{module}._input_transform"
    if method is None or not numeric:
        return scalings
    if callable(method) or method not in ("minmax", "standardize"):
        kind = "a callable" if callable(method) else f"the unknown {method!r} as its"
        raise InputError(
            f"the term of {listing(scalings)} has {kind} `input_transform`, "
            "where only 'minmax' and 'standardize' can be exported"
        )
    names = ("lo", "hi") if method == "minmax" else ("mean", "std")
    centers, second = (weights.take(f"{stored}.{name}", len(numeric)) for name in names)
    spreads = second - centers if method == "minmax" else second
    for name, center, spread in zip(numeric, centers, spreads, strict=True):
        if spread <= 0:
            raise InputError(f"{name!r} was constant in training, so {method!r} divides by zero")
        scalings[name] = center, 1 / spread
    return scalings


def fold_network(
    weights: Weights,
    module: str,
    inputs: list[Variable],
    outputs: int,
    options: NetworkOptions,
    scalings: Mapping[str, tuple[float, float]],
) -> Network:
    """Read a Torch `Sequential`, folding each batch normalisation into the layer before it."""
    matrices, biases = [], []
    width, position = sum(variable_width(variable) for variable in inputs), 0
    for units in options.units:
        matrix = weights.take(f"{module}.{position}.weight", units, width).T
        bias = weights.take(f"{module}.{position}.bias", units)
        if options.batch_norm:
            position += 1
            gain, shift, mean, variance = (
                weights.take(f"{module}.{position}.{name}", units)
                for name in ("weight", "bias", "running_mean", "running_var")
            )
            weights.ignore(f"{module}.{position}.num_batches_tracked")
            gain /= np.sqrt(variance + _BATCH_NORM_EPSILON)
            matrix, bias = matrix * gain, (bias - mean) * gain + shift
        matrices.append(matrix)
        biases.append(bias)
        width, position = units, position + 2  # The activation has a position but no weights.
    matrices.append(weights.take(f"{module}.{position}.weight", outputs, width).T)
    biases.append(np.zeros(outputs))
    return Network(
        inputs=tuple(variable.name for variable in inputs),
        input_center=np.array([scalings[variable.name][0] for variable in inputs]),
        input_scale=np.array([scalings[variable.name][1] for variable in inputs]),
        weights=tuple(np.ascontiguousarray(matrix, np.float32) for matrix in matrices),
        biases=tuple(bias.astype(np.float32) for bias in biases),
        activation=options.activation,
    )


def variable_width(variable: Variable) -> int:
    """Count the features of a parent: itself, or an indicator for every level."""
    return 1 if variable.levels is None else len(variable.levels)

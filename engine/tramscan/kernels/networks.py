"""A multilayer perceptron in float32, on tiles of rows that stay in the first-level cache.

Rows lie across vector lanes. The sums of four units stay in registers while their inputs
stream past, and ReLU is applied on the way out, which BLAS would need further passes for.
"""

from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import float32, float64, int64, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from tramscan.kernels.compiler import helper, kernel, reads, writes

ACTIVATIONS = ("relu", "sigmoid", "tanh")
_RELU, _SIGMOID, _TANH = range(3)

GROUP = 4
# As many rows as let a group's sums fill half of the vector registers.
_WIDEST_TILE = 64
_TILE = _WIDEST_TILE if binding.get_host_cpu_features().get("avx512f") else 16


@intrinsic
def _sum_group(_: Any, parameters: Any, source: Any, inputs: Any, floor: Any, target: Any) -> Any:
    """Write `max(bias + weights @ source, floor)` for `GROUP` units of one tile."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        vector = ir.VectorType(ir.FloatType(), _TILE)
        first_lane = ir.Constant(ir.VectorType(ir.IntType(32), _TILE), None)
        numbers, source_units, target_units = (
            context.make_array(signature.args[i])(context, builder, arguments[i]).data
            for i in (0, 1, 4)
        )

        def unit(units: Any, position: Any) -> Any:
            return builder.gep(builder.bitcast(units, vector.as_pointer()), [position])

        def spread(number: Any) -> Any:
            single = builder.insert_element(vector(None), number, cgutils.int32_t(0))
            return builder.shuffle_vector(single, single, first_lane)

        def parameter(row: Any, member: int) -> Any:
            position = builder.add(builder.mul(row, row.type(GROUP)), row.type(member))
            return spread(builder.load(builder.gep(numbers, [position])))

        count = arguments[2]
        sums = [cgutils.alloca_once_value(builder, parameter(count, k)) for k in range(GROUP)]
        with cgutils.for_range(builder, count) as loop:
            values = builder.load(unit(source_units, loop.index), align=4)
            for k, total in enumerate(sums):
                product = builder.fmul(values, parameter(loop.index, k), flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        lowest = spread(arguments[3])
        for k, total in enumerate(sums):
            value = builder.load(total)
            value = builder.select(builder.fcmp_ordered("<", value, lowest), lowest, value)
            builder.store(value, unit(target_units, count.type(k)), align=4)

    return types.void(parameters, source, int64, float32, target), generate


@helper()
def _squash(units: NDArray[np.float32], scale: np.float32, base: np.float32) -> None:
    """Replace x by `base + scale * tanh(scale * x)`: tanh itself, or with halves the sigmoid.

    The C library's tanh is a scalar call. Here p / q is a Padé approximant of the half angle's
    tanh, and doubling the angle damps its error to float32's own.
    """
    for i in range(len(units)):
        half = min(max(np.float32(0.5) * scale * units[i], np.float32(-4.5)), np.float32(4.5))
        square = half * half
        p = half * (np.float32(10395) + square * (np.float32(1260) + square * np.float32(21)))
        q = np.float32(10395) + square * (np.float32(4725) + square * (np.float32(210) + square))
        units[i] = base + scale * (p + p) * q / (p * p + q * q)


@kernel(
    reads(float64, 2),
    reads(int64),
    reads(float64, 2),
    reads(int64),
    reads(float32),
    int64,
    writes(float32),
    writes(float32, 2),
)
def run_network(
    columns: NDArray[np.float64],
    levels: NDArray[np.int64],
    scaling: NDArray[np.float64],
    widths: NDArray[np.int64],
    parameters: NDArray[np.float32],
    activation: int,
    scratch: NDArray[np.float32],
    outputs: NDArray[np.float32],
) -> None:
    """Fill `outputs` (outputs, rows) from `columns` (inputs, rows).

    An input with `levels` > 0 enters one-hot; any other is centered and scaled by its column of
    `scaling`. `widths` counts the features and each layer's units. For each layer and each
    `GROUP` of its units, `parameters` holds a row of weights per input, then a row of biases.
    `scratch` comes from `new_scratch`.
    """
    rows = columns.shape[1]
    half = len(scratch) // 2
    for start in range(0, rows, _TILE):
        count = min(_TILE, rows - start)
        source, target = scratch[:half], scratch[half:]
        feature = 0
        for j in range(len(levels)):
            values = columns[j, start:]
            center, scale = scaling[0, j], scaling[1, j]
            for level in range(max(levels[j], 1)):
                encoded = source[feature * _TILE :]
                if levels[j]:
                    for i in range(count):
                        encoded[i] = values[i] == level
                else:
                    for i in range(count):
                        encoded[i] = (values[i] - center) * scale
                feature += 1

        position = 0
        for layer in range(1, len(widths)):
            inputs, hidden = widths[layer - 1], layer < len(widths) - 1
            floor = np.float32(0 if hidden and activation == _RELU else -np.inf)
            for first in range(0, widths[layer], GROUP):
                own, sums = parameters[position:], target[first * _TILE :]
                _sum_group(own, source, inputs, floor, sums)  # type: ignore[call-arg]
                position += (inputs + 1) * GROUP
            if hidden and activation != _RELU:
                base = np.float32(0.5 if activation == _SIGMOID else 0)
                _squash(target[: widths[layer] * _TILE], np.float32(1) - base, base)
            source, target = target, source

        for k in range(len(outputs)):
            computed, written = source[k * _TILE :], outputs[k, start:]
            for i in range(count):
                written[i] = computed[i]


def new_scratch(width: int) -> NDArray[np.float32]:
    """Give room for two layers of the widest tile, starting on a cache line."""
    size = 2 * (width + GROUP) * _WIDEST_TILE
    room = np.zeros(size + 16, np.float32)
    return room[-room.ctypes.data % 64 // 4 :][:size]

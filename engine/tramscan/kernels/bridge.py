"""The chance that a Brownian bridge, seen only at given times, leaves a band.

Times come as intervals: `ends[i]` closes one in which the bridge is seen every `steps[i]`.
"""

import math

import numpy as np
from numba import float64
from numpy.typing import NDArray

from tramscan.kernels.compiler import helper, kernel, reads

Floats = NDArray[np.float64]

_NODES = 28
_REACH, _TABLE_STEPS = 8.0, 256.0
_POINTS = np.arange(-_REACH * _TABLE_STEPS, _REACH * _TABLE_STEPS + 2) / _TABLE_STEPS
_RAMP = np.array(
    [
        a * 0.5 * math.erfc(-a / math.sqrt(2)) + math.exp(-a * a / 2) / math.sqrt(2 * math.pi)
        for a in _POINTS.tolist()
    ]
)
_ROOTS, _WEIGHTS = (np.array(part) for part in np.polynomial.legendre.leggauss(12))


@helper()
def _normal_cdf(x: float) -> float:
    return 0.5 * math.erfc(-x / math.sqrt(2.0))


@helper()
def _overshoot(x: float) -> float:
    """Siegmund's `nu`: the share of continuous crossings that steps of scaled size `x` catch."""
    if x < 1.5:
        return math.exp(-0.5826 * x)
    half, cdf = 0.5 * x, _normal_cdf(0.5 * x)
    density = math.exp(-0.5 * half * half) / math.sqrt(2.0 * math.pi)
    return max(math.exp(-0.5826 * x), (cdf - 0.5) / half / (half * cdf + density))


@kernel(reads(float64), reads(float64), float64)
def continuity_shift(ends: Floats, steps: Floats, level: float) -> float:
    """Give how far to raise `level` so that Kolmogorov's law fits times that are all close.

    With even, small steps this is `0.5826 sqrt(step)`. Intervals count as much as they are
    likely to hold the crossing.
    """
    slope, focus = 4.0 * max(level, 0.1), min(level, 4.0) ** 2
    caught = total = before = 0.0
    for i in range(ends.size):
        middle = 0.5 * (before + ends[i])
        variance = max(middle * (1.0 - middle), 1e-4)
        weight = (ends[i] - before) * math.exp(-0.5 * focus / variance) / variance**1.5
        caught += weight * _overshoot(slope * math.sqrt(steps[i]))
        total += weight
        before = ends[i]
    return -math.log(caught / total) / slope


@helper()
def _height(level: float, time: float) -> float:
    return level / math.sqrt(max(time * (1.0 - time), 1e-300))


@helper()
def _resolution(level: float, time: float) -> float:
    """The time in which the standardised bridge moves by a fraction of its tail's scale."""
    height = _height(level, time)
    return time * (1.0 - time) * (0.8 / min(max(height, 2.0), 200.0)) ** 2


@kernel(reads(float64), reads(float64), float64)
def checkpoints(ends: Floats, steps: Floats, level: float) -> tuple[Floats, Floats]:
    """Thin the times to those that matter: give them, and the standardised band at each.

    Where times were left out, the band narrows by as much as they would have caught.
    """
    lowest, before = math.inf, 0.0
    for i in range(ends.size):
        dense = steps[i] < 0.5 * (ends[i] - before)
        lowest = min(lowest, _height(level, min(max(0.5, before), ends[i]) if dense else ends[i]))
        before = ends[i]
    highest = math.sqrt(lowest * lowest + 18.0) + 1e-9 * lowest
    room = 16384
    times, spans, roots = np.empty(room), np.zeros(room), np.zeros(room)
    count, before = 0, 0.0
    for i in range(ends.size):
        length, nearest = ends[i] - before, min(max(0.5, before), ends[i])
        pieces = 1
        if _height(level, nearest) < highest:
            pieces = max(1, round(length / max(steps[i], _resolution(level, nearest))))
        for piece in range(pieces):
            time = before + length * (piece + 1) / pieces
            if _height(level, time) > highest or count == room - 1:
                continue
            if count < 2 or time - times[count - 2] > _resolution(level, times[count - 1]):
                count += 1
            times[count - 1] = time
            spans[count - 1] += length / pieces
            roots[count - 1] += length / pieces * math.sqrt(min(steps[i], length / pieces))
        before = ends[i]
    heights = np.empty(count)
    for j in range(count):
        height = _height(level, times[j])
        slope, squares = height * height / level, 0.0
        for side in range(max(j, 1), min(j + 2, count)):
            fine, coarse = roots[side] / spans[side], math.sqrt(spans[side])
            squares += math.log(_overshoot(slope * fine) / _overshoot(slope * coarse)) ** 2
        heights[j] = max(height - math.sqrt(0.5 * squares) / height, 1e-3 * height)
    return times[:count], heights


@helper()
def _ramp(a: float) -> float:
    """`E max(a - Z, 0)` for a standard normal `Z`."""
    if abs(a) >= _REACH:
        return max(a, 0.0)
    position = (a + _REACH) * _TABLE_STEPS
    index = np.uint64(position)
    return _RAMP[index] + (position - index) * (_RAMP[index + np.uint64(1)] - _RAMP[index])


@helper()
def _survival(nodes: Floats, alive: Floats, mean: float, spread: float) -> float:
    """Average an even function, linear between `nodes` and zero past them, over a normal."""
    total, inverse = -alive[0], 1.0 / spread
    for mirrored in range(2):
        center = -mean if mirrored else mean
        if (nodes[0] - center) * inverse > _REACH:
            total += alive[0]
            continue
        total += alive[-1] * _normal_cdf((nodes[-1] - center) * inverse)
        previous = _ramp((nodes[0] - center) * inverse)
        for k in range(1, _NODES):
            ramp = _ramp((nodes[k] - center) * inverse)
            fall = (alive[k - 1] - alive[k]) / (nodes[k] - nodes[k - 1])
            total += fall * spread * (ramp - previous)
            previous = ramp
    return total


@kernel(reads(float64), reads(float64))
def log_crossing(times: Floats, heights: Floats) -> float:
    """Give the log chance that the standardised bridge exceeds `heights` at one of `times`.

    It sums the chances of a first crossing at each time. The recursion carries the chance of no
    earlier crossing *given* the position, which stays of order one however far out the band is.
    """
    lowest = math.inf
    for j in range(times.size):
        lowest = min(lowest, heights[j])
    nodes, alive = np.empty(_NODES), np.empty(_NODES)
    next_nodes, next_alive = np.empty(_NODES), np.empty(_NODES)
    total, link, spread = 0.0, 0.0, 1.0
    for j in range(times.size):
        height = heights[j]
        reach = math.sqrt(height * height + 28.0) - height
        if j:
            later = times[j] * (1.0 - times[j - 1])
            link = math.sqrt(times[j - 1] * (1.0 - times[j]) / later)
            spread = max(math.sqrt((times[j] - times[j - 1]) / later), 1e-9)
            reach = min(reach, max((heights[j - 1] + 5.0 * spread) / link - height, 0.0))
        for k in range(_ROOTS.size):
            root = 0.5 * (_ROOTS[k] + 1.0)
            position = height + reach * root * root
            mass = _WEIGHTS[k] * reach * root * math.exp(0.5 * (lowest**2 - position**2))
            total += mass * (_survival(nodes, alive, link * position, spread) if j else 1.0)
        depth = min(height, 9.0 / height)
        for k in range(_NODES):
            next_nodes[k] = height - depth * (1.0 - k / (_NODES - 1)) ** 2
            next_alive[k] = _survival(nodes, alive, link * next_nodes[k], spread) if j else 1.0
        nodes, alive, next_nodes, next_alive = next_nodes, next_alive, nodes, alive
    return min(math.log(2.0 * total / math.sqrt(2.0 * math.pi)) - 0.5 * lowest**2, 0.0)

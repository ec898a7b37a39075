"""From ordered cells to the running sum: its maximum, its landmarks, and the cells to open."""

import numpy as np
from numba import float64, int64

from tramscan.kernels.cells import SCORE, SIZE, Floats, Integers
from tramscan.kernels.compiler import kernel, reads

PROBES = 126
# Slightly off round numbers, so that a balanced design never sits on an edge.
_HEAVY_SHARE = 0.015713
_PROBE_SPACING = 0.999293 / PROBES


@kernel(reads(float64, 2))
def running_sums(sums: Floats) -> Floats:
    """Accumulate the cells' sums."""
    running = np.empty((sums.shape[0], sums.shape[1]))
    for lane in range(0, sums.shape[1], 4):
        a = b = c = d = 0.0
        for cell in range(sums.shape[0]):
            a, b = a + sums[cell, lane], b + sums[cell, lane + 1]
            c, d = c + sums[cell, lane + 2], d + sums[cell, lane + 3]
            running[cell, lane], running[cell, lane + 1] = a, b
            running[cell, lane + 2], running[cell, lane + 3] = c, d
    return running


@kernel(reads(float64, 2), reads(float64, 2), int64, float64)
def path_peak(
    sums: Floats, running: Floats, tie_lane: int, drift: float
) -> tuple[float, int, Integers]:
    """Give the largest `|score - drift * tie_lane|` at a cell's end, and that cell.

    Also give the cells inside which the path might go further, judging by the positive and
    negative parts of their scores.
    """
    peak, where = -1.0, 0
    for cell in range(sums.shape[0]):
        height = abs(running[cell, SCORE] - drift * running[cell, tie_lane])
        if height > peak:
            peak, where = height, cell
    rivals = np.empty(sums.shape[0] + 1, np.int64)
    found, before = 0, 0.0
    for cell in range(sums.shape[0]):
        pull = -drift * sums[cell, tie_lane]
        rise = 0.5 * (sums[cell, SIZE] + sums[cell, SCORE]) + max(pull, 0.0)
        fall = 0.5 * (sums[cell, SIZE] - sums[cell, SCORE]) - min(pull, 0.0)
        rivals[found] = cell
        found += max(before + rise, fall - before) > peak * (1.0 - 1e-12)
        before = running[cell, SCORE] - drift * running[cell, tie_lane]
    return peak, where, rivals[:found]


@kernel(reads(int64), reads(int64), reads(float64, 2), int64, float64)
def landmarks(
    low: Integers, high: Integers, sums: Floats, lane: int, total: float
) -> tuple[Integers, Integers]:
    """Give the cells that describe a candidate's ties, and the cells at which to cut a grid.

    The first are the heavy cells, and those hit by evenly spaced probes of the remaining
    variance. Once they are pure they depend on the data alone, not on the bins. The grid adds
    the cell before a heavy one, and the last.
    """
    heavy, light = _HEAVY_SHARE * total, 0.0
    for cell in range(low.size):
        if sums[cell, lane] < heavy or low[cell] != high[cell]:
            light += sums[cell, lane]
    marks, cuts = np.empty(4 * PROBES, np.int64), np.empty(4 * PROBES, np.int64)
    marked = cut = probe = 0
    passed, target = 0.0, light * (0.5 - 0.5 * (PROBES - 1) * _PROBE_SPACING)
    for cell in range(low.size):
        share = sums[cell, lane]
        hit = share >= heavy
        if hit and cell and (cut == 0 or cuts[cut - 1] != cell - 1) and low[cell] == high[cell]:
            cuts[cut] = cell - 1
            cut += 1
        if not hit or low[cell] != high[cell]:
            passed += share
            while probe < PROBES and passed > target:
                hit = True
                probe += 1
                target += light * _PROBE_SPACING
        if hit:
            marks[marked] = cell
            marked += 1
        if hit or cell == low.size - 1:
            cuts[cut] = cell
            cut += 1
    return marks[:marked], cuts[:cut]

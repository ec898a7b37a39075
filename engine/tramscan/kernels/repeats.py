"""Repeated scans: each repeat's sums by group, and its statistic.

A row adds its *amplitude*, `base (z - m)`, times its draw. Both are whole numbers, and float32
holds a tile's sums of them exactly, so the sums do not depend on how the rows are cut.
"""

import math

import numpy as np
from numba import boolean, float32, float64, int64, uint64

from tramscan.kernels.compiler import Floats, Integers, helper, kernel, reads, writes
from tramscan.kernels.draws import LANES, Draws, draw
from tramscan.kernels.readings import (
    BEND_WEIGHT,
    CENTER,
    FREEDOM,
    GROUP,
    LOG_BEND,
    MAP_POINTS,
    MAP_STEP,
    OFFSET,
    SHARE,
    SLOPE,
    STEP_ERROR,
    TREND_WEIGHT,
    chi_square,
)
from tramscan.kernels.tables import ADDRESS, FIRST_BIN, WIDE
from tramscan.kernels.tails import log_cauchy, log_chi_square_tail, normal_deviate
from tramscan.kernels.vectors import add_scaled_rows, pointer, prefetch

_TILE = 2048


@helper()
def _sort_rows(
    candidate: Integers,
    start: int,
    base: Floats,
    z: Floats,
    codes: Floats,
    rows: Integers,
    amplitudes: Draws,
    ends: Integers,
) -> None:
    """List a tile's rows and their amplitudes by group. Group `g` ends at `ends[g + 1]`."""
    own, homes = codes[candidate[FIRST_BIN] :], np.empty(z.size, np.uint32)
    words = pointer(candidate[ADDRESS] + 4 * start, np.int32)
    bytes_ = pointer(candidate[ADDRESS] + start, np.uint8)
    for i in range(z.size):
        homes[i] = words[i] if candidate[WIDE] else bytes_[i]
    for group in range(ends.size):
        ends[group] = 0
    for i in range(z.size):
        ends[np.uint64(np.int64(own[homes[i], GROUP]) + 2)] += 1
    for group in range(1, ends.size):
        ends[group] += ends[group - 1]
    for i in range(z.size):
        slot = np.uint64(np.int64(own[homes[i], GROUP]) + 1)
        place = np.uint64(ends[slot])
        rows[place], amplitudes[place] = i, np.rint(base[i] * (z[i] - own[homes[i], CENTER]))
        ends[slot] += 1


@kernel(
    int64, uint64, int64, reads(int64), reads(float32), reads(int64), reads(float64),
    reads(float64), reads(int64, 2), reads(float64, 2), reads(int64), writes(float64, 3),
)  # fmt: skip
def add_repeats(
    scheme: int,
    seed: np.uint64,
    first_block: int,
    units: Integers,
    pool: Draws,
    strata: Integers,
    base: Floats,
    z: Floats,
    candidates: Integers,
    codes: Floats,
    offsets: Integers,
    sums: Floats,
) -> None:
    """Add each row's draws to its group of each candidate: `sums` is (blocks, groups, lanes).

    `candidates` and `codes` are as for the tables; a code whose group is -1 is left out. Each
    candidate's groups start at its entry of `offsets`.
    """
    memory = np.empty((_TILE + 1) * LANES, np.float32)
    skip = np.int64(-np.int64(memory.ctypes.data) % 64) // 4
    draws = memory[skip : skip + _TILE * LANES].reshape((_TILE, LANES))
    rows = np.empty((len(candidates), _TILE), np.uint16)
    amplitudes = np.empty((len(candidates), _TILE), np.float32)
    ends = np.empty(offsets[-1] + 2 * len(candidates), np.int64)
    for start in range(0, z.size, _TILE):
        tile = slice(start, start + _TILE)
        for place in range(len(candidates)):
            own = ends[offsets[place] + 2 * place : offsets[place + 1] + 2 * place + 2]
            _sort_rows(
                candidates[place],
                start,
                base[tile],
                z[tile],
                codes,
                rows[place],
                amplitudes[place],
                own,
            )
        for block in range(len(sums)):
            draw(scheme, seed, first_block + block, units[tile], pool, strata, draws)
            for place in range(len(candidates)):
                for group in range(offsets[place], offsets[place + 1]):
                    first, end = ends[group + 2 * place], ends[group + 2 * place + 1]
                    if end > first:
                        at = (block * sums.shape[1] + group) * LANES
                        for line in range(0, LANES, 8):  # The sums outgrow the cache.
                            prefetch(sums, at + 2 * LANES + line)
                        add_scaled_rows(
                            sums,
                            at,
                            draws,
                            rows[place, first:end],
                            amplitudes[place, first:end],
                            LANES,
                        )


@helper()
def _mapped(log_p: Floats, deviate: float) -> float:
    """Interpolate a reading's log p-value; past the last point it falls along its last slope."""
    point = min(int(deviate / MAP_STEP), MAP_POINTS - 2)
    return log_p[point] + (deviate / MAP_STEP - point) * (log_p[point + 1] - log_p[point])


@kernel(
    reads(float64, 3), int64, float64, reads(float64, 2), reads(float64), reads(float64, 2), boolean
)
def read_repeats(
    sums: Floats,
    first: int,
    unit: float,
    groups: Floats,
    readings: Floats,
    maps: Floats,
    stats: bool,
) -> Floats:
    """Give each repeat's log p-value, and if `stats` its statistic, as `read_tables` would.

    The candidate's groups start at `first` in `sums`, which count in `unit`.
    """
    found, size = np.empty((2, len(sums) * LANES)), len(groups)
    work, scores, deviations = np.empty((5, LANES)), np.empty(size), np.empty(size)
    total, running, trend, split, bend = work[0], work[1], work[2], work[3], work[4]
    for block in range(len(sums)):
        own, log_p, stat = sums[block, first:], found[0, block * LANES :], found[1, block * LANES :]
        if readings[FREEDOM] > 0.0:
            for lane in range(LANES):
                for group in range(size):
                    scores[group] = own[group, lane] * unit
                raw = chi_square(scores, groups, deviations)
                stat[lane] = max(readings[OFFSET] + readings[SLOPE] * raw, 0.0)
                log_p[lane] = log_chi_square_tail(stat[lane], readings[FREEDOM])
            continue
        for lane in range(LANES):
            total[lane] = running[lane] = trend[lane] = split[lane] = bend[lane] = 0.0
        for group in range(size):
            along, across = groups[group, TREND_WEIGHT], groups[group, BEND_WEIGHT]
            for lane in range(LANES):
                total[lane] += own[group, lane]
                trend[lane] += along * own[group, lane]
                bend[lane] += across * own[group, lane]
        for group in range(size):
            share, error = groups[group, SHARE], groups[group, STEP_ERROR]
            scale = unit / error if error > 0.0 else 0.0
            for lane in range(LANES):
                running[lane] += own[group, lane]
                split[lane] = max(split[lane], abs(running[lane] - share * total[lane]) * scale)
        for lane in range(LANES):
            log_p[lane] = _mapped(maps[0], abs(trend[lane]) * unit)
            if readings[LOG_BEND] <= 0.0:
                others = _mapped(maps[1], split[lane]), _mapped(maps[2], abs(bend[lane]) * unit)
                log_p[lane] = log_cauchy(log_p[lane], others[0], others[1], 0.999)
            stat[lane] = normal_deviate(log_p[lane]) if stats else math.nan
    return found

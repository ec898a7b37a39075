"""The pass that fills each candidate's table: eight sums for each of its bins and each arm."""

import numpy as np
from numba import float64, int64, uint8
from numpy.typing import NDArray

from tramscan.kernels.compiler import Floats, Integers, helper, kernel, reads, writes
from tramscan.kernels.tiles import ROW_EXPECTED, ROW_OBSERVED, ROW_SCORE, ROW_WEIGHT, aligned_zeros
from tramscan.kernels.vectors import add_lanes, add_to_rows, pointer, set_four

Order = NDArray[np.uint16]
N, R, RR, W, OBS, WZ, WZZ, RZ, LANES = range(9)  # Sums of 1, r, r^2, w, o, w z, w z^2 and r z.
OWN_RW, OWN_WW = R, RR  # Of `r w` and `w^2`, in the second set.
HISTOGRAM = 128  # The first bins of every table describe the distribution of `r z`.
MOMENTS, RESERVED = HISTOGRAM, HISTOGRAM + 1  # The next has other sums over all of an arm's rows:
RZRZ, WW, RRW, UR, UU = range(5)  # (r z)^2, a w^2, r^2 w, u r and u^2, where u = r^2 - a w.
ADDRESS, WIDE, FIRST_BIN = range(3)
_TILE = 8192
_SMALLEST, _LARGEST = 2.0**-5, 2.0**11 * (1 - 1e-9)


@helper()
def _add_one(codes: Integers, start: int, rows: Order, lanes: Floats, sums: Floats) -> None:
    own = sums[codes[FIRST_BIN] :]
    if codes[WIDE]:
        words = pointer(codes[ADDRESS] + 4 * start, np.int32)
        for i in range(rows.size):
            add_lanes(own, LANES * np.int64(words[rows[i]]), lanes, LANES * i, LANES)
    else:
        bytes_ = pointer(codes[ADDRESS] + start, np.uint8)
        for i in range(rows.size):
            add_lanes(own, LANES * np.int64(bytes_[rows[i]]), lanes, LANES * i, LANES)


@helper()
def _add_four(codes: Integers, start: int, rows: Order, lanes: Floats, sums: Floats) -> None:
    """One arm's part of four tables fits the fastest cache, and none waits for its own last row."""
    a, b = (
        pointer(codes[0, ADDRESS] + start, np.uint8),
        pointer(codes[1, ADDRESS] + start, np.uint8),
    )
    c, d = (
        pointer(codes[2, ADDRESS] + start, np.uint8),
        pointer(codes[3, ADDRESS] + start, np.uint8),
    )
    first, second = sums[codes[0, FIRST_BIN] :], sums[codes[1, FIRST_BIN] :]
    third, fourth = sums[codes[2, FIRST_BIN] :], sums[codes[3, FIRST_BIN] :]
    for i in range(rows.size):
        row = rows[i]
        add_to_rows(
            (first, second, third, fourth),
            (a[row], b[row], c[row], d[row]),
            lanes,
            LANES * i,
            LANES,
        )


@kernel(
    reads(float64, 2), reads(float64), reads(uint8), float64, reads(int64, 2), writes(float64, 4)
)
def add_tables(
    terms: Floats, z: Floats, arms: NDArray[np.uint8], scale: float, codes: Integers, sums: Floats
) -> None:
    """Add the rows to `sums`, which is (sets, arms, bins, lanes).

    `terms` has `r`, `w` and `o`, all times the weight `a`, and then `a`. A second set, for sampling
    weights, multiplies `N`, `W`, `WZ` and `WZZ` by `a` again. `codes` has a row for each candidate:
    the address of its codes, whether they are 32 bits wide, and its first bin. `scale` is a typical
    `r z`.
    """
    most = min(_TILE, z.size)
    lanes, sizes = aligned_zeros(most, np.int64(LANES)), np.empty(most, np.int64)
    order = np.empty(most + 1, np.uint16)
    for start in range(0, z.size, _TILE):
        score, expected = terms[ROW_SCORE, start:], terms[ROW_EXPECTED, start:]
        observed, weight = terms[ROW_OBSERVED, start:], terms[ROW_WEIGHT, start:]
        regressor, classes = z[start : start + _TILE], arms[start:]
        for i in range(regressor.size):
            product = score[i] * regressor[i]
            size = min(max(abs(product) * (1.0 / scale), _SMALLEST), _LARGEST)
            octaves = (np.float64(size).view(np.int64) >> 50) - ((1023 - 5) << 2)
            sizes[i] = LANES * ((octaves & 63) + (product > 0.0) * (HISTOGRAM // 2))
        for arm in range(sums.shape[1]):
            count = np.uint64(0)
            for i in range(regressor.size):
                order[count] = i
                count += np.uint64(classes[i] == arm)
            rows, rzrz, ww, rrw, ur, uu = order[:count], 0.0, 0.0, 0.0, 0.0, 0.0
            for i in range(rows.size):
                r, w, own = score[rows[i]], expected[rows[i]], regressor[rows[i]]
                rzrz, ww, rrw = rzrz + (r * own) ** 2, ww + weight[rows[i]] * w * w, rrw + r * r * w
                excess = r * r - weight[rows[i]] * w
                ur, uu = ur + excess * r, uu + excess * excess
                set_four(lanes, LANES * i + N, (1.0, r, r * r, w))
                set_four(
                    lanes, LANES * i + OBS, (observed[rows[i]], w * own, w * own * own, r * own)
                )
            sums[0, arm, MOMENTS, RZRZ] += rzrz
            sums[0, arm, MOMENTS, WW] += ww
            sums[0, arm, MOMENTS, RRW] += rrw
            sums[0, arm, MOMENTS, UR] += ur
            sums[0, arm, MOMENTS, UU] += uu
            for part in range(len(sums)):
                target = sums[part, arm]
                for i in range(rows.size if part else 0):
                    own, r, w = weight[rows[i]], lanes[i, R], lanes[i, W]
                    set_four(lanes, LANES * i + N, (own, r * w, w * w, own * w))
                    lanes[i, WZ], lanes[i, WZZ] = own * lanes[i, WZ], own * lanes[i, WZZ]
                for i in range(rows.size):
                    add_lanes(target, sizes[rows[i]], lanes, LANES * i, LANES)
                done = 0
                while done < len(codes):
                    some = codes[done : done + 4]
                    if len(some) == 4 and not (
                        some[0, WIDE] | some[1, WIDE] | some[2, WIDE] | some[3, WIDE]
                    ):
                        _add_four(some, start, rows, lanes, target)
                        done += 4
                    else:
                        _add_one(codes[done], start, rows, lanes, target)
                        done += 1

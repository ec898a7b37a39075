"""Repeated scans, 64 side by side in vector lanes.

Draws are a hash of (seed, block of repeats, row), and are summed as integers. So a repeat
depends on nothing else: not on chunks, threads, workers or how many repeats there are.
"""

import math

import numpy as np
from numba import float32, float64, int32, int64, uint64
from numpy.typing import NDArray

from tramscan.kernels.cells import Floats, Integers, count_below
from tramscan.kernels.compiler import helper, kernel, reads, writes
from tramscan.kernels.lanes import add_lanes, prefetch

Draws = NDArray[np.int32]
Words = NDArray[np.uint32]

LANES = 64
_TILE = 2048
_NARROW_BINS = 512
_LARGEST_DRAW = 2.0**30
_ROUNDS = 8
_FETCH_ROWS = 2
_RANKED_STRATUM = 64
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@helper(inline=True)
def _mix(key: np.uint64, counter: int) -> np.uint64:
    """Give output `counter` of the SplitMix64 stream that starts at `key`."""
    x = key + np.uint64(counter + 1) * _GOLDEN
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@helper(inline=True)
def _scramble(word: int) -> np.uint32:
    x = np.uint32(np.uint32(word) * np.uint32(0x21F0AAAD))
    x = np.uint32(np.uint32(x ^ np.uint32(x >> np.uint32(15))) * np.uint32(0x735A2D97))
    return np.uint32(np.uint32(x ^ np.uint32(x >> np.uint32(15))) * np.uint32(0x9E3779B1))


@helper(inline=True)
def _turn(digit: np.uint32, word: int, base: np.uint32) -> np.uint32:
    """Add a hash of `word` to `digit`, modulo `base`."""
    top = np.uint32(_scramble(word) >> np.uint32(16))
    total = np.uint32(digit + np.uint32(np.uint32(top * base) >> np.uint32(16)))
    return min(total, np.uint32(total - base))


@helper()
def _ranked_places(keys: Words, salt: np.uint32, index: int, size: int, places: Words) -> None:
    """Shuffle a small stratum by ranking hashes, which never tie."""
    for lane in range(LANES):
        places[0, lane] = 0
        places[1, lane] = _scramble(_scramble(keys[0, lane] + salt + index) ^ keys[1, lane])
    for other in range(size):
        for lane in range(LANES):
            word = _scramble(_scramble(keys[0, lane] + salt + other) ^ keys[1, lane])
            places[0, lane] += word < places[1, lane]


@helper()
def _ciphered_places(keys: Words, salt: np.uint32, index: int, size: int, places: Words) -> None:
    """Shuffle a large stratum with a Feistel cipher on two digits, repeated until in range."""
    columns = np.uint32(math.ceil(math.sqrt(size)))
    rows = np.uint32((size + columns - 1) // columns)
    first_row, first_column = np.uint32(index // columns), np.uint32(index % columns)
    for lane in range(LANES):
        places[1, lane], places[2, lane] = first_row, first_column
    for turn in range(0, _ROUNDS, 2):
        for lane in range(LANES):
            row = _turn(places[1, lane], keys[turn, lane] + salt + places[2, lane], rows)
            places[1, lane] = row
            places[2, lane] = _turn(places[2, lane], keys[turn + 1, lane] + salt + row, columns)
    outside = 0
    for lane in range(LANES):
        places[0, lane] = places[1, lane] * columns + places[2, lane]
        outside += places[0, lane] >= size
    for lane in range(LANES if outside else 0):
        row, column = places[1, lane], places[2, lane]
        while places[0, lane] >= size:
            for turn in range(0, _ROUNDS, 2):
                row = _turn(row, keys[turn, lane] + salt + column, rows)
                column = _turn(column, keys[turn + 1, lane] + salt + row, columns)
            places[0, lane] = row * columns + column


@helper(inline=True)
def _rounded(value: float) -> np.int32:
    return np.int32(np.rint(min(max(value, -_LARGEST_DRAW), _LARGEST_DRAW)))


@helper()
def _draw_signs(key: np.uint64, amplitudes: Floats, units: Integers, draws: Draws) -> None:
    for i in range(amplitudes.size):
        value, signs = _rounded(amplitudes[i]), _mix(key, units[i])
        for lane in range(LANES):
            draws[i, lane] = value if (signs >> np.uint64(lane)) & np.uint64(1) else -value


@helper()
def _draw_shuffles(
    key: np.uint64,
    amplitudes: Floats,
    units: Integers,
    pool: NDArray[np.float32],
    strata: Integers,
    draws: Draws,
) -> None:
    """A row's places wait in `draws` for a few rows, while their residuals are being fetched."""
    keys, places = np.empty((_ROUNDS, LANES), np.uint32), np.empty((3, LANES), np.uint32)
    for word in range(_ROUNDS * LANES):
        keys[word // LANES, word % LANES] = _mix(key, word)
    for i in range(amplitudes.size + _FETCH_ROWS):
        if i < amplitudes.size:
            stratum = count_below(strata, units[i] + 1) - 1
            first, size = strata[stratum], strata[stratum + 1] - strata[stratum]
            salt = np.uint32(_mix(~key, stratum))
            if size <= _RANKED_STRATUM:
                _ranked_places(keys, salt, units[i] - first, size, places)
            else:
                _ciphered_places(keys, salt, units[i] - first, size, places)
            for lane in range(LANES):
                draws[i, lane] = first + places[0, lane]
                prefetch(pool, first + places[0, lane])
        if i >= _FETCH_ROWS:
            row = np.uint64(i - _FETCH_ROWS)
            for lane in range(LANES):
                places[1, lane] = np.float32(pool[np.uint32(draws[row, lane])]).view(np.uint32)
            for lane in range(LANES):
                residual = np.uint32(places[1, lane]).view(np.float32)
                draws[row, lane] = _rounded(amplitudes[row] * residual)


@helper()
def _rows_that_fit(draws: Draws, first: np.int64, end: int) -> int:
    """Give the end of the run of rows from `first` whose sums cannot overflow 32 bits."""
    room = 2**31 - 1
    for i in range(first, end):
        largest = np.int32(0)
        for lane in range(LANES):
            largest = max(largest, abs(draws[np.uint64(i), lane]))
        room -= int(largest)
        if room < 0:
            return i
    return end


@helper()
def _add_run(
    draws: Draws, codes: Draws, first: np.int64, end: int, narrow: Draws, wide: Integers
) -> None:
    """Sum a run of rows by bin in `narrow`, which stays in the fastest cache, then widen."""
    if wide.shape[0] > _NARROW_BINS:
        for i in range(first, end):
            for lane in range(LANES):
                wide[np.uint32(codes[i]), lane] += draws[i, lane]
        return
    for i in range(first, end):
        add_lanes(narrow, np.int64(codes[np.uint64(i)]) * LANES, draws, i * LANES, LANES)
    for code in range(wide.shape[0]):
        for lane in range(LANES):
            wide[code, lane] += narrow[code, lane]
            narrow[code, lane] = 0


@helper()
def _aligned(rows: int) -> Draws:
    memory = np.zeros((rows + 1) * LANES, np.int32)
    skip = np.int64(-np.int64(memory.ctypes.data) % 64) // 4
    return memory[skip : skip + rows * LANES].reshape((rows, LANES))


@kernel(
    uint64,
    int64,
    reads(float64),
    reads(int64),
    reads(float32),
    reads(int64),
    reads(int32, 2),
    reads(int64),
    writes(int64, 3),
)
def add_repeats(
    seed: np.uint64,
    first_block: int,
    amplitudes: Floats,
    units: Integers,
    pool: NDArray[np.float32],
    strata: Integers,
    bins: Draws,
    offsets: Integers,
    sums: Integers,
) -> None:
    """Add each row's draws to its bin of each candidate: `sums` is (blocks, bins, lanes).

    With an empty `pool` a draw is the amplitude with the sign of the row's unit. Otherwise the
    unit is a position in `pool`, and the amplitude multiplies another entry of its stratum.
    """
    draws, narrow = _aligned(min(_TILE, amplitudes.size)), _aligned(_NARROW_BINS)
    for block in range(sums.shape[0]):
        key = _mix(_mix(seed, 0), first_block + block)
        for start in range(0, amplitudes.size, _TILE):
            tile = amplitudes[start : start + _TILE]
            if pool.size:
                _draw_shuffles(key, tile, units[start:], pool, strata, draws)
            else:
                _draw_signs(key, tile, units[start:], draws)
            first = np.int64(0)
            while first < tile.size:
                end = _rows_that_fit(draws, first, tile.size)
                for candidate in range(bins.shape[0]):
                    wide = sums[block, offsets[candidate] : offsets[candidate + 1]]
                    _add_run(draws, bins[candidate, start:], first, end, narrow, wide)
                first = np.int64(end)


@kernel(reads(int64, 3), int64, reads(float64))
def repeat_peaks(sums: Integers, offset: int, ties: Floats) -> Floats:
    """Give each repeat's largest `|running sum - ties * total|` over one candidate's bins."""
    peaks = np.zeros((sums.shape[0], LANES))
    work = np.empty((2, LANES))
    for block in range(sums.shape[0]):
        bins = sums[block, offset:]
        for lane in range(LANES):
            work[0, lane], work[1, lane] = 0.0, 0.0
        for code in range(ties.size):
            for lane in range(LANES):
                work[0, lane] += bins[code, lane]
        for code in range(ties.size):
            tie = ties[code]
            for lane in range(LANES):
                work[1, lane] += bins[code, lane]
                height = abs(work[1, lane] - tie * work[0, lane])
                peaks[block, lane] = max(peaks[block, lane], height)
    return peaks

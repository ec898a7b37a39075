"""The draws of repeats, 64 side by side in vector lanes.

A draw is a hash of the seed, the block of repeats and the row or cluster. So a repeat depends on
nothing else: not on chunks, threads, workers or how many repeats there are.
"""

import math

import numpy as np
from numpy.typing import NDArray

from tramscan.kernels.compiler import Integer, Integers, helper
from tramscan.kernels.keys import count_below
from tramscan.kernels.vectors import count_ones, prefetch

Draws = NDArray[np.float32]
Words = NDArray[np.uint32]

LANES = 64
SIGN, SIGNS, SHUFFLE = range(3)
SIGNS_VARIANCE = 8.0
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
def _scramble(word: Integer) -> np.uint32:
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


@helper()
def _draw_shuffles(
    key: np.uint64, units: Integers, pool: Draws, strata: Integers, draws: Draws
) -> None:
    """A row's places wait for a few rows, while their residuals are being fetched."""
    keys, places = np.empty((_ROUNDS, LANES), np.uint32), np.empty((3, LANES), np.uint32)
    waiting = np.empty((2 * _FETCH_ROWS, LANES), np.uint32)
    for word in range(_ROUNDS * LANES):
        keys[word // LANES, word % LANES] = _mix(key, word)
    for i in range(units.size + _FETCH_ROWS):
        if i < units.size:
            stratum = count_below(strata, units[i] + 1) - 1
            first, size = strata[stratum], strata[stratum + 1] - strata[stratum]
            salt = np.uint32(_mix(~key, stratum))
            if size <= _RANKED_STRATUM:
                _ranked_places(keys, salt, units[i] - first, size, places)
            else:
                _ciphered_places(keys, salt, units[i] - first, size, places)
            for lane in range(LANES):
                waiting[np.uint64(i) % np.uint64(len(waiting)), lane] = first + places[0, lane]
                prefetch(pool, first + places[0, lane])
        if i >= _FETCH_ROWS:
            row = np.uint64(i - _FETCH_ROWS)
            for lane in range(LANES):
                draws[row, lane] = pool[waiting[row % np.uint64(len(waiting)), lane]]


@helper()
def _draw_sums_of_signs(key: np.uint64, units: Integers, draws: Draws) -> None:
    """Each stage goes through 32-bit words in memory, or LLVM would work in lanes of 64 bits."""
    words, lanes = draws.view(np.uint32), np.arange(LANES).astype(np.uint32)
    for i in range(units.size):
        word, own = _mix(key, units[i]), words[i]
        low, high = np.uint32(word), np.uint32(word >> np.uint64(32))
        for lane in range(own.size):
            own[lane] = low + lanes[lane]
        for lane in range(own.size):
            mixed = _scramble(_scramble(own[lane]) ^ high)
            own[lane] = mixed ^ (mixed >> np.uint32(16))
        for lane in range(own.size):
            own[lane] = np.float32(np.int32(count_ones(own[lane]) - 16)).view(np.uint32)


@helper()
def draw(
    scheme: int,
    seed: np.uint64,
    block: int,
    units: Integers,
    pool: Draws,
    strata: Integers,
    draws: Draws,
) -> None:
    """Fill a row of `draws` for each unit, with whole numbers.

    `SIGN` is plus or minus one. `SIGNS` is half the sum of 32 signs, so near normal that a few
    rows' sum has a known law. Under `SHUFFLE` a unit is a place in `pool`, and draws another entry
    of its stratum.
    """
    key = _mix(_mix(seed, 0), block)
    if scheme == SHUFFLE:
        _draw_shuffles(key, units, pool, strata, draws)
    for i in range(units.size if scheme == SIGN else 0):
        signs = _mix(key, units[i])
        for lane in range(LANES):
            draws[i, lane] = 1.0 if (signs >> np.uint64(lane)) & np.uint64(1) else -1.0
    if scheme == SIGNS:
        _draw_sums_of_signs(key, units, draws)

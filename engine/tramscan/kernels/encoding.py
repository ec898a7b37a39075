"""Whole columns in memory to their grids and one-byte codes, without a sort.

Rows are counted in fine bins, and only those in the few bins that hold a wanted rank are looked at
again. A column is a list of *segments*, each a row of its address, its length and its type.
"""

import numpy as np
from numba import boolean, carray, int64, uint8
from numpy.typing import NDArray

from tramscan.kernels.compiler import Integer, Integers, helper, kernel, reads, writes
from tramscan.kernels.grids import (
    BELOW,
    CUT,
    KEY,
    ROWS,
    UP_TO,
    bin_count,
    fill_grid,
    neighbour_ranks,
    quantile_ranks,
)
from tramscan.kernels.keys import MISSING, bits_of, count_below, distance, key_of
from tramscan.kernels.layouts import CURVE, lay_out, locate
from tramscan.kernels.vectors import count_ones, high_bits, pointer, prefetch

Memo = NDArray[np.uint16]
SEGMENT_TYPES = tuple(map(np.dtype, (np.int64, np.float32, np.int32, np.int16, np.int8, np.uint8)))
_ADDRESS, _LENGTH, _TYPE = range(3)
_TILE = 1024
_OPEN = 255  # Found by its highest bit, which next to no code has.
_FINE_BINS, _SAMPLE = 3072, 1024  # Even split in three, a layout's bins then fit 16 bits.


@helper()
def _bits(segment: Integers, start: int, count: Integer, buffer: Integers) -> Integers:
    """Give some rows of a segment as the bits of float64 or int64 values."""
    address, kind = segment[_ADDRESS], segment[_TYPE]
    if kind == 0:
        return carray(pointer(address + 8 * start, np.int64), int(count))
    if kind == 1:
        singles = pointer(address + 4 * start, np.float32)
        for i in range(count):
            buffer[i] = np.float64(singles[i]).view(np.int64)
    elif kind == 2:
        words = pointer(address + 4 * start, np.int32)
        for i in range(count):
            buffer[i] = words[i]
    elif kind == 3:
        halves = pointer(address + 2 * start, np.int16)
        for i in range(count):
            buffer[i] = halves[i]
    else:
        signed, mask = pointer(address + start, np.int8), -1 if kind == 4 else 255
        for i in range(count):
            buffer[i] = signed[i] & mask
    return buffer[:count]


@helper()
def _keys_at(segments: Integers, floating: bool, rows: Integers) -> Integers:
    """Give the keys of some rows, which ascend."""
    keys, buffer = np.empty(rows.size, np.int64), np.empty(1, np.int64)
    first = at = 0
    for segment in segments:
        wide = carray(pointer(segment[_ADDRESS], np.int64), segment[_LENGTH])
        while at < rows.size and rows[at] < first + wide.size:
            if segment[_TYPE] == 1:
                single = pointer(segment[_ADDRESS], np.float32)[rows[at] - first]
                keys[at] = key_of(np.float64(single).view(np.int64), True)
            elif segment[_TYPE]:
                keys[at] = key_of(
                    _bits(segment, rows[at] - first, np.int64(1), buffer)[0], floating
                )
            else:
                prefetch(wide, rows[min(at + 24, rows.size - 1)] - first)
                keys[at] = key_of(wide[rows[at] - first], floating)
            at += 1
        first += wide.size
    return keys


@helper(inline=True)
def _partition(keys: Integers, first: Integer, end: Integer, bound: Integer) -> Integer:
    """Move the keys up to `bound` to the front of a range, and give where the others start."""
    for i in range(first, end):
        key = keys[np.uint64(i)]
        keys[np.uint64(i)], keys[np.uint64(first)] = keys[np.uint64(first)], key
        first += key <= bound
    return first


@helper(inline=True)
def _split(keys: Integers, first: int, end: int) -> tuple[Integer, Integer]:
    """Order a range around one of its keys, and give where that key's copies start and end."""
    jump = np.int64(np.uint64(end) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(33))
    pivot = keys[first + (jump * (end - first) >> 31)]
    up_to = _partition(keys, first, end, pivot)
    return _partition(keys, first, up_to, pivot - 1), up_to


@helper()
def _sorted_sample(segments: Integers, floating: bool, rows: int) -> Integers:
    """Give the keys of rows from all over a column, less the missing; at least one."""
    size = min(int(np.sqrt(rows)) // 2 + 16, _SAMPLE, rows)
    picks = np.empty(size, np.int64)
    for i in range(size):
        picks[i] = i * rows // size + (i * 2654435761 >> 7) % (rows // size)
    keys = _keys_at(segments, floating, picks)
    ranges, pending = np.empty((size + 1, 2), np.int64), 1
    ranges[0, 0], ranges[0, 1] = _partition(keys, np.int64(0), size, np.int64(MISSING)), size
    present = keys[ranges[0, 0] :]
    while pending:
        pending -= 1
        first, end = ranges[pending, 0], ranges[pending, 1]
        if end - first > 1:
            below, up_to = _split(keys, first, end)
            ranges[pending, 1], ranges[pending + 1, 0], ranges[pending + 1, 1] = below, up_to, end
            pending += 2
    return present if present.size else np.zeros(1, np.int64)


@helper()
def _count(segments: Integers, floating: bool, memo: Memo) -> tuple[Integers, Integers]:
    """Put each row's fine bin into `memo`. Give the rows up to each bin, and its one key if known.

    Integers in a narrow range have a bin each. Where the sample has ties, each bin of the layout
    is split in three around the value that is most common in it.
    """
    sample, ties = _sorted_sample(segments, floating, memo.size), 0
    for i in range(1, sample.size):
        ties += sample[i] == sample[i - 1]
    tied = ties * 50 > sample.size
    wanted = min(8 * int(np.sqrt(memo.size)), _FINE_BINS * (1 if tied else 2))
    codes, buffer, lowest = np.empty(_TILE, np.uint32), np.empty(_TILE, np.int64), sample[0]
    narrow = not floating and distance(lowest, sample[-1]) < wanted and abs(lowest) < 2**62
    if narrow:
        curve, table, bins = np.zeros(CURVE), np.empty((0, 4), np.int64), sample[-1] - lowest + 11
        lowest -= 5
    else:
        curve, table, bins = lay_out(sample, floating, wanted)
    common, longest = np.zeros(bins + 1, np.int64), np.zeros(bins + 1, np.int64)
    tied, run = tied and not narrow, 0
    for i in range(sample.size if tied else 0):
        run = run + 1 if i and sample[i] == sample[i - 1] else 0
        if run and (i + 1 == sample.size or sample[i + 1] != sample[i]):
            buffer[0] = bits_of(sample[i], floating)
            locate(buffer[:1], floating, curve, table, bins, codes)
            if run > longest[codes[0]]:
                common[codes[0]], longest[codes[0]] = sample[i], run
    size = 3 * bins if tied else bins
    spare = (size + 1) * (tied or narrow)  # A second tally, or ties would wait for each other.
    counts, done = np.zeros(size + 1 + spare, np.uint32), 0
    others = counts[spare:]
    for segment in segments:
        for start in range(0, segment[_LENGTH], _TILE):
            bits = _bits(segment, start, min(_TILE, segment[_LENGTH] - start), buffer)
            noted = memo[done : done + bits.size]
            if narrow:
                for i in range(bits.size):
                    place = min(max(bits[i], lowest), lowest + bins - 1) - lowest
                    noted[i] = bins if bits[i] == MISSING else place
            else:
                locate(bits, floating, curve, table, bins, codes)
                for i in range(bits.size if tied else 0):
                    own, key = common[codes[i]], key_of(bits[i], floating)
                    codes[i] = 3 * codes[i] + (key >= own) + (key > own)
                for i in range(bits.size):
                    noted[i] = codes[i]
            for i in range(0, bits.size & ~7, 8):
                prefetch(bits, i + _TILE)
                for pair in range(0, 8, 2):
                    counts[noted[np.uint64(i + pair)]] += 1
                    others[noted[np.uint64(i + pair + 1)]] += 1
            for i in range(bits.size & ~7, bits.size):
                counts[noted[i]] += 1
            done += bits.size
    up_to, known, done = np.empty(size, np.int64), np.full(size, MISSING), 0
    for fine in range(size):
        done += int(np.int64(counts[fine]) + (np.int64(others[fine]) if spare else 0))
        up_to[fine] = done
        if narrow and 0 < fine < size - 1:
            known[fine] = lowest + fine
        elif tied and fine % 3 == 1:
            known[fine] = common[fine // 3]
    return up_to, known


@helper()
def _order_statistics(
    ranks: Integers,
    up_to: Integers,
    known: Integers,
    ends: Integers,
    gathered: Integers,
    fences: NDArray[np.uint8],
    opened: NDArray[np.uint8],
) -> tuple[Integers, bool]:
    """Select the ranks among the `gathered` keys, where each open fine bin has its `ends`.

    `fences` marks where earlier selections have ordered them, and a run of equal keys by a two.
    A rank in a bin that is not open is taken to be untied, and opens it. Say whether one did.
    """
    found, lacking = np.empty((ranks.size, 3), np.int64), False
    for place, rank in enumerate(ranks):
        fine = count_below(up_to, rank + 1)
        before = up_to[fine - 1] if fine else 0
        key, low, high = known[fine], before, up_to[fine]
        if key == MISSING and not ends[fine]:
            opened[fine], lacking, low, high = 1, True, rank, rank + 1
        elif key == MISSING:
            shift = ends[fine] - up_to[fine]
            first, end = before + shift, ends[fine]
            if opened[fine] > 1:
                first, end = rank + shift, rank + shift + 1
                while not fences[np.uint64(first)]:
                    first -= 1
                while not fences[np.uint64(end)]:
                    end += 1
            else:
                opened[fine], fences[first], fences[end] = 2, 1, max(fences[end], 1)
            while end - first > 1 and fences[first] < 2:
                low, high = _split(gathered, first, end)
                fences[high], fences[low] = max(fences[high], 1), 2
                first, end = (
                    (first, low)
                    if rank + shift < low
                    else (high, end)
                    if rank + shift >= high
                    else (low, high)
                )
            key, low, high = gathered[first], first - shift, end - shift
        found[place, KEY], found[place, BELOW], found[place, UP_TO] = key, low, high
    return found, lacking


@helper()
def _look_up(
    memo: Memo, lookup: NDArray[np.uint8], count: int, codes: NDArray[np.uint8]
) -> Integers:
    """Give each row its fine bin's code, and list the `count` rows whose bins are `_OPEN`."""
    rows, found, whole = np.empty(count + 1, np.int64), 0, memo.size & ~63
    for start in range(0, memo.size, _TILE):
        own, noted = codes[start : start + _TILE], memo[start : start + _TILE]
        for i in range(own.size):
            own[i] = lookup[noted[i]]
        for first in range(start, min(start + _TILE, whole), 64):
            marks = high_bits(codes, first)
            while marks:
                rows[found] = first + np.int64(count_ones(~marks & (marks - np.uint64(1))))
                found += codes[rows[found]] == _OPEN
                marks &= marks - np.uint64(1)
    for i in range(whole, memo.size):
        if codes[i] == _OPEN:
            rows[found], found = i, found + 1
    return rows[:count]


@helper()
def _encode(
    segments: Integers,
    floating: bool,
    bins: int,
    memo: Memo,
    grid: Integers,
    knots: Integers,
    codes: NDArray[np.uint8],
) -> int:
    up_to, known = _count(segments, floating, memo)
    present, size = up_to[-1], up_to.size
    opened, ends = np.zeros(size + 1, np.uint8), np.zeros(size, np.int64)
    lookup, written = np.zeros(size + 1, np.uint8), False
    rows = keys = gathered = np.empty(0, np.int64)
    fences, firsts = np.empty(0, np.uint8), np.empty(size + 1, np.uint8)
    while True:  # The first grid supposes no ties in the open bins, and nearly always stays right.
        count, lacking = 0, False
        if present:
            ranks = quantile_ranks(present, bins or bin_count(present))
            quantiles, lacking = _order_statistics(
                ranks, up_to, known, ends, gathered, fences, opened
            )
            ranks = neighbour_ranks(quantiles, present)
            neighbours, more = _order_statistics(
                ranks, up_to, known, ends, gathered, fences, opened
            )
            count, lacking = fill_grid(quantiles, neighbours, grid, knots), lacking or more
        code = passed = total = below = 0
        for fine in range(size + 1):
            while code < count - 1 and passed + grid[code, ROWS] <= below:
                passed, code = passed + grid[code, ROWS], code + 1
            opened[fine], firsts[fine] = opened[fine] > 0, code
            own = _OPEN if opened[fine] else count if fine == size else code
            written, lookup[fine] = written and lookup[fine] == own, own
            if fine < size:
                ends[fine] = total * opened[fine] if lacking else ends[fine]
                total, below = total + opened[fine] * (up_to[fine] - below), up_to[fine]
        if not written:
            rows, written = _look_up(memo, lookup, total, codes), True
        if not lacking:
            break
        keys, gathered = _keys_at(segments, floating, rows), np.empty(total, np.int64)
        fences = np.zeros(total + 1, np.uint8)
        for i in range(total):
            home = memo[rows[i]]
            gathered[ends[home]] = keys[i]
            ends[home] += 1
    for i in range(rows.size):
        code = firsts[memo[rows[i]]]
        code += grid[code, CUT] < keys[i]
        while grid[code, CUT] < keys[i]:
            code += 1
        codes[rows[i]] = code
    return count


@kernel(
    reads(int64, 3), reads(boolean), int64, writes(int64, 3), writes(int64, 2), writes(uint8, 2)
)
def encode_columns(
    segments: Integers,
    floating: NDArray[np.bool_],
    bins: int,
    grids: Integers,
    knots: Integers,
    codes: NDArray[np.uint8],
) -> Integers:
    """Fill each column's grid, knots and codes, and give its number of bins.

    `bins` is the number of equal bins, or zero to follow the rows. A missing value's code is the
    number of bins.
    """
    memo, counts = np.empty(codes.shape[1], np.uint16), np.empty(len(codes), np.int64)
    for column in range(len(codes)):
        counts[column] = _encode(
            segments[column],
            floating[column],
            bins,
            memo,
            grids[column],
            knots[column],
            codes[column],
        )
    return counts

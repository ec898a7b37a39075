"""The engine's own draws, laid bare by giving every row a bin of its own."""

import numpy as np

from tramscan.kernels.repeats import LANES, add_repeats

NO_POOL, NO_STRATA = np.empty(0, np.float32), np.empty(0, np.int64)


def summed(seed, repeats, amplitudes, units, bins, pool=NO_POOL, strata=NO_STRATA, first_block=0):
    """Give the kernel's sums as repeats by bins; `bins` has a row for each candidate."""
    offsets = np.cumsum([0, *(codes.max() + 1 for codes in bins)])
    sums = np.zeros((-(-repeats // LANES), offsets[-1], LANES), np.int64)
    drawn = amplitudes, units, pool, strata
    add_repeats(np.uint64(seed), first_block, *drawn, np.array(bins, np.int32), offsets, sums)
    return sums.transpose(0, 2, 1).reshape(-1, offsets[-1])[:repeats]


def signs(seed, repeats, rows):
    """Give each repeat's sign for each row."""
    return summed(seed, repeats, np.ones(rows), np.arange(rows), [np.arange(rows)])


def shuffles(seed, repeats, *sizes):
    """Give the place that each repeat reads for each row, in strata of these sizes."""
    places, strata = np.arange(sum(sizes)), np.cumsum([0, *sizes])
    pool = places.astype(np.float32)
    return summed(seed, repeats, np.ones(places.size), places, [places], pool, strata)

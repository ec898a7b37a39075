"""Fine bins keep the order of any values, and part a pile from its neighbours."""

import numpy as np
import pytest

from tramscan.kernels import cells


def bins_of(values):
    floating = values.dtype == np.float64
    keys = np.sort(cells.keys_of(values.view(np.int64), floating))
    curve, table, bins = cells.first_bins(keys[::7].copy(), floating, 500)
    assert not table.size
    return cells.bins_of(keys, floating, curve, table, bins).astype(int)


@pytest.mark.parametrize("size", [10**4, 2**32, 2**62])
def test_integers_of_any_size_spread_in_order(size):
    found = bins_of(np.random.default_rng(0).integers(-size, size, 20_000))
    assert (np.diff(found) >= 0).all()
    assert np.bincount(found).max() < 200


def test_a_pile_has_a_bin_to_itself():
    values = np.sort((np.random.default_rng(0).normal(size=20_000) - 1).clip(min=0))
    values[np.count_nonzero(values == 0)] = 5e-324
    found = bins_of(values)
    assert (np.diff(found) >= 0).all()
    assert found[values == 0].max() < found[values > 0].min()

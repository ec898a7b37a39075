"""The small kernels that place values in bins or groups, against NumPy."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests import naive
from tramscan.kernels.cells import add_by_code, grid_bins, keys_of, look_up_side
from tramscan.kernels.latent import bernstein_values, within_group

FLOATS = st.lists(st.floats(), min_size=1, max_size=700).map(np.array)
seeded = settings(derandomize=True, deadline=None, max_examples=60)


def keys(values):
    return keys_of(values.view(np.int64), True)


@seeded
@given(FLOATS, FLOATS)
def test_grid_bins_are_a_sorted_search(values, cuts):
    cuts = np.unique(np.append(cuts[~np.isnan(cuts)], np.inf))
    found = np.empty(values.size, np.int32)
    grid_bins(values.view(np.int64), True, keys(cuts), found)
    np.testing.assert_array_equal(found, np.searchsorted(cuts, values))


@seeded
@given(FLOATS, st.floats(allow_nan=False))
def test_sides_of_a_split(values, split):
    (key,) = keys(np.array([split]))
    found = look_up_side(values.view(np.int64), True, key, np.array([3.0, 5.0, 7.0]))
    expected = np.select([values <= split, values > split], [3.0, 5.0], 7.0)
    np.testing.assert_array_equal(found, expected)


def test_sums_by_code():
    rng = np.random.default_rng(0)
    codes, values = rng.integers(9, size=500, dtype=np.int32), rng.normal(size=(500, 8))
    sums = np.zeros((9, 8))
    add_by_code(codes, values, sums)
    np.testing.assert_allclose(sums, [values[codes == code].sum(axis=0) for code in range(9)])


def test_a_regressor_within_a_group_keeps_its_gaps():
    values, groups = np.array([2.0, 1.0, 2.0, np.nan]), np.array([1.0, 1.0, 0.0, 0.0])
    np.testing.assert_array_equal(within_group(values, -1, groups, 1), [2, 1, 0, np.nan])
    np.testing.assert_array_equal(within_group(values, 2, groups, 1), [1, 0, 0, np.nan])


def test_bernstein_values_inside_and_outside_the_domain():
    rng = np.random.default_rng(0)
    outcome, steps = rng.uniform(0, 12, 1100), np.append(-3.0, rng.random(21))
    expected, _ = naive.bernstein((outcome - 2) / 8, np.cumsum(steps))
    np.testing.assert_allclose(bernstein_values(outcome, 2, 10, steps), expected, atol=1e-11)

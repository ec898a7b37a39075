"""The small kernels that place values in bins or groups, against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tramscan.binning.candidates import keys_of
from tramscan.kernels import cells
from tramscan.kernels.hashing import hash_texts
from tramscan.kernels.keys import MISSING, grid_bins
from tramscan.kernels.likelihood import solve_tridiagonal, tally
from tramscan.kernels.partitions import sort_by_group

FLOATS = st.lists(st.floats(), min_size=1, max_size=700).map(np.array)
seeded = settings(derandomize=True, deadline=None, max_examples=60)


@seeded
@given(FLOATS)
def test_keys_keep_order_and_ties(values):
    keys, present = cells.keys_of(values.view(np.int64), True), ~np.isnan(values)
    np.testing.assert_array_equal(keys == MISSING, ~present)
    np.testing.assert_array_equal(keys[present], keys_of(values[present]))
    ranks = (np.unique_inverse(one[present]).inverse_indices for one in (keys, values))
    np.testing.assert_array_equal(*ranks)


@seeded
@given(FLOATS, FLOATS)
def test_grid_bins_are_a_sorted_search(values, cuts):
    cuts = np.unique(np.append(cuts[~np.isnan(cuts)], np.inf))
    found = np.empty(values.size, np.int32)
    grid_bins(values.view(np.int64), True, keys_of(cuts), found)
    np.testing.assert_array_equal(found, np.searchsorted(cuts, values))


@pytest.mark.parametrize("count", [1, 4, 5, 300])
def test_tallies_add_to_their_sums(count):
    rng = np.random.default_rng(count)
    groups, values = rng.integers(count, size=999), rng.normal(size=999)
    sums, rows = np.ones((2, count))
    tally(1.0 * groups, values, sums)
    tally(1.0 * groups, np.empty(0), rows)
    np.testing.assert_allclose(sums, 1 + np.bincount(groups, values, count), atol=1e-12)
    np.testing.assert_array_equal(rows, 1 + np.bincount(groups, minlength=count))


@seeded
@given(st.lists(st.booleans(), min_size=1, max_size=40).map(np.array))
def test_a_tridiagonal_solve_holds_flat_parameters_at_zero(curved):
    rng = np.random.default_rng(curved.size)
    beside = rng.uniform(-1, 1, curved.size) * curved * np.append(curved[1:], False)
    band = np.column_stack([rng.uniform(2, 3, curved.size) * curved, beside])
    matrix = np.diag(band[:, 0]) + np.diag(beside[:-1], 1) + np.diag(beside[:-1], -1)
    right = rng.normal(size=(curved.size, 3))
    expected = np.linalg.pinv(matrix) @ right
    solve_tridiagonal(band, right)
    np.testing.assert_allclose(right, expected, atol=1e-12)


def test_only_equal_texts_share_a_hash():
    texts = [
        b"",
        *(b"patient %d" % number for number in range(200_000)),
        b"a",
        b"a\0",
        b"\0a",
        b"a",
    ]
    offsets = np.cumsum([0, *map(len, texts)])
    hashes = hash_texts(offsets, np.frombuffer(b"".join(texts), np.uint8))
    assert (hashes[0], hashes[-1]) == (MISSING, hashes[-4])
    assert np.unique(hashes).size == len(texts) - 1


@seeded
@given(st.lists(st.integers(0, 12), max_size=300))
def test_rows_by_group_are_a_stable_sort(groups):
    groups = np.array(groups, np.uint16)
    order, firsts = np.empty(groups.size, np.int64), np.zeros(15, np.int64)
    sort_by_group(groups, order, firsts)
    np.testing.assert_array_equal(order, groups.argsort(kind="stable"))
    np.testing.assert_array_equal(firsts[:14], np.searchsorted(groups[order], np.arange(14)))

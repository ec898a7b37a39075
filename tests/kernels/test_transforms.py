import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels import naive_flexible as naive
from tramscan.kernels.transforms import rational_spline, varying_bernstein

seeded = settings(derandomize=True, deadline=None, max_examples=30)


@seeded
@given(st.integers(0, 1000), st.sampled_from([2, 4, 22, 300, 1000]))
def test_each_row_has_its_own_polynomial_with_tangent_tails(seed, size):
    rng = np.random.default_rng(seed)
    position = np.array([0, 1e-6, 0.5, 1 - 1e-6, 1, -30, 30, *rng.uniform(-0.2, 1.2, 5)])
    points = rng.exponential(1 / size, (size, len(position))).cumsum(axis=0)
    h = np.empty_like(position)
    varying_bernstein(points, position, h)
    expected = [naive.bernstein(own, x) for own, x in zip(points.T, position, strict=True)]
    np.testing.assert_allclose(h, expected, rtol=1e-9, atol=1e-11)


@seeded
@given(st.integers(0, 1000), st.integers(1, 12), st.booleans())
def test_the_spline_equals_its_twin_on_and_between_knots(seed, bins, shared):
    rng = np.random.default_rng(seed)
    rows = 40
    parameters = rng.uniform(0.1, 2, (3, bins + 1, 1 if shared else rows))
    parameters[:2] = parameters[:2].cumsum(axis=1)
    position = rng.uniform(-1, bins + 3, rows)
    by_row = np.broadcast_to(parameters, (3, bins + 1, rows))
    position[: bins + 1] = by_row[0].diagonal()
    h = np.empty(rows)
    rational_spline(parameters.reshape(3 * (bins + 1), -1), position, h)
    np.testing.assert_allclose(h, [naive.spline(*by_row[..., i], position[i]) for i in range(rows)])

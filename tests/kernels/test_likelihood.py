"""Every likelihood through one suite: twins, finite differences, gaps and far tails."""

from dataclasses import dataclass

import numpy as np
import pytest

from tests import naive
from tramscan.kernels.latent import latent_rows
from tramscan.kernels.likelihood import continuous_likelihood, ordinal_likelihood

NOTHING = np.empty((0, 0))
SIZES = {"binary": 1, "ordinal": 6, "line": 2, "bernstein": 22}
CENTER, SCALE = 3.0, 0.5


@dataclass
class Case:
    """`columns` are outcome, weight and offset; a number to standardise, a factor, and numbers."""

    size: int
    ordinal: bool
    columns: np.ndarray
    parameters: np.ndarray

    def call(self, kernel, *arguments):
        columns, parameters = self.columns.copy(), self.parameters.copy()
        addresses = np.array([column.ctypes.data for column in columns])
        coding = np.tile([-1.0, 0.0, 1.0], (len(columns), 1))
        coding[3], coding[4] = (-1, CENTER, SCALE), (2, 0, 1)
        for array in (addresses, coding, parameters):
            array.flags.writeable = False
        found = kernel(addresses, coding, columns.shape[1], parameters, self.size, *arguments)
        np.testing.assert_array_equal(columns, self.columns)
        return found

    def likelihood(self):
        width = self.parameters.size
        kernel = ordinal_likelihood if self.ordinal else continuous_likelihood
        gradient, lower = np.zeros(width), np.zeros((width, width))
        out = np.empty((1 + width, self.columns.shape[1]))
        value = self.call(kernel, gradient, lower, NOTHING, NOTHING)
        self.call(kernel, np.empty(0), NOTHING, np.eye(width), out)
        return value, gradient, lower + np.tril(lower, -1).T, out[1:].T

    def latent(self):
        out = np.empty((3, self.columns.shape[1]))
        self.call(latent_rows, self.ordinal, NOTHING, NOTHING, out, NOTHING)
        return out

    @property
    def regressors(self):
        number, factor, *others = self.columns[3:]
        return np.column_stack([(number - CENTER) * SCALE, factor == 2, *others])

    def twin_arguments(self, parameters):
        intercept, coefficients = np.split(parameters, [self.size])
        outcome, shift = self.columns[0], self.columns[2] + self.regressors @ coefficients
        if self.ordinal:
            return outcome.astype(int), shift, intercept
        return outcome, shift, np.cumsum(intercept)

    def twin_rows(self, parameters):
        rows = naive.ordinal_rows if self.ordinal else naive.continuous_rows
        return self.columns[1] * rows(*self.twin_arguments(parameters))

    def twin_latent(self):
        latent = naive.ordinal_latent if self.ordinal else naive.continuous_latent
        return latent(*self.twin_arguments(self.parameters))


def make_case(name, rows, width=5):
    rng, size, ordinal = np.random.default_rng(rows), SIZES[name], name in ("binary", "ordinal")
    columns = rng.normal(size=(3 + width, rows))
    columns[0] = rng.integers(0, size + 1, rows) if ordinal else rng.uniform(-0.4, 1.4, rows)
    columns[1], columns[4] = rng.uniform(0.1, 3, rows), rng.integers(0, 4, rows)
    steps = np.concatenate([[-2.0], rng.uniform(1, 8, size - 1) / size])
    intercept = np.cumsum(steps) if ordinal else steps
    return Case(size, ordinal, columns, np.concatenate([intercept, rng.normal(0, 0.4, width)]))


@pytest.fixture(params=SIZES)
def name(request):
    return request.param


@pytest.mark.parametrize(("rows", "width"), [(1, 2), (7, 3), (511, 4), (512, 5), (1029, 9)])
def test_value_and_derivatives(name, rows, width):
    case = make_case(name, rows, width)
    value, gradient, information, scores = case.likelihood()
    assert value == pytest.approx(case.twin_rows(case.parameters).sum(), rel=1e-11)
    np.testing.assert_allclose(scores, naive.jacobian(case.twin_rows, case.parameters), atol=1e-6)
    np.testing.assert_allclose(gradient, scores.sum(axis=0), atol=1e-9)
    curvature = naive.jacobian(
        lambda point: Case(case.size, case.ordinal, case.columns, point).likelihood()[1],
        case.parameters,
    )
    np.testing.assert_allclose(information, -curvature, rtol=1e-6, atol=1e-6)


def test_latent_derivative_and_expected_information(name):
    case = make_case(name, 700)
    (derivative, information), weight = case.twin_latent(), case.columns[1]
    np.testing.assert_allclose(case.latent(), [derivative, information, weight], atol=1e-12)
    x = np.column_stack([np.ones(700), case.regressors])
    moments = np.zeros((7, 6))
    case.call(latent_rows, case.ordinal, NOTHING, NOTHING, NOTHING, moments)
    np.testing.assert_allclose(moments[:-1], np.tril((x.T * weight * information) @ x), atol=1e-9)
    np.testing.assert_allclose(moments[-1], (weight * derivative) @ x, atol=1e-9)


def test_expected_information_keeps_its_digits_for_a_rare_outcome():
    case = make_case("binary", 200)
    case.columns[2] = np.linspace(-200, 200, 200)
    _, shift, cutpoint = case.twin_arguments(case.parameters)
    np.testing.assert_allclose(case.latent()[1], 0.25 / np.cosh((cutpoint - shift) / 2) ** 2)


def test_incomplete_and_weightless_rows_add_nothing(name):
    case = make_case(name, 1300)
    for place, column in enumerate(case.columns):
        column[place::31] = 0.0 if place == 1 else np.nan
    case.columns[0, 512:1024] = np.nan
    used = ~np.isnan(case.columns).any(axis=0) & (case.columns[1] > 0)
    expected = Case(case.size, case.ordinal, case.columns[:, used], case.parameters).likelihood()
    *sums, scores = case.likelihood()
    for found, wanted in zip([*sums, scores[used]], expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-9)
    assert not scores[~used].any()
    np.testing.assert_array_equal(case.latent()[2] > 0, used)


@pytest.mark.parametrize("reach", [40, 150, 800, 1e6])
def test_far_tails(name, reach):
    case = make_case(name, 300)
    case.columns[2] = np.linspace(-reach, reach, 300)
    value, _, information, scores = case.likelihood()
    assert value == pytest.approx(case.twin_rows(case.parameters).sum(), rel=1e-10)
    np.testing.assert_allclose(
        scores, naive.jacobian(case.twin_rows, case.parameters, 1e-4), rtol=1e-4, atol=1e-4
    )
    assert np.linalg.eigvalsh(information)[0] > -1e-9
    np.testing.assert_allclose(case.latent()[:2], case.twin_latent(), atol=1e-9)


@pytest.mark.parametrize(("column", "value"), [(1, -1.0), (1, np.nan), (1, np.inf), (3, -np.inf)])
def test_invalid_values_raise(name, column, value):
    case = make_case(name, 600)
    case.columns[column, 550] = value
    with pytest.raises(FloatingPointError):
        case.likelihood()

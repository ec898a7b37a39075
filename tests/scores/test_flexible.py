from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

from tests.model.samples import sample_model
from tramscan.errors import InputError
from tramscan.model.structure import needed_columns
from tramscan.scores.flexible import flexible_parts
from tramscan.storage.chunks import Chunk

MODEL = sample_model()


def draw(rows):
    rng = np.random.default_rng(0)
    columns = {
        name: rng.choice(variable.levels, rows) if variable.levels else rng.normal(size=rows)
        for name, variable in MODEL.variables.items()
    }
    return {name: values.tolist() for name, values in columns.items()}


def parts_of(name, columns, start=0):
    arrays = {column: pa.array(values) for column, values in columns.items()}
    return flexible_parts(MODEL, MODEL.node(name), Chunk(start, len(columns["y"]), arrays))


def stacked(parts):
    arrays = parts.offset, *parts.regressors.values(), parts.intercept
    return np.vstack([array for array in arrays if array is not None])


def test_a_centered_term_needs_the_parents_of_its_treatment():
    assert needed_columns(MODEL, MODEL.node("y")) == ("y", "t", "âge", "site", "dose")
    assert needed_columns(MODEL, MODEL.node("grade")) == ("grade", "âge", "t")


def test_a_linear_node_has_no_flexible_parts():
    assert parts_of("t", draw(3)) == (None, {}, None)


def test_the_propensity_uses_centered_and_labelled_linear_terms():
    columns = draw(50)
    site = [{"north": 0, "south": 1, "01": -0.5}[label] for label in columns["site"]]
    propensity = expit(0.03 * (np.array(columns["âge"]) - 60) + site - 0.25)
    parts = parts_of("y", columns)
    treated = np.array(columns["t"]) == "drug"
    np.testing.assert_allclose(parts.regressors["t"], treated - propensity)
    assert parts.regressors["dose"].tolist() == columns["dose"]
    assert parts.intercept is None


@pytest.mark.parametrize("name", ["âge", "dose", "y", "grade", "cost"])
def test_a_missing_input_costs_its_own_row_alone(name):
    columns = draw(70)
    expected = stacked(parts_of(name, columns))
    for row, column in enumerate(needed_columns(MODEL, MODEL.node(name))):
        columns[column][row] = None
        expected[:, row] = np.nan
    columns["odd"][69] = None
    np.testing.assert_array_equal(stacked(parts_of(name, columns)), expected)


@pytest.mark.parametrize("name", ["y", "grade", "cost"])
def test_chunks_and_threads_do_not_change_the_result(name):
    columns = draw(70_000)

    def piece(start):
        return stacked(parts_of(name, {k: v[start : start + 9_999] for k, v in columns.items()}))

    with ThreadPoolExecutor(3) as pool:
        pieces = np.hstack(list(pool.map(piece, range(0, 70_000, 9_999))))
    np.testing.assert_allclose(pieces, stacked(parts_of(name, columns)), rtol=1e-6)


@pytest.mark.parametrize(
    ("value", "message"),
    [(-np.inf, "'âge' is infinite in row 102"), (1e300, "'grade' overflows in row 102")],
)
def test_an_unusable_value_is_never_taken_for_a_missing_one(value, message):
    columns = draw(5)
    columns["âge"][2] = value
    with pytest.raises(InputError, match=message):
        parts_of("grade", columns, start=100)

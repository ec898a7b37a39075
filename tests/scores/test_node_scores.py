"""The public score columns of a classical fit."""

from dataclasses import replace

import numpy as np
import pytest

import tramscan
from tests import cohorts, naive

COLUMNS = ["t[a]", "t[b]", "t[c]", "x1", "x2", "stage[I]", "stage[II]", "stage[III]"]


def row_likelihoods(model, data, weights):
    node = model.nodes["y"]
    parts = np.split(weights, np.cumsum([len(term.weights) for term in node.terms])[:-1])
    terms = [replace(t, weights=w, center=0.0) for t, w in zip(node.terms, parts, strict=True)]
    moved = replace(model, nodes={"y": replace(node, terms=terms)})
    shift = naive.shift_of(model, data, "y")[0] + naive.shift_of(moved, data, "y")[0]
    h = node.intercept
    if h.kind == "cutpoints":
        return naive.ordinal_rows(data.y.to_numpy(), shift, h.values)
    return naive.continuous_rows(
        (data.y.to_numpy() - h.lower) / (h.upper - h.lower), shift, h.values
    )


@pytest.mark.parametrize("kind", cohorts.KINDS)
def test_scores_are_derivatives_that_sum_to_zero(kind):
    data = cohorts.cohort(kind, 700, arms=3).assign(x2=lambda data: 60 + 10 * data.x2)
    model = cohorts.fit(data)
    scores = tramscan.node_scores(model, data, "y")
    assert list(scores) == COLUMNS
    expected = naive.jacobian(lambda move: row_likelihoods(model, data, move), np.zeros(8), 1e-6)
    np.testing.assert_allclose(scores, expected, atol=1e-6)
    np.testing.assert_allclose(scores.sum(), 0, atol=1e-7)


@pytest.mark.parametrize("kind", cohorts.KINDS)
def test_scores_keep_the_index_and_stay_finite(kind):
    data = cohorts.cohort(kind, 700)
    model = cohorts.fit(data)
    data.loc[:99, "x1"] *= 1e6
    data.loc[[200, 600], "x2"] = np.nan
    data.index = [f"row {number}" for number in range(700)]
    scores = tramscan.node_scores(model, data, "y")
    assert scores.index.equals(data.index)
    assert scores.loc[["row 200", "row 600"]].isna().all(axis=None)
    complete = data.dropna()
    expected = naive.latent(model, complete, "y").r * complete.x2
    np.testing.assert_allclose(scores.x2.dropna(), expected, atol=1e-9)

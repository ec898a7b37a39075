"""What must not move the default scan, and the table that tramdag's authors publish."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import tramscan
from tests import cohorts

AWKWARD = ["heavy", "tied", "rounded", "zero_inflated", "nearly_constant", "gappy", "flag", "grade"]
NAMES = ["x1", "x2", "u", "site", "sex", "hospital", *AWKWARD]
NUMBERS = ["stat", "p_value", "crit_5pct", "p_adjusted", "n"]


def scanned(data, weights=None, **options):
    model = cohorts.fit(data, weights=weights, **options)
    return cohorts.scan(model, data, NAMES, weights=weights).loc[NAMES]


@cache
def baseline(kind, rows, weights):
    data = cohorts.cohort(kind, rows, effect=lambda data: 10 * data.u / np.sqrt(rows))
    data = data.join(cohorts.awkward_candidates(rows)[AWKWARD])
    return data, scanned(data, weights), weights


@pytest.fixture(
    params=[
        ("binary", 2000, None),
        ("ordinal", 20_000, None),
        ("continuous", 40_000, None),
        ("binary", 10_000, "weight"),
    ],
    ids=str,
)
def study(request):
    return baseline(*request.param)


def assert_same(found, expected, columns=(*NUMBERS, "split")):
    pd.testing.assert_frame_equal(found[list(columns)], expected[list(columns)], rtol=1e-6, atol=0)


@pytest.mark.parametrize("by", ["y", "u", "v"])
def test_row_order(study, by):
    data, expected, weights = study
    assert_same(scanned(data.sort_values(by), weights), expected)


@pytest.mark.parametrize(
    ("group_rows", "resources"),
    [(777, {"threads": 1}), (100_000, {"threads": 3}), (3001, {"threads": 2, "memory": "16MB"})],
)
def test_row_groups_threads_and_memory(study, group_rows, resources, tmp_path):
    data, expected, weights = study
    data.to_parquet(path := tmp_path / "data.parquet", row_group_size=group_rows)
    options = {"weights": weights, **resources}
    kind = "continuous" if data.y.dtype.kind == "f" else "ordinal"
    model = tramscan.fit_classical(
        path, "y", t="t", covariates=cohorts.COVARIATES, kind=kind, **options
    )
    assert_same(cohorts.scan(model, path, NAMES, **options).loc[NAMES], expected)


def test_reference_levels(study):
    data, expected, weights = study
    assert_same(scanned(data.assign(t=1 - data.t), weights), expected)
    levels = {"t": [1, 0], "stage": ["III", "I", "II"]}
    assert_same(scanned(data, weights, levels=levels), expected)


def test_units(study):
    data, expected, weights = study
    changed = {"x1": 2000 + data.x1 / 10, "x2": 1e12 * data.x2, "u": np.exp(data.u)}
    changed |= {"t": 100 + 25 * data.t, "weight": 1e6 * data.weight}
    assert_same(scanned(data.assign(**changed), weights), expected, NUMBERS)


@pytest.mark.parametrize(
    "study", [("binary", 2000, None), ("ordinal", 20_000, None)], indirect=True
)
def test_direction_of_a_candidate(study):
    data, expected, _ = study
    reverse = {name: -data[name] for name in ["x1", "u", "hospital", *AWKWARD[:-2]]}
    found = scanned(data.assign(**reverse))
    assert_same(found, expected, ["stat"])
    np.testing.assert_allclose(found.p_value, expected.p_value, rtol=0.02)


@pytest.mark.parametrize(
    ("power", "published"), [(2, [4.141, 4.165, 3.162]), (1, [0.553, 4.608, 3.474])]
)
def test_the_published_table(power, published):
    rng, rows, names = np.random.default_rng(1), 4500, ["X1", "X2", "X3"]
    x1, x2, x3 = (rng.normal(size=rows) for _ in names)
    t = rng.logistic(size=rows) > -0.4 * (x1 + x2)
    effect = -1 + 0.8 * x2 - 0.6 * x3
    y = (rng.logistic(size=rows) - 0.5 * x1**power - x2 + 0.5 * x3 - effect * t) / 2
    data = pd.DataFrame({"X1": x1, "X2": x2, "X3": x3, "t": t, "y": y})
    model = cohorts.fit(data, covariates=names)
    classic = cohorts.scan(model, data, None, method="classic")
    np.testing.assert_allclose(classic.stat[names], published, atol=0.01)
    assert cohorts.scan(model, data, None).flag[names].tolist() == [False, True, True]

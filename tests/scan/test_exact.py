"""The sort-free scan gives what a full sort gives."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import tramscan
from tests import cohorts, naive

SORTED, BINNED = 3000, 30_000  # Either side of the size up to which the engine sorts all rows.


@cache
def study(kind, rows, arms=2):
    data = cohorts.cohort(kind, rows, arms=arms)
    model = cohorts.fit(data)
    return data, model, naive.latent(model, data, "y")


def twin_statistic(node, column, candidate, method):
    ranks = naive.ranks_of(candidate)
    if method == "classic":
        return naive.classic_statistic(node.r * node.regressors[column].to_numpy(), ranks)
    return naive.cusum(naive.calibrated_scores(node, column), ranks).stat


@pytest.mark.parametrize("method", ["calibrated", "classic"])
@pytest.mark.parametrize(
    ("kind", "rows"),
    [
        ("binary", SORTED),
        ("continuous", 8192),
        ("ordinal", 8193),
        ("continuous", BINNED),
        ("binary", 100_001),
    ],
)
def test_awkward_candidates_equal_a_full_sort(kind, rows, method):
    data, model, node = study(kind, rows)
    columns = cohorts.awkward_candidates(rows)
    table = cohorts.scan(model, data.join(columns), list(columns), method=method).loc[list(columns)]
    expected = pd.Series({c: twin_statistic(node, "t", columns[c], method) for c in columns})
    assert table.stat.to_dict() == pytest.approx(expected.to_dict(), rel=1e-7)
    assert table.n_missing.to_dict() == columns.isna().sum().to_dict()
    assert (table.n + table.n_missing == rows).all()


@pytest.mark.parametrize("rows", [SORTED, BINNED])
def test_the_split_is_the_value_at_the_maximum(rows):
    data, model, node = study("binary", rows)
    columns = cohorts.awkward_candidates(rows)
    table = cohorts.scan(model, data.join(columns), list(columns))
    readers = {"huge": int, "unsigned": int, "wide": int, "nullable": int, "time": pd.Timestamp}
    readers |= {"grade": str, "single": np.float32, "flag": lambda text: text in ("1", "true")}
    scores, expected, found = naive.calibrated_scores(node, "t"), {}, {}
    for name, column in columns.items():
        ranks = naive.ranks_of(column)
        expected[name] = column[ranks == naive.cusum(scores, ranks).rank].iloc[0]
        found[name] = readers.get(name, float)(table.split[name])
    assert found == expected


@pytest.mark.parametrize("method", ["calibrated", "classic"])
@pytest.mark.parametrize("rows", [SORTED, BINNED])
def test_every_contrast_is_scanned(rows, method):
    data, model, node = study("ordinal", rows, arms=3)
    table = cohorts.scan(model, data, ["x1", "u", "hospital", "sex"], method=method)
    assert sorted(table.column) == ["t[b]"] * 4 + ["t[c]"] * 4
    for name, row in table.iterrows():
        assert row.stat == pytest.approx(twin_statistic(node, row.column, data[name], method))
    np.testing.assert_allclose(table.p_adjusted, naive.holm(table.p_value))
    assert table.p_value.is_monotonic_increasing


@pytest.mark.parametrize("method", ["calibrated", "classic"])
@pytest.mark.parametrize("column", ["x2", "stage[III]"])
def test_column_picks_another_score(column, method):
    data, model, node = study("continuous", SORTED)
    found = cohorts.scan(model, data, ["u"], column=column, method=method).stat["u"]
    assert found == pytest.approx(twin_statistic(node, column, data.u, method))


@pytest.mark.parametrize("kind", ["binary", "continuous"])
@pytest.mark.parametrize("rows", [SORTED, BINNED])
def test_unordered_candidates(kind, rows):
    data, model, node = study(kind, rows)
    data = data.assign(gappy=data.site.mask(data.u > 1), many=np.arange(rows) % 1500 * 7)
    names, scores = ["site", "gappy", "hospital", "many"], naive.calibrated_scores(node, "t")
    options = {"categorical": ["hospital", "many"]}
    table = cohorts.scan(model, data, names, **options)
    classic = cohorts.scan(model, data, names, method="classic", **options)
    for name in names:
        row, freedom = table.loc[name], data[name].nunique() - 1
        assert row.test == "chisq"
        assert row.stat == pytest.approx(naive.chi_square(scores, naive.ranks_of(data[name])))
        assert row.p_value == pytest.approx(stats.chi2.sf(row.stat, freedom))
        assert row.crit_5pct == pytest.approx(stats.chi2.isf(0.05, freedom))
        assert classic.stat[name] == pytest.approx(twin_statistic(node, "t", data[name], "classic"))


@pytest.mark.parametrize("method", ["calibrated", "classic"])
@pytest.mark.parametrize("rows", [SORTED, BINNED])
def test_incomplete_rows_count_for_nothing(rows, method):
    data = cohorts.cohort("continuous", rows).join(cohorts.awkward_candidates(rows))
    data = data.assign(y=data.y.mask(data.u > 1), stage=data.stage.mask(data.v > 1.5))
    complete, names = data.dropna(subset=["y", "stage"]), ["u", "v", "tied", "gappy", "site"]
    expected = cohorts.scan(cohorts.fit(complete), complete, names, method=method)
    found = cohorts.scan(cohorts.fit(data), data, names, method=method)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-6)


@pytest.mark.parametrize("kind", ["binary", "continuous"])
@pytest.mark.parametrize("rows", [SORTED, BINNED])
def test_weighted_scan(kind, rows):
    data = cohorts.cohort(kind, rows).join(cohorts.awkward_candidates(rows))
    model = cohorts.fit(data, weights="weight")
    scores = naive.calibrated_scores(naive.latent(model, data, "y"), "t", data.weight)
    names = ["u", "heavy", "zero_inflated", "gappy", "flag"]
    table = cohorts.scan(model, data, [*names, "site"], weights="weight")
    paths = {name: naive.cusum(scores, naive.ranks_of(data[name])) for name in names}
    expected = {name: path.stat for name, path in paths.items()}
    expected["site"] = naive.chi_square(scores, naive.ranks_of(data.site))
    assert table.stat.to_dict() == pytest.approx(expected)
    time, tie = paths["flag"].times[0], paths["flag"].ties[0]
    spread = np.sqrt(time * (1 - tie) ** 2 + (1 - time) * tie**2)
    assert table.p_value["flag"] == pytest.approx(2 * stats.norm.sf(expected["flag"] / spread))


def test_classic_scan_of_other_rows_is_not_tied_down():
    _, model, _ = study("binary", SORTED)
    data = cohorts.cohort("binary", BINNED, seed=1, effect=lambda data: 1.0)
    table = cohorts.scan(model, data, ["u", "sex"], method="classic")
    node = naive.latent(model, data, "y")
    for name in table.index:
        assert table.stat[name] == pytest.approx(twin_statistic(node, "t", data[name], "classic"))


def test_calibrated_scan_of_other_rows_equals_their_own_fit():
    _, model, _ = study("ordinal", SORTED)
    data = cohorts.cohort("ordinal", 2000, seed=1, effect=lambda data: 1.0)
    expected = cohorts.scan(cohorts.fit(data), data, ["x1", "u", "site"])
    pd.testing.assert_frame_equal(cohorts.scan(model, data, ["x1", "u", "site"]), expected)


@pytest.mark.parametrize("rows", [SORTED, BINNED])
def test_paths_lie_on_the_full_path(rows):
    data, model, node = study("continuous", rows)
    points = tramscan.scan_paths(model, data, "y", t="t", candidates=["u"])
    full = naive.cusum(naive.calibrated_scores(node, "t"), naive.ranks_of(data.u))
    np.testing.assert_allclose(points.path, full.path[points.n - 1], atol=1e-7)
    np.testing.assert_allclose(points.share, full.times[points.n - 1], atol=1e-7)
    assert points.path.abs().max() == pytest.approx(full.stat)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    centers=st.lists(st.floats(), min_size=1, max_size=12)
    | st.lists(st.integers(-(2**63) + 1, 2**63 - 2**41), min_size=1, max_size=12),
    blur=st.sampled_from([1, 2, 1000, 2**40]),
    layout=st.sampled_from(["shuffled", "sorted", "by score"]),
    method=st.sampled_from(["calibrated", "classic"]),
    seed=st.integers(0, 99),
)
def test_any_mixture_of_values_equals_a_full_sort(centers, blur, layout, method, seed):
    data, model, node = study("continuous", BINNED)
    rng = np.random.default_rng(seed)
    values = rng.choice(centers, BINNED, p=rng.dirichlet(np.full(len(centers), 0.5)))
    # Moving the last bits gives neighbours of each center, for floats as for integers.
    values = (values.view(np.int64) ^ rng.integers(0, blur, BINNED)).view(values.dtype)
    if layout != "shuffled":
        values = np.sort(values)[np.argsort(np.argsort(node.r)) if layout == "by score" else ...]
    row = cohorts.scan(model, data.assign(c=values), ["c"], method=method).loc["c"]
    distinct = pd.Series(values).nunique()
    assert row.status == {0: "empty", 1: "constant"}.get(distinct, "ok")
    if distinct > 1:
        assert row.stat == pytest.approx(twin_statistic(node, "t", values, method), rel=1e-6)
        assert 0 < row.p_value <= 1

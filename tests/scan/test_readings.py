"""The tables and their readings, against a twin that shares no code with them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from tests import cohorts
from tests.scan import naive_fits
from tests.scan import naive_scan as naive
from tests.scan.twins import bins_of, null_rows, ranks_of, regressors
from tests.system import trials
from tramscan.kernels.readings import SHAPE
from tramscan.kernels.tails import SHARES
from tramscan.scan import calibrated

pytestmark = pytest.mark.usefixtures("exact_refits")
ORDERED = ["u", "v", "x1", "visits", "lab", "sex"]
PARTS = ["p_trend", "p_split", "p_bend"]
ROBUST, CUMULATIVE = ("rate", "difference"), ("ordinal", "continuous")
DESIGNS = {
    "plain": ({}, 2),
    "weights": ({"weights": "weight"}, 2),
    "three arms": ({"levels": {"t": list("abc")}}, 3),
    "clusters": ({"cluster": "hospital", "resampling": {"repeats": 1}}, 2),
}


@cache
def study(kind, design):
    keys, arms = DESIGNS[design]
    data = trials.trial(
        kind,
        2500,
        effect=lambda data: 0.5 + 0.25 * np.tanh(data.u),
        own=lambda data: -0.25 / arms * np.tanh(data.u),
        arms=arms,
    )
    data["town"] = np.random.default_rng(2).zipf(1.4, len(data)).clip(max=70).astype(str)
    results = trials.analyse(data, kind, candidates=[*ORDERED, "site", "town"], **keys)
    assert (results.scan.misfit_p > 1e-3).all()  # Or a candidate would have a model of its own.
    columns = results.run["outcomes"]["y"]["columns"]
    twins = [null_rows(kind, data, results, keys.get("weights"), at) for at in range(arms - 1)]
    return data, results, dict(zip(columns, twins, strict=True))


def tolerance(kind):
    """The engine reads a cumulative `w` from a table, and a robust kurtosis from a histogram."""
    return 3e-3 if kind in ROBUST else 3e-5 if kind in CUMULATIVE else 1e-6


def each_test(kind, design, names):
    """Give each test's row, its path, its bins, and the twin's rows and table."""
    data, results, twins = study(kind, design)
    paths = results.paths.groupby(["column", "candidate"])
    for row in results.scan[results.scan.candidate.isin(names)].itertuples():
        bins = bins_of(data[row.candidate])
        if design == "clusters" and row.test == "cusum":
            bins = naive.joined(bins, data.hospital.nunique() // 8)
        rows = twins[row.column]
        unordered = row.candidate in ("site", "town")
        table = naive.table_of(rows, bins, robust=kind in ROBUST, unordered=unordered)
        yield row, paths.get_group((row.column, row.candidate)), bins, rows, table


each_kind = pytest.mark.parametrize("kind", trials.KINDS)
independent = pytest.mark.parametrize("design", ["plain", "weights", "three arms"])


def assert_path(path, table, covariance, close):
    shares = np.cumsum(table.information) / table.information.sum()
    running = np.cumsum(table.score) - shares * table.score.sum()
    assert path.n.tolist() == np.cumsum(table.rows).tolist()
    np.testing.assert_allclose(path.share, shares, atol=close)
    np.testing.assert_allclose(path.path, running / np.sqrt(np.trace(covariance)), close, close)


@each_kind
@independent
def test_tables(kind, design):
    for row, path, _, _, table in each_test(kind, design, ORDERED):
        assert_path(path, table, np.diag(table.variance), tolerance(kind))
        spread = naive.effect_sd(table, row.stat)
        assert row.effect_sd**2 == pytest.approx(spread**2, abs=tolerance(kind))


@each_kind
@independent
def test_trend_split_and_bend(kind, design):
    """Within two standard errors the tails are normal; beyond, the twin has no histogram."""
    for row, _, bins, rows, table in each_test(kind, design, ORDERED):
        covariance = np.diag(table.variance)
        weights = naive.weights_of(table, covariance)
        normal = naive.ordered_p_values(table.score, weights, covariance)
        deviates = weights.trend, weights.steps, weights.bend
        found = [getattr(row, name) for name in PARTS[: 3 if len(covariance) > 2 else 1]]
        for at, p in enumerate(found):
            if np.abs(deviates[at] @ table.score).max() < 1.9:
                assert p == pytest.approx(normal[at], rel=10 * tolerance(kind))
            else:
                assert p >= normal[at] * (1 - 30 * tolerance(kind))
        if row.candidate == "u":
            exact = naive.saddlepoint_tail(rows, table, bins)
            expected = naive.ordered_p_values(table.score, weights, covariance, exact)
            np.testing.assert_allclose(np.log(found), np.log(expected), rtol=0.01, atol=0.03)
        joined = naive.cauchy(found, SHARES) if len(found) == 3 else found[0]
        assert row.p_value == pytest.approx(joined, rel=1e-9)
        assert row.stat == pytest.approx(stats.norm.isf(row.p_value / 2), abs=1e-6)
        assert row.flag == (row.stat > row.crit_5pct)


@each_kind
@independent
def test_chi_square_with_small_levels_pooled(kind, design):
    """The engine reads the kurtosis from a histogram, so a level on the edge may go either way."""
    for row, path, _, rows, table in each_test(kind, design, ["site", "town"]):
        choices = [naive.pool(table, rows, edge) for edge in np.linspace(0.28, 0.32, 9)]
        pooled = table.pooled(min(choices, key=lambda groups: abs(groups.max() + 1 - len(path))))
        assert (len(pooled.rows) < len(table.rows)) == (row.candidate == "town")
        deviations = naive.homogeneity(pooled.score, pooled.information, pooled.variance)
        assert row.effect_sd**2 == pytest.approx(naive.effect_sd(pooled) ** 2, abs=tolerance(kind))
        assert (row.test, row.shape) == ("chisq", "levels")
        assert path.n.tolist() == pooled.rows.tolist()
        np.testing.assert_allclose(path.path, deviations, tolerance(kind), tolerance(kind))
        assert row.stat == pytest.approx(deviations @ deviations, rel=2 * tolerance(kind))
        assert row.p_value == pytest.approx(stats.chi2.sf(row.stat, len(deviations) - 1))
        assert row.crit_5pct == pytest.approx(stats.chi2.isf(0.05, len(deviations) - 1))


@each_kind
def test_clusters_give_the_variances(kind):
    clusters = study(kind, "clusters")[0].hospital
    for row, path, bins, rows, table in each_test(kind, "clusters", [*ORDERED, "site"]):
        by_cluster = naive.cluster_scores(rows, table, bins, clusters)
        if row.candidate == "site":
            stat, freedom = naive.matched_chi_square(table, by_cluster)
            assert row.stat == pytest.approx(stat, abs=10 * tolerance(kind))
            assert row.p_value == pytest.approx(stats.chi2.sf(stat, freedom), 10 * tolerance(kind))
            continue
        covariance, close = by_cluster.T @ by_cluster, min(tolerance(kind), 1e-4)
        assert_path(path, table, covariance, close)
        parts = naive.ordered_p_values(table.score, naive.weights_of(table, covariance), covariance)
        joined = naive.cauchy(parts, SHARES)
        assert (row.p_value, row.p_trend, row.p_split) == pytest.approx(
            (joined, *parts[:2]), rel=30 * close
        )


def test_column_picks_another_score():
    data = trials.trial("binary")
    results = trials.analyse(data, "binary", column="stage[III]")
    x, level = regressors(data), ranks_of(data.stage)
    rows = naive.rows_of(naive_fits.fit("binary", data, x), x, 4, np.take([0, 2, 1], level))
    table = naive.table_of(rows, bins_of(data.u))
    assert_path(results.paths, table, np.diag(table.variance), 1e-6)


@pytest.mark.parametrize("kind", ["binary", "hazard", "rate"])
def test_rare_events_take_the_saddlepoint(kind):
    data = trials.trial(kind, 6000, own=lambda data: -4.0, effect=lambda data: 0.0)
    data["t"] = 1 * (data.v > 1.1)
    rng = np.random.default_rng(1)
    carriers = pd.DataFrame(rng.random((len(data), 80)) < 0.02).add_prefix("g")
    results = trials.analyse(data.join(carriers), kind, candidates=list(carriers))
    rows, ratios = null_rows(kind, data, results), []
    for row in results.scan.query("misfit_p > 0.001")[:3].itertuples():
        bins = carriers[row.candidate].to_numpy(int)
        table = naive.table_of(rows, bins, robust=kind in ROBUST)
        trend = naive.weights_of(table, np.diag(table.variance)).trend
        expected = naive.saddlepoint_tail(rows, table, bins)(trend @ table.score, trend)
        assert row.p_value == pytest.approx(expected, rel=0.04)
        ratios.append(expected / naive.normal_tail(trend @ table.score))
    assert max(ratios) > 1.1


@pytest.mark.parametrize("rows", [300, 3000, 30_000])
def test_awkward_candidates_get_the_bins_of_a_full_sort(rows):
    data, columns = trials.trial("binary", rows), cohorts.awkward_candidates(rows, seed=3)
    results = trials.analyse(data.join(columns), "binary", candidates=list(columns))
    twin, paths = null_rows("binary", data, results), results.paths.groupby("candidate")
    scan = results.scan.set_index("candidate")
    assert scan.n_missing.to_dict() == columns.isna().sum().to_dict()
    assert (scan.n + scan.n_missing == rows).all()
    assert set(scan.index[scan.status != "ok"]) <= {"sparse", "nearly_constant"}
    for name in scan.index[(scan.status == "ok") & (scan.misfit_p > 1e-3)]:
        table = naive.table_of(twin, bins_of(columns[name]))
        assert_path(paths.get_group(name), table, np.diag(table.variance), 1e-6)


def test_the_split_parts_the_rows_at_the_best_cut():
    data, columns = trials.trial("binary", 3000), cohorts.awkward_candidates(3000, seed=3)
    results = trials.analyse(data.join(columns), "binary", candidates=list(columns))
    readers = {"huge": int, "unsigned": int, "wide": int, "nullable": int, "time": pd.Timestamp}
    readers |= {"grade": str, "single": np.float32, "flag": lambda text: text in ("1", "true")}
    twin = null_rows("binary", data, results)
    for row in results.scan.query("status == 'ok' and misfit_p > 0.001").itertuples():
        column, bins = columns[row.candidate], bins_of(columns[row.candidate])
        table = naive.table_of(twin, bins)
        weights = naive.weights_of(table, np.diag(table.variance))
        best = weights.cuts[np.abs(weights.steps @ table.score).round(9).argmax()]
        whole = row.split.removesuffix(".5") if row.candidate in readers else row.split
        below = column[bins >= 0] <= readers.get(row.candidate, float)(whole)
        assert below.tolist() == (bins[bins >= 0] <= best).tolist(), row


@pytest.mark.parametrize("kind", ["ordinal", "continuous", "hazard"])
@independent
def test_the_shape_of_the_baseline(kind, design, monkeypatch):
    found, record = {}, calibrated._record

    def noting(tests, first, tables, *others):
        for one, place in tables:
            found.setdefault(one.block.coded[place].candidate.name, one.readings[place, SHAPE])
        record(tests, first, tables, *others)

    data, _, twins = study(kind, design)
    monkeypatch.setattr(calibrated, "_record", noting)
    monkeypatch.setattr("tramscan.scan.retests.doubts", lambda *_: {})
    trials.analyse(data, kind, candidates=["v", "lab", "site"], **DESIGNS[design][0])
    rows = next(iter(twins.values()))
    for name in ("v", "lab"):
        table = naive.table_of(rows, bins := bins_of(data[name]))
        weights = naive.weights_of(table, np.diag(table.variance))
        best = weights.steps[np.abs(weights.steps @ table.score).argmax()]
        expected = naive.shape_deviate(rows, bins, np.array([weights.trend, weights.bend, best]))
        assert found[name] == pytest.approx(expected, abs=2e-3)
    p = stats.chi2.sf(naive.shape_deviate(rows, bins_of(data.site)), 4)
    assert found["site"] == pytest.approx(stats.norm.isf(p / 2), abs=2e-3)

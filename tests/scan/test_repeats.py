"""Repeated scans, against a loop over the same draws."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tramscan
from tests import cohorts, naive
from tests.kernels import draws

NAMES = ["x1", "u", "tied", "zero_inflated", "gappy", "sex", "site"]
SCHEMES = ["signflip", "permutation"]


@cache
def study(kind, rows=1200, arms=2, weights=None):
    data = cohorts.cohort(kind, rows, effect=lambda data: 0.3 * data.u, arms=arms)
    data = data.join(cohorts.awkward_candidates(rows)[NAMES[2:5]])
    return cohorts.fit(data, weights=weights), data


def repeated(model, data, candidates=NAMES, resampling=None, **options):
    """Give repeats by (column, candidate)."""
    table = tramscan.scan_repeats(
        model, data, "y", t="t", candidates=candidates, resampling=resampling, **options
    )
    return table.pivot(index="repeat", columns=["column", "candidate"], values="stat")


def grid_of(model, data, column, name, **options):
    """Give each row's bin on the grid that the engine draws, less the point it adds at the peak."""
    ranks = naive.ranks_of(data[name])
    if data[name].nunique() < 6:
        return [ranks]
    options |= {"candidates": [name], "column": column}
    points = tramscan.scan_paths(model, data, "y", t="t", **options)
    running = np.cumsum(np.bincount(ranks[ranks >= 0]))
    cuts = np.searchsorted(running, points.n)
    split = cohorts.scan(model, data, **options).split[name]
    choices = cuts[points.value != split], cuts  # The peak may be on the grid by chance.
    return [np.where(ranks < 0, -1, np.searchsorted(some, ranks)) for some in choices]


def assert_equal_to_twin(found, model, data, column, scores, redrawn, **options):
    classic = options.get("method") == "classic"
    for name in NAMES:
        errors = []
        for bins in grid_of(model, data, column, name, **options):
            rows = [scores._replace(score=row) for row in redrawn]
            if name == "site" and not classic:
                twin = np.array([naive.chi_square(row, bins) for row in rows])
            else:
                twin = np.array([naive.cusum(row, bins).stat for row in rows])
            twin /= scores.score[bins >= 0].std() if classic else 1.0
            errors.append(np.abs(found[column, name] - twin).max())
        assert min(errors) < 2e-4, name


@pytest.mark.parametrize("method", ["calibrated", "classic"])
@pytest.mark.parametrize("scheme", [*SCHEMES, "within strata"])
@pytest.mark.parametrize(("kind", "rows", "arms"), [("binary", 1200, 3), ("continuous", 9000, 2)])
def test_repeats_equal_a_twin_on_the_same_draws(kind, rows, arms, scheme, method):
    (model, data), count = study(kind, rows, arms), 9
    resampling = {"repeats": count, "seed": 7, "scheme": scheme}
    strata = np.zeros(rows, int)
    if scheme == "within strata":
        resampling |= {"scheme": "permutation", "strata": "stage"}
        strata = naive.ranks_of(data.stage)
    order = np.argsort(strata, kind="stable")
    sources = order[draws.shuffles(7, count, *np.bincount(strata))][:, np.argsort(order)]
    found = repeated(model, data, NAMES, resampling, method=method)
    node = naive.latent(model, data, "y")
    for column in found.columns.levels[0]:
        if method == "classic":
            flipped = residual = node.r * node.regressors[column].to_numpy()
            scores = naive.Scores(residual, *np.ones((3, rows)))
        else:
            scores, residual = naive.calibrated_scores(node, column), node.r / np.sqrt(node.w)
            flipped = scores.loading if node.ordinal else scores.score
        if scheme == "signflip":
            redrawn = draws.signs(7, count, rows) * flipped
        else:
            redrawn = residual[sources] * scores.loading
        assert_equal_to_twin(found, model, data, column, scores, redrawn, method=method)


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("kind", ["binary", "continuous"])
def test_clusters_share_a_sign(kind, weights):
    model, data = study(kind, weights=weights)
    scores = naive.calibrated_scores(naive.latent(model, data, "y"), "t", data.get(weights))
    shares = np.bincount(data.hospital, scores.tie) / scores.tie.sum()
    redrawn = (draws.signs(0, 9, 40) / np.sqrt(1 - shares))[:, data.hospital] * scores.score
    found = repeated(model, data, NAMES, {"repeats": 9}, cluster="hospital", weights=weights)
    assert_equal_to_twin(found, model, data, "t", scores, redrawn, weights=weights)


def test_weighted_scores_are_flipped_whole():
    model, data = study("binary", weights="weight")
    scores = naive.calibrated_scores(naive.latent(model, data, "y"), "t", data.weight)
    found = repeated(model, data, NAMES, {"repeats": 9}, weights="weight")
    redrawn = draws.signs(0, 9, len(data)) * scores.score
    assert_equal_to_twin(found, model, data, "t", scores, redrawn, weights="weight")


@pytest.mark.parametrize("scheme", SCHEMES)
def test_p_values_count_exceedances_and_step_down(scheme):
    (model, data), count = study("ordinal", arms=3), 3000
    data = data.assign(high=data.u > 0.4, thirds=np.digitize(data.u, [-0.4, 0.4]))
    names = ["high", "thirds", "sex", "site"]
    table = cohorts.scan(model, data, names, repeats=count, scheme=scheme)
    found = repeated(model, data, names, {"repeats": count, "scheme": scheme})
    node, surprises = naive.latent(model, data, "y"), []
    for name, row in table.iterrows():
        values = found[row.column, name].to_numpy()
        exceeding = int(np.sum(values >= row.stat * (1 - 2e-5)))
        assert row.p_resampled == (1 + exceeding) / (1 + count)
        interval = stats.binomtest(exceeding, count).proportion_ci()
        assert (row.p_resampled_low, row.p_resampled_high) == pytest.approx(interval)
        values = np.append(row.stat, values)
        if name == "site":
            surprises.append(-stats.chi2.logsf(values, 4))
            continue
        scores = naive.calibrated_scores(node, row.column)
        times = naive.cusum(scores, naive.ranks_of(data[name])).times
        levels = np.linspace(0.01, 3, 150)
        depths = [-np.log(naive.bridge_tail(times, level, 30)) for level in levels]
        surprises.append(np.interp(values, levels, depths))
    surprises = np.array(surprises)
    expected = naive.step_down(surprises[:, 0], surprises[:, 1:])
    np.testing.assert_allclose(table.p_maxt, expected, rtol=0.05, atol=1e-3)
    assert (table.p_maxt >= table.p_resampled).all()
    assert table.attrs["global_p"] == table.p_maxt.min()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_copies_cost_nothing_and_no_p_value_is_zero(scheme):
    data = cohorts.cohort("binary", effect=lambda data: 2 * data.u)
    data = data.assign(v2=data.v, v3=np.exp(data.v))
    table = cohorts.scan(cohorts.fit(data), data, ["u", "v", "v2", "v3"], repeats=99, scheme=scheme)
    assert table.p_resampled["u"] == table.p_maxt["u"] == 0.01
    assert table.p_maxt.tolist() == table.p_resampled.tolist()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_more_repeats_keep_the_earlier_ones(scheme):
    longest = repeated(*study("binary"), NAMES, {"repeats": 2100, "scheme": scheme})
    assert not longest.duplicated().any()
    for count in (1, 63, 64, 65, 1024, 1025):
        found = repeated(*study("binary"), NAMES, {"repeats": count, "scheme": scheme})
        pd.testing.assert_frame_equal(found, longest[:count], check_exact=True)
    other = repeated(*study("binary"), NAMES, {"repeats": 64, "scheme": scheme, "seed": 1})
    assert (other != longest[:64]).all(axis=None)


@pytest.mark.parametrize(
    "options", [{}, {"scheme": "permutation", "strata": "stage"}, {"cluster": "hospital"}], ids=str
)
def test_a_seed_fixes_the_result_whatever_the_chunks(options, tmp_path):
    model, data = study("continuous", 30_000)
    data = data.assign(y=data.y.mask(data.v > 1))
    expected = cohorts.scan(model, data, NAMES, repeats=200, threads=1, **options)
    data.to_parquet(path := tmp_path / "data.parquet", row_group_size=7001)
    found = cohorts.scan(model, path, NAMES, repeats=200, threads=3, memory="24MB", **options)
    pd.testing.assert_frame_equal(found, expected, rtol=1e-7)


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("kind", cohorts.KINDS)
def test_resampled_p_values_are_near_the_laws(kind, scheme):
    table = cohorts.scan(*study(kind), NAMES, repeats=4000, scheme=scheme)
    np.testing.assert_allclose(table.p_resampled, table.p_value, atol=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": -1}, "repeats"),
        ({"repeats": 10**12}, "repeats"),
        ({"scheme": "bootstrap"}, "signflip"),
        ({"strata": "stage"}, "only to permutations"),
        ({"scheme": "permutation", "strata": "nope"}, "nope"),
        ({"scheme": "permutation", "strata": "gappy"}, "'gappy' is missing in row"),
        ({"scheme": "permutation", "strata": "number"}, "nothing to shuffle"),
        ({"scheme": "permutation", "weights": "weight"}, "signflip"),
    ],
)
def test_bad_settings_are_refused(options, message):
    model, data = study("binary")
    with pytest.raises(tramscan.TramscanError, match=message):
        cohorts.scan(model, data.assign(number=data.index), ["u"], **{"repeats": 9} | options)

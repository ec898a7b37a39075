"""Repeated scans, against a loop over the same draws."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tramscan
from tests.scan import draws
from tests.scan import naive_scan as naive
from tests.scan.naive_fits import indicators
from tests.scan.twins import bins_of, null_rows
from tests.system import trials
from tramscan.kernels.tails import SHARES

pytestmark = pytest.mark.usefixtures("exact_refits")
NAMES = ["x1", "u", "visits", "lab", "sex", "site"]
SCHEMES = ["signflip", "permutation"]


@cache
def study(kind, rows=1200, arms=2):
    data = trials.trial(kind, rows, effect=lambda data: 0.15 * data.u, arms=arms)
    keys = {"covariates": trials.COVARIATES, **trials.KEYS[kind]}
    return tramscan.fit_classical(data, "y", t="t", **keys), data


def scan(model, data, candidates, **options):
    return tramscan.effect_modifier_scan(model, data, "y", t="t", candidates=candidates, **options)


def repeated(model, data, candidates, resampling, **options):
    """Give repeats by (column, candidate)."""
    table = tramscan.scan_repeats(
        model, data, "y", t="t", candidates=candidates, resampling=resampling, **options
    )
    return table.pivot(index="repeat", columns=["column", "candidate"], values="stat")


def sources(seed, repeats, strata):
    """Give the row whose residual each row gets in each permutation."""
    order = np.argsort(strata, kind="stable")
    return order[draws.shuffles(seed, repeats, *np.bincount(strata))][:, np.argsort(order)]


def assert_read_alike(found, name, scores, table, covariance, close=0.02):
    """The engine interpolates a repeat's log p-value, and rounds its amplitudes."""
    if name == "site":
        variance = np.diag(covariance)
        expected = [np.sum(naive.homogeneity(s, table.information, variance) ** 2) for s in scores]
        np.testing.assert_allclose(found, expected, close, close)
        return
    weights = naive.weights_of(table, covariance)
    parts = [naive.ordered_p_values(score, weights, covariance) for score in scores]
    usual = np.max(parts, axis=1) < 0.85  # Nearer one, the Cauchy sum magnifies any rounding.
    expected = np.log([naive.cauchy(own, SHARES) for own in parts])
    assert usual.sum() >= 3
    np.testing.assert_allclose(
        np.log(2 * stats.norm.sf(found))[usual], expected[usual], close, close
    )


@pytest.mark.parametrize("scheme", [*SCHEMES, "within strata", "weights"])
@pytest.mark.parametrize(
    ("kind", "arms"), [("binary", 3), ("ordinal", 2), ("hazard", 2), ("difference", 2)]
)
def test_repeats_equal_a_twin_on_the_same_draws(kind, arms, scheme):
    (model, data), count = study(kind, 2400, arms), 12
    resampling, weights = {"repeats": count, "seed": 7}, "weight" if scheme == "weights" else None
    strata = data.hospital.to_numpy() % 3 * (scheme == "within strata")
    data = data.assign(block=strata)
    if permute := scheme in ("permutation", "within strata"):
        resampling |= {"scheme": "permutation", "strata": "block" if strata.any() else None}
    found = repeated(model, data, NAMES, resampling, weights=weights)
    results = trials.analyse(data, kind, weights=weights)
    for contrast, column in enumerate(found.columns.levels[0]):
        rows = null_rows(kind, data, results, weights, contrast)
        if permute:
            residuals = rows.r / np.sqrt(np.maximum(rows.w, 0.004 * rows.w.mean()))
            drawn = residuals[sources(7, count, strata)] / np.sqrt(np.mean(residuals**2))
        else:
            drawn = draws.sums_of_signs(7, count, len(data)) / np.sqrt(8)
        for name in NAMES:
            bins = bins_of(data[name])
            table, members = naive.table_of(rows, bins), bins[:, None] == np.arange(bins.max() + 1)
            scores = drawn * np.sqrt(rows.w * rows.a) * table.centered @ members
            close = (
                0.06 if permute else 0.02
            )  # The saddlepoint of permuted residuals adds a little.
            assert_read_alike(
                found[column, name], name, scores, table, np.diag(table.spread), close
            )


@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("kind", ["binary", "rate"])
def test_clusters_share_a_sign(kind, weights):
    model, data = study(kind, 2400)
    found = repeated(model, data, NAMES[:-1], {"repeats": 12}, cluster="hospital", weights=weights)
    keys = {"weights": weights, "cluster": "hospital", "resampling": {"repeats": 1}}
    rows = null_rows(kind, data, trials.analyse(data, kind, **keys), weights)
    for name in NAMES[:-1]:
        bins = naive.joined(bins_of(data[name]), 10)
        table = naive.table_of(rows, bins)
        by_cluster = naive.cluster_scores(rows, table, bins, data.hospital)
        scores = draws.signs(0, 12, 80) @ by_cluster
        assert_read_alike(found["t", name], name, scores, table, by_cluster.T @ by_cluster)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_classic_repeats_redraw_the_raw_scores(scheme):
    model, data = study("binary", arms=3)
    found = repeated(model, data, NAMES, {"repeats": 9, "scheme": scheme}, method="classic")
    for column, name in found:
        scores, bins = (
            tramscan.node_scores(model, data, "y")[column].to_numpy(),
            bins_of(data[name]),
        )
        drawn = draws.signs(0, 9, len(data)) * scores
        if scheme == "permutation":
            drawn = scores[sources(0, 9, np.zeros(len(data), int))]
        present = bins >= 0
        centered = drawn[:, present] - drawn[:, present].mean(axis=1, keepdims=True)
        peaks = np.abs(np.cumsum(centered @ indicators(bins[present]), axis=1)).max(axis=1)
        expected = peaks / scores[present].std() / np.sqrt(present.sum())
        np.testing.assert_allclose(found[column, name], expected, atol=1e-3)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_p_values_count_exceedances_and_step_down(scheme):
    (model, data), count = study("ordinal", arms=3), 3000
    table = scan(model, data, NAMES, repeats=count, scheme=scheme)
    found = repeated(model, data, NAMES, {"repeats": count, "scheme": scheme})
    strengths = np.array(
        [
            -stats.chi2.logsf(found[column, name], 4)
            if name == "site"
            else -np.log(2 * stats.norm.sf(found[column, name]))
            for name, column in table.column.items()
        ]
    )
    observed = -np.log(table.p_value.to_numpy()) - 0.01  # So that an equal repeat counts.
    exceeding = (strengths >= observed[:, None]).sum(axis=1)
    np.testing.assert_allclose(table.p_resampled, (1 + exceeding) / (1 + count))
    intervals = [stats.binomtest(own, count).proportion_ci() for own in exceeding]
    np.testing.assert_allclose(table[["p_resampled_low", "p_resampled_high"]], intervals)
    np.testing.assert_allclose(table.p_maxt, naive.step_down(observed, strengths))
    assert table.attrs["global_p"] == table.p_maxt.min()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_copies_cost_nothing_and_no_p_value_is_zero(scheme):
    data = trials.trial("binary", effect=lambda data: 2 * data.u)
    data = data.assign(v2=data.v, v3=np.exp(data.v))
    resampling = {"repeats": 99, "scheme": scheme}
    table = trials.scanned(data, "binary", ["u", "v", "v2", "v3"], resampling=resampling)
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
    assert (other != longest[:64]).mean(axis=None) > 0.99


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("kind", trials.KINDS)
def test_a_repeats_p_value_is_uniform(kind, scheme):
    """The Cauchy combination is exact only in its tail, which is where tests are decided."""
    found = repeated(*study(kind), NAMES, {"repeats": 8000, "scheme": scheme})["t"]
    p_values = pd.DataFrame(2 * stats.norm.sf(found), columns=found.columns)
    p_values["site"] = stats.chi2.sf(found.site, 4)
    for level, reach in ((0.05, 0.015), (0.01, 0.006)):
        np.testing.assert_allclose((p_values < level).mean(), level, atol=reach)


def test_many_tests_go_in_waves_on_the_same_draws():
    model, data = study("binary")
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(len(data), 150))).add_prefix("g")
    data, names = data.join(noise), [*noise, "site"]
    expected = scan(model, data, names, repeats=200, threads=1)
    found = scan(model, data, names, repeats=200, threads=3, memory="16MB")
    for name in ("p_resampled", "p_maxt"):
        assert found[name].tolist() == expected[name].tolist()
    alone = scan(model, data, ["g7"], repeats=200)
    assert alone.p_resampled["g7"] == expected.p_resampled["g7"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"repeats": -1}, "repeats"),
        ({"repeats": 10**12}, "repeats"),
        ({"scheme": "bootstrap"}, "signflip"),
        ({"strata": "stage"}, "only to permutations"),
        ({"scheme": "permutation", "strata": "nope"}, "nope"),
        ({"scheme": "permutation", "strata": "lab"}, "'lab' is missing in"),
        ({"scheme": "permutation", "strata": "number"}, "nothing to shuffle"),
        ({"scheme": "permutation", "weights": "weight"}, "signflip"),
    ],
)
def test_bad_settings_are_refused(options, message):
    model, data = study("binary")
    with pytest.raises(tramscan.TramscanError, match=message):
        scan(model, data.assign(number=data.index), ["u"], **{"repeats": 9} | options)

"""The null laws, against an exact recursion and SciPy."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import tramscan
from tests import cohorts, naive
from tramscan.scan.laws import ChiSquare, path_law

SHARES = {
    "two": [0.3, 0.7],
    "three": [0.2, 0.5, 0.3],
    "rare ends": [0.001, 0.998, 0.001],
    "thin middle": [0.499, 0.002, 0.499],
    "ten": [0.1] * 10,
    "thirty-five": [1 / 35] * 35,
    "sixty": [1 / 60] * 60,
    "counts": stats.poisson.pmf(np.arange(11), 3),
    "80% zeros": [0.8] + [0.2 / 50] * 50,
    "99.5% zeros": [0.995] + [0.005 / 30] * 30,
    "zeros in the middle": [0.004] * 25 + [0.8] + [0.004] * 25,
    "mixed": [0.005] * 20 + [0.3] + [0.005] * 30 + [0.1, 0.05] + [0.01] * 30,
}


def law_of(shares, ties=None):
    shares = np.asarray(shares) / np.sum(shares)
    times = np.cumsum(shares)
    return path_law(
        times, times if ties is None else ties, shares, weighted=ties is not None
    ), times


def test_the_twin_agrees_with_a_multivariate_normal():
    times = np.array([0.2, 0.5, 0.6])
    law = stats.multivariate_normal(cov=np.minimum.outer(times, times) - np.outer(times, times))
    inside = law.cdf(np.full(3, 0.9), lower_limit=np.full(3, -0.9))
    assert naive.bridge_tail(times, 0.9) == pytest.approx(1 - inside, abs=2e-4)


@pytest.mark.parametrize("name", SHARES)
def test_bridge_is_within_a_tenth_far_into_the_tail(name):
    law, times = law_of(SHARES[name])
    levels = law.critical() * np.array([0.3, 0.6, 1.0, 1.5, 2.5, 4.0])
    ratios = [math.exp(law.log_tail(x)) / naive.bridge_tail(times, x) for x in levels]
    np.testing.assert_allclose(ratios, 1, atol=0.1)
    assert math.exp(law.log_tail(law.critical())) == pytest.approx(0.05, rel=2e-3)


@pytest.mark.parametrize("name", SHARES)
def test_bridge_tail_falls_from_one(name):
    law, _ = law_of(SHARES[name])
    levels = law.critical() * np.geomspace(1e-3, 300, 120)
    tails = np.array([law.log_tail(level) for level in [0.0, *levels]])
    assert tails[0] == pytest.approx(0, abs=1e-3)
    assert np.isfinite(tails).all()
    assert np.diff(tails).max() < 2e-3  # The recursion's own error, where the tail is flat.


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(st.lists(st.floats(0.01, 1.0), min_size=2, max_size=15), st.floats(0.4, 4.0))
def test_any_few_values(shares, multiple):
    law, times = law_of(shares)
    level = multiple * law.critical()
    assert math.exp(law.log_tail(level)) == pytest.approx(
        naive.bridge_tail(times, level), rel=0.1, abs=0
    )


@pytest.mark.parametrize("slope", [0.0, 0.3, 0.6])
def test_p_values_of_a_scan_follow_the_exact_law(slope):
    data = cohorts.cohort("binary", 9000, effect=lambda data: slope * data.u.clip(-1, 3))
    columns = {
        "few": data.u.round(),
        "some": (4 * data.u.clip(-2, 2)).round(),
        "many": (40 * data.u.clip(-2, 2)).round(),
        "zeros": (30 * data.u.clip(0.85, 2)).round(),
        "rare": (8 * data.u.clip(2.55, 3.2)).round(),
    }
    data = data.assign(**columns)
    model = cohorts.fit(data)
    scores = naive.calibrated_scores(naive.latent(model, data, "y"), "t")
    for name, row in cohorts.scan(model, data, list(columns)).iterrows():
        times = naive.cusum(scores, naive.ranks_of(data[name])).times
        assert row.p_value == pytest.approx(naive.bridge_tail(times, row.stat, 300), rel=0.1, abs=0)
        assert row.flag == (row.stat > row.crit_5pct)


@pytest.mark.parametrize("name", ["three", "ten", "80% zeros", "99.5% zeros", "mixed"])
def test_weighted_law(name):
    bridge, times = law_of(SHARES[name])
    even, _ = law_of(SHARES[name], times)
    for level in bridge.critical() * np.array([0.6, 1.0, 2.5]):
        exact = naive.bridge_tail(times, level)
        assert math.exp(even.log_tail(level)) == pytest.approx(exact, rel=0.1, abs=0)
    uneven, _ = law_of(SHARES[name], np.sqrt(times))
    peaks = naive.simulated_peaks(times, np.sqrt(times), 60_000)
    for tail in (0.5, 0.05, 0.02):
        found = math.exp(uneven.log_tail(np.quantile(peaks, 1 - tail)))
        assert found == pytest.approx(tail, rel=0.1)
    assert np.mean(peaks > uneven.critical()) == pytest.approx(0.05, rel=0.1)


def test_sup_bb_pvalue():
    assert tramscan.sup_bb_pvalue(1.3581) == pytest.approx(0.05, abs=1e-5)
    assert [tramscan.sup_bb_pvalue(x) for x in (0.0, 1e-3, 0.1, math.inf)] == [1, 1, 1, 0]
    terms = np.arange(1, 200)
    for stat in (0.4, 0.8, 2.0, 6.0, 18.0):
        series = 2 * np.sum((-1.0) ** (terms - 1) * np.exp(-2 * (terms * stat) ** 2))
        assert tramscan.sup_bb_pvalue(stat) == pytest.approx(series, rel=1e-9, abs=0)
    with pytest.raises(ValueError, match="NaN"):
        tramscan.sup_bb_pvalue(math.nan)


@pytest.mark.parametrize("freedom", [1, 2, 7, 400, 99_999])
@pytest.mark.parametrize("depth", [1e-3, 1e-280, 1e-300])
@pytest.mark.parametrize("multiple", [1, 30])
def test_chi_square_tail_in_logs(freedom, depth, multiple):
    stat, law = multiple * stats.chi2.isf(depth, freedom), stats.chi2(freedom)
    at = law.logpdf(stat)
    shape = freedom / 2 - 1
    rest = integrate.quad(lambda x: math.exp(shape * math.log1p(x / stat) - x / 2), 0, np.inf)[0]
    assert ChiSquare(freedom).log_tail(stat) == pytest.approx(at + math.log(rest), rel=1e-7)

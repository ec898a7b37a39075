"""The binned score test of a candidate's own effect."""

import numpy as np
import pandas as pd
import pytest

from tests import cohorts, naive


@pytest.mark.parametrize("rows", [1500, 10_000])
@pytest.mark.parametrize("kind", cohorts.KINDS)
def test_misfit_equals_the_formula(kind, rows):
    data = cohorts.cohort(kind, rows)
    model, names = cohorts.fit(data), ["x1", "u", "hospital", "site", "sex", "stage"]
    found, node = cohorts.scan(model, data, names, misfit=True), naive.latent(model, data, "y")
    for name in names:
        bins = naive.ranks_of(data[name])
        if bins.max() >= 10:
            bins = np.searchsorted(np.quantile(bins, np.arange(1, 10) / 10, method="lower"), bins)
        assert found.misfit_p[name] == pytest.approx(naive.misfit_p(node, bins), nan_ok=True)
    assert np.isnan(found.misfit_p["stage"])


def test_a_rare_value_keeps_its_own_bin():
    data = cohorts.cohort("binary", 3000)
    data["rare"], data["common"] = 1 * (data.u > 1.8), 1 * (data.u > -1.8)
    model = cohorts.fit(data)
    found = cohorts.scan(model, data, ["rare", "common"], misfit=True).misfit_p
    for name in found.index:
        expected = naive.misfit_p(naive.latent(model, data, "y"), data[name].to_numpy())
        assert found[name] == pytest.approx(expected)


@pytest.mark.parametrize("options", [{}, {"weights": "weight"}, {"cluster": "hospital"}], ids=str)
@pytest.mark.parametrize("kind", ["binary", "continuous"])
def test_a_prognostic_curve_is_misfit_and_no_modifier(kind, options):
    data, rng = cohorts.cohort(kind, 4000), np.random.default_rng(1)
    data["y"] = cohorts.outcome(rng, (data.x2**2 - 1 + 0.5 * data.t + data.x1).to_numpy(), kind)
    model = cohorts.fit(data, weights=options.get("weights"))
    table = cohorts.scan(model, data, ["x1", "x2"], misfit=True, **options)
    assert table.misfit_p["x2"] < 1e-4 < 0.01 < table.misfit_p["x1"]
    assert not table.flag["x2"]


def test_informative_gaps_are_not_misfit():
    data = cohorts.cohort("binary", 6000)
    data["gappy"] = data.u.mask((data.y == 1) & (data.v > 0))
    assert cohorts.scan(cohorts.fit(data), data, ["gappy"], misfit=True).misfit_p["gappy"] > 0.01


def test_weights_and_a_rare_outcome_raise_few_false_alarms():
    data, rng = cohorts.cohort("binary", 2000), np.random.default_rng(1)
    data["y"] = cohorts.outcome(rng, (0.7 * data.x1 - 3.4).to_numpy(), "binary")
    noise = pd.DataFrame(rng.random((2000, 200)) < 0.015).add_prefix("c")
    model, options = cohorts.fit(data, weights="weight"), {"weights": "weight", "misfit": True}
    table = cohorts.scan(model, data.join(noise), list(noise), **options)
    assert (table.misfit_p < 0.05).mean() < 0.1

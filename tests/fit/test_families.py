"""One suite for every family: estimates, errors, influence, saved models and awkward rows."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tramscan
from tests import cohorts, naive
from tests.fit import twins
from tests.fit.test_classical import assert_scores_sum_to_zero
from tests.model.samples import contents

CALIBRATED = [family for family in cohorts.FAMILIES if family != "bernstein"]
SITES = [*cohorts.COVARIATES, "clinic"]
every_family = pytest.mark.parametrize("family", cohorts.FAMILIES)
calibrated = pytest.mark.parametrize("family", CALIBRATED)


def study(family, rows=600, **options):
    """A hazard keeps 56 events, which have an interval each; the fit is then Cox's exactly."""
    data = cohorts.family_cohort(family, rows, **options)
    data["clinic"] = [f"c{row % 14:02}" for row in range(rows)]
    if "event" in data:
        data["event"] *= data[data.event == 1].groupby("clinic").cumcount().reindex(data.index) < 4
    return data


def twin_of(family, data, terms, weights=None, **keys):
    x = twins.dense(data, terms)
    if family != "bernstein":
        return twins.fit(family, data, x, data.get(weights))
    model = cohorts.fit_family(family, data, **keys)
    centers = naive.shift_of(model, data, "y")[0] - x @ cohorts.coefficients(model)
    np.testing.assert_allclose(centers, 0, atol=1e-12)
    return naive.errors_of_continuous(
        model.nodes["y"].intercept, data.y, x, cohorts.coefficients(model)
    )


@pytest.mark.parametrize(
    ("family", "keys"),
    [(family, {}) for family in cohorts.FAMILIES]
    + [
        (family, keys)
        for family in CALIBRATED
        for keys in ({"weights": "weight"}, {"weights": "weight", "cluster": "hospital"})
    ],
    ids=lambda value: value if isinstance(value, str) else "+".join(value),
)
@pytest.mark.parametrize("covariates", [cohorts.COVARIATES, SITES], ids=["dense", "by level"])
def test_estimates_errors_and_influence(family, keys, covariates, tmp_path):
    data, own = (
        study(family, arms=3),
        {"kind": None, **cohorts.FAMILIES[family], "covariates": covariates},
    )
    table = cohorts.run(
        data, tmp_path, candidates=["u"], influence=True, **own, **keys
    ).coefficients
    twin = twin_of(family, data, table.term, keys.get("weights"), covariates=covariates)
    twins.assert_agree(table, twin, data.get(keys.get("cluster")), errors=1e-5, share=1e-5)
    influence = pd.read_parquet(tmp_path / "results" / "influence")[table.term]
    np.testing.assert_allclose(influence / twin.errors, twin.influence / twin.errors, atol=1e-5)


@pytest.mark.parametrize("keys", [{}, {"weights": "weight"}], ids=["plain", "weighted"])
@calibrated
def test_intervals_are_robust_where_the_model_gives_no_variance(family, keys):
    table, effect = (
        cohorts.analyse(family, study(family), **keys).coefficients,
        cohorts.FAMILIES[family].get("effect"),
    )
    measure = effect or ("hazard_ratio" if "event" in cohorts.FAMILIES[family] else "odds_ratio")
    ends = table[[f"{measure}_low", measure, f"{measure}_high"]].to_numpy()
    low, middle, high = (ends if effect == "difference" else np.log(ends)).T
    np.testing.assert_allclose(middle, (-1 if family == "ranks" else 1) * table.estimate)
    np.testing.assert_allclose(middle - low, high - middle)
    multipliers = (high - middle) / stats.norm.isf(0.025)
    if effect or keys:  # Welch's are a little larger; tests/system/test_measures.py has their twin.
        assert (multipliers / table.se_robust).between(1.0001, 1.02).all()
    else:
        np.testing.assert_allclose(multipliers, table.se)


@pytest.mark.parametrize("treated", [1, 3, 20])
def test_intervals_cover_where_one_arm_has_few_clusters(treated):
    rng, ward, missed = np.random.default_rng(0), np.repeat(np.arange(40), 15), []
    data = pd.DataFrame({"ward": ward, "t": ward < treated, "u": rng.normal(size=600)})
    for _ in range(5):
        outcomes = {
            f"y{at}": 0.5 * rng.normal(size=40)[ward] + rng.normal(size=600) for at in range(40)
        }
        keys = {"effect": "difference", "cluster": "ward", "covariates": [], "candidates": ["u"]}
        table = tramscan.find_modifiers(
            data.assign(**outcomes), outcome=list(outcomes), treatment="t", **keys
        ).coefficients
        assert set(table.status) == {"too few clusters" if treated == 1 else "ok"}
        missed += (
            list((table.difference_low > 0) | (table.difference_high < 0)) if treated > 1 else [0]
        )
    assert 0.02 * (treated == 20) <= np.mean(missed) < 0.09


@every_family
def test_a_saved_model_is_the_fit(family, tmp_path):
    data = cohorts.family_cohort(family).assign(x1=lambda data: 2015 + 3 * data.x1)
    model = cohorts.fit_family(family, data)
    model.save(tmp_path / "model")
    assert contents(tramscan.load_model(tmp_path / "model")) == contents(model)
    assert_scores_sum_to_zero(tmp_path / "model", data)
    method = cohorts.FAMILIES[family].get("method", "calibrated")
    found = cohorts.scan(tmp_path / "model", data, ["u", "site"], method=method)
    expected = cohorts.analyse(family, data, candidates=["u", "site"]).scan
    np.testing.assert_allclose(found.p_value, expected.p_value, rtol=1e-6)


@calibrated
def test_prognostic_splines_and_gaps_are_saved_whole(family, tmp_path):
    def shift(data):
        return 1.5 * np.abs(data.v) - 1.0 + 2.0 * (data.site == "q")

    data = cohorts.family_cohort(family, 1200, shift=shift)
    data = data.assign(
        v=(50 + 10 * data.v).mask(data.index % 9 == 0), site=data.site.mask(data.index % 11 == 0)
    )
    cohorts.fit_family(family, data, prognostic=["v", "site"]).save(tmp_path / "model")
    model = tramscan.load_model(tmp_path / "model")
    terms = {term.parent: term for term in model.nodes["y"].terms}
    assert terms["v"].knots
    assert None not in (terms["v"].missing, terms["site"].missing)
    assert model.convergence["y"].rows_used == len(data)
    assert_scores_sum_to_zero(model, data, ["t", "x1", "stage[I]"])
    shifts, x = naive.shift_of(model, data, "y")
    x = (
        x.loc[:, x.any()]
        .iloc[:, 1:]
        .pipe(lambda own: own.set_axis([f"z{at}" for at in range(own.shape[1])], axis=1))
    )
    dense = cohorts.analyse(family, data.join(x), covariates=list(x)).coefficients
    # The chosen terms carry a slight ridge, which covariates do not.
    slopes = np.linalg.lstsq(np.column_stack([data.t, x, np.ones(len(x))]), shifts)[0][:-1]
    gaps = np.abs(slopes - dense.estimate) / dense.se_robust
    assert gaps[0] < 0.02
    assert gaps.max() < (0.5 if family == "lift" else 0.1)  # Small amounts resist it least.
    rows = (
        naive.likelihood_rows(
            model.nodes["y"].intercept, shifts + move, data, **cohorts.FAMILIES[family]
        )
        for move in (1e-5, -1e-5)
    )
    found = tramscan.node_scores(model, data, "y")
    np.testing.assert_allclose(found.x1, np.subtract(*rows) / 2e-5 * data.x1, rtol=1e-5, atol=1e-5)


@calibrated
def test_incomplete_and_weightless_rows_count_for_nothing(family):
    data = study(family)
    used = [
        "y",
        "t",
        *cohorts.COVARIATES,
        *(name for name in cohorts.FAMILIES[family].values() if name in data),
    ]
    spoilt = data[: 10 * len(used) + 10].copy()
    for place, name in enumerate(used):
        spoilt[name] = spoilt[name].mask(spoilt.index // 10 == place)
    spoilt.loc[10 * len(used) :, "weight"] = 0.0
    both = pd.concat([spoilt, data]).sample(frac=1, random_state=0)
    found, expected = (
        cohorts.analyse(family, one, weights="weight").coefficients
        for one in (both.assign(weight=1e6 * both.weight), data)
    )
    pd.testing.assert_frame_equal(found, expected, rtol=1e-7)


@pytest.mark.parametrize("site", ["c00", "c05"], ids=["reference", "other"])
@pytest.mark.parametrize("count", [6, 14], ids=["dense", "by level"])
@pytest.mark.parametrize("family", ["binary", "ordinal", "hazard", "delayed", "rate", "lift"])
def test_a_site_without_events_counts_for_nothing(family, count, site):
    data = study(family)
    data["clinic"] = data.clinic.where(data.clinic < f"c{count:02}", "c01")
    data.loc[data.clinic == site, "event" if "event" in data else "y"] = 0
    found, expected = (
        cohorts.analyse(family, one, covariates=SITES).coefficients
        for one in (data, data[data.clinic != site])
    )
    columns = ["estimate", "se", "se_robust"]
    np.testing.assert_allclose(found[columns][:5], expected[columns][:5], rtol=1e-5)
    lost = found.term[found.status == "no finite estimate: separation"].tolist()
    assert lost == (found.term[5:].tolist() if site == "c00" else ["clinic[c05]"])


@pytest.mark.parametrize("value", [1e6, 1e9, -1e9])
@pytest.mark.parametrize("rows", [300, 3000])
@pytest.mark.parametrize("row", [5, 6])
@every_family
def test_one_wild_covariate_value_leaves_a_finite_effect(family, row, rows, value):
    data = cohorts.family_cohort(family, rows)
    data.loc[row, "x1"] = value
    effect = cohorts.analyse(family, data).coefficients.iloc[0]
    assert effect.status == "ok"
    assert_scores_sum_to_zero(cohorts.fit_family(family, data), data, ["t", "x2"])
    # The row either is fitted perfectly and drops out, or holds the slope at zero.
    others = data.drop(row)
    limits = [
        cohorts.coefficients(cohorts.fit_family(family, others, covariates=names))[0]
        for names in (cohorts.COVARIATES, cohorts.COVARIATES[1:])
    ]
    assert np.abs(np.subtract(limits, effect.estimate)).min() < 0.2 * effect.se


@calibrated
def test_a_wild_zero_among_large_values_is_no_collinearity(family):
    data = cohorts.family_cohort(family)
    data["x1"] = (1.7e9 + 1e5 * data.x1).mask(data.index == 5, 0.0)
    assert_scores_sum_to_zero(cohorts.fit_family(family, data), data, ["t", "x2"])


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("family", ["hazard", "delayed", "rate", "lift", "difference"])
def test_the_outcome_may_have_any_unit(family, unit):
    data = cohorts.family_cohort(family)
    scaled = data.assign(**{name: unit * data[name] for name in ("y", "entry") if name in data})
    found, expected = (cohorts.analyse(family, one) for one in (scaled, data))
    columns, factor = ["estimate", "se_robust"], unit if family == "difference" else 1
    np.testing.assert_allclose(
        found.coefficients[columns], factor * expected.coefficients[columns], rtol=1e-6
    )
    np.testing.assert_allclose(found.scan.p_value, expected.scan.p_value, rtol=1e-6)


@pytest.mark.parametrize("family", ["binary", "ordinal", "ranks", "hazard"])
def test_two_valued_candidates_get_about_the_likelihood_ratios_p_value(family):
    """In a trial, that is: the scan leaves out what a product term owes to confounders."""
    data = cohorts.family_cohort(family, 1000, shift=lambda d: 0.4 * (d.hospital % 2) * (d.u > 0))
    data["t"] = data.hospital % 2
    flags = {
        "high": data.u > 0,
        "male": data.sex == "m",
        "rare": data.site == "p",
        "old": data.v > 0.5,
    }
    results = cohorts.analyse(family, data.assign(**flags), candidates=list(flags))
    x, found = (
        twins.dense(data, results.coefficients.term),
        results.scan.set_index("candidate").p_value,
    )
    for name, flag in flags.items():
        without, within = (
            twins.fit(family, data, x.assign(own=flag, **product)).log_likelihood
            for product in ({}, {"product": flag * data.t})
        )
        expected = stats.chi2.sf(2 * (within - without), 1)
        assert found[name] == pytest.approx(expected, abs=0.02 + expected / 5)


def test_a_difference_is_that_of_the_arms_means():
    data = cohorts.family_cohort("lift", arms=3)
    arms = data.groupby("t").y
    table = cohorts.analyse("difference", data, covariates=[]).coefficients
    variances = arms.var(ddof=0) / arms.size()
    np.testing.assert_allclose(table.difference, arms.mean()[1:] - arms.mean()["a"], rtol=1e-10)
    np.testing.assert_allclose(table.se_robust**2, variances[1:] + variances["a"], rtol=1e-10)


@pytest.mark.parametrize("family", ["lift", "difference"])
def test_risks_have_ratios_and_differences(family):
    data = cohorts.cohort("binary")
    table = cohorts.analyse(family, data.assign(y=data.y == 1)).coefficients
    twins.assert_agree(table, twins.fit(family, data, twins.dense(data, table.term)))


def test_rows_without_exposure_or_events_count_for_nothing():
    data = cohorts.family_cohort("rate")
    idle = pd.concat([data, data[:50].assign(y=0, years=0.0)])
    found, expected = (cohorts.analyse("rate", one).coefficients for one in (idle, data))
    ends = ["ratio_low", "ratio_high"]  # Their degrees of freedom count every row.
    pd.testing.assert_frame_equal(found.drop(columns=ends), expected.drop(columns=ends))
    np.testing.assert_allclose(found[ends], expected[ends], rtol=1e-4)


@pytest.mark.parametrize("years", [1.0, 0.02])
def test_short_spells_on_a_scale_of_age_give_the_hazard_ratio(years):
    def estimate(rng):
        t, entry = rng.integers(2, size=2000), rng.uniform(40, 90, 2000)
        time = rng.exponential(years / (0.15 * np.exp(0.7 * t + 0.04 * (entry - 65))))
        data = pd.DataFrame({"y": entry + time.clip(max=years), "died": time < years, "t": t})
        model = tramscan.fit_classical(
            data.assign(age=entry), "y", t="t", event="died", entry="age"
        )
        return model.node("y").terms[0].weights[-1]

    found = [estimate(np.random.default_rng(seed)) for seed in range(30)]
    assert np.mean(found) == pytest.approx(0.7, abs=0.05)


@pytest.mark.parametrize("site", ["a first site", "the last site"])
def test_a_site_that_leaves_before_the_first_event_counts_for_nothing(site):
    data = study("hazard")
    early = data[:3].assign(clinic=site, y=data.y.min() / 2, event=0)
    found, expected = (
        cohorts.analyse("hazard", own, covariates=SITES, candidates=["u"]).coefficients.set_index(
            "term"
        )
        for own in (pd.concat([data, early], ignore_index=True), data)
    )
    np.testing.assert_allclose(found.estimate.iloc[0], expected.estimate.iloc[0], rtol=1e-6)
    assert found.hazard_ratio.filter(like="clinic").isna().sum() == (1 if "last" in site else 14)


def test_tied_times_do_not_turn_separation_into_collinearity():
    data = cohorts.family_cohort("hazard", 600)
    data["y"], data["spared"] = np.ceil(4 * data.y), 1.0 * (data.v < 1)
    data["event"] *= data.spared.astype(int)
    found = cohorts.analyse("hazard", data, covariates=["spared"], candidates=["u"]).coefficients
    assert found.status.tolist() == ["ok", "no finite estimate: separation"]

"""What long, wide and finely cut tables do differently must not change their results."""

import numpy as np
import pandas as pd
import pytest

import tramscan
from tests import cohorts
from tramscan.findings import subgroups
from tramscan.fit import starts


def test_subgroups_of_a_long_table_are_near_the_full_refit(tmp_path, monkeypatch):
    data = cohorts.cohort("continuous", 60_000, effect=lambda data: 0.3 + 0.6 * (data.u > 0))
    keys = {"candidates": ["u"], "subgroups": True}
    full = cohorts.run(data, tmp_path, **keys).subgroups
    monkeypatch.setattr(subgroups, "_LONG_ROWS", 50_000)
    monkeypatch.setattr(subgroups, "_LARGE_GROUP", 10_000)
    quick = cohorts.run(data, tmp_path, **keys).subgroups
    errors = np.log(full.odds_ratio_high / full.odds_ratio) / 1.96
    distances = np.abs(np.log(quick.odds_ratio / full.odds_ratio)) / errors
    assert 0 < distances.max() < 0.1
    np.testing.assert_allclose(quick.odds_ratio_high, full.odds_ratio_high, rtol=5e-3)


@pytest.mark.parametrize("kind", cohorts.KINDS)
def test_the_fit_of_a_very_long_table_stops_close_enough(kind, monkeypatch):
    data = cohorts.cohort(kind, 270_000)
    exact = cohorts.coefficients(cohorts.fit(data))
    monkeypatch.setattr(starts, "_VERY_LONG_ROWS", 265_000)
    np.testing.assert_allclose(cohorts.coefficients(cohorts.fit(data)), exact, atol=1e-6)


def test_errors_of_a_long_table_do_not_depend_on_its_layout(tmp_path):
    data = cohorts.cohort("continuous", 270_000)
    held = cohorts.run(data, tmp_path, candidates=["u"]).coefficients
    streamed = cohorts.run(data, tmp_path, candidates=["u"], resources={"memory": "30MB"})
    pd.testing.assert_frame_equal(streamed.coefficients, held, rtol=1e-9)


def test_a_wide_table_in_small_row_groups_is_scanned_by_groups_of_columns(tmp_path):
    data = cohorts.cohort("binary", 9_000)
    wide = pd.DataFrame(np.random.default_rng(1).normal(size=(9_000, 250))).add_prefix("g")
    data = pd.concat([data, wide], axis=1)
    data.to_parquet(tmp_path / "wide.parquet", row_group_size=700)
    model, names = cohorts.fit(data), ["g*", "site"]
    found = cohorts.scan(model, tmp_path / "wide.parquet", names, memory="150MB")
    pd.testing.assert_frame_equal(found, cohorts.scan(model, data, names), rtol=1e-9)


def test_a_tie_that_the_sample_misses_is_found(tmp_path):
    """The file's first rows look smooth, so the first pass must be taken again."""
    data = cohorts.cohort("continuous", 60_000)
    data.loc[20_000:, "u"] = 0.25
    data.to_parquet(tmp_path / "data.parquet")
    model = cohorts.fit(data)
    streamed = cohorts.scan(model, tmp_path / "data.parquet", ["u"], memory="16MB")
    pd.testing.assert_frame_equal(streamed, cohorts.scan(model, data, ["u"]), rtol=1e-9)


def test_an_identifier_is_not_tested():
    data = cohorts.cohort("binary").assign(name=lambda data: "person " + data.index.astype(str))
    table = cohorts.scan(cohorts.fit(data), data, ["name", "u"])
    assert table.status.to_dict() == {"u": "ok", "name": "one row per level"}


def test_an_alphabetical_reference_arm_is_pointed_out(tmp_path):
    data = cohorts.cohort("binary").assign(t=lambda data: np.where(data.t, "drug", "placebo"))
    (notice,) = cohorts.run(data, tmp_path).run["notices"]
    assert "'drug' is the reference arm" in notice
    assert not cohorts.run(data, tmp_path, levels={"t": ["placebo", "drug"]}).run["notices"]


def test_a_mistyped_keyword_is_named():
    with pytest.raises(TypeError, match="Did you mean 'covariates'"):
        tramscan.fit_classical(cohorts.cohort("binary"), "y", t="t", covariate=["x1"])

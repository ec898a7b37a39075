"""Data that cannot be fitted or scanned is refused, by cause and with a remedy."""

import numpy as np
import pandas as pd
import pytest
import yaml

import tramscan
from tests import cohorts


def with_cell(column, value):
    return lambda data: data.assign(**{column: data[column].mask(data.index == 7, value)})


def with_columns(**columns):
    return lambda data: data.assign(**columns)


FAULTS = {
    "infinite covariate": (with_cell("x2", np.inf), {}, "'x2' is infinite in row 7"),
    "infinite treatment": (with_cell("t", -np.inf), {}, "'t' is infinite in row 7"),
    "infinite outcome": (with_cell("y", np.inf), {}, "'y'.*infinite"),
    "unlisted level": (with_columns(), {"levels": {"stage": ["I", "II"]}}, "(?s)stage.*III"),
    "listed arm is empty": (with_columns(), {"levels": {"t": [0, 1, 2]}}, "empty arm.*'2'"),
    "one arm": (with_columns(t=1), {}, "'t' is constant"),
    "one named arm": (with_columns(t="drug"), {}, "'t'"),
    "arm lost to gaps": (with_columns(x1=lambda d: d.x1.mask(d.t == 1)), {}, "'t' is constant"),
    "collinear treatment": (with_columns(x2=lambda d: 3 * d.t - d.x1), {}, "treatment.*collinear"),
    "nested treatment": (with_columns(t=lambda d: d.stage == "II"), {}, "treatment.*collinear"),
    "collinear covariate": (with_columns(x2=lambda d: 2000 + d.x1 / 3), {}, "'x2'.*collinear"),
    "constant covariate": (with_columns(x2=0.1), {}, "'x2' is constant"),
    "empty covariate": (with_columns(x2=np.nan), {}, "'x2', where the most are missing"),
    "constant outcome": (with_columns(y=1), {}, "'y'"),
    "separation": (with_columns(x2=lambda d: d.y), {}, "Separation: .*'x2'|did not converge"),
    "no rows": (lambda data: data[:0], {}, "no rows"),
    "too few rows": (lambda data: data[:4], {}, "4 rows are too few"),
    "negative weight": (with_cell("weight", -1), {"weights": "weight"}, "negative in row 7"),
    "missing weight": (with_cell("weight", np.nan), {"weights": "weight"}, "missing in row 7"),
    "no weight": (with_columns(weight=0.0), {"weights": "weight"}, "weight above zero"),
}


@pytest.mark.parametrize("kind", cohorts.KINDS)
@pytest.mark.parametrize("fault", FAULTS)
def test_the_fit_names_the_cause(fault, kind):
    spoil, options, message = FAULTS[fault]
    data = spoil(cohorts.cohort(kind, 400))
    with pytest.raises(tramscan.InputError, match=message):
        cohorts.fit(data, kind="continuous" if kind == "continuous" else "ordinal", **options)


@pytest.mark.parametrize("rows", [300, 20_000, 270_000])
@pytest.mark.parametrize(
    ("spoil", "culprit"),
    [
        (with_columns(y=lambda d: d.x1 > 0.2), "x1"),
        (with_columns(y=lambda d: d.y * d.t), "t"),
        (with_columns(y=lambda d: d.y * (d.stage != "III")), r"stage\[III\]"),
        (with_columns(y=lambda d: d.y * (d.stage != "I")), "stage"),
        (with_columns(x2=lambda d: d.index == d.y.idxmax()), "x2"),
    ],
)
def test_separation_is_named(spoil, culprit, rows):
    with pytest.raises(tramscan.FitError, match=f"Separation: .* by '{culprit}"):
        cohorts.fit(spoil(cohorts.cohort("binary", rows)))


@pytest.fixture(scope="module")
def study():
    data = cohorts.cohort("binary", 9000)
    return cohorts.fit(data), data


@pytest.mark.parametrize(
    "arguments",
    [{"node": "nope"}, {"t": "nope"}, {"candidates": ["nope"]}, {"column": "nope"}],
    ids=lambda arguments: next(iter(arguments)),
)
def test_unknown_names_are_key_errors(study, arguments):
    with pytest.raises(KeyError, match="nope"):
        tramscan.effect_modifier_scan(*study, **{"node": "y", "t": "t"} | arguments)


def test_a_missing_parent_is_a_key_error(study):
    model, data = study
    with pytest.raises(KeyError, match="x2"):
        tramscan.node_scores(model, data.drop(columns="x2"), "y")


@pytest.mark.parametrize("method", ["calibrated", "classic"])
def test_a_constant_score_column_is_a_value_error(study, method):
    model, data = study
    with pytest.raises(ValueError, match="constant"):
        cohorts.scan(model, data.assign(t=0), ["u"], method=method)


def test_the_calibrated_scan_refuses_a_reference_level(study):
    with pytest.raises(ValueError, match="reference"):
        cohorts.scan(*study, ["u"], column="stage[I]")


@pytest.mark.parametrize("method", ["calibrated", "classic"])
@pytest.mark.parametrize("rows", [2000, 9000])
def test_untestable_candidates_get_a_status_and_change_nothing(study, rows, method):
    model, data = study[0], study[1][:rows]
    columns = {"constant": 2.5, "word": "a", "empty": np.nan, "none": None}
    columns["lonely"] = data.u.where(data.index == 3)
    options = {"method": method, "repeats": 70}
    table = cohorts.scan(model, data.assign(**columns), [*columns, "u", "site"], **options)
    statuses = ["constant", "constant", "empty", "empty", "constant"]
    assert table.status[list(columns)].tolist() == statuses
    assert (
        table.loc[list(columns), ["stat", "p_value", "p_adjusted", "p_maxt"]].isna().all(axis=None)
    )
    assert not table.flag[list(columns)].any()
    pd.testing.assert_frame_equal(table[:2], cohorts.scan(model, data, ["u", "site"], **options))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data": "absent.parquet"}, "absent.parquet"),
        ({"candidates": ["x11"]}, "Did you mean 'x1'"),
        ({"covariats": []}, "covariates"),
        ({"covariates": ["x1", "twin"]}, "collinear"),
        ({"covariates": ["copy"]}, "Separation"),
        ({"cluster": "gappy"}, "'gappy' is missing in row 7"),
    ],
)
def test_a_failed_job_leaves_earlier_results_alone(tmp_path, keys, message):
    data = cohorts.cohort("binary", 400)
    data = data.assign(twin=data.t, copy=data.y, gappy=data.hospital.mask(data.index == 7))
    job = cohorts.run(data, tmp_path).run["job"]

    def contents():
        return {file: file.read_bytes() for file in (tmp_path / "results").glob("*.*")}

    before = contents()
    (tmp_path / "job.yaml").write_text(yaml.safe_dump(job | keys))
    with pytest.raises(tramscan.TramscanError, match=message):
        tramscan.run_job(tmp_path / "job.yaml")
    assert contents() == before

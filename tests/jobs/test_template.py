import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tramscan
from tramscan.errors import InputError
from tramscan.jobs.load import load_job
from tramscan.jobs.template import job_template

ROWS = 600


def cohort():
    rng = np.random.default_rng(0)
    age, risk = rng.normal(60, 10, ROWS), rng.normal(size=ROWS)
    treated = rng.random(ROWS) < 0.5
    return {
        "y": (risk > 0.3).astype(int),
        "t": np.where(treated, "drug", "placebo"),
        "number": np.arange(ROWS),
        "patient_id": rng.integers(10**9, size=ROWS),
        "note": [f"note {k}" for k in range(ROWS)],
        "constant": np.ones(ROWS),
        "nested": [[1]] * ROWS,
        "spoilt": [*map(str, range(ROWS - 1)), "unknown"],
        "age": age,
        "months": 12 * age,
        "dose": treated * 5.0,
        "risk": risk,
        "sparse": np.where(rng.random(ROWS) < 0.6, np.nan, rng.random(ROWS)),
        "infinite": np.append(rng.random(ROWS - 1), np.inf),
        "town": rng.choice([f"town {k}" for k in range(40)], ROWS),
        "rare": ["rare"] + ["usual"] * (ROWS - 1),
        "sex": rng.choice(["f", "m"], ROWS),
    }


def printed_job(folder, columns, outcome="y", treatment="t"):
    pq.write_table(pa.table(columns), folder / "the data.parquet", row_group_size=200)
    text = job_template(str(folder / "the data.parquet"), outcome, treatment)
    (folder / "job.yaml").write_text(text, encoding="utf-8")
    return load_job(folder / "job.yaml")


def test_only_safe_columns_become_covariates(tmp_path):
    job = printed_job(tmp_path, cohort())
    assert job.covariates == ("age", "sex")
    assert job.candidates == tuple(cohort())[8:]
    assert (job.kind, job.levels) == ("ordinal", {"t": ("placebo", "drug")})
    text = (tmp_path / "job.yaml").read_text()
    assert "(identifiers or free text): [number, patient_id, note]" in text


@pytest.mark.parametrize(
    ("values", "kind", "levels"),
    [
        (np.arange(ROWS) % 21, "continuous", None),
        (np.arange(ROWS) % 20, "ordinal", None),
        (["Yes", "No"] * (ROWS // 2), "ordinal", ("No", "Yes")),
        (["10", "9", "01"] * (ROWS // 3), "ordinal", ("01", "9", "10")),
        (
            pa.DictionaryArray.from_arrays(
                [0, 2] * (ROWS // 2), ["low", "x", "high"], ordered=True
            ),
            "ordinal",
            ("low", "high"),
        ),
    ],
)
def test_kind_and_levels(tmp_path, values, kind, levels):
    job = printed_job(tmp_path, {**cohort(), "y": values})
    assert (job.kind, job.levels.get("y")) == (kind, levels)


@pytest.mark.parametrize("outcome", ["y", "risk", "sex"])
def test_the_job_runs_as_printed(tmp_path, outcome):
    job = printed_job(tmp_path, cohort(), outcome)
    results = tramscan.run_job(tmp_path / "job.yaml")
    assert set(results.scan.candidate) == set(job.candidates)
    assert results.run["outcomes"][outcome]["convergence"]["converged"]


def test_a_few_numbers_are_arms_and_many_a_dose(tmp_path):
    job = printed_job(tmp_path, {**cohort(), "t": np.arange(ROWS) % 3})
    assert job.levels == {"t": ("0", "1", "2")}
    assert printed_job(tmp_path, {**cohort(), "t": np.arange(ROWS) % 30}).levels == {}


NAMES = st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1, max_size=6)
TRICKY = st.sampled_from(
    ["null", "~", "a\nmodel: x", "a\u2028b", "a\x85b", "*", "# x", "01", "no", "<<"]
)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(NAMES | TRICKY, min_size=6, max_size=6, unique=True))
def test_any_names_load_as_they_were(tmp_path_factory, names):
    outcome, treatment, covariate, constant, *arms = names
    rng = np.random.default_rng(0)
    columns = {outcome: rng.random(100), treatment: arms * 50, constant: [1] * 100}
    columns[covariate] = rng.random(100)
    job = printed_job(tmp_path_factory.mktemp("names"), columns, outcome, treatment)
    assert (job.outcome, job.treatment) == ((outcome,), treatment)
    assert job.covariates == job.candidates == (covariate,)
    assert set(job.levels[treatment]) == set(arms)


def test_refusals(tmp_path):
    with pytest.raises(KeyError, match="Did you mean 'age'"):
        printed_job(tmp_path, cohort(), outcome="aeg")
    for keys, message in (
        ({"outcome": "constant"}, "fewer than two"),
        ({"treatment": "note"}, "too many"),
        ({"outcome": "spoilt"}, "unknown"),
        ({"treatment": "y"}, "both"),
    ):
        with pytest.raises(InputError, match=message):
            printed_job(tmp_path, cohort(), **keys)
    with pytest.raises(InputError, match="no column to scan"):
        printed_job(tmp_path, {"y": [0, 1], "t": [0, 1]})

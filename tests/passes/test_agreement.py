"""One job gives one answer: held in memory, streamed in chunks of any size, or on Dask."""

import os
import threading

import numpy as np
import pytest

from tests.passes.clusters import LoopbackCluster
from tests.system import studies
from tests.system.studies import assert_same_results, run
from tramscan.errors import InputError
from tramscan.passes import driver, planner

ROWS = 6_000
REPEATS = {"repeats": 199, "seed": 5}
JOBS = {
    "repeats": {"resampling": REPEATS | {"statistics": True}},
    "classic": {"method": "classic", "resampling": REPEATS, "outcome": "event"},
    "weights": {"weights": "w", "resampling": REPEATS, "subgroups": True, "candidates": ["site"]},
    "cluster": {"cluster": "hospital", "resampling": REPEATS, "outcome": "event"},
    "permutation": {
        "resampling": REPEATS | {"scheme": "permutation", "strata": "site"},
        "outcome": "event",
    },
    "tree": {"tree": {"max_depth": 1}, "outcome": "grade", "kind": "ordinal"},
    "scores": {
        "scores": True,
        "influence": True,
        "keep": ["id"],
        "outcome": ["y", "event"],
        "candidates": ["lab"],
    },
    "hazard": {"outcome": "exit", "event": "died", "entry": "entry", "baseline_by": "shift"}
    | {
        "resampling": REPEATS,
        "prespecified": [{"age": [60]}],
        "influence": True,
        "candidates": ["age", "lab"],
    },
    "doubts": {"outcome": "spread", "treatment": "arm", "candidates": ["age", "visits"]},
    "amounts": {"outcome": ["count", "y"], "effect": {"count": "ratio", "y": "difference"}}
    | {
        "exposure": {"count": "w"},
        "covariates": [],
        "prognostic": ["marker"],
        "candidates": ["age"],
    },
}


def cohort():
    frame = studies.cohort(ROWS)
    # The arm jumps at an age limit, and `spread` varies with the visits, as one arm's effect does.
    arm = np.where(frame.id % 4 == 0, 2, (frame.age >= 65) ^ (frame.id % 5 == 0))
    shift = (arm == 1) * (1.0 + frame.visits) + 1.5 * (arm == 2) + 2.0 * (frame.age >= 65)
    return frame.assign(
        arm=np.array(list("ABC"))[arm],
        spread=(shift + np.random.default_rng(1).logistic(size=ROWS)) * (1 + frame.visits),
        exit=np.ceil(50 * np.exp(-frame.y / 2)),
        entry=frame.id % 7 / 7,
        died=frame.id % 5 > 0,
        shift=frame.id % 2,
        count=np.floor(frame.w * frame.y.clip(0)),
    )


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The cohort in three layouts, and each job's results with the table held in memory."""
    folder, frame = tmp_path_factory.mktemp("agreement"), cohort()
    studies.write(frame, folder / "whole.parquet")
    studies.write(frame, folder / "groups.parquet", 1_701)
    studies.write_parts(frame, folder / "parts", 3)
    for name, keys in JOBS.items():
        run(folder / "whole.parquet", folder / name, **keys)
    return folder


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with LoopbackCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_worker()
        yield cluster


def on(cluster):
    return {"scheduler": cluster.address, "threads": 1}


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize(
    ("layout", "batch_rows", "threads"),
    [("whole.parquet", 2_999, 2), ("groups.parquet", 100_000, 1), ("parts", 1_024, 3)],
)
def test_chunks_agree_with_memory(study, tmp_path, monkeypatch, name, layout, batch_rows, threads):
    studies.hold_nothing(monkeypatch)
    monkeypatch.setattr(planner, "BATCH_ROWS", batch_rows)
    results = run(study / layout, tmp_path, resources={"threads": threads}, **JOBS[name])
    assert all("streamed" in words for words in results.run["plan"].values())
    assert_same_results(tmp_path, study / name)


def test_outcomes_that_are_followed_up_side_by_side(study, tmp_path):
    keys = {"outcome": ["y", "event", "spread"], "subgroups": True, "tree": {"max_depth": 1}}
    keys |= {"prespecified": ["lab", "site"]}
    run(study / "whole.parquet", tmp_path / "one", **keys)
    both = run(study / "whole.parquet", tmp_path / "two", resources={"threads": 2}, **keys)
    assert "follow-ups" in both.run["timings"]
    assert_same_results(tmp_path / "two", tmp_path / "one")


def test_one_worker_agrees_with_memory(study, cluster, tmp_path):
    run(study / "whole.parquet", tmp_path, resources=on(cluster), **JOBS["repeats"])
    assert_same_results(tmp_path, study / "repeats")


@pytest.fixture(scope="module")
def two_workers(cluster):
    cluster.add_worker(threads=2)
    return cluster


@pytest.mark.parametrize("name", JOBS)
def test_two_workers_agree_with_memory(study, two_workers, tmp_path, name):
    results = run(study / "parts", tmp_path, resources=on(two_workers), **JOBS[name])
    assert all("streamed" in words for words in results.run["plan"].values())
    assert_same_results(tmp_path, study / name)


def test_a_long_table_on_workers(two_workers, tmp_path):
    """Its fit starts from a sample."""
    data = studies.write_parts(studies.cohort(140_000), tmp_path / "data", 3)
    keys = {"candidates": ["lab", "visits"], "resampling": REPEATS}
    run(data, tmp_path / "expected", **keys)
    run(data, tmp_path / "results", resources=on(two_workers), **keys)
    assert_same_results(tmp_path / "results", tmp_path / "expected", 1e-6)


def test_csv_on_workers(study, two_workers, tmp_path):
    cohort().to_csv(tmp_path / "cohort.csv", index=False)
    run(tmp_path / "cohort.csv", tmp_path / "results", resources=on(two_workers), **JOBS["classic"])
    assert_same_results(tmp_path / "results", study / "classic")


def test_a_file_that_a_worker_cannot_read_is_named(two_workers, tmp_path):
    data = studies.write_parts(studies.cohort(), tmp_path / "data", 3)
    with (data / "part-1.parquet").open("r+b") as file:
        file.write(b"PAR1" + b"\xff" * (os.fstat(file.fileno()).st_size // 2))
    with pytest.raises(InputError, match=r"part-1\.parquet"):
        run(data, tmp_path / "results", resources=on(two_workers))


def test_a_killed_worker_changes_nothing(study, two_workers, tmp_path, monkeypatch):
    """The kill comes as soon as the worker has been given tasks of a pass in mid-job."""
    victim, ticks = two_workers.workers[-1], iter(range(10**9))

    def tick(self, rows):
        if next(ticks) == 30:
            threading.Timer(0.005, victim.kill).start()

    monkeypatch.setattr(driver.Progress, "tick", tick)
    run(study / "parts", tmp_path, resources=on(two_workers), **JOBS["repeats"])
    assert victim.poll() is not None
    assert_same_results(tmp_path, study / "repeats")

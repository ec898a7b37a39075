"""One job gives one answer: held in memory, streamed in chunks of any size, or on Dask."""

import os
import threading

import pytest

from tests.passes.clusters import LoopbackCluster
from tests.system import studies
from tests.system.studies import assert_same_results, run
from tramscan.errors import InputError
from tramscan.passes import driver

ROWS = 24_000
REPEATS = {"repeats": 199, "seed": 5}
JOBS = {
    "repeats": {"resampling": REPEATS | {"statistics": True}, "subgroups": True, "misfit": True},
    "classic": {"method": "classic", "resampling": REPEATS, "outcome": "event"},
    "weights": {"weights": "w", "resampling": REPEATS, "subgroups": True},
    "cluster": {"cluster": "hospital", "resampling": REPEATS, "outcome": "event"},
    "permutation": {"resampling": REPEATS | {"scheme": "permutation", "strata": "site"}},
    "tree": {"tree": {"max_depth": 2}, "outcome": "grade", "kind": "ordinal"},
    "scores": {"scores": True, "influence": True, "keep": ["id"], "outcome": ["y", "event"]},
}


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """The cohort in three layouts, and each job's results with the table held in memory."""
    folder, frame = tmp_path_factory.mktemp("agreement"), studies.cohort(ROWS)
    studies.write(frame, folder / "whole.parquet")
    studies.write(frame, folder / "groups.parquet", 7_001)
    studies.write_parts(frame, folder / "parts", 5)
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
    [("whole.parquet", 2_999, 2), ("groups.parquet", 100_000, 1), ("parts", 2_048, 3)],
)
def test_chunks_agree_with_memory(study, tmp_path, monkeypatch, name, layout, batch_rows, threads):
    monkeypatch.setattr(driver, "BATCH_ROWS", batch_rows)
    resources = {"memory": "16MB", "threads": threads}
    path = studies.job_file(tmp_path, study / layout, resources=resources, **JOBS[name])
    assert "streamed" in studies.command("check", path).stdout
    run(study / layout, tmp_path / "results", resources=resources, **JOBS[name])
    assert_same_results(tmp_path / "results", study / name)


def test_one_worker_agrees_with_memory(study, cluster, tmp_path):
    run(study / "whole.parquet", tmp_path, resources=on(cluster), **JOBS["repeats"])
    assert_same_results(tmp_path, study / "repeats")


@pytest.fixture(scope="module")
def two_workers(cluster):
    cluster.add_worker(threads=2)
    return cluster


@pytest.mark.parametrize("name", JOBS)
def test_two_workers_agree_with_memory(study, two_workers, tmp_path, name):
    run(study / "parts", tmp_path, resources=on(two_workers), **JOBS[name])
    assert_same_results(tmp_path, study / name)


def test_csv_on_workers(study, two_workers, tmp_path):
    studies.cohort(ROWS).to_csv(tmp_path / "cohort.csv", index=False)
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

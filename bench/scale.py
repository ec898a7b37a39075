"""Whole jobs on tables far larger than their budget: `python -m bench.scale FOLDER [WORDS]`.

The simulated cohorts take 17 GB in FOLDER, and are kept for the next run.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import click
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.measure import Cost, command_cost, duration, job_cost
from bench.table import Table
from tramscan.jobs.simulation import write_simulation

MILLION = 1_000_000
PLAIN = "report=false"
_READ_TABLE = "import sys, pyarrow.parquet as pq; pq.read_table(sys.argv[1])"
_READER = """
import sys, pyarrow.parquet as pq
from concurrent.futures import ThreadPoolExecutor
def read(group):
    pq.ParquetFile(sys.argv[1], pre_buffer=False).read_row_group(group, use_threads=False)
with ThreadPoolExecutor(2) as pool:
    list(pool.map(read, range(pq.read_metadata(sys.argv[1]).num_row_groups)))
"""


class Comparison(NamedTuple):
    work: str
    cost: Cost
    against: str
    seconds: float
    most: float
    most_megabytes: float = np.inf


def simulated(folder: Path, rows: int, candidates: int) -> Path:
    job = folder / f"{rows}x{candidates}" / "job.yaml"
    return job if job.exists() else write_simulation(job.parent, rows, candidates, "continuous", 0)


def read(folder: Path) -> Iterator[Comparison]:
    job = simulated(folder, 10 * MILLION, 50)
    floor = command_cost([sys.executable, "-c", _READER, job.with_name("cohort.parquet")], 3)
    usual = command_cost([sys.executable, "-c", _READ_TABLE, job.with_name("cohort.parquet")], 3)
    plain = job_cost(job, PLAIN, runs=3)
    yield Comparison("10M x 50", plain, "streamed read", floor.seconds, 6)
    yield Comparison("10M x 50", plain, "pq.read_table", usual.seconds, 6)
    yield Comparison("with report, subgroups", job_cost(job, runs=3), "without", plain.seconds, 1.5)
    alone = job_cost(job, PLAIN, "resources.threads=1", runs=3)
    yield Comparison("10M on two threads", plain, "on one", alone.seconds, 1 / 1.7)


def long(folder: Path) -> Iterator[Comparison]:
    settings = PLAIN, "resources.memory=500MB"
    short = job_cost(simulated(folder, 10 * MILLION, 8), *settings, runs=2)
    cost = job_cost(simulated(folder, 100 * MILLION, 8), *settings, runs=2)
    yield Comparison("100M x 10, 500MB", cost, "10M x 10", short.seconds, 12, 1000)
    alone = job_cost(simulated(folder, 100 * MILLION, 8), *settings, "resources.threads=1")
    yield Comparison("100M on two threads", cost, "on one", alone.seconds, 1 / 1.7)


def wide(folder: Path) -> Iterator[Comparison]:
    settings = PLAIN, "resources.memory=500MB"
    narrow = job_cost(simulated(folder, 20_000, 2_000), *settings)
    cost = job_cost(simulated(folder, 20_000, 20_000), *settings)
    yield Comparison("20,000 x 20,000, 500MB", cost, "20,000 x 2,000", narrow.seconds, 12, 1000)


def outcomes(folder: Path) -> Iterator[Comparison]:
    job = simulated(folder, 2 * MILLION, 50)
    data, names = job.with_name("outcomes.parquet"), [f"y{number}" for number in range(10)]
    if not data.exists():
        table, rng = pq.read_table(job.with_name("cohort.parquet")), np.random.default_rng(0)
        for name in names:
            noisy = table["y"].to_numpy() + 0.3 * rng.normal(size=table.num_rows)
            table = table.append_column(name, pa.array(noisy))
        pq.write_table(table, data, row_group_size=250_000, use_dictionary=False)
    apart = sum(job_cost(job, PLAIN, f"data={data}", f"outcome={name}").seconds for name in names)
    joint = job_cost(job, PLAIN, f"data={data}", f"outcome=[{', '.join(names)}]")
    yield Comparison("ten outcomes, 2M x 50", joint, "ten jobs", apart, 0.5)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("words", nargs=-1)
def main(folder: Path, words: tuple[str, ...]) -> None:
    """Run the comparisons named by WORDS (read long wide outcomes), or all."""
    headings = ["job", "time", "peak", "against", "its time", "ratio", "at most"]
    table = Table(headings, [24, 7, 8, 15, 8, 5, 7])
    for comparison in (read, long, wide, outcomes):
        for row in (
            comparison(folder.absolute()) if not words or comparison.__name__ in words else ()
        ):
            ratio, peak = row.cost.seconds / row.seconds, row.cost.peak_megabytes
            cells = [row.work, duration(row.cost.seconds), f"{peak:,.0f} MB", row.against]
            cells += [duration(row.seconds), f"{ratio:.2f}", f"{row.most:.3g}"]
            table.add(cells, ratio <= row.most and peak < row.most_megabytes)
    table.finish()


if __name__ == "__main__":
    main()

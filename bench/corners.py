"""Every feature, small and large, by both entry points: `python -m bench.corners FOLDER [WORDS]`.

The simulated cohorts take 5 GB in FOLDER, and are kept for the next run.
"""

import json
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import tramscan
from bench.measure import duration, fastest, job_cost
from bench.table import Table
from tramscan.jobs.simulation import simulate_rows

SIZES = (1_000, 1_000_000, 10_000_000)
BUDGET, LIBRARIES = 1000, 400  # Megabytes; the second is what a run holds before it reads a row.
NUMBERS = [f"x{number}" for number in range(1, 11)]
JOB = {"outcome": "y", "treatment": "t", "covariates": NUMBERS[:5], "candidates": NUMBERS}
FEATURES: dict[str, dict[str, Any]] = {
    "plain": {},
    "classic": {"method": "classic"},
    "binary outcome": {"outcome": "event"},
    "50-level outcome": {"outcome": "grade", "kind": "ordinal"},
    "three arms, as text": {"treatment": "arm"},
    "text candidate": {"candidates": ["region"], "covariates": ["x1", "region"]},
    "5,000-level candidate": {"candidates": ["town"]},
    "tied, missing, dates": {"candidates": ["age", "lab", "day"]},
    "weights": {"weights": "weight"},
    "cluster": {"cluster": "site"},
    "1,000 signflips": {"resampling": {"repeats": 1000}},
    "200 permutations": {"resampling": {"repeats": 200, "scheme": "permutation"}},
    "the same in strata": {
        "resampling": {"repeats": 200, "scheme": "permutation", "strata": "site"}
    },
    "scores": {"scores": True, "keep": ["site"]},
    "influence": {"influence": True},
    "misfit": {"misfit": True},
    "tree": {"tree": {"max_depth": 2}},
    "report": {"report": True},
    "CSV": {"data": "cohort.csv"},
    "200 covariates": {"data": "wide.parquet", "covariates": "x*"},
}


def write_cohorts(folder: Path, rows: int) -> None:
    """The table of 200 covariates has a tenth of the rows, and at least 1,000."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(rows)
    table = simulate_rows(rng, rows, 10, "continuous")
    pyarrow.csv.write_csv(table, folder / "cohort.csv")
    y, x = table["y"].to_numpy(), rng.normal(size=rows)

    def texts(count: int) -> pa.Array:
        return pa.array([f"level {k}" for k in range(count)]).take(rng.integers(count, size=rows))

    extras = {
        "event": y > 1.0,
        "grade": np.digitize(y, np.quantile(y, np.arange(1, 50) / 50)),
        "arm": texts(3),
        "region": texts(12),
        "town": texts(min(5_000, rows // 20)),
        "site": rng.integers(min(300, rows // 20), size=rows),
        "weight": rng.uniform(0.5, 2.0, rows),
        "age": np.round(50 + 12 * x).astype(np.int16),
        "lab": pa.array(np.exp(x).astype(np.float32), mask=rng.random(rows) < 0.3),
        "day": rng.integers(18_000, 20_000, rows).astype("datetime64[D]"),
    }
    for name, values in extras.items():
        table = table.append_column(name, pa.array(values))
    wide = simulate_rows(rng, max(rows // 10, 1_000), 200, "continuous")
    pq.write_table(wide, folder / "wide.parquet", row_group_size=100_000)
    pq.write_table(table, folder / "cohort.parquet")


def job_file(folder: Path, keys: dict[str, Any]) -> Path:
    fixed = {"data": "cohort.parquet", "report": False, "resources": {"memory": f"{BUDGET}MB"}}
    (folder / "job.yaml").write_text(json.dumps({**fixed, **JOB, **keys}))
    return folder / "job.yaml"


def fit_and_scan(data: Any) -> None:
    model = tramscan.fit_classical(data, "y", t="t", covariates=["x1", "x2", "region"])
    tramscan.effect_modifier_scan(model, data, "y", t="t", candidates=[*NUMBERS, "region", "lab"])


def time_features(table: Table, folders: list[Path], words: tuple[str, ...]) -> None:
    for name, keys in FEATURES.items():
        if words and not any(word in name for word in words):
            continue
        small, medium, large = (job_file(folder, keys) for folder in folders)
        in_python = [fastest(partial(tramscan.run_job, job), 2).seconds for job in (small, medium)]
        in_python.append(fastest(partial(tramscan.run_job, large), 1).seconds)
        commands = [job_cost(job) for job in (small, large)]
        growth, peak = in_python[2] / in_python[1], commands[1].peak_megabytes
        times = map(duration, [*in_python, *(cost.seconds for cost in commands)])
        met = growth <= 12 and peak <= BUDGET + LIBRARIES
        table.add([name, *times, f"{growth:.1f}x", f"{peak:,.0f} MB"], met)


def time_frames(table: Table, folders: list[Path]) -> None:
    for name, convert in {
        "pandas": pa.Table.to_pandas,
        "Polars": pl.from_arrow,
        "Arrow": pa.table,
    }.items():
        frames = (convert(pq.read_table(folder / "cohort.parquet")) for folder in folders)
        times = [fastest(partial(fit_and_scan, frame), 2).seconds for frame in frames]
        growth = times[2] / times[1]
        table.add(
            [f"{name} frame", *map(duration, times), "", "", f"{growth:.1f}x", ""], growth <= 12
        )


def time_tenfold(table: Table, folders: list[Path]) -> None:
    """Here the rows stay at 1M, and the other sizes grow."""
    medium = partial(job_file, folders[1])
    wide = {"data": str(folders[2] / "wide.parquet")}
    pairs = {
        "20, 200 candidates": [
            {**wide, "candidates": [f"x{k + 1}" for k in range(n)]} for n in (20, 200)
        ],
        "1,000, 10,000 repeats": [{"resampling": {"repeats": n}} for n in (1_000, 10_000)],
    }
    for name, pair in pairs.items():
        few, many = (fastest(partial(tramscan.run_job, medium(keys)), 1).seconds for keys in pair)
        peak = job_cost(medium(pair[1])).peak_megabytes
        cells = [
            name,
            "",
            duration(few),
            duration(many),
            "",
            "",
            f"{many / few:.1f}x",
            f"{peak:,.0f} MB",
        ]
        table.add(cells, many <= 12 * few and peak <= BUDGET + LIBRARIES)


@click.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("words", nargs=-1)
def main(folder: Path, words: tuple[str, ...]) -> None:
    """Time the features whose names hold any of WORDS (or `frame`, `tenfold`), or all."""
    folders = [folder.absolute() / f"corners-{rows}" for rows in SIZES]
    for own, rows in zip(folders, SIZES, strict=True):
        if not (own / "cohort.parquet").exists():
            write_cohorts(own, rows)
    headings = ["feature", "Python 1k", "1M", "10M", "command 1k", "10M", "growth", "peak"]
    table = Table(headings, [21, 9, 7, 7, 10, 7, 6, 8])
    time_features(table, folders, words)
    if not words or "frame" in words:
        time_frames(table, folders)
    if not words or "tenfold" in words:
        time_tenfold(table, folders)
    table.finish()


if __name__ == "__main__":
    main()

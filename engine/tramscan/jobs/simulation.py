"""A simulated observational cohort whose effect modifiers are known."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tramscan.errors import InputError
from tramscan.storage.arrays import from_numpy

_MARK = {b"tramscan": b"simulated"}
_GROUP_CELLS = 1 << 24
_COVARIATES = 5
_JOB = """\
# A simulated cohort. The effect of t steps up where x2 > 0, and falls along x3.
# x1 predicts the outcome and the treatment, but does not change the effect.
data: cohort.parquet
outcome: y
kind: {kind}
treatment: t
covariates: [{covariates}]
candidates: ["x*"]
output: results
"""


def simulate_rows(
    generator: np.random.Generator, rows: int, candidates: int, kind: str
) -> pa.Table:
    """Draw the outcome `y`, the treatment `t`, and standard normal candidates `x1`, `x2`, ..."""
    x = generator.standard_normal((max(candidates, 3), rows))
    treated = generator.logistic(size=rows) + 0.4 * x[0] > 0
    effect = 0.3 + 0.8 * (x[1] > 0) - 0.4 * x[2]
    y = generator.logistic(size=rows) + x[0] + 0.5 * x[1] - 0.5 * x[2] + effect * treated
    if kind != "continuous":
        y = np.digitize(y, [0.0] if kind == "binary" else [-1.5, -0.5, 0.5, 1.5])
    columns = {"y": y, "t": treated.astype(np.int64)}
    columns |= {f"x{number}": values for number, values in enumerate(x[:candidates], 1)}
    return pa.Table.from_arrays([from_numpy(values) for values in columns.values()], list(columns))


def write_simulation(folder: Path, rows: int, candidates: int, kind: str, seed: int) -> Path:
    """Write `cohort.parquet` and `job.yaml`, and give the job's path."""
    cohort, job, partial = (
        folder / "cohort.parquet",
        folder / "job.yaml",
        folder / ".cohort.partial",
    )
    generator, step = (
        np.random.default_rng(seed),
        min(1 << 20, max(_GROUP_CELLS // candidates, 2048)),
    )
    try:
        _refuse_foreign(cohort, job)
        folder.mkdir(parents=True, exist_ok=True)
        schema = simulate_rows(np.random.default_rng(), 0, candidates, kind).schema
        with (
            partial.open("wb") as file,
            pq.ParquetWriter(file, schema.with_metadata(_MARK), use_dictionary=["t"]) as writer,
        ):
            for first in range(0, rows, step):
                writer.write_table(
                    simulate_rows(generator, min(step, rows - first), candidates, kind)
                )
        os.replace(partial, cohort)
        job.write_text(_job_text(kind, candidates), encoding="utf-8")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error}. Choose another folder.") from None
    finally:
        with suppress(OSError):
            partial.unlink()
    return job


def _job_text(kind: str, candidates: int) -> str:
    covariates = ", ".join(f"x{number + 1}" for number in range(min(candidates, _COVARIATES)))
    return _JOB.format(
        kind="continuous" if kind == "continuous" else "ordinal", covariates=covariates
    )


def _refuse_foreign(cohort: Path, job: Path) -> None:
    """Only an earlier simulation, with its job unedited, may be replaced."""
    ours = {
        _job_text(kind, count).encode()
        for kind in ("continuous", "ordinal")
        for count in range(1, _COVARIATES + 1)
    }
    foreign = job if job.exists() and job.read_bytes().replace(b"\r", b"") not in ours else None
    if cohort.exists():
        marks: dict[bytes, bytes] = {}
        with suppress(pa.ArrowException), cohort.open("rb") as file:
            marks = pq.read_schema(file).metadata or {}
        foreign = foreign if _MARK.items() <= marks.items() else cohort
    if foreign is not None:
        raise InputError(f"{foreign} exists and is not from a simulation. Choose another folder.")

"""A run's tables and its record: their columns, their files, and reading them back."""

import json
import math
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from tramscan.errors import InputError
from tramscan.storage.arrays import from_numpy, from_texts

if TYPE_CHECKING:
    import pandas as pd

FORMAT = 1
RUN_FILE = "run.json"

_TEXT, _REAL, _COUNT, _TRUTH = pa.string(), pa.float64(), pa.int64(), pa.bool_()


def _with_interval(name: str) -> dict[str, pa.DataType]:
    return dict.fromkeys((name, f"{name}_low", f"{name}_high"), _REAL)


_SCAN_ROW = dict.fromkeys(("outcome", "column", "candidate"), _TEXT)
OPTIONAL_COLUMNS = {
    **_with_interval("p_resampled"),
    "p_maxt": _REAL,
    "misfit_p": _REAL,
    **_with_interval("odds_ratio_below"),
    **_with_interval("odds_ratio_above"),
}
SCHEMAS: Mapping[str, pa.Schema] = {
    "scan": pa.schema(
        {
            **_SCAN_ROW,
            "test": _TEXT,
            "stat": _REAL,
            "p_value": _REAL,
            "crit_5pct": _REAL,
            "flag": _TRUTH,
            "p_adjusted": _REAL,
            "neg_log10_p": _REAL,
            "n": _COUNT,
            "n_missing": _COUNT,
            "split": _TEXT,
            "status": _TEXT,
            **OPTIONAL_COLUMNS,
        }
    ),
    "coefficients": pa.schema(
        {
            "outcome": _TEXT,
            "term": _TEXT,
            "estimate": _REAL,
            "se": _REAL,
            "se_robust": _REAL,
            **_with_interval("odds_ratio"),
            "status": _TEXT,
        }
    ),
    "paths": pa.schema({**_SCAN_ROW, "value": _TEXT, "share": _REAL, "n": _COUNT, "path": _REAL}),
    "subgroups": pa.schema(
        {**_SCAN_ROW, "group": _TEXT, "n": _COUNT, **_with_interval("odds_ratio"), "status": _TEXT}
    ),
    "tree": pa.schema(
        {
            "outcome": _TEXT,
            "node": _COUNT,
            "parent": _COUNT,
            "depth": _COUNT,
            "condition": _TEXT,
            "rule": _TEXT,
            "leaf": _TRUTH,
            "n": _COUNT,
            "column": _TEXT,
            **_with_interval("odds_ratio"),
            "split_candidate": _TEXT,
            "p_adjusted": _REAL,
            "status": _TEXT,
        }
    ),
}

# What a spreadsheet would run: text that starts like a formula and is not simply a number.
_FORMULA = re.compile(r"(?![+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\Z)([\t\r\n]|\s*[=+\-@])")


@dataclass(frozen=True)
class Results:
    """The tables of a run, by name, and the record that run.json holds."""

    tables: Mapping[str, pa.Table]
    run: dict[str, Any]

    def __repr__(self) -> str:
        return f"<tramscan results with the tables {', '.join(self.tables)}>"

    def table(self, name: str) -> pa.Table:
        """Give one table; it is empty if the run did not make it."""
        return self.tables[name] if name in self.tables else table_from_rows(name, [])

    @property
    def scan(self) -> "pd.DataFrame":
        """A row per outcome, score column and candidate."""
        return self.table("scan").to_pandas()

    @property
    def coefficients(self) -> "pd.DataFrame":
        """The model's coefficients, with their errors and odds ratios."""
        return self.table("coefficients").to_pandas()

    @property
    def paths(self) -> "pd.DataFrame":
        """The running sums of the strongest candidates."""
        return self.table("paths").to_pandas()

    @property
    def subgroups(self) -> "pd.DataFrame":
        """The treatment's effect in the subgroups of each flagged candidate."""
        return self.table("subgroups").to_pandas()

    @property
    def tree(self) -> "pd.DataFrame":
        """A row per node of the subgroup tree and treatment contrast."""
        return self.table("tree").to_pandas()


def table_from_rows(name: str, rows: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Build the table `name`. Absent keys and NaN are null; unused optional columns go."""
    rows = list(rows)
    used = set().union(*rows)
    if unknown := used - set(SCHEMAS[name].names):
        raise KeyError(f"The {name} table has no columns {sorted(unknown)}")
    schema = pa.schema(
        field for field in SCHEMAS[name] if field.name in used or field.name not in OPTIONAL_COLUMNS
    )
    columns = [_column([row.get(field.name) for row in rows], field.type) for field in schema]
    return pa.Table.from_arrays(columns, schema=schema)


def _column(values: list[Any], kind: pa.DataType) -> pa.Array:
    """Do as pa.array does, short of importing pandas, which takes longer than a small job."""
    present = [value is not None and bool(value == value) for value in values]
    filled = [value if known else 0 for value, known in zip(values, present, strict=True)]
    if kind == _TEXT:
        array = from_texts([str(value) for value in filled])
    else:
        array = from_numpy(np.array(filled, np.float64 if kind == _REAL else np.int64)).cast(kind)
    valid = from_numpy(np.array(present, np.uint8)).cast(_TRUTH)
    return pc.if_else(valid, array, pa.nulls(len(values), kind))


def write_tables(results: Results, folder: Path) -> None:
    """Write each table as Parquet, and the scan also as CSV for spreadsheets."""
    for name, table in results.tables.items():
        with (folder / f"{name}.parquet").open("wb") as file:
            pq.write_table(table, file)
    if "scan" in results.tables:
        scan = results.tables["scan"]
        columns = [
            _column([_inert(text) for text in column.to_pylist()], _TEXT)
            if column.type == _TEXT
            else column
            for column in scan.columns
        ]
        with (folder / "scan.csv").open("wb") as file:
            pyarrow.csv.write_csv(pa.Table.from_arrays(columns, schema=scan.schema), file)


def _inert(text: str | None) -> str | None:
    return f"'{text}" if text and _FORMULA.match(text) else text


def _plain(value: Any) -> Any:
    """Turn NumPy values into JSON's own, and NaN and infinity into null."""
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def write_run(run: Mapping[str, Any], path: Path) -> None:
    """Write the record as strict JSON."""
    path.write_text(json.dumps(_plain(run), indent=2, default=str) + "\n", encoding="ascii")


def read_run(path: Path) -> dict[str, Any] | None:
    """Read a run's record of any format, or give None if `path` does not hold one."""
    try:
        run = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError, ValueError, RecursionError):
        return None
    expected = {"format": int, "job": dict, "files": list}
    if isinstance(run, dict) and all(isinstance(run.get(k), kind) for k, kind in expected.items()):
        return run
    return None


def load_results(folder: str | os.PathLike[str]) -> Results:
    """Read a finished run from its results folder."""
    folder = Path(folder)
    try:
        run = read_run(folder / RUN_FILE)
        if run is None:
            raise InputError(
                f"{folder} holds no finished run: its {RUN_FILE} is missing or damaged. "
                "Name the folder that `tramscan run` wrote, or run the job again."
            )
        if run["format"] != FORMAT:
            raise InputError(
                f"{folder} holds results of format {run['format']}, and this release reads "
                f"format {FORMAT}. Upgrade tramscan."
            )
        names = [name for name in SCHEMAS if f"{name}.parquet" in run["files"]]
        tables = {name: _read_table(name, folder / f"{name}.parquet") for name in names}
        if read_run(folder / RUN_FILE) != run:
            raise InputError(f"A run replaced the results in {folder} just now. Try again.")
    except OSError as error:
        raise InputError(f"Cannot read the results in {folder}: {error}.") from None
    return Results(tables, run)


def _read_table(name: str, path: Path) -> pa.Table:
    try:
        with path.open("rb") as file:
            table = pq.ParquetFile(file).read(use_threads=False)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {path}: {error}. Run the job again.") from None
    types = {field.name: field.type for field in table.schema}
    for field in SCHEMAS[name]:
        default = field.type if field.name in OPTIONAL_COLUMNS else None
        if types.get(field.name, default) != field.type:
            raise InputError(
                f"{path} lacks the column {field.name!r} of type {field.type}, so it is not as "
                "tramscan wrote it. Run the job again."
            )
    return table

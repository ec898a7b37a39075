"""Results that release 0.1 stored, with what later releases add worked out from them."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tramscan.results.tables import Results, table_from_columns

LATER_COLUMNS = frozenset(
    {"survives", "band", "variable"}
    | {f"{what}_{arm}" for what in ("n", "events", "mean") for arm in ("reference", "treated")}
)


def upgraded(tables: Mapping[str, pa.Table], run: Mapping[str, Any]) -> Results:
    """Add the later columns and keys. Every stored value stays, the record's `format` too."""
    columns = {name: table.to_pydict() for name, table in tables.items()}
    job, scan = run["job"], columns["scan"]
    tests = tables["scan"].to_pylist()
    scan["survives"] = [_survives(row, run) for row in tests]
    if paths := columns.get("paths"):
        critical = {(r["outcome"], r["column"], r["candidate"]): r["crit_5pct"] for r in tests}
        keys = zip(paths["outcome"], paths["column"], paths["candidate"], strict=True)
        paths["band"] = [
            None if share is None else critical[key]
            for key, share in zip(keys, paths["share"], strict=True)
        ]
    if tree := columns.get("tree"):
        nodes = tables["tree"].to_pylist()
        splits = {(row["outcome"], row["node"]): row["split_candidate"] for row in nodes}
        tree["variable"] = [splits.get((row["outcome"], row["parent"])) for row in nodes]
    later_keys: dict[str, Any] = {
        "title": None,
        "labels": {},
        "prespecified": [],
        "correction": "holm",
    }
    outcomes = {
        name: _later_record(job, [row for row in tests if row["outcome"] == name]) | record
        for name, record in run["outcomes"].items()
    }
    return Results(
        {name: table_from_columns(name, columns[name]) for name in tables},
        {**run, "job": later_keys | job, "plan": {}, "outcomes": outcomes},
    )


def _survives(row: Mapping[str, Any], run: Mapping[str, Any]) -> bool:
    alpha, repeats = run["job"]["alpha"], run["outcomes"][row["outcome"]]["repeats"]
    corrected = row.get("p_maxt") if 1 / (1 + repeats) < alpha else row["p_adjusted"]
    return bool(row["flag"]) and corrected is not None and corrected < alpha


def _later_record(job: Mapping[str, Any], tests: list[dict[str, Any]]) -> dict[str, Any]:
    modelled = (row["candidate"] for row in tests if row["status"] == "already modelled")
    return {
        "effect": "odds_ratio",
        "covariates": job["covariates"] or [],
        "modelled": list(dict.fromkeys(modelled)),
        "from_flow": job["model"] is not None,
        "baseline_by_arm": False,
        "null_effects": {},
        **dict.fromkeys(("event", "exposure", "overlap", "other_scale")),
        **{
            key: []
            for key in (
                "arms",
                "prognostic",
                "curves",
                "confounders",
                "incomplete",
                "uninformative",
            )
        },
    }

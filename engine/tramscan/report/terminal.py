"""The ranked table as text, for standard output."""

from collections.abc import Callable
from typing import Any

from tramscan.report import wording
from tramscan.storage.results import Results

_SHOWN_ROWS = 40


def _text(value: object) -> str:
    """Keep a user's text on one line, and free of terminal control codes."""
    return "".join(c if c.isprintable() else "?" for c in wording.clip(value or "", 40))


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def _p_value(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}" if value >= 1e-3 else f"{value:.1e}"


_COLUMNS: dict[str, Callable[[Any], str]] = {
    "candidate": _text,
    "column": _text,
    "test": _text,
    "stat": _number,
    "p_value": _p_value,
    "p_adjusted": _p_value,
    "p_resampled": _p_value,
    "p_maxt": _p_value,
    "misfit_p": _p_value,
    "flag": lambda marks: "*" * marks,
    "n": "{:,}".format,
    "split": lambda split: _text(split and wording.condition(split)),
    "odds ratio": _text,
    "status": _text,
}
_NUMERIC = {_number, _p_value, _COLUMNS["n"]}


def ranked_text(results: Results) -> str:
    """Give each outcome's strongest rows, with a line that sums them up."""
    scan, job = results.table("scan"), results.run["job"]
    by_outcome: dict[str, list[dict[str, Any]]] = {name: [] for name in results.run["outcomes"]}
    for row in scan.to_pylist():
        row["flag"] += row["flag"] and row["p_adjusted"] < job["alpha"]
        sides = [row.get(f"odds_ratio_{side}") for side in ("below", "above")]
        row["odds ratio"] = " -> ".join(map(wording.number, sides)) if any(sides) else None
        by_outcome[row["outcome"]].append(row)
    blocks = []
    for name, rows in by_outcome.items():
        record = results.run["outcomes"][name]
        hidden = {"column"} if len(record["columns"]) == 1 else set()
        hidden |= {"status"} if all(row["status"] == "ok" for row in rows) else set()
        hidden |= set() if any(row["odds ratio"] for row in rows) else {"odds ratio"}
        columns = [column for column in _COLUMNS if column in rows[0] and column not in hidden]
        lines = [
            f"Outcome {_text(name)}, effect of {', '.join(map(_text, record['columns']))}: "
            f"{job['method']} scan of {record['rows_used']:,} rows",
            *_aligned(columns, rows[:_SHOWN_ROWS]),
        ]
        if len(rows) > _SHOWN_ROWS:
            lines.append(f"... and {len(rows) - _SHOWN_ROWS:,} more in scan.csv")
        marks = [row["flag"] for row in rows if row["status"] == "ok"]
        lines.append(
            f"{sum(map(bool, marks)):,} of {len(marks):,} tests are flagged at {job['alpha']:g} "
            f"(*); {marks.count(2):,} of them also after Holm's correction (**)."
        )
        if record["global_p"] is not None:
            lines.append(
                f"Does anything modify the effect? Global p-value {_p_value(record['global_p'])}, "
                f"from {record['repeats']:,} repeats."
            )
        blocks.append("\n".join(lines))
    return "\n\n".join(blocks)


def _aligned(columns: list[str], rows: list[dict[str, Any]]) -> list[str]:
    padded = []
    for column in columns:
        cells = [column, *(_COLUMNS[column](row[column]) for row in rows)]
        pad = str.rjust if _COLUMNS[column] in _NUMERIC else str.ljust
        padded.append([pad(cell, max(map(len, cells))) for cell in cells])
    return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]

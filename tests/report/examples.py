"""Made-up results that hold every part of a report, and ways to read and change them."""

import html
import re
from pathlib import Path

import numpy as np

from tramscan.jobs.load import load_job
from tramscan.report.page import render_report
from tramscan.results.tables import FORMAT, SCHEMAS, Results, table_from_rows

FORMAT_1 = Path(__file__).parents[1] / "results" / "format_1"


def words(results, **options):
    """Give the text of the page, with that of its plots."""
    body = render_report(results, **options).split("<body>")[1]
    spaced = re.sub(r"<(t[dh]|text|small)\b", r" <\1", body)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", "", spaced)).split())


def headline(results):
    first = re.search(r'class="headline">(.*?)</p>', render_report(results), re.DOTALL)[1]
    return " ".join(re.sub(r"<[^>]*>", "", first).split())


def changed(results, name, change):
    rows = [{**row, **change(row)} for row in results.tables[name].to_pylist()]
    return Results({**results.tables, name: table_from_rows(name, rows)}, results.run)


def interval(ratio, name):
    """Give an effect's columns; a difference is a tenth of the ratio's excess over one."""
    values = np.array([ratio, ratio / 1.3, ratio * 1.3])
    values = (values - 1) / 10 if name == "difference" else values
    return dict(zip((name, f"{name}_low", f"{name}_high"), values, strict=True))


def group(label, n, ratio, effect):
    found = {**interval(ratio, effect), "status": "ok"} if ratio else {"status": "one arm"}
    arms = {"n_reference": n // 2, "events_reference": n // 10, "mean_reference": 0.2}
    arms |= {"n_treated": n - n // 2, "events_treated": n // 8, "mean_treated": 0.25}
    return {"group": label, "n": n, **found, **arms}


def _test(rank, flagged, candidates):
    p_value = (
        (1e-9 * 100**rank if rank < 2 else 0.03) if rank < flagged else (rank or 1) / candidates
    )
    row = {"test": "cusum", "stat": 3.1, "p_value": p_value, "crit_5pct": 1.96, "status": "ok"}
    row |= {"p_adjusted": min(1, p_value * candidates), "neg_log10_p": -np.log10(p_value)}
    row |= {"flag": rank < flagged, "survives": rank < min(2, flagged), "effect_sd": 0.4}
    row |= {"misfit_p": 0.5 if rank != 3 else 1e-7}
    if rank == 1:
        return row | {"test": "chisq", "shape": "levels", "p_other_scale": 0.3}
    row |= {"split": "63", "shape": "falls", "p_bend": 0.5, "p_other_scale": 0.001}
    return row | interval(0.4, "gap")


def _details(rank, name, effect):
    """Give a tested candidate's rows in each table."""
    if rank == 1:
        levels = [
            (name("north"), 900),
            (name("south"), 700),
            (name("east"), 387),
            (name("tiny"), 3),
        ]
        paths = [
            {"value": level, "n": n, "path": z}
            for (level, n), z in zip(levels, (4, -3.5, 0.4, 1), strict=True)
        ]
        effects = list(zip(levels, (2.1, 0.8, None, 9.0), strict=True))
        groups = [group(level, n, ratio, effect) for (level, n), ratio in effects]
        curves = [{"group": level, "n": n, **interval(r, effect)} for (level, n), r in effects if r]
        return {"paths": paths, "subgroups": groups, "curves": curves}
    paths = [
        {"value": f"{18 + 75 * x:.1f}", "share": x, "n": round(1990 * x), "path": 9 * x * (1 - x)}
        | {"band": 3 * (x * (1 - x)) ** 0.5 if 0.05 < x < 0.95 else None}
        for x in np.linspace(1 / 32, 1, 32)
    ]
    curves = [
        {"group": f"{20 + 9 * k} to {29 + 9 * k}", "share": (k + 0.5) / 8, "n": 248}
        | interval(2.6 - 0.27 * k, effect)
        for k in range(8)
    ]
    groups = [group("<= 63", 1200, 2.1, effect), group("> 63", 790, 0.8, effect)]
    return {"paths": paths, "subgroups": groups, "curves": curves}


def _tree(names, name, effect):
    for node, variable, condition, n, ratio, split in (
        (1, None, "all rows", 2000, 1.4, names[0]),
        (2, names[0], f"{names[0]} <= 63 or missing", 1210, 2.1, names[1]),
        (3, names[0], f"{names[0]} > 63", 790, 0.8, None),
        (4, names[1], f"{names[1]} = {name('north')}", 500, 3.2, None),
        (5, names[1], f"{names[1]} = {name('south')}", 710, 1.5, None),
    ):
        yield (
            {"node": node, "parent": node // 2 or None, "n": n, "variable": variable}
            | {"depth": node.bit_length() - 1, "condition": condition, "rule": condition}
            | {"leaf": not split, **interval(ratio, effect), "split_candidate": split}
            | {"p_adjusted": 0.001 if split else 0.4, "status": "split" if split else "no modifier"}
        )


def _prespecified(name, effect):
    yield group("all", 2000, 1.4, effect)
    for variable, p_value, label, n, ratio in (
        ("sex", 0.61, "0", 1100, 1.3),
        ("sex", 0.61, "1", 900, 1.5),
        ("age", 0.002, "<= 50", 800, 2.2),
        ("age", 0.002, "50 to 65", 1184, 1.1),
        ("age", 0.002, "> 65", 16, None),
    ):
        yield {"variable": name(variable), "p_interaction": p_value} | group(
            label, n, ratio, effect
        )


def example(outcomes=("y",), candidates=6, flagged=3, decorate="{}", effect="odds_ratio", **record):
    """Build results in which `age` and `site` survive the correction and other flags do not.

    `decorate` is a format that every name and level goes through. `record` changes each outcome's.
    """
    name = decorate.format
    names = [name(text) for text in ("age", "site", *(f"x{k}" for k in range(2, candidates)))]
    column = f"{name('t')}[{name('drug')}]"
    rows = {table: [] for table in SCHEMAS}
    for outcome in map(name, outcomes):
        contrast = {"outcome": outcome, "column": column}
        for rank, candidate in enumerate(names):
            key = {**contrast, "candidate": candidate}
            row = {"n": 1990, "flag": False, "survives": False, "status": "constant"}
            tested = rank < candidates - 1
            rows["scan"].append(key | row | (_test(rank, flagged, candidates) if tested else {}))
            if tested and rank < 8:
                for table, found in _details(rank, name, effect).items():
                    rows[table] += [
                        key | one for one in found if table == "paths" or rank < flagged
                    ]
        terms = {names[0]: 0.98, f"{names[1]}[{name('tiny')}]": 3.0, column: 1.4}
        rows["coefficients"] += [
            {"outcome": outcome, "term": term, "estimate": -0.777, "status": "ok"}
            | interval(ratio, effect)
            for term, ratio in terms.items()
        ]
        rows["tree"] += [contrast | row for row in _tree(names, name, effect)]
        rows["prespecified"] += [contrast | row for row in _prespecified(name, effect)]
    job = {"data": "/study/cohort.parquet", "outcome": [*map(name, outcomes), name("lost")]}
    job |= {"treatment": name("t"), "covariates": names[:2], "output": "/study/results"}
    job |= {"prespecified": [name("sex"), {names[0]: [50, 65]}]}
    summary = {
        "effect": effect,
        "kind": "ordinal",
        "levels": [name("worse"), name("better")],
        "treatment": name("t"),
        "treatment_levels": [name("placebo"), name("drug")],
        "arms": [
            {"arm": name("placebo"), "n": 1000, "events": 200, "mean": 0.2},
            {"arm": name("drug"), "n": 1000, "events": 250, "mean": 0.25},
        ],
        "columns": [column],
        "covariates": names[:2],
        "rows_used": 2000,
        "rows_dropped": 12,
        "missing": {names[0]: 12},
        "convergence": {"converged": True, "iterations": 5, "log_likelihood": -1301.5},
        "repeats": 0,
        "other_scale": "odds_ratio" if effect == "difference" else "difference",
        "most_influential": {column: [{"row": 1234, "change": 0.012}, {"row": 7, "change": -0.01}]},
        "null_effects": {},
        **dict.fromkeys(("baseline_by_arm", "from_flow"), False),
        **dict.fromkeys(("event", "exposure", "overlap", "moved", "clusters", "global_p")),
        **{
            key: []
            for key in (
                "prognostic",
                "curves",
                "confounders",
                "incomplete",
                "modelled",
                "uninformative",
            )
        },
        **record,
    }
    run = {
        "format": FORMAT,
        "job": load_job({**job, "misfit": True, "tree": True, "influence": True}).record(),
        "versions": {"tramscan": "0.2.0"},
        "plan": {},
        "rows_read": 2012,
        "seed": 0,
        "failed": {name("lost"): f"The outcome {name('lost')} has one value."},
        "notices": [f"{names[-1]} is constant."],
        "outcomes": {name(outcome): dict(summary) for outcome in outcomes},
    }
    return Results({table: table_from_rows(table, rows[table]) for table in rows}, run)

"""Error rates and power of the scan and its options: `python -m bench.calibration`."""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import tramscan
from bench.rates import Case, Events, command

ROWS = 2_000
KINDS = ("continuous", "ordinal", "rare binary")
Generator = np.random.Generator


def outcome(rng: Generator, shift: np.ndarray, kind: str) -> np.ndarray:
    latent = shift + rng.logistic(size=shift.size)
    cuts = {"ordinal": [-1.0, 0.3, 1.5], "binary": [0.0], "rare binary": [3.8]}
    return latent if kind == "continuous" else np.digitize(latent, cuts[kind])


def fit(data: pd.DataFrame, kind: str, covariates: list[str], **options: str) -> tramscan.Model:
    stated = "continuous" if kind == "continuous" else "ordinal"
    return tramscan.fit_classical(
        data, "y", t="t", covariates=covariates, kind=stated, threads=1, **options
    )


def scan(model: tramscan.Model, data: pd.DataFrame, **options: object) -> pd.DataFrame:
    return tramscan.effect_modifier_scan(model, data, "y", t="t", threads=1, **options)


def job(data: pd.DataFrame, **keys: object) -> tramscan.Results:
    with tempfile.TemporaryDirectory() as folder:
        data.to_parquet(Path(folder, "data.parquet"))
        fixed = {"outcome": "y", "treatment": "t", "report": False, "resources": {"threads": 1}}
        paths = {"data": f"{folder}/data.parquet", "output": f"{folder}/results"}
        return tramscan.run_job({**fixed, **paths, **keys})


def no_modifier(kind: str, rng: Generator) -> Events:
    """Every kind of candidate predicts the outcome, and the file is sorted by the outcome."""
    x, bent, other, omitted = rng.normal(size=(4, ROWS))
    two, site = rng.random(ROWS) < 0.3, rng.integers(8, size=ROWS)
    t = rng.logistic(size=ROWS) < 0.5 * x
    shift = 0.5 * t + 0.7 * x + 0.4 * (bent**2 - 1) + 0.4 * two + 0.05 * site
    shift += 0.3 * other + 0.3 * omitted
    candidates = {
        "covariate": x,
        "misfitted covariate": bent,
        "tied": np.round(2 * other),
        "80% zeros": np.maximum(other - 0.84, 0.0),
        "two-valued": two,
        "40% missing": np.where(rng.random(ROWS) < 0.4, np.nan, other),
        "unordered": site.astype(str),
        "?80% zeros, not in the model": np.maximum(omitted - 0.84, 0.0),
    }
    columns = {"y": outcome(rng, shift, kind), "t": t, "other": other}
    data = pd.DataFrame({**columns, **candidates})
    data = data.sort_values("y", kind="stable")
    model = fit(data, kind, ["covariate", "misfitted covariate", "other", "two-valued"])
    return scan(model, data, candidates=list(candidates))["flag"][list(candidates)].to_dict()


def power(rng: Generator) -> Events:
    x, other = rng.normal(size=(2, ROWS))
    t = rng.random(ROWS) < 0.5
    shift = 0.5 * t + 0.5 * x + 0.5 * other + 0.3 * t * x
    data = pd.DataFrame({"y": outcome(rng, shift, "binary"), "t": t, "x": x, "other": other})
    model = fit(data, "binary", ["x", "other"])
    found = {m: scan(model, data, method=m).flag["x"] for m in ("calibrated", "classic")}
    gain = found["calibrated"] - 1.3 * found["classic"]
    return {**{f"?{m}": flag for m, flag in found.items()}, "calibrated - 1.3 classic": gain}


def correlated(rng: Generator, kind: str, correlation: float, effect: float) -> pd.DataFrame:
    common, own = rng.normal(size=ROWS), rng.normal(size=(20, ROWS))
    x = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own
    t = rng.random(ROWS) < 0.5
    y = outcome(rng, 0.5 * t + 0.7 * x[0] + effect * t * x[0], kind)
    forms = [
        lambda v: v,
        lambda v: np.round(2 * v),
        lambda v: v > 0.5,
        lambda v: np.where(rng.random(ROWS) < 0.3, np.nan, v),
        lambda v: np.digitize(v, [-0.7, 0.0, 0.7]).astype(str),
    ]
    return pd.DataFrame({"y": y, "t": t, **{f"x{i}": forms[i % 5](x[i]) for i in range(20)}})


def family_wise(kind: str, rng: Generator) -> Events:
    data = correlated(rng, kind, 0.5, 0.0)
    options = {"candidates": "x*", "repeats": 199, "seed": int(rng.integers(2**32))}
    model = fit(data, kind, ["x0"])
    schemes = ("signflip", "permutation")
    return {s: scan(model, data, scheme=s, **options).p_maxt.min() <= 0.05 for s in schemes}


def step_down_power(rng: Generator) -> Events:
    data = correlated(rng, "continuous", 0.9, 0.25)
    options = {"candidates": "x*", "repeats": 999, "seed": int(rng.integers(2**32))}
    row = scan(fit(data, "continuous", ["x0"]), data, **options).loc["x0"]
    by_maxt, by_holm = float(row.p_maxt < 0.05), float(row.p_adjusted < 0.05)
    return {"?p_maxt": by_maxt, "?Holm": by_holm, "p_maxt - Holm": by_maxt - by_holm}


def weighted(kind: str, sampled_by: str, rng: Generator) -> Events:
    """Rows are kept with a chance that differs fourfold, and weighted by its inverse."""
    x, other = rng.normal(size=(2, 2 * ROWS))
    t = rng.random(2 * ROWS) < 0.4
    y = outcome(rng, 0.5 * t + 0.7 * x, kind)
    high = other > 0 if sampled_by == "candidate" else y > np.median(y) - (kind == "binary") * 0.5
    chance = np.where(high, 0.8, 0.2)
    candidates = {"covariate": x, "continuous": other, "two-valued": other > 0}
    candidates["unordered"] = np.digitize(other, [-1, 0, 1]).astype(str)
    candidates["?50 levels"] = rng.integers(50, size=2 * ROWS).astype(str)
    data = pd.DataFrame({"y": y, "t": t, "a": 1 / chance, **candidates})
    data = data[rng.random(2 * ROWS) < chance]
    model = fit(data, kind, ["covariate"], weights="a")
    table = scan(model, data, candidates=list(candidates), weights="a", misfit=True)
    return {**table.flag[list(candidates)], "misfit": table.misfit_p["covariate"] < 0.05}


def clustered(kind: str, clusters: int, rng: Generator) -> Events:
    site = rng.integers(clusters, size=3_000)
    t = (np.arange(clusters) % 2)[site]
    x, shared = rng.normal(size=site.size), rng.normal(size=(3, clusters))[:, site]
    y = outcome(rng, 0.5 * t + 0.7 * x + 0.7 * shared[0], kind)
    candidates = {"of rows": x, "of clusters": shared[1], "mixed": x + shared[2]}
    candidates["unordered, of clusters"] = np.digitize(shared[2], [-0.5, 0.5]).astype(str)
    data = pd.DataFrame({"y": y, "t": t, "site": site, **candidates})
    options = {"candidates": list(candidates), "cluster": "site", "seed": int(rng.integers(2**32))}
    table = scan(fit(data, kind, ["of rows"]), data, misfit=True, **options)
    return {**table.flag[list(candidates)], "?misfit": table.misfit_p["of rows"] < 0.05}


def misfit(kind: str, rng: Generator) -> Events:
    x, bent = rng.normal(size=(2, ROWS))
    t = rng.random(ROWS) < 0.5
    data = pd.DataFrame({"t": t, "right": x, "bent": bent})
    found = {}
    for name, curve in (("right", 0.0), ("bent", 0.4)):
        data["y"] = outcome(rng, 0.5 * t + 0.7 * x + curve * (bent**2 - 1), kind)
        found[name] = scan(fit(data, kind, ["right", "bent"]), data, misfit=True).loc[name]
    return {
        "misfit, rightly modelled": found["right"].misfit_p < 0.05,
        "flag, quadratic": found["bent"].flag,
        "?misfit, quadratic": found["bent"].misfit_p < 0.05,
    }


def coverage(rng: Generator) -> Events:
    x, t = rng.normal(size=500), rng.random(500) < 0.5
    data = pd.DataFrame({"y": outcome(rng, 0.5 * t + 0.7 * x, "continuous"), "t": t, "x": x})
    table = job(data, covariates=["x"]).coefficients.set_index("term")
    miss = (table.estimate - pd.Series({"t": -0.5, "x": -0.7})).abs()
    return {
        f"{term}, {se}": miss[term] < 1.96 * table[se][term]
        for term in miss.index
        for se in ("se", "se_robust")
    }


def tree(effect: float, rng: Generator) -> Events:
    x, t = rng.normal(size=(5, 6_000)), rng.random(6_000) < 0.5
    shift = 0.7 * x[0] + t * (0.3 + effect * (x[1] > 0) * (1 + (x[2] > 0)))
    data = pd.DataFrame({"y": outcome(rng, shift, "continuous"), "t": t})
    data[[f"x{i}" for i in range(5)]] = x.T
    table = job(data, covariates="x*", tree={"max_depth": 2}).tree
    splits = table[~table.leaf].set_index("node").split_candidate.to_dict()
    if not effect:
        return {"splits": bool(splits)}
    return {"the two planted splits only": splits == {1: "x1", 3: "x2"}}


CASES = [
    *(
        Case(f"no modifier, {kind}", partial(no_modifier, kind), 2000, 0.03, 0.065)
        for kind in KINDS
    ),
    Case("power, binary", power, 2000),
    *(Case(f"family-wise, {k}", partial(family_wise, k), 2000, 0.035, 0.065) for k in KINDS[::2]),
    Case("step-down power", step_down_power, 500, 0.01),
    *(
        Case(f"weights by {by}, {kind}", partial(weighted, kind, by), 1000, 0.03, 0.075)
        for by in ("candidate", "outcome")
        for kind in ("continuous", "binary", "rare binary")
    ),
    *(
        Case(f"{count} clusters, {kind}", partial(clustered, kind, count), 1000, 0.03, 0.075)
        for count in (50, 300)
        for kind in ("continuous", "binary")
    ),
    *(
        Case(f"misfit, {k}", partial(misfit, k), 1000, 0.03, 0.075)
        for k in ("continuous", "binary")
    ),
    Case("coverage, continuous", coverage, 2000, 0.935, 0.965),
    Case("tree, planted", partial(tree, 1.0), 300, 0.9),
    Case("tree, null", partial(tree, 0.0), 1000, 0.0, 0.065),
]

if __name__ == "__main__":
    command(CASES)()

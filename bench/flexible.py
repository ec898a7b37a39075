"""False flags of models that tramdag trained on 1,000 rows: `python -m bench.flexible`."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from tramdag import CI, CS, LS, SI, VC, CausalFlowDAG, ContinuousNode, OrdinalNode

import tramscan
from bench.rates import ANY, Case, Events, Pool, command

FORMULAS = {
    "LS": lambda: [LS("a"), LS("b"), LS("t")],
    "spline LS": lambda: [SI(transform="spline"), LS("a"), LS("b"), LS("t")],
    "CS": lambda: [CS("a"), LS("b"), LS("t")],
    "joint CS": lambda: [CS("a", "b"), LS("t")],
    "CI": lambda: [CI("a"), LS("b"), LS("t")],
    "joint CI": lambda: [CI("a", "b"), LS("t")],
    "VC": lambda: [LS("a"), LS("b"), VC("b", t="t")],
    "centered VC": lambda: [CS("a"), CS("b"), VC("b", t="t", propensity="e")],
}
CANDIDATES = ["a", "b", "near b", "noise"]
CUTS = {"ordinal": [-1.0, 0.3, 1.5], "binary": [0.0]}


def cohort(
    rng: np.random.Generator, rows: int, formula: str, kind: str, confounded: bool, extra: float = 0
) -> pd.DataFrame:
    """`b` modifies the effect only where the model knows so, and `noise` only by `extra`."""
    a, b, own, noise = rng.normal(size=(4, rows))
    flexible = "CS" in formula or "CI" in formula or "centered" in formula
    e = 1 / (1 + np.exp(-confounded * (0.8 * a + 0.4 * b + 0.4 * flexible * (a * a - 1))))
    t = (rng.random(rows) < e).astype(int)
    effect = 0.8 + 0.6 * b * ("VC" in formula) + extra * noise
    shift = (np.sin(1.5 * a) + 0.3 * a * a if flexible else 0.7 * a) + 0.5 * b + effect * t
    columns = {"a": a, "b": b, "near b": 0.7 * (b + own), "noise": noise, "t": t, "e": e}
    y = shift - 0.5 + rng.logistic(size=rows)
    return pd.DataFrame({**columns, "y": np.digitize(y, CUTS[kind]) if kind in CUTS else y})


def false_flags(formula: str, kind: str, confounded: bool, rng: np.random.Generator) -> Events:
    torch.set_num_threads(1)
    terms, levels = FORMULAS[formula](), {"binary": 2, "ordinal": 4}.get(kind)
    spec = {
        "a": ContinuousNode(SI(transform="affine")),
        "b": ContinuousNode(SI(transform="affine")),
        "t": OrdinalNode(2, [CS("a", units=[8]), LS("b")] if "centered" in formula else None),
        "y": OrdinalNode(levels, terms) if levels else ContinuousNode(terms),
    }
    draw = partial(cohort, rng, formula=formula, kind=kind, confounded=confounded)
    training, flow = draw(1_000), CausalFlowDAG(spec, seed=int(rng.integers(2**31)))
    flow.fit(training, epochs=50, batch_size=500, learning_rate=0.02, marginal_init=True, seed=0)
    model = tramscan.from_torch(flow)

    def flags(data: pd.DataFrame) -> pd.Series:
        options = {"t": "t", "candidates": CANDIDATES, "threads": 1}
        table = tramscan.effect_modifier_scan(model, data, "y", **options)
        tested = table.flag[table.status == "ok"]
        # A VC term's own modifier rightly flags where the learnt curve misfits.
        return tested.drop("b", errors="ignore") if "VC" in formula else tested

    own, fresh = flags(training), flags(draw(100_000))
    return {
        "training rows": own.mean(),
        "fresh rows": fresh.mean(),
        "fresh rows, parent a": fresh["a"],
        "true modifier found": flags(draw(5_000, extra=0.4))["noise"],
    }


def pool(term: str, confounded: bool) -> Pool:
    """A case is too short to judge alone, so the forms of a term and the outcomes are pooled."""
    name = f"{term}, {'confounded' if confounded else 'randomised'}"
    cases = [
        Case(f"{name}: {formula}, {kind}", partial(false_flags, formula, kind, confounded), 60, {})
        for formula in FORMULAS
        for kind in ("continuous", *CUTS)
        if formula.endswith(term) and (kind == "continuous" or "spline" not in formula)
    ]
    targets = dict.fromkeys(["training rows", "fresh rows"], (0.03, 0.07))
    return Pool(name, cases, targets | {"fresh rows, parent a": ANY, "true modifier found": ANY})


CASES = [
    pool(term, confounded) for term in ("LS", "CS", "CI", "VC") for confounded in (False, True)
]

if __name__ == "__main__":
    command(CASES)()

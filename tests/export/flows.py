"""Seeded tramdag flows with every kind of term, and rows to score them on."""

import numpy as np
import pandas as pd
import torch
from tramdag import CI, CS, LS, SI, VC, CausalFlowDAG, ContinuousNode, OrdinalNode

# What the outcome can be: its levels, if it is ordinal, and its intercept's options.
OUTCOMES = {
    "bernstein": (None, {}),
    "short bernstein": (None, {"n_coeffs": 2, "range_q": 0.0}),
    "long bernstein": (None, {"n_coeffs": 40, "range_q": 0.2}),
    "spline": (None, {"transform": "spline"}),
    "short spline": (None, {"transform": "spline", "bins": 3, "range_q": 0.0}),
    "affine": (None, {"transform": "affine"}),
    "binary": (2, {}),
    "ordinal": (4, {}),
}

# The outcome's formula, given its intercept's options and those of its networks.
FORMULAS = {
    "LS": lambda h, net: [SI(**h), LS("a"), LS("t"), LS("grade"), LS("dose")],
    "CS": lambda h, net: [SI(**h), CS("a", **net), LS("t"), CS("grade", **net)],
    "joint CS": lambda h, net: [SI(**h), CS("a", "grade", "b", **net), LS("t")],
    "VC": lambda h, net: [SI(**h), VC("grade", "b", t="t", **net), LS("a"), CS("b", **net)],
    "constant VC": lambda h, net: [SI(**h), LS("grade"), VC(t="t")],
    "continuous VC": lambda h, net: [SI(**h), LS("t"), VC("a", t="dose", **net)],
    "centered VC": lambda h, net: [SI(**h), VC("b", t="t", propensity="e", **net), LS("b")],
    "CI": lambda h, net: [CI("a", "grade", "b", **h, **net), LS("t")],
    "additive CI": lambda h, net: [
        CI("a", "grade", "b", allow_interaction=False, **h, **net),
        VC("a", t="t", **net),
    ],
}


def cohort(rows, levels=None, *, seed=0, spread=1.0):
    """Draw all variables. A `spread` above 1 puts rows outside the training range."""
    rng = np.random.default_rng(seed)
    a, b, dose = rng.normal(size=(3, rows)) * spread
    t = (rng.logistic(size=rows) < a).astype(int)
    y = (a + t + rng.logistic(size=rows)) * spread if levels is None else rng.choice(levels, rows)
    numbers = {"a": a, "b": 3 + 2 * b, "dose": dose, "y": y, "e": rng.uniform(0.2, 0.8, rows)}
    return pd.DataFrame({**numbers, "t": t, "grade": rng.choice(3, rows)})


def outcome_spec(terms, levels=None, treatment=None):
    """Give the DAG in which `y` has these terms."""
    return {
        "a": ContinuousNode(),
        "b": ContinuousNode(),
        "dose": ContinuousNode(LS("a")),
        "grade": OrdinalNode(3),
        "t": OrdinalNode(2, treatment or [LS("a"), LS("grade")]),
        "y": ContinuousNode(terms) if levels is None else OrdinalNode(levels, terms),
    }


def trained(spec, seed=0):
    """Train briefly, then shake every weight so that none keeps a telling start such as zero."""
    flow = CausalFlowDAG(spec, seed=seed)
    flow.fit(cohort(128, getattr(spec["y"], "levels", None)), epochs=1, batch_size=64, seed=seed)
    with torch.no_grad():
        for weight in flow.parameters():
            fan_in = weight.shape[1] if weight.ndim == 2 else 1
            weight += torch.randn_like(weight) * 0.3 / fan_in**0.5
    return flow


def flow_for(formula, outcome, treatment=None, **network_options):
    """Give a trained flow for one of `FORMULAS` and one of `OUTCOMES`."""
    levels, options = OUTCOMES[outcome]
    return trained(outcome_spec(FORMULAS[formula](options, network_options), levels, treatment))

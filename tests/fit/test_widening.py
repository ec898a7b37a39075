"""A barely trained flow on many fresh rows: the refit must remove its errors, and only those."""

import numpy as np
import pytest
from tramdag import CausalFlowDAG, ContinuousNode, OrdinalNode

import tramscan
from bench.flexible import CANDIDATES, FORMULAS, cohort

CASES = [
    (formula, kind)
    for formula in FORMULAS
    for kind in ("continuous", "ordinal")
    if kind == "continuous" or "spline" not in formula
]


def barely_trained(formula, kind, rng):
    terms = FORMULAS[formula]()
    outcome = ContinuousNode(terms) if kind == "continuous" else OrdinalNode(4, terms)
    spec = {"a": ContinuousNode(), "b": ContinuousNode(), "t": OrdinalNode(2), "y": outcome}
    training = cohort(rng, 500, formula, kind, confounded=True)
    return CausalFlowDAG(spec, seed=0).fit(training, epochs=5, marginal_init=True, seed=0)


@pytest.mark.parametrize(("formula", "kind"), CASES)
def test_only_the_true_modifier_stands_out(formula, kind):
    rng = np.random.default_rng(0)
    flow = barely_trained(formula, kind, rng)
    fresh = cohort(rng, 30_000, formula, kind, confounded=True, extra=0.3)
    options = {"t": "t", "candidates": CANDIDATES}
    table = tramscan.effect_modifier_scan(flow, fresh, "y", **options)
    assert table.p_value["noise"] < 1e-10
    assert table.p_value.drop("noise").min() > 1e-3
    assert (table.status["b"] == "already modelled") == ("VC" in formula)
    assert max(map(abs, table.attrs["moved"].values())) > 0.05
    # Without the refit the same rows flag a covariate that modifies nothing.
    plain = tramscan.effect_modifier_scan(flow, fresh, "y", method="classic", **options)
    assert plain.p_value["a"] < 1e-3

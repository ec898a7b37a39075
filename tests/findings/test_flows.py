"""Scans of exported flows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import tramscan
from tests.scan.naive_scan import classic_statistic
from tests.scan.twins import ranks_of
from tests.system import trials
from tramscan.model.parameters import (
    ComplexShift,
    Intercept,
    LinearShift,
    Model,
    Network,
    Node,
    Variable,
    VaryingCoefficient,
)


def flow(*terms):
    variables = [Variable("x1"), Variable("u"), Variable("t", ("0", "1"))]
    variables.append(Variable("y", ("0", "1"), parents=("t", "x1", "u")))
    node = Node("y", Intercept("cutpoints", np.array([0.3])), terms)
    return Model({variable.name: variable for variable in variables}, {"y": node})


def hinge(name, slope, knot):
    """Give the network `slope * max(x - knot, 0)`."""
    weights = np.ones((1, 1), np.float32), np.full((1, 1), slope, np.float32)
    biases = np.full(1, -knot, np.float32), np.zeros(1, np.float32)
    return Network((name,), np.zeros(1), np.ones(1), weights, biases, "relu")


def with_vc(slope, knot):
    term = VaryingCoefficient("t", 0.2, 0.0, hinge("u", slope, knot), False)
    return flow(LinearShift("x1", np.array([0.5])), term)


@pytest.fixture(scope="module")
def data():
    rows = trials.baseline(12_000).assign(near_u=lambda data: 0.8 * data.u + 0.6 * data.v)
    return trials.with_outcome(rows, 0.5 * rows.x1 + rows.t * (0.2 + rows.u.clip(0)), "binary", 1)


def analyse(model, data, **keys):
    keys = {"outcome": "y", "treatment": "t", "candidates": ["u", "near_u", "x1"]} | keys
    return tramscan.find_modifiers(data, model=model, **keys)


def test_a_vc_term_that_fits_is_already_modelled(data):
    results = analyse(with_vc(1.0, 0.0), data)
    table = results.scan.set_index("candidate")
    assert table.status["u"] == "already modelled"
    assert not table.flag.any()
    assert results.run["outcomes"]["y"]["modelled"] == ["u"]
    assert "no firm evidence" not in results._repr_html_().partition("<h2")[0].lower()


@pytest.mark.parametrize(("slope", "knot"), [(0.0, 0.0), (0.3, 0.0), (-1.0, 0.0), (1.0, -3.0)])
def test_a_badly_trained_vc_term_flags_its_modifier_alone(data, slope, knot):
    table = analyse(with_vc(slope, knot), data).scan.set_index("candidate")
    assert table.index[table.flag].tolist() == ["u"]
    assert table.p_value["u"] < 1e-4


@pytest.mark.parametrize("scheme", ["signflip", "permutation"])
def test_repeats_of_a_flow_with_a_vc_term(data, scheme):
    keys = {"resampling": {"repeats": 99, "scheme": scheme}, "subgroups": True, "tree": True}
    results = analyse(with_vc(0.0, 0.0), data, **keys)
    assert results.scan.p_maxt[0] == 0.01
    assert results.subgroups.odds_ratio[1] > 2 * results.subgroups.odds_ratio[0]
    assert results.tree.split_candidate[0] == "u"


def test_a_classic_job_runs_on_a_flow_too_wide_to_refit(data):
    rng, names = np.random.default_rng(0), [f"g{n}" for n in range(420)]
    data = data[:600].join(pd.DataFrame(rng.normal(size=(600, len(names))), columns=names))
    weights = tuple(rng.normal(0, 0.1, shape).astype(np.float32) for shape in [(420, 2), (2, 1)])
    biases = np.zeros(2, np.float32), np.zeros(1, np.float32)
    network = Network(tuple(names), np.zeros(420), np.ones(420), weights, biases, "tanh")
    model = flow(LinearShift("t", np.array([0.0, 0.5])), ComplexShift(network))
    variables = {name: Variable(name) for name in names} | dict(model.variables)
    variables["y"] = replace(variables["y"], parents=("t", *names))
    model = replace(model, variables=variables)
    results = analyse(model, data, method="classic", candidates=["u"], alpha=0.9999, report=True)
    scores = tramscan.node_scores(model, data, "y")["t[1]"].to_numpy()
    assert results.scan.stat[0] == pytest.approx(classic_statistic(scores, ranks_of(data.u)))
    assert not results.subgroups.empty


def test_prespecified_groups_differ_though_a_vc_term_explains_it(data):
    table = analyse(with_vc(1.0, 0.0), data, prespecified=[{"u": [0]}]).prespecified
    assert table.odds_ratio_high[1] < table.odds_ratio_low[2]
    assert table.p_interaction[1] < 1e-10

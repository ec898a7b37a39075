"""Exported models give tramdag's own scores."""

import copy
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from tramdag import CI, CS, LS, VC, CausalFlowDAG

from tests.export.flows import FORMULAS, OUTCOMES, cohort, flow_for, outcome_spec
from tests.model.samples import contents
from tramscan import effect_modifier_scan, node_scores
from tramscan.errors import InputError
from tramscan.export.flows import from_torch
from tramscan.model.file import load_model
from tramscan.model.labels import with_labels

OLD = Path(__file__).with_name("tramdag_0_2_0")
OLD_REFERENCE = json.loads((OLD / "scores.json").read_text())


def exported(flow, folder):
    flow.save(folder / "flow.pt")
    from_torch(folder / "flow.pt").save(folder / "flow.model")
    return load_model(folder / "flow.model")


def assert_same_scores(model, flow):
    levels = getattr(flow.spec["y"], "levels", None)
    rows = pd.concat([cohort(100, levels, seed=1), cohort(100, levels, seed=2, spread=3)])
    rows = rows.drop(columns="e").reset_index(drop=True)
    # In float32, tramdag's ordinal score loses its digits in the tails.
    expected = copy.deepcopy(flow).double().scores(rows, "y")
    assert np.isfinite(expected).all(axis=None)
    pd.testing.assert_frame_equal(node_scores(model, rows, "y"), expected, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("outcome", OUTCOMES)
@pytest.mark.parametrize("formula", FORMULAS)
def test_every_term_with_every_transform(formula, outcome, tmp_path):
    flow = flow_for(formula, outcome)
    model = exported(flow, tmp_path)
    assert_same_scores(model, flow)

    # On rows that do not suit the flow, every path would peak at its end, whatever the candidate.
    rows = flow.sample(200, seed=3)
    asked = {"t": "dose" if formula == "continuous VC" else "t", "candidates": ["a", "grade", "b"]}
    expected = flow.double().effect_modifier_scan(rows, "y", **asked)
    scan = effect_modifier_scan(model, rows, "y", method="classic", **asked)
    assert scan["stat"].round(9).is_monotonic_decreasing
    scan = scan.loc[expected.index]
    assert list(scan["flag"]) == list(expected["flag"])
    np.testing.assert_allclose(scan[["stat", "p_value"]], expected[["stat", "p_value"]], atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"activation": "tanh", "input_transform": "minmax", "units": [5, 3]},
        {"activation": "sigmoid", "input_transform": "standardize", "batch_norm": True},
        {"batch_norm": True, "units": [7]},
        {"units": [], "input_transform": "standardize"},
    ],
    ids=["tanh", "sigmoid", "batch norm", "no hidden layer"],
)
@pytest.mark.parametrize("formula", ["CS", "joint CS", "VC", "CI", "additive CI"])
def test_every_option_of_a_network(formula, options, tmp_path):
    flow = flow_for(formula, "bernstein", **options)
    assert_same_scores(exported(flow, tmp_path), flow)


@pytest.mark.parametrize(
    "treatment",
    [
        [CS("a", "grade", batch_norm=True), LS("dose")],
        [CI("a", "grade", allow_interaction=False), VC("a", t="dose")],
    ],
    ids=["CS", "CI and VC"],
)
def test_a_propensity_with_networks_of_its_own(treatment, tmp_path):
    flow = flow_for("centered VC", "ordinal", treatment)
    assert_same_scores(exported(flow, tmp_path), flow)


def test_a_cohort_may_store_labels_in_place_of_codes():
    model, rows = from_torch(flow_for("centered VC", "ordinal")), cohort(50, 4)
    levels = {"t": ["placebo", "drug"], "grade": ["low", "mid", "high"], "y": list("DCBA")}
    labelled = rows.assign(**{name: np.array(levels[name])[rows[name]] for name in levels})
    scores = node_scores(with_labels(model, levels), labelled, "y")
    pd.testing.assert_frame_equal(scores, node_scores(model, rows, "y"))
    with pytest.raises(InputError, match=r"'grade'.*7|7.*'grade'"):
        node_scores(model, rows.assign(grade=7), "y")


def test_the_graph_is_kept():
    model = from_torch(flow_for("VC", "binary"))
    assert model.variables["y"].parents == ("t", "grade", "b", "a")
    assert model.variables["grade"].levels == ("0", "1", "2")
    assert model.descendants("a") == {"dose", "t", "y"}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_live_flow_is_read_as_in_evaluation_and_left_alone(dtype, tmp_path):
    flow = flow_for("VC", "spline", batch_norm=True).to(dtype).train()
    before = copy.deepcopy(flow.state_dict())
    model = from_torch(flow)
    assert flow.training
    torch.testing.assert_close(flow.state_dict(), before, rtol=0, atol=0)
    assert contents(model) == contents(exported(flow, tmp_path))
    assert_same_scores(model, flow.eval())


def test_further_training_does_not_reach_an_exported_model():
    flow = flow_for("LS", "affine").double()
    model = from_torch(flow)
    before = contents(model)
    flow.fit(cohort(64), epochs=1)
    assert contents(model) == before != contents(from_torch(flow))


def test_a_flow_that_was_never_fitted_exports_with_a_warning():
    flow = CausalFlowDAG(outcome_spec([LS("t"), CS("a", input_transform="minmax")]), seed=0)
    with pytest.warns(UserWarning, match="never fitted"):
        model = from_torch(flow)
    assert_same_scores(model, flow)


@pytest.mark.filterwarnings("error")
def test_flags_and_history_by_node_change_nothing(tmp_path):
    flow = flow_for("VC", "bernstein")
    expected = exported(flow, tmp_path)
    checkpoint = torch.load(tmp_path / "flow.pt")
    flag = checkpoint["state_dict"].pop("calibrated")
    checkpoint["state_dict"] |= {f"nodes.{name}.calibrated": flag for name in flow.spec}
    checkpoint["history"] = {name: {"train": [1.0]} for name in flow.spec}
    torch.save(checkpoint, tmp_path / "later.pt")
    assert contents(from_torch(tmp_path / "later.pt")) == contents(expected)


@pytest.mark.parametrize("node", OLD_REFERENCE["scores"])
def test_a_checkpoint_of_0_2_0_gives_the_slopes_of_its_likelihood(node):
    scores = node_scores(from_torch(OLD / "flow.pt"), pd.DataFrame(OLD_REFERENCE["rows"]), node)
    expected = pd.DataFrame(OLD_REFERENCE["scores"][node])
    pd.testing.assert_frame_equal(scores, expected, rtol=0, atol=2e-6)


@pytest.mark.parametrize(
    ("absent", "printed"), [("tramdag", "'complex_shift'"), ("torch", "'tramscan[torch]'")]
)
def test_a_checkpoint_needs_torch_but_not_tramdag(absent, printed):
    code = f"""
import sys
sys.modules[{absent!r}] = None
from tramscan.errors import InputError
from tramscan import effect_modifier_scan, node_scores
from tramscan.export.flows import from_torch
try:
    print(list(from_torch(sys.argv[1]).nodes))
except InputError as error:
    print(error)
"""
    assert printed in subprocess.check_output(
        [sys.executable, "-c", code, OLD / "flow.pt"], text=True
    )

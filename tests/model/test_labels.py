import pytest

from tests.model.samples import sample_model
from tramscan.errors import InputError
from tramscan.model.labels import with_labels
from tramscan.model.parameters import Model

FITTED = sample_model()
FLOW = Model(FITTED.variables, {"grade": FITTED.nodes["grade"]})


def test_a_flows_codes_are_renamed_by_position():
    labelled = with_labels(FLOW, {"grade": ["low", "mid", "high"], "candidate": ["x"]})
    assert labelled.variables["grade"].levels == ("low", "mid", "high")
    assert labelled.variables.keys() == FLOW.variables.keys()
    assert FLOW.variables["grade"].levels == ("0", "1", "2")
    assert with_labels(labelled, {"grade": ["high", "mid", "low"]}) is labelled


@pytest.mark.parametrize(
    "levels",
    [{"grade": ["2", "1", "0"]}, {"t": ["drug", "placebo"]}, {"t": ["none", "drug", "placebo"]}],
)
def test_a_fit_keeps_its_own_labels(levels):
    assert with_labels(FITTED, levels) is FITTED


@pytest.mark.parametrize(
    ("model", "levels", "message"),
    [
        (FLOW, {"grade": ["low", "high"]}, "3 levels of 'grade', but `levels` lists 2"),
        (FLOW, {"grade": ["low", "low", "high"]}, "repeats a label of 'grade'"),
        (FLOW, {"dose": ["low", "high"]}, "treats 'dose' as a number"),
        (FITTED, {"grade": ["low", "mid", "high"]}, "lacks '0', '1', '2'"),
        (FITTED, {"t": ["placebo", "Drug"]}, "lacks 'drug'"),
    ],
)
def test_labels_that_do_not_match_are_refused(model, levels, message):
    with pytest.raises(InputError, match=message):
        with_labels(model, levels)

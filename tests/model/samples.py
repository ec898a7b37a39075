"""A small model with every kind of part. format_1.model is this model, frozen."""

from dataclasses import fields, is_dataclass
from pathlib import Path

import numpy as np

from tramscan.model.parameters import (
    ComplexShift,
    Convergence,
    Intercept,
    LinearShift,
    Model,
    Network,
    Node,
    Variable,
    VaryingCoefficient,
)

FORMAT_1 = Path(__file__).with_name("format_1.model")


def network(inputs, features, outputs, activation="relu"):
    def ramp(*shape):
        return ((np.arange(np.prod(shape)).reshape(shape) * 3 % 7 - 2) / 10).astype(np.float32)

    numeric = np.array([name == "âge" for name in inputs])
    layers = (ramp(features, 3), ramp(3, outputs)), (ramp(3), ramp(outputs))
    return Network(inputs, numeric * 60.0, np.where(numeric, 0.1, 1.0), *layers, activation)


def sample_model():
    variables = [
        Variable("âge"),
        Variable("site", ("north", "south", "01"), ordered=False),
        Variable("t", ("placebo", "drug"), parents=("âge", "site")),
        Variable("dose", parents=("âge",)),
        Variable("y", parents=("t", "âge", "dose")),
        Variable("grade", ("0", "1", "2"), parents=("âge", "t")),
        Variable("cost", parents=("t",)),
        Variable("odd"),
    ]
    knots = np.array([-3, 0.5, 3, -3, -1, 3, 1, 0.4, 1])
    nodes = [
        Node("âge", Intercept("affine", np.array([0.1, 0.7]), lower=40, upper=80), ()),
        Node(
            "t",
            Intercept("cutpoints", np.array([0.25])),
            (
                LinearShift("âge", np.array([0.03]), 60.0),
                LinearShift("site", np.array([0, 1, -0.5])),
            ),
            Convergence(True, 5, -612.5, 1e-12, 990, 10),
        ),
        Node(
            "dose",
            Intercept("spline", knots, lower=-2, upper=2, bound=3.0),
            (ComplexShift(network(("âge",), 1, 1, "tanh")),),
        ),
        Node(
            "y",
            Intercept("bernstein", np.array([-3, -1, -1, 0.1, 3]), lower=-1.5, upper=2.5),
            (
                VaryingCoefficient("t", -0.8, 0.05, network(("âge",), 1, 1, "sigmoid"), True),
                VaryingCoefficient("dose", 0.3, 0.0, None, False),
            ),
        ),
        Node("grade", Intercept("cutpoints", networks=(network(("âge", "t"), 3, 2),)), ()),
        Node("cost", Intercept("bernstein", networks=(network(("t",), 2, 4),) * 2), ()),
    ]
    by_name = ({part.name: part for part in parts} for parts in (variables, nodes))
    return Model(*by_name, refused={"odd": "it has a custom term."})


def contents(part):
    """Turn a model into plain values that compare exactly, order and types included."""
    if is_dataclass(part):
        return type(part), [contents(getattr(part, field.name)) for field in fields(part)]
    if isinstance(part, np.ndarray):
        return part.dtype, part.tolist()
    if isinstance(part, dict):
        return [(key, contents(value)) for key, value in part.items()]
    return tuple(map(contents, part)) if isinstance(part, tuple) else part

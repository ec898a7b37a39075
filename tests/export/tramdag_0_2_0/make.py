"""Write flow.pt and scores.json beside this script, with tramdag 0.2.0.

    pip install --no-deps --target old tramdag==0.2.0
    PYTHONPATH=old python tests/export/tramdag_0_2_0/make.py

That release has no scores, so they are central differences of its float64 log-likelihood.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import tramdag
from tramdag import CausalFlowDAG, ContinuousNode, OrdinalNode

STEP = 1e-5


def draw(spec, rows, spread, rng):
    return pd.DataFrame(
        {
            name: rng.choice(node.levels, rows)
            if node.kind == "ordinal"
            else (rng.normal(size=rows) * spread).round(2)
            for name, node in spec.items()
        }
    )


def differences(flow, name, values):
    columns = {}
    for parent, term in flow.spec[name].parents.items():
        if term != "ls":
            continue
        weights = flow.nodes[name].shifts[parent].fc.weight[0]
        for k, start in enumerate(weights.tolist()):
            ends = []
            for step in (STEP, -STEP, 0):
                weights[k] = start + step
                ends.append(flow.node_log_prob(values, [name])[name])
            column = parent if len(weights) == 1 else f"{parent}[{k}]"
            columns[column] = ((ends[0] - ends[1]) / (2 * STEP)).numpy().round(8).tolist()
    return columns


def main():
    assert tramdag.__version__ == "0.2.0"
    linear, varying = {"t": "ls", "a": "ls"}, {"grade": "ci", "t": "ls", "a": "ci"}
    spec = {
        "a": ContinuousNode(),
        "grade": OrdinalNode(3),
        "t": OrdinalNode(2, {"a": "ls", "grade": "ls"}),
        "complex_shift": ContinuousNode({"a": "cs", "t": "ls"}),
        "ordinal_ci": OrdinalNode(4, varying),
    }
    settings = {"bernstein": {"n_coeffs": 7}, "spline": {"bins": 5}, "affine": {}}
    for transform, options in settings.items():
        spec[transform] = ContinuousNode(linear, transform, {**options, "bound": 3.0})
        spec[f"{transform}_ci"] = ContinuousNode(varying, transform, options)

    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    flow = CausalFlowDAG(spec)
    flow.fit(draw(spec, 200, 1, rng), epochs=10, batch_size=50, verbose=0, seed=0)
    folder = Path(__file__).parent
    flow.save(folder / "flow.pt")

    rows = draw(spec, 30, 2, rng)
    values = {name: torch.tensor(rows[name].to_numpy(float)) for name in spec}
    flow.double()
    with torch.no_grad():
        scores = {name: differences(flow, name, values) for name in spec if spec[name].parents}
    reference = {"rows": rows.to_dict("list"), "scores": scores}
    (folder / "scores.json").write_text(json.dumps(reference) + "\n")


if __name__ == "__main__":
    main()

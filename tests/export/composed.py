"""Scores put together in NumPy from a model's linear terms and its flexible parts."""

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit

from tests.kernels.naive_flexible import bernstein
from tramscan.model.parameters import LinearShift, VaryingCoefficient
from tramscan.scores.flexible import flexible_parts
from tramscan.storage.chunks import Chunk


def node_scores(model, frame, name):
    node = model.node(name)
    chunk = Chunk(0, len(frame), {column: pa.array(frame[column]) for column in frame})
    parts = flexible_parts(model, node, chunk)
    shift = np.zeros(len(frame)) if parts.offset is None else parts.offset
    regressors = {}
    for term in node.terms:
        if isinstance(term, VaryingCoefficient):
            regressors[term.treatment] = parts.regressors[term.treatment]
            shift += term.beta0 * regressors[term.treatment]
        elif isinstance(term, LinearShift):
            values, levels = frame[term.parent].to_numpy(), model.variables[term.parent].levels
            own = {f"{term.parent}[{level}]": values == k for k, level in enumerate(levels or ())}
            own = own or {term.parent: values}
            shift += term.weights @ np.array(list(own.values()))
            regressors |= own
    y, intercept, h = frame[name].to_numpy(), node.intercept, parts.intercept
    if intercept.kind == "cutpoints":
        h = np.tile(intercept.values[:, None], len(y)) if h is None else h
        cuts = np.pad(h, [(1, 1), (0, 0)], constant_values=(-np.inf, np.inf)) - shift
        r = expit(cuts[y, np.arange(len(y))]) + expit(cuts[y + 1, np.arange(len(y))]) - 1
    else:
        if h is None:
            position = (y - intercept.lower) / (intercept.upper - intercept.lower)
            h = bernstein(intercept.values, position)
        r = 1 - 2 * expit(h + shift)
    return pd.DataFrame({column: r * z for column, z in regressors.items()})

"""Slow, obvious twins of the network and transform kernels."""

import numpy as np
from scipy.interpolate import BPoly
from scipy.special import expit

ACTIVATIONS = {"relu": lambda x: np.maximum(x, 0), "sigmoid": expit, "tanh": np.tanh}


def perceptron(features, weights, biases, activation):
    for matrix, bias in zip(weights[:-1], biases[:-1], strict=True):
        features = ACTIVATIONS[activation](features @ matrix + bias)
    return features @ weights[-1] + biases[-1]


def bernstein(points, position):
    polynomial = BPoly(np.array(points)[:, None], [0, 1])
    inside = np.clip(position, 1e-6, 1 - 1e-6)
    return polynomial(inside) + polynomial.derivative()(inside) * (position - inside)


def spline(knots, heights, slopes, x):
    if not knots[0] < x <= knots[-1]:
        return x
    k = np.searchsorted(knots, x) - 1
    mean = (heights[k + 1] - heights[k]) / (knots[k + 1] - knots[k])
    z = (x - knots[k]) / (knots[k + 1] - knots[k])
    above = mean * z**2 + slopes[k] * z * (1 - z)
    below = mean * (1 - z) ** 2 + slopes[k + 1] * z * (1 - z)
    return (heights[k] * below + heights[k + 1] * above) / (above + below)

"""Linear regression that is robust to the rare large residuals of a recording."""

import numpy as np

from gaingym.checks import Array

_ROUNDS = 8


def robust_slopes(inputs: Array, outputs: Array) -> Array:
    """The slopes (k,) of outputs (K,) by inputs (K, k), which should be of similar scale.

    Large residuals, such as an angle that wraps or an object that is knocked, get little weight.
    """
    weights, slopes = np.ones(len(outputs)), np.zeros(inputs.shape[1])
    size = np.abs(outputs).sum() / max(len(outputs), 1)
    if not (size and inputs.any()):
        return slopes
    for _ in range(_ROUNDS):
        weighted = inputs.T * weights
        gram = weighted @ inputs
        ridge = 1e-6 * np.trace(gram) * np.eye(len(gram))
        slopes = np.linalg.solve(gram + ridge, weighted @ outputs)
        residuals = np.abs(outputs - inputs @ slopes)
        weights = 1 / (1 + (residuals / (3 * np.median(residuals) + 0.02 * size)) ** 2)
    return slopes


def unexplained(outputs: Array, fitted: Array) -> float:
    """The residuals' mean size as a fraction of the outputs'; 1 if the outputs are all zero."""
    size = np.abs(outputs).sum()
    return float(np.abs(outputs - fitted).sum() / size) if size else 1.0

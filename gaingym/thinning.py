"""A fair part of a long sequence."""

import numpy as np

from gaingym.checks import Array


def evenly(count: int, most: int) -> Array:
    """At most `most` evenly spaced indices below `count`."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)

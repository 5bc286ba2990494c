"""Retargeted episodes, and how their replay compares with the originals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gaingym.checks import Array
from gaingym.data.episodes import Episodes
from gaingym.measure.intervals import Estimate, ratio


@dataclass(frozen=True)
class Retargeted:
    """The result of `retarget`.

    Attributes:
        rms_error, max_error: the replay's distance from the original at the same moment, over all
            joints, in rad.
        unchanged_rms_error: the same for the recorded commands under the new controller.
        clipped: the share of episodes with a command at the end of its range.
    """

    episodes: Episodes
    success: Estimate
    original_success: Estimate
    rms_error: Estimate
    max_error: float
    unchanged_rms_error: Estimate
    clipped: Estimate


def rms(distances: Sequence[Array]) -> Estimate:
    """Over all frames of each episode's distances (F,), with an interval over episodes."""
    squares, counts = np.array([(distance @ distance, len(distance)) for distance in distances]).T
    return ratio([squares], [counts], (0, np.inf), int(counts.sum())).mapped(math.sqrt)


def by_length(steps: Array) -> list[Array]:
    """The episodes in batches of like length, as a batch takes as long as its longest."""
    sizes = np.log2(steps.max() / steps).astype(int)
    return [np.flatnonzero(sizes == size) for size in np.unique(sizes)]

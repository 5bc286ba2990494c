"""The period at which events recur, pooled over episodes and among events that do not."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gaingym.checks import Array

LONGEST_PERIOD = 250  # frames
_FEWEST_REPEATS = 8
_REGULAR = 0.3  # of the events must repeat, beyond chance


class Events(NamedTuple):
    """The ordered frames (K,) at which something happens in an episode, and its sizes (K, ...)."""

    frames: Array
    sizes: Array


@dataclass(frozen=True)
class Rhythm:
    """The `events` of each episode that recur every `period` frames, if it has any."""

    period: float
    events: dict[int, Events]

    @property
    def sizes(self) -> Array:
        return np.concatenate([events.sizes for events in self.events.values()])


def rhythm_of(episodes: Mapping[int, Events]) -> Rhythm | None:
    """The shortest period at which events recur far more often than by chance, if there is one."""
    episodes = {number: events for number, events in episodes.items() if len(events.frames) > 1}
    if not episodes:
        return None
    # The episodes in one train, so far apart that no period joins two.
    parts = [events.frames - events.frames[-1] for events in episodes.values()]
    counts, spans = [len(part) for part in parts], np.array([-part[0] for part in parts])
    last = np.repeat(np.cumsum(spans + 2 * LONGEST_PERIOD), counts)
    train = last + np.concatenate(parts)
    density = (len(train) - len(parts)) / spans.sum()

    def pairs(period: int, slack: int) -> tuple[Array, Array]:
        """The events that another follows a period later, and those others."""
        later = np.searchsorted(train, train + period - slack)
        earlier = np.flatnonzero(np.r_[train, np.inf][later] <= train + period + slack)
        return earlier, later[earlier]

    scores = {}
    for period in range(2, min(LONGEST_PERIOD, spans.max()) + 1):
        for slack in sorted({0, period // 8}):  # inference may take a varying time
            repeats, chances = len(pairs(period, slack)[0]), np.sum(train + period - slack <= last)
            expected = chances * min(1.0, density * (2 * slack + 1))
            if repeats >= max(_FEWEST_REPEATS, expected + 4 * np.sqrt(expected)):
                scores[period, slack] = (repeats - expected) / chances
    if (best := max(scores.values(), default=0.0)) < _REGULAR:
        return None
    # A multiple of the period scores about as well.
    earlier, later = pairs(*next(key for key, score in scores.items() if score >= 0.7 * best))
    masks = np.split(np.isin(np.arange(len(train)), [earlier, later]), np.cumsum(counts)[:-1])
    kept = {
        number: Events(events.frames[mask], events.sizes[mask])
        for (number, events), mask in zip(episodes.items(), masks, strict=True)
        if mask.any()
    }
    return Rhythm(float(np.median(train[later] - train[earlier])), kept)

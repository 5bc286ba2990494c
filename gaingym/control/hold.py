"""The zero-order hold, and the delay between sending a target and its effect."""

import numpy as np

from gaingym.checks import Array
from gaingym.theory.dynamics import split_delay


class Hold:
    """The targets on their way to N simulations of n joints.

    Attributes:
        late, fraction: the delay, as whole control periods and a share of one more.
    """

    def __init__(self, delay: float, dt: float, size: int, n: int) -> None:
        self.late, rest = split_delay(delay, dt)
        self.fraction = round(rest / dt, 9)
        # A ring; the newest is at `_head`.
        self._sent = np.zeros((self.late + 2, size, n))
        self._head = 0

    def reset(self, rows: Array, target: Array) -> None:
        """Have the simulations `rows` hold `target` until the first one sent arrives."""
        self._sent[:, rows] = target

    def send(self, target: Array) -> tuple[Array, Array, float]:
        """What acts in this period: the newer target (N, n), the older, and the older's share."""
        if not (self.late or self.fraction):
            return target, target, 0.0
        self._head = (self._head + 1) % len(self._sent)
        self._sent[self._head] = target
        due = self._head - self.late
        return self._sent[due], self._sent[due - 1], self.fraction

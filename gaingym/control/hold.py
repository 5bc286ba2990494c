"""The zero-order hold, and the delay between sending a target and its taking effect."""

import numpy as np

from gaingym.checks import Array
from gaingym.theory.dynamics import split_delay


class Hold:
    """A delay line of targets for N simulations of n joints.

    Attributes:
        late, fraction: the delay, as whole control periods and a fraction of one more.
    """

    def __init__(self, delay: float, dt: float, size: int, n: int) -> None:
        self.late, rest = split_delay(delay, dt)
        self.fraction = round(rest / dt, 9)
        # A ring buffer, with the newest target at `_head`.
        self._sent = np.zeros((self.late + 2, size, n))
        self._head = 0

    def reset(self, rows: Array, target: Array) -> None:
        """Make the simulations `rows` hold `target` until the first command arrives."""
        self._sent[:, rows] = target

    def send(self, target: Array) -> tuple[Array, Array, float]:
        """Queue `target`, and return the targets that act in this period.

        They are the newer (N, n), the older (N, n), and the fraction of the period under the older.
        """
        if not (self.late or self.fraction):
            return target, target, 0.0
        self._head = (self._head + 1) % len(self._sent)
        self._sent[self._head] = target
        due = self._head - self.late
        return self._sent[due], self._sent[due - 1], self.fraction

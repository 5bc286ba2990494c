"""Resolves the user's gain settings into Kp and Kd for each simulation and episode."""

from typing import Any

import numpy as np

from gaingym.checks import Array, per_joint
from gaingym.errors import InputError
from gaingym.sim import streams
from gaingym.sim.arm import Arm

MOST_KP, MOST_KD = 1e5, 1e4
LEAST_GAIN = 1e-3
"""The floor on the gain that moves the arm. Commands grow as its inverse, up to MuJoCo's limit."""
_PLAIN_MOTOR_FREQUENCY = 10.0  # rad/s

STIFFNESS_KEYS = ("kp", "natural_frequency", "kp_range", "p_gain")
DAMPING_KEYS = ("kd", "damping_ratio", "kd_range")
GAIN_KEYS = (*STIFFNESS_KEYS, *DAMPING_KEYS)
"""The settings that give a gain. Keys in the same group are alternatives to each other."""
GAINS = tuple(key for key in GAIN_KEYS if key != "natural_frequency")
"""The gain settings that an environment accepts."""


class Gains:
    """Kp and Kd for `size` simulations: shared, per simulation, or sampled per episode.

    A joint with a plain motor has no gains of its own, and gets critical damping at 10 rad/s.
    """

    def __init__(self, arm: Arm, inertia: Array, size: int, holds_position: bool = True) -> None:
        self._inertia, self._size, self._holds_position = np.diag(inertia), size, holds_position
        self._servo = arm.servo
        kp = self._inertia * _PLAIN_MOTOR_FREQUENCY**2
        if arm.kp is not None:
            kp = np.where(np.isnan(arm.kp), kp, arm.kp)
        # Each is a lowest and a highest value, (2, R, n), with R = 1 or `size`. Where Kd is NaN,
        # it follows Kp by the damping ratio.
        self._kp = np.broadcast_to(kp, (2, 1, arm.n))
        self._kd = np.broadcast_to(np.nan if arm.kd is None else arm.kd, (2, 1, arm.n))
        self._ratio = np.ones(arm.n)

    def update(
        self,
        kp: Any = None,
        kd: Any = None,
        damping_ratio: Any = None,
        kp_range: Any = None,
        kd_range: Any = None,
        p_gain: Any = None,
    ) -> None:
        """Change the given gains and keep the rest. If any is invalid, nothing changes."""
        if self._servo is not None and self._servo.has_register:
            if any(value is not None for value in (kp, kd, damping_ratio, kp_range, kd_range)):
                raise InputError(
                    f"The servo {self._servo.name} is set by p_gain alone, so leave out Kp, Kd and "
                    "their other forms."
                )
            if not self._holds_position:
                raise InputError(f"The servo {self._servo.name} follows positions, not velocities.")
            if p_gain is not None:
                kp = self._servo.gains(len(self._inertia), p_gain, self._size)[0]
        elif p_gain is not None:
            raise InputError("p_gain needs a servo with a P register, such as servo='sts3215'.")
        if kp is not None and kp_range is not None:
            raise InputError("Give kp or kp_range, not both.")
        if sum(value is not None for value in (kd, damping_ratio, kd_range)) > 1:
            raise InputError("Give only one of kd, damping_ratio and kd_range.")
        new_kp, new_kd, ratio = self._kp, self._kd, self._ratio
        if kp is not None or kp_range is not None:
            new_kp = self._bounds("kp", kp, kp_range, MOST_KP, zero_ok=not self._holds_position)
        if kd is not None or kd_range is not None:
            new_kd = self._bounds("kd", kd, kd_range, MOST_KD, zero_ok=self._holds_position)
        if damping_ratio is not None:
            new_kd = np.full((2, 1, len(self._inertia)), np.nan)
            ratio = self._bounds("damping_ratio", damping_ratio, None, 100, zero_ok=True)[0]
        most_kd = self._fill_kd(new_kd[1], new_kp[1], ratio)
        if not self._holds_position and (most_kd < LEAST_GAIN).any():
            raise InputError(
                f"Velocity mode needs kd of at least {LEAST_GAIN:g}: nothing else moves the arm."
            )
        self._kp, self._kd, self._ratio = new_kp, new_kd, ratio

    def _bounds(self, name: str, value: Any, span: Any, most: float, zero_ok: bool) -> Array:
        n = len(self._inertia)
        if span is None:
            bounds = np.stack([np.atleast_2d(per_joint(name, value, n, self._size))] * 2)
        else:
            name, value, zero_ok = f"{name}_range", span, False
            if not isinstance(span, list | tuple | np.ndarray) or len(span) != 2:
                raise InputError(f"{name} must be a pair (lowest, highest), got {span!r}.")
            bounds = np.stack([per_joint(name, end, n)[None] for end in span])
            if (bounds[0] > bounds[1]).any():
                raise InputError(f"{name} must be (lowest, highest), got {span!r}.")
        least = 0.0 if zero_ok else LEAST_GAIN
        if (bounds < least).any() or (bounds > most).any():
            low = "at least 0" if zero_ok else f"above 0 (at least {least:g})"
            raise InputError(f"{name} must be {low} and at most {most:g}, got {value!r}.")
        return bounds

    def _fill_kd(self, kd: Array, kp: Array, ratio: Array) -> Array:
        return np.where(np.isnan(kd), 2 * ratio * np.sqrt(kp * self._inertia), kd)

    @property
    def corners(self) -> list[tuple[Array, Array]]:
        """Kp and Kd at each corner of their ranges, or the only pair if they are fixed."""
        shares = [(0, 0), (0, 1), (1, 0), (1, 1)] if self.drawn else [(0, 0)]
        return [self.at(*share) for share in shares]

    @property
    def drawn(self) -> bool:
        """Whether gains change from episode to episode."""
        return any((low < high).any() for low, high in (self._kp, self._kd))

    def at(self, kp_share: Any, kd_share: Any, rows: Array | None = None) -> tuple[Array, Array]:
        """Kp and Kd, each (R, n), at these fractions of their ranges on a log scale."""

        def pick(values: Array) -> Array:
            return values if rows is None or values.shape[-2] == 1 else values[..., rows, :]

        def between(bounds: Array, share: Any) -> Array:
            low, high = pick(bounds)
            return low * np.divide(high, low, out=np.ones_like(low), where=low > 0) ** share

        kp = between(self._kp, kp_share)
        kd = self._fill_kd(between(self._kd, kd_share), kp, pick(np.atleast_2d(self._ratio)))
        kp, kd = np.broadcast_arrays(kp, kd)
        return kp.copy(), kd.copy()

    def draw(self, keys: Array, rows: Array) -> tuple[Array, Array]:
        """Log-uniform gains for the episodes `keys` of the simulations `rows`."""
        shares = streams.uniform(keys, "gains", 2)
        return self.at(shares[:, :1], shares[:, 1:], rows)

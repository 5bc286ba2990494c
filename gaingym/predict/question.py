"""The inputs of `gaingym predict`: an arm, gains, a control rate and the errors."""

from dataclasses import dataclass

import numpy as np

from gaingym import theory
from gaingym.checks import Array, number, whole
from gaingym.control.gains import Gains
from gaingym.envs.settings import EnvSettings
from gaingym.errors import InputError
from gaingym.sim.arm import Arm
from gaingym.theory.certificate import MAX_CERTIFIED_LOOPS
from gaingym.theory.estimate import MAX_RUNS

MOST_STEPS = 10_000
MOST_EPISODES = 1_000_000
DEFAULT_NOISE = 0.01
_ENVIRONMENT = EnvSettings.model_fields


@dataclass(frozen=True, kw_only=True)
class Question:
    """An arm that holds a pose under absolute position targets. On a slide, read m for rad."""

    arm: str = _ENVIRONMENT["arm"].default
    """planar2, spatial7, so101, mass, or the path of an MJCF file."""
    tip: str | None = None
    """The end effector's site or body, whose error is given in metres. Default: from the model."""
    joints: tuple[str, ...] = ()
    """The joints to control, base first. Default: found from the model."""
    pose: tuple[float, ...] = ()
    """Joint positions in rad at which the arm is linearised. Default: its home pose."""
    kp: tuple[float, ...] = ()
    """Stiffness in N·m/rad, one value or one per joint. Default: the model's."""
    kd: tuple[float, ...] = ()
    """Damping in N·m·s/rad, one value or one per joint. Default: the model's."""
    damping_ratio: tuple[float, ...] = ()
    """Sets kd from each joint's inertia at the pose."""
    servo: str | None = None
    """sts3215, sts3215-12v or a servo.json. The theory takes its linear part and its delay."""
    p_gain: tuple[float, ...] = ()
    """The servo's P register, one value or one per joint. Default: the value it was fitted at."""
    gains: tuple[str, ...] = ()
    """Up to 16 settings to compare, each KP/KD, as in 50/40 100/20. Per-joint gains are
    comma-separated, as in 90,60/20,9."""
    control_hz: float = _ENVIRONMENT["control_hz"].default
    """Control rate in Hz, from 1 to 1000."""
    delay: float = _ENVIRONMENT["delay"].default
    """Seconds from a command to its effect, up to 1."""
    noise: tuple[float, ...] = ()
    """Standard deviation of each target's error, in rad. Default: 0.01 without gust or bias."""
    bias: tuple[float, ...] = ()
    """Mean error of each target, in rad."""
    noise_correlation_time: float = 0.0
    """Correlation time of the noise, in seconds."""
    gust: tuple[float, ...] = ()
    """Standard deviation of a random torque's mean over 50 ms, in N·m."""
    gust_correlation_time: float = 0.0
    """Correlation time of the gust, in seconds."""
    radius: float = 0.3
    """A rollout fails when its error reaches this, in rad, Euclidean over the joints."""
    steps: int = 50
    """Control steps in a rollout, up to 10,000."""
    chunk: int = 1
    """Also give the amplification of a policy that emits this many commands at once."""
    runs: int | None = None
    """Rollouts of the linear model for the estimate, up to 10 million. Default: set by its size."""
    simulate: int = 0
    """MuJoCo episodes to run for each setting, up to a million."""
    seed: int = 0
    """Seed of the estimate and of the episodes."""

    def check(self) -> None:
        """Validate the inputs before any work starts."""
        EnvSettings.parse({"control_hz": self.control_hz, "delay": self.delay})
        number("radius", self.radius, 1e-12, 1e12)
        whole("steps", self.steps, 1, MOST_STEPS)
        whole("chunk", self.chunk, 1, MOST_STEPS)
        whole("seed", self.seed, 0, 2**32 - 1)
        if self.runs is not None:
            whole("runs", self.runs, 1, MAX_RUNS)
        if self.simulate:
            whole("simulate", self.simulate, 2, MOST_EPISODES)
        for name, lowest in (("noise", 0), ("gust", 0), ("bias", -1e6)):
            for value in getattr(self, name):
                number(name, value, lowest, 1e6)
        action, gust = self.errors
        for name, source in (("noise", action), ("gust", gust)):
            seconds = number(f"{name}_correlation_time", source.correlation_time, 0, 1e6)
            if seconds and not np.any(source.std):
                raise InputError(f"{name}_correlation_time does nothing without a {name}.")
        if self.delay * self.control_hz >= self.steps:
            raise InputError(
                f"With a delay of {self.delay:g} s, no command takes effect within {self.steps} "
                "steps. Raise --steps."
            )
        if self.gains and (self.kp or self.kd or self.damping_ratio):
            raise InputError("Give gains, or kp with kd or damping_ratio, not both.")
        if len(self.gains) > MAX_CERTIFIED_LOOPS:
            raise InputError(f"gains takes up to {MAX_CERTIFIED_LOOPS}, got {len(self.gains)}.")

    @property
    def noise_std(self) -> tuple[float, ...]:
        """`noise`, or its default."""
        if self.noise:
            return self.noise
        return (0.0,) if self.gust or self.bias else (DEFAULT_NOISE,)

    @property
    def errors(self) -> tuple[theory.ActionError, theory.Gust]:
        """The two sources of error."""
        return (
            theory.ActionError(self.noise_std, self.bias or 0.0, self.noise_correlation_time),
            theory.Gust(self.gust or 0.0, self.gust_correlation_time),
        )

    def gain_settings(self, arm: Arm, pose: Array) -> list[tuple[str, Array, Array]]:
        """A label, Kp (n,) and Kd (n,) for each setting, by the environments' own rules."""
        for name in ("kp", "kd", "damping_ratio", "noise", "bias", "gust"):
            count = len(getattr(self, name))
            if count in (0, 1, arm.n):
                continue
            message = f"{name} takes one value or one per joint ({arm.n}), got {count}."
            if name in ("kp", "kd"):
                message += " To compare settings, use --gains KP/KD KP/KD."
            raise InputError(message)
        pairs = [_parse(text) for text in self.gains] if self.gains else [(self.kp, self.kd)]
        settings = []
        for kp, kd in pairs:
            if any(value < 0 for value in (*kp, *kd)):
                raise InputError("kp and kd cannot be negative: that makes the loop unstable.")
            gains = Gains(arm, arm.inertia(pose), 1)
            gains.update(
                kp or None, kd or None, self.damping_ratio or None, p_gain=self.p_gain or None
            )
            stiffness, damping = (values[0] for values in gains.at(0, 0))
            settings.append((f"{as_text(stiffness)}/{as_text(damping)}", stiffness, damping))
        return settings


def _parse(text: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    try:
        kp, kd = (tuple(float(value) for value in part.split(",")) for part in text.split("/"))
    except ValueError:
        raise InputError(f"A setting is KP/KD, as in 100/20 or 90,60/20,9; got {text!r}.") from None
    return kp, kd


def as_text(values: Array) -> str:
    """Gains (n,) as `--gains` takes them."""
    return ",".join(f"{value:.5g}" for value in (values if np.ptp(values) else values[:1]))

"""Which parameters of a fitted servo the log determines, and why the others are missing."""

import math
from dataclasses import dataclass, field

import numpy as np

from gaingym.sysid.identify.linear_fit import LinearFit
from gaingym.sysid.identify.model import ServoModel

PARAMETERS = (
    "lag",
    "natural_frequency",
    "damping_ratio",
    "delay",
    "trailing_time",
    "amplification",
)
SCALINGS = ((0.5, 1.0), (2.0, 1.0), (1.0, 0.5), (1.0, 2.0))  # of P and of D
_MORE = "Record longer, or with quicker and more varied moves."
_SUDDEN = "The joint responds within about one frame. Record faster."


@dataclass
class Joint:
    """One joint's parameters. Each is None if the log does not determine it; `reasons` says why."""

    name: str
    lag: float | None = None
    """Kd/Kp in seconds. Kd includes whatever friction acts like damping."""
    natural_frequency: float | None = None
    """√(Kp/M) in rad/s."""
    damping_ratio: float | None = None
    delay: float | None = None
    """Seconds from command to effect."""
    trailing_time: float | None = None
    """Lag plus delay, in seconds: often known when its two parts are not."""
    amplification: float | None = None
    """Γ∞: variance of the position over that of white noise on the target, at the log's rate."""
    error_ratio: float | None = None
    """Held-out RMS error of the open-loop rollout, over that of the target as a prediction."""
    findings: list[str] = field(default_factory=list)
    """The ways in which the joint is not a linear servo; see docs/servos.md."""
    offset: float | None = None
    """Position less target, in the log's unit, if the joint stays far from its target."""
    top_speed: float | None = None
    """The speed at which the joint saturates, in the log's unit per second."""
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    """Approximate 95 % intervals."""
    reasons: dict[str, str] = field(default_factory=dict)
    scaled_gains: list[dict[str, float]] = field(default_factory=list)
    """The amplification with Kp multiplied by `p` and Kd by `d`."""
    held_out: np.ndarray | None = field(default=None, repr=False)
    """(3, frames): targets, positions and the open-loop rollout (NaN where it is initialised)."""


def fill(joint: Joint, fit: LinearFit, rate: float) -> None:
    """Give `joint` each parameter of `fit` in seconds, or the reason for its absence."""
    model = fit.model
    for parameter, name, unit, doubt in (
        ("lag", "lag", 1 / rate, _doubt_lag(fit, "lag", 2, 5)),
        ("natural_frequency", "frequency", rate, _doubt_inertia(fit, "frequency")),
        ("damping_ratio", "damping_ratio", 1, _doubt_inertia(fit, "damping_ratio")),
        ("delay", "delay", 1 / rate, _doubt_delay(fit, rate)),
        ("trailing_time", "trailing", 1 / rate, _doubt_lag(fit, "trailing", 1.5, 2)),
    ):
        if doubt:
            joint.reasons[parameter] = doubt
        else:
            setattr(joint, parameter, float(getattr(model, name) * unit))
            joint.intervals[parameter] = (fit.ranges[name][0] * unit, fit.ranges[name][1] * unit)
    if joint.lag is None:
        joint.reasons["amplification"] = joint.reasons["lag"]
        return
    joint.amplification = model.amplification()
    quick, slow = (ServoModel(lag, model.inertia, 0) for lag in fit.ranges["lag"])
    joint.intervals["amplification"] = (slow.amplification(), quick.amplification())
    joint.scaled_gains = [
        {"p": p, "d": d, "amplification": model.scaled(p, d).amplification()} for p, d in SCALINGS
    ]


def _within(fit: LinearFit, name: str, noise_factor: float, factor: float) -> bool:
    """Whether noise leaves a parameter within one factor, and noise with misfit within another."""
    value = getattr(fit.model, name)
    limits = ((fit.noise_ranges[name], noise_factor), (fit.ranges[name], factor))
    return all(value / limit <= low and high <= value * limit for (low, high), limit in limits)


def _doubt_lag(fit: LinearFit, name: str, noise_factor: float, factor: float) -> str | None:
    model = fit.model
    # Ringing that is quicker than the frames would look like a lag.
    if getattr(model, name) < 0.5 or (model.fastest_pole > math.pi and model.damping_ratio < 0.7):
        return _SUDDEN
    if not _within(fit, name, noise_factor, factor):
        if name == "lag":
            return f"Lag and delay cannot be told apart in this log. {_MORE}"
        return f"The log does not determine it. {_MORE}"
    return None


def _doubt_inertia(fit: LinearFit, name: str) -> str | None:
    if fit.model.fastest_pole > math.pi:
        return "The joint is too quick for its inertia to show at this rate."
    if not _within(fit, name, 1.1, 1.3):
        return f"The log does not determine it to within 10 %. {_MORE}"
    return None


def _doubt_delay(fit: LinearFit, rate: float) -> str | None:
    frame = max(1.0, 0.005 * rate)  # above 200 Hz, 5 ms stands in for a frame
    for ranges, limit in ((fit.noise_ranges, frame), (fit.ranges, 1.5 * frame)):
        if max(abs(end - fit.model.delay) for end in ranges["delay"]) >= limit:
            return f"The log does not determine it to within one frame. {_MORE}"
    return None

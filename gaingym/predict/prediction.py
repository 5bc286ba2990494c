"""What the theory says of an arm and its gains, with MuJoCo's answer beside it if asked."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from gaingym import theory
from gaingym.checks import Array
from gaingym.errors import GaingymError, InputError
from gaingym.measure import linear
from gaingym.measure.intervals import wilson
from gaingym.predict import tube
from gaingym.predict.question import Question
from gaingym.sim.arm import Arm, load_arm
from gaingym.sim.servo import load_servo

Progress = Callable[[str, float], None]
"""Told what is being done, and the share of it that is finished."""


@dataclass
class Setting:
    """One pair of gains: its loop, the sampled runs, and `figures`, which is ready for JSON."""

    label: str
    loop: theory.Loop
    estimate: theory.FailureEstimate
    figures: dict[str, Any]
    held: tube.Held | None = None

    def attempt(self, name: str, compute: Callable[[], Any]) -> None:
        """Record a figure, or None and the reason why it does not exist."""
        try:
            self.figures[name] = compute()
        except GaingymError as error:
            self.lacks(name, str(error))

    def lacks(self, name: str, reason: str) -> None:
        """Record that a figure does not exist."""
        self.figures[name], self.figures["missing"][name] = None, reason


@dataclass
class Prediction:
    """The answer to a `Question`.

    Attributes:
        unit: that of a joint's position.
        p_gain: (n,), for a servo that has only a P register.
    """

    question: Question
    unit: str
    settings: list[Setting]
    p_gain: Array | None = None

    def as_dict(self) -> dict[str, Any]:
        """For JSON. The figures are at the top level, or under `settings` if `gains` was given."""
        question = dataclasses.asdict(self.question) | {"noise": self.question.noise_std}
        asked = {field.name: question[field.name] for field in dataclasses.fields(Question)}
        head = {"question": asked, "unit": self.unit}
        if not self.question.gains:
            return head | self.settings[0].figures
        errors, steps = self.question.errors, self.question.steps
        proxies = [theory.finite_proxies(s.loop, errors, steps)[-1] for s in self.settings]
        return head | {
            "settings": [setting.figures for setting in self.settings],
            "ranking": [setting.label for setting in self.ranked()],
            "proxy_order": [[theory.compare_proxies(x, y) for y in proxies] for x in proxies],
        }

    def ranked(self) -> list[Setting]:
        """The settings by their RMS error at the last step, least first."""
        return sorted(self.settings, key=lambda setting: setting.figures["rms_error"])

    def best_change(self) -> tuple[str, float] | None:
        """The doubling or halving of a gain that most lowers the first setting's RMS error, and
        the share of it that is left. None if no such change gains a twentieth."""
        loop, errors, steps = self.settings[0].loop, self.question.errors, self.question.steps
        changes = {"Doubling P": (2.0, 1.0), "Halving P": (0.5, 1.0)}
        if self.p_gain is None:
            changes = {"Doubling Kp": (2.0, 1.0), "Halving Kp": (0.5, 1.0)}
            changes |= {"Doubling Kd": (1.0, 2.0), "Halving Kd": (1.0, 0.5)}
        left = {
            name: _trace(_moments(loop.with_gains(p * loop.kp, d * loop.kd), errors, steps)[2])
            for name, (p, d) in changes.items()
        }
        name, now = min(left, key=left.__getitem__), self.settings[0].figures["rms_error"]
        return (name, left[name] ** 0.5 / now) if left[name] ** 0.5 < 0.95 * now else None


def _moments(loop: theory.Loop, errors: theory.Errors, steps: int) -> tuple[Array, Array, Array]:
    """The last step's error: its covariance (n, n), mean (n,) and mean square (n, n)."""
    proxy = theory.finite_proxies(loop, errors, steps)[-1]
    mean = theory.finite_means(loop, errors, steps)[-1]
    return proxy, mean, proxy + np.outer(mean, mean)


def predict(question: Question, progress: Progress = lambda task, share: None) -> Prediction:
    """Answer `question`. A figure that does not exist is None, with its reason under `missing`."""
    question.check()
    # The matrices are small: on a busy machine, more threads make the algebra several times slower.
    with threadpool_limits(1):
        return _predict(question, progress)


def _predict(question: Question, progress: Progress) -> Prediction:
    servo = None if question.servo is None else load_servo(question.servo)
    delay = question.delay + (0.0 if servo is None else servo.delay)
    arm = load_arm(question.arm, question.tip, question.joints or None, servo=servo)
    pose = linear.check_pose(arm, question.pose or None)
    settings = []
    gains, dt = question.gain_settings(arm, pose), 1 / question.control_hz
    for number, (label, kp, kd) in enumerate(gains, 1):
        which = f"setting {number} of {len(gains)}"
        loop = linear.linearise(arm, kp, kd, dt, pose=pose, delay=delay)
        sampling = functools.partial(progress, f"Sampling {which}")
        estimate = theory.failure_estimate(
            loop,
            question.errors,
            question.radius,
            question.steps,
            runs=question.runs,
            seed=question.seed,
            progress=sampling,
        )
        setting = Setting(label, loop, estimate, {"label": label, "missing": {}})
        _describe(setting, question)
        _foresee(setting, question, arm, pose)
        if question.simulate:
            simulating = functools.partial(progress, f"Simulating {which}")
            check = functools.partial(_simulate, setting, question, pose, simulating)
            setting.attempt("simulation", check)
        settings.append(setting)
    _certify(settings, question)
    unit = "rad" if arm.hinges.all() else "rad or m" if arm.hinges.any() else "m"
    if servo is None or not servo.has_register:
        return Prediction(question, unit, settings)
    return Prediction(question, unit, settings, servo.register(settings[0].loop.kp))


def _describe(setting: Setting, question: Question) -> None:
    """The figures that do not depend on the horizon."""
    loop, (action, gust) = setting.loop, question.errors
    ratios = loop.joint_damping_ratios
    setting.figures |= {
        "kp": loop.kp.tolist(),
        "kd": loop.kd.tolist(),
        "spectral_radius": loop.spectral_radius,
        "stable": loop.stable,
        "regime": theory.regime(loop),
        "damping_ratio": loop.damping_ratio,
        "joint_damping_ratios": None if ratios is None else ratios.tolist(),
    }
    if ratios is None:
        for name in ("damping_ratio", "joint_damping_ratios"):
            setting.lacks(name, "A joint without stiffness has no damping ratio.")
    setting.attempt("continuous_variance", lambda: _trace(theory.continuous_proxy(loop, action)))
    if np.any(gust.std) and not np.any(action.std):
        reason = "The continuous variance is that of action noise, and there is none."
        setting.lacks("continuous_variance", reason)
    setting.attempt(
        "stationary_variance", lambda: _trace(theory.stationary_proxy(loop, [action, gust]))
    )


def _foresee(setting: Setting, question: Question, arm: Arm, pose: Array) -> None:
    """The figures of a run of `steps`. They exist even if the loop never settles."""
    loop, errors, estimate = setting.loop, question.errors, setting.estimate
    radius, steps, tip = question.radius, question.steps, linear.tip_jacobian(arm, pose)
    proxy, mean, square = _moments(loop, errors, steps)
    bound = float(theory.failure_bound(loop, errors, radius, steps, cap=False))
    outside = linear.departures(arm, loop, errors, steps, pose)
    setting.figures |= {
        "variance": _trace(proxy),
        "mean_error": float(np.linalg.norm(mean)),
        "rms_error": math.sqrt(_trace(square)),
        "tip_rms_error": math.sqrt(_trace(tip @ square @ tip.T)),
        "amplification": theory.amplification(loop, steps),
        "failure_bound": min(bound, 1.0),
        "failure_bound_uncapped": bound,
        "stepwise_bound": float(theory.stepwise_bound(loop, errors, radius, steps)),
        "failure_estimate": estimate.rate,
        "failure_estimate_interval": _interval(estimate.failures, estimate.runs),
        "failure_estimate_runs": estimate.runs,
        "outside_model": [dataclasses.asdict(departure) for departure in outside],
    }
    if question.chunk > 1:
        chunked = theory.amplification(loop, steps, chunk=question.chunk)
        setting.figures["chunk_amplification"] = chunked


def _certify(settings: list[Setting], question: Question) -> None:
    """Ψ of each setting. Only indices from one certificate can be compared."""
    action, gust = question.errors
    try:
        if np.any(gust.std):
            raise InputError("A certificate covers action errors only, and there is a gust.")
        certificate = theory.certify([setting.loop for setting in settings], action)
    except InputError as error:
        for setting in settings:
            setting.lacks("ordering_index", str(error))
        return
    for setting, index in zip(settings, certificate.index, strict=True):
        setting.figures["ordering_index"] = float(index)


def _simulate(
    setting: Setting, question: Question, pose: Array, progress: Callable[[float], None]
) -> dict[str, Any]:
    gains: dict[str, Any] = {"kp": setting.loop.kp, "kd": setting.loop.kd}
    if question.servo is not None and load_servo(question.servo).has_register:
        gains = {"p_gain": question.p_gain or None}
    setting.held = held = tube.hold_pose(
        question.errors,
        question.steps,
        question.simulate,
        pose=pose if question.pose else None,
        seed=question.seed,
        progress=progress,
        arm=question.arm,
        tip=question.tip,
        joints=question.joints or None,
        servo=question.servo,
        **gains,
        control_hz=question.control_hz,
        delay=question.delay,
    )
    failures = int(np.sum(held.peaks >= question.radius))
    measured: dict[str, Any] = {
        "episodes": question.simulate,
        "failure_rate": failures / question.simulate,
        "failure_rate_interval": _interval(failures, question.simulate),
    }
    for name, (value, *interval) in {
        "variance": np.array(tube.mean_square(held.final, centre=True)),
        "rms_error": np.sqrt(tube.mean_square(held.final, centre=False)),
        "tip_rms_error": np.sqrt(tube.mean_square(held.final_tip, centre=False)),
    }.items():
        measured[name], measured[f"{name}_interval"] = float(value), list(map(float, interval))
    return measured


def _trace(matrix: Array) -> float:
    return max(0.0, float(np.trace(matrix)))


def _interval(failures: int, runs: int) -> list[float]:
    return [float(end) for end in wilson(failures, runs)]

"""The linear theory's prediction for an arm and its gains, optionally checked in MuJoCo."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaingym import theory
from gaingym.checks import Array
from gaingym.errors import GaingymError, InputError
from gaingym.measure import linear
from gaingym.measure.intervals import wilson
from gaingym.predict import tube
from gaingym.predict.question import Question
from gaingym.sim.arm import Arm, load_arm
from gaingym.sim.servo import load_servo
from gaingym.threads import one_thread

Progress = Callable[[str, float], None]
"""Called with the current task and the fraction of it that is done."""


@dataclass
class Setting:
    """One pair of gains: its loop, its sampled rollouts, and `results` as JSON values."""

    label: str
    loop: theory.Loop
    estimate: theory.FailureEstimate
    results: dict[str, Any]
    held: tube.Held | None = None

    def attempt(self, name: str, compute: Callable[[], Any]) -> None:
        """Record a result, or None and the reason why it does not exist."""
        try:
            self.results[name] = compute()
        except GaingymError as error:
            self.mark_missing(name, str(error))

    def mark_missing(self, name: str, reason: str) -> None:
        self.results[name], self.results["missing"][name] = None, reason


@dataclass
class Prediction:
    """The result of `predict`.

    Attributes:
        unit: the unit of a joint's position.
        p_gain: (n,), for a servo that has only a P register.
    """

    question: Question
    unit: str
    settings: list[Setting]
    p_gain: Array | None = None

    def as_dict(self) -> dict[str, Any]:
        """For JSON. The results are at the top level, or under `settings` if `gains` was given."""
        question = dataclasses.asdict(self.question) | {"noise": self.question.noise_std}
        inputs = {field.name: question[field.name] for field in dataclasses.fields(Question)}
        head = {"question": inputs, "unit": self.unit}
        if not self.question.gains:
            return head | self.settings[0].results
        errors, steps = self.question.errors, self.question.steps
        proxies = [theory.finite_proxies(s.loop, errors, steps)[-1] for s in self.settings]
        return head | {
            "settings": [setting.results for setting in self.settings],
            "ranking": [setting.label for setting in self.ranked()],
            "proxy_order": [[theory.compare_proxies(x, y) for y in proxies] for x in proxies],
        }

    def ranked(self) -> list[Setting]:
        """The settings by their RMS error at the last step, least first."""
        return sorted(self.settings, key=lambda setting: setting.results["rms_error"])

    def best_change(self) -> tuple[str, float] | None:
        """The doubling or halving of a gain that most lowers the first setting's RMS error.

        Returns its name and the ratio of the new error to the old, or None if none gains 5 %.
        """
        loop, errors, steps = self.settings[0].loop, self.question.errors, self.question.steps
        changes = {"Doubling P": (2.0, 1.0), "Halving P": (0.5, 1.0)}
        if self.p_gain is None:
            changes = {"Doubling Kp": (2.0, 1.0), "Halving Kp": (0.5, 1.0)}
            changes |= {"Doubling Kd": (1.0, 2.0), "Halving Kd": (1.0, 0.5)}
        rms_errors = {}
        for name, (kp_factor, kd_factor) in changes.items():
            changed = loop.with_gains(kp_factor * loop.kp, kd_factor * loop.kd)
            rms_errors[name] = _trace(_moments(changed, errors, steps)[2]) ** 0.5
        best = min(rms_errors, key=rms_errors.__getitem__)
        current = self.settings[0].results["rms_error"]
        if rms_errors[best] < 0.95 * current:
            return best, rms_errors[best] / current
        return None


def _moments(loop: theory.Loop, errors: theory.Errors, steps: int) -> tuple[Array, Array, Array]:
    """The last step's error: its covariance (n, n), mean (n,) and mean square (n, n)."""
    proxy = theory.finite_proxies(loop, errors, steps)[-1]
    mean = theory.finite_means(loop, errors, steps)[-1]
    return proxy, mean, proxy + np.outer(mean, mean)


def predict(question: Question, progress: Progress = lambda task, share: None) -> Prediction:
    """Answer `question`. A result that does not exist is None, with its reason under `missing`."""
    question.check()
    # The matrices are small: on a busy machine, more threads make the algebra several times slower.
    with one_thread():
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
        _add_stationary(setting, question)
        _add_finite_horizon(setting, question, arm, pose)
        if question.simulate:
            simulating = functools.partial(progress, f"Simulating {which}")
            check = functools.partial(_simulate, setting, question, pose, simulating)
            setting.attempt("simulation", check)
        settings.append(setting)
    _certify(settings, question)
    unit = _position_unit(arm)
    if servo is None or not servo.has_register:
        return Prediction(question, unit, settings)
    return Prediction(question, unit, settings, servo.register(settings[0].loop.kp))


def _position_unit(arm: Arm) -> str:
    if arm.hinges.all():
        return "rad"
    return "rad or m" if arm.hinges.any() else "m"


def _add_stationary(setting: Setting, question: Question) -> None:
    """Add the results that do not depend on the horizon."""
    loop, (action, gust) = setting.loop, question.errors
    ratios = loop.joint_damping_ratios
    setting.results |= {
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
            setting.mark_missing(name, "A joint without stiffness has no damping ratio.")
    setting.attempt("continuous_variance", lambda: _trace(theory.continuous_proxy(loop, action)))
    if np.any(gust.std) and not np.any(action.std):
        reason = "The continuous variance is that of action noise, and there is none."
        setting.mark_missing("continuous_variance", reason)
    setting.attempt(
        "stationary_variance", lambda: _trace(theory.stationary_proxy(loop, [action, gust]))
    )


def _add_finite_horizon(setting: Setting, question: Question, arm: Arm, pose: Array) -> None:
    """Add the results for a rollout of `steps`. They exist even for an unstable loop."""
    loop, errors, estimate = setting.loop, question.errors, setting.estimate
    radius, steps, tip = question.radius, question.steps, linear.tip_jacobian(arm, pose)
    proxy, mean, square = _moments(loop, errors, steps)
    bound = float(theory.failure_bound(loop, errors, radius, steps, cap=False))
    outside = linear.departures(arm, loop, errors, steps, pose)
    setting.results |= {
        "variance": _trace(proxy),
        "mean_error": float(np.linalg.norm(mean)),
        "rms_error": math.sqrt(_trace(square)),
        "tip_rms_error": math.sqrt(_trace(tip @ square @ tip.T)),
        "amplification": theory.amplification(loop, steps),
        "failure_bound": min(bound, 1.0),
        "failure_bound_uncapped": bound,
        "stepwise_bound": float(theory.stepwise_bound(loop, errors, radius, steps)),
        "failure_estimate": estimate.rate,
        "failure_estimate_interval": list(wilson(estimate.failures, estimate.runs)),
        "failure_estimate_runs": estimate.runs,
        "outside_model": [dataclasses.asdict(departure) for departure in outside],
    }
    if question.chunk > 1:
        chunked = theory.amplification(loop, steps, chunk=question.chunk)
        setting.results["chunk_amplification"] = chunked


def _certify(settings: list[Setting], question: Question) -> None:
    """Ψ of each setting. Only indices from one certificate can be compared."""
    action, gust = question.errors
    try:
        if np.any(gust.std):
            raise InputError("A certificate covers action errors only, and there is a gust.")
        certificate = theory.certify([setting.loop for setting in settings], action)
    except InputError as error:
        for setting in settings:
            setting.mark_missing("ordering_index", str(error))
        return
    for setting, index in zip(settings, certificate.index, strict=True):
        setting.results["ordering_index"] = float(index)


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
        "failure_rate_interval": list(wilson(failures, question.simulate)),
    }
    estimates = {
        "variance": np.array(tube.mean_square(held.final, centre=True)),
        "rms_error": np.sqrt(tube.mean_square(held.final, centre=False)),
        "tip_rms_error": np.sqrt(tube.mean_square(held.final_tip, centre=False)),
    }
    for name, (value, *interval) in estimates.items():
        measured[name], measured[f"{name}_interval"] = float(value), list(map(float, interval))
    return measured


def _trace(matrix: Array) -> float:
    return max(0.0, float(np.trace(matrix)))

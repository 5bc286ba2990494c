"""The controller that a log was recorded under, as far as it is known, and the new one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaingym.checks import Array
from gaingym.data.episodes import Episodes
from gaingym.data.logs import log_checks
from gaingym.envs.core import Core
from gaingym.envs.settings import overlay_stored, plain
from gaingym.envs.setup import Setup
from gaingym.errors import InputError
from gaingym.policies.spec import controller_of
from gaingym.retarget.log_replay import held, interpolated, replayed
from gaingym.sim.servo import IDEAL, MOST_HZ, load_servo
from gaingym.tasks.free_space import FreeSpace
from gaingym.text import describe
from gaingym.thinning import evenly

BY_MODEL = "so the new commands come from the arm's model, and do not keep the forces of contact"
_GAINS = {"servo", "servo_draw", "p_gain", "kp", "kd", "damping_ratio", "gravity_compensation"}
_SAME_LAG = 1.4  # times; beyond this, a log is nearer to twice or half the P than to the fitted one
_CHECKED_EPISODES = 16
_LEAST_OFFSET = 0.07  # rad


@dataclass(frozen=True)
class Controllers:
    """The arm in free space, before and after.

    Attributes:
        stated: whether the user gave the old gains.
        same_gains: whether the user named no gains at all, so that both have the model's.
    """

    old: Setup
    new: Setup
    stated: bool
    same_gains: bool

    @classmethod
    def of(
        cls, log: Episodes, arm: str, recorded: Mapping[str, Any], changes: Mapping[str, Any]
    ) -> "Controllers":
        """From the `recorded` controller as the user states it, and the `changes` to it."""
        if ("kp" in recorded) != ("kd" in recorded):
            raise InputError("Give both --recorded-kp and --recorded-kd.")
        old, changed, servo = dict(recorded), dict(changes), changes.get("servo")
        if servo not in (None, IDEAL) and not ("kp" in old and load_servo(servo).has_register):
            old.setdefault("servo", servo)
        old["action_mode"] = log.metadata.action_mode or "absolute"
        old["control_hz"] = min(log.rate(), MOST_HZ)
        kept = old
        if servo is None or servo == IDEAL or _is_same(servo, old.get("servo", IDEAL)):
            changed.pop("servo", None)
        if servo == IDEAL and old.get("servo", IDEAL) != IDEAL:
            kept = {key: value for key, value in old.items() if key not in _GAINS}
        return cls(
            old=_setup(arm, old),
            new=_setup(arm, overlay_stored(kept, changed)),
            stated=bool(recorded.keys() & {"servo", "p_gain", "kp"}),
            same_gains=not (changes.keys() | recorded.keys()) & _GAINS,
        )

    @property
    def same_kind(self) -> bool:
        """Whether both take positions, or both velocities."""
        return self.old.arguments["action_mode"] == self.new.arguments["action_mode"]

    @property
    def unchanged(self) -> bool:
        """Whether at most the rate, the delay or the origin of a target changes."""
        return self.same_gains and self.same_kind

    def explain(self, log: Episodes, targets: Sequence[Array]) -> tuple[bool, str]:
        """Whether `old` is the controller of a log on the model, and a note that says so."""
        if self.unchanged:
            return True, ""
        core = self.old.core()
        flags = "--recorded-kp and --recorded-kd"
        if core.servo is None and not self.stated:
            return False, f"The recording's gains are unknown, {BY_MODEL}. Give them with {flags}."
        if core.servo is not None and core.servo.has_register:
            flags = "--recorded-p-gain"
        lag = 1.0
        if core.mode.holds_position:
            sent, paths, replays = _sample(self.old, log, targets)
            lag = _trailing(sent, paths) / _trailing(sent, replays)
        fits = 1 / _SAME_LAG < lag < _SAME_LAG
        gains_change = core.gains() != self.new.core().gains()
        if core.mode.holds_position and (fits or self.stated) and gains_change:
            _refuse_offsets(core, sent, paths, replays)
        if fits:
            note = f"Took the recording to be under {described(core)}."
            if not self.stated:
                note += (
                    f" Its lag fits the log. If it was another, give --recorded-servo or {flags}."
                )
            return True, note
        misfit = f"The joints trail their targets {lag:.2g} times as far as under {described(core)}"
        if self.stated:
            return True, f"{misfit}, which you gave for the recording. Check those gains."
        return False, f"{misfit}, {BY_MODEL}. Give the recording's gains with {flags}."


def _is_same(servo: Any, other: Any) -> bool:
    return other != IDEAL and load_servo(servo) == load_servo(other)


def stored(core: Core) -> dict[str, Any]:
    """Its controller as a dataset holds it, with the servo's content."""
    settings = core.gains() | core.settings.plain(("delay", "gravity_compensation"))
    return controller_of(settings | {"servo": plain(core.servo)})


def _setup(arm: str, controller: Mapping[str, Any]) -> Setup:
    # A delta counts from the recorded position, so here it is the target that it stands for.
    mode = "velocity" if controller["action_mode"] == "velocity" else "absolute"
    stated = {key: value for key, value in controller.items() if (key, value) != ("servo", IDEAL)}
    return Setup(FreeSpace, stated | {"arm": arm, "action_mode": mode})


def described(core: Core) -> str:
    """Its controller in words."""
    settings: dict[str, Any] = {
        name: np.round(values, 4).tolist() for name, values in core.gains().items()
    }
    settings |= {"servo": core.servo and core.servo.name, "delay": core.settings.delay or None}
    settings["gravity_compensation"] = core.settings.gravity_compensation
    return describe(controller_of(settings))


def holds_weight(setup: Setup, log: Episodes, targets: Sequence[Array]) -> bool:
    """Whether a log on the model is nearer to `setup` with gravity compensation than without."""
    errors = {}
    for compensated in (True, False):
        _, paths, replays = _sample(setup.changed(gravity_compensation=compensated), log, targets)
        errors[compensated] = np.abs(np.concatenate(paths) - np.concatenate(replays)).mean()
    return bool(errors[True] <= errors[False])


def _refuse_offsets(
    core: Core, sent: list[Array], paths: list[Array], replays: list[Array]
) -> None:
    """A steady gap that the weight does not explain is no torque, and must not be scaled as one."""
    offsets = log_checks.offsets(list(zip(sent, paths, strict=True)), _LEAST_OFFSET)
    sags = (np.concatenate(replays) - np.concatenate(sent)).mean(axis=0)
    for name, offset, sag in zip(core.arm.joint_names, offsets, sags, strict=True):
        if offset and sag / offset < 0.3:
            raise InputError(log_checks.describe_offset(name, f"{abs(offset):.2g} rad"))


def _sample(
    setup: Setup, log: Episodes, targets: Sequence[Array]
) -> tuple[list[Array], list[Array], list[Array]]:
    """Some episodes' targets, positions, and replays under `setup`; (K, n) each."""
    sent, paths, stride = [], [], log.rate() / setup.arguments["control_hz"]
    for index in evenly(len(log), _CHECKED_EPISODES):
        frames = np.arange(0, len(targets[index]), stride)
        sent.append(held(targets[index], frames))
        paths.append(interpolated(log[index].positions, frames))
    return sent, paths, replayed(setup, paths, sent)


def _trailing(targets: Sequence[Array], paths: Sequence[Array]) -> float:
    """By how many frames all joints together trail their targets; at least a tenth."""
    gaps = np.concatenate([(u - q)[:-1] for u, q in zip(targets, paths, strict=True)])
    moves = np.concatenate([np.diff(q, axis=0) for q in paths])
    frames = ((gaps - gaps.mean(axis=0)) * moves).sum() / ((moves**2).sum() + 1e-300)
    return max(float(frames), 0.1)

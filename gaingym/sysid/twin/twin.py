"""From logs to a servo, checked on frames that it was not fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from gaingym.checks import Array
from gaingym.data.logs.log_checks import DRIVER_CLIP, encoder_step
from gaingym.errors import InputError
from gaingym.progress import progress
from gaingym.sim.arm import Arm
from gaingym.sim.servo import MOST_HZ, UNLIMITED, Parameters, Servo
from gaingym.sim.servo_drive import NO_LIMIT
from gaingym.sim.substeps import choose_substeps
from gaingym.sysid.twin import faults
from gaingym.sysid.twin.fit import STAGES, ServoFit, first_fit, pruned
from gaingym.sysid.twin.open_loop import Figures, FreeRuns
from gaingym.sysid.twin.parameters import Unknowns, lag_of
from gaingym.sysid.twin.windows import ServoLog, Stretches, cut
from gaingym.thinning import evenly

DRAWS = 16
FEWEST_SECONDS = 3.0
_STRETCH, _LONGEST_CHECK = 1.5, 30.0  # s
_FEWEST_STRETCHES, _MOST_STRETCHES, _MOST_CHECKED = 8, 40, 4
_PLENTY = 20  # episodes
_BUDGET = 1_000_000  # joints × physics steps in one Jacobian
_LONGEST_STEP, _SHORTEST_STEP = 0.005, 0.0005  # s
_LEAST_MOTION = 0.01  # rad

Piece = tuple[ServoLog, int, int]


@dataclass(frozen=True)
class Check:
    """Free runs along held-out frames, each from its first position and given only the targets.

    Attributes:
        names: of the W runs.
        twin, published: their positions (W, F, n). The model may have no gains of its own to run.
    """

    names: list[str]
    stretches: Stretches
    twin: Array
    published: Array | None

    def errors(self, positions: Array) -> Array:
        """The errors (M, n) of some positions, on the frames at which nothing is held."""
        return (positions - self.stretches.positions)[self.stretches.counted]

    @property
    def at_target(self) -> Array:
        """The positions of an arm that is always at its target."""
        return self.stretches.targets[:, self.stretches.lead :]

    @property
    def misses(self) -> tuple[Array, Array]:
        """Each joint's mean absolute error (n,): the twin's, and that of the target itself."""
        own, gap = (np.abs(self.errors(one)).mean(axis=0) for one in (self.twin, self.at_target))
        return own, gap

    @property
    def follows(self) -> bool:
        """Whether the twin explains most of the gap to the targets, and loses no joint."""
        own, gap = self.misses
        motion = self.stretches.positions[self.stretches.counted].std(axis=0)
        closer = own.mean() < max(0.6 * gap.mean(), 0.02 * motion.mean())
        return bool(closer and (own < 0.3 * motion + 0.3 * gap + 0.02).all())


@dataclass(frozen=True)
class Twin:
    """A fitted servo on its arm.

    Attributes:
        zeros: what each logged position lacks of the model's, (n,).
        fit: with the point and its covariance.
        weight: the mean torque that each joint bore, (n,).
    """

    arm: Arm
    servo: Servo
    zeros: Array
    fit: ServoFit
    check: Check
    weight: Array
    notes: tuple[str, ...]


def make_twin(
    episodes: Sequence[ServoLog],
    arm: Arm,
    dt: float,
    *,
    has_register: bool,
    per_joint: bool | None = None,
    compensated: bool | None = None,
    trust_log: bool = False,
    **about: Any,
) -> Twin:
    """Fit a servo to episodes whose frames are `dt` seconds apart.

    Args:
        per_joint: whether each joint has its own servo. By default it has under gains in SI
            units, and under a register only if one for all cannot follow the log.
        compensated: whether the controller holds the arm's weight, if that is known.
        trust_log: do not refuse it because another sign, order or unit would fit better.
        about: more fields of the servo.
    """
    if dt > 1:
        raise InputError(f"A twin takes a frame a second or more, and the log has {1 / dt:.2g}.")
    stride = math.ceil(1 / dt / MOST_HZ - 1e-6)
    episodes = [episode.thinned(stride) for episode in episodes if len(episode) * dt > 0.5]
    dt *= stride
    if (seconds := sum(map(len, episodes)) * dt) < FEWEST_SECONDS:
        raise InputError(
            f"A twin takes {FEWEST_SECONDS:g} s of motion, and the log has {seconds:.1f}."
        )
    episodes, notes = faults.checked(episodes, arm, dt, has_register)
    if not trust_log and (fault := faults.misread_joints(episodes, arm, dt)):
        raise InputError(f"The log gets no twin. {fault}")
    everything = [(one, 0, len(one)) for one in episodes]
    lag = lag_of(_stretches(everything, dt, _MOST_STRETCHES))
    moves = np.max([np.ptp(episode.positions, axis=0) for episode in episodes], axis=0)
    idle = tuple(np.flatnonzero(moves <= _LEAST_MOTION).tolist())
    p, kd = (np.max([getattr(one, name) for one in episodes], axis=0) for name in ("p", "kd"))
    step = np.clip(min(lag / 6, *(arm.least_inertia / (kd + 1e-12))), _SHORTEST_STEP, _LONGEST_STEP)
    runs = FreeRuns(arm, dt, math.ceil(dt / step - 0.01))
    fitted, held_out = _split(everything, dt)
    kinds = [False, True][: 1 + (arm.n > 1)] if has_register else [True]
    with threadpool_limits(1):  # the cores are for the physics
        for own in kinds if per_joint is None else [per_joint]:
            unknowns = Unknowns(arm, p, has_register, own, idle=idle)
            fit = _fit("Fitting", runs, fitted, unknowns, compensated)
            if (check := _check(fit, held_out)).follows:
                break
        else:
            raise InputError(_cannot_follow(check, arm))
        # A short log has no frames to spare.
        if len(episodes) < _PLENTY:
            fit = _fit("Fitting all frames", runs, everything, unknowns, fit.unknowns.compensated)
    figures = fit.unknowns.figures(fit.point[None])
    first = episodes[0]
    gains = (
        {"p_gain": _short(first.p)}
        if has_register
        else {"kp": _short(first.p), "kd": _short(first.kd)}
    )
    servo = Servo(
        **dict(_parameters(fit.unknowns, figures, 0)),
        **gains,
        encoder_step=encoder_step([episode.positions for episode in episodes]),
        gravity_compensation=fit.unknowns.compensated,
        control_hz=float(f"{1 / dt:.3g}"),
        draws=_draws(fit),
        **about,
    )
    weight = np.abs(arm.gravity(fit.stretches.positions[fit.stretches.counted][::10])).mean(axis=0)
    return Twin(
        arm, servo, figures["zero"][0], fit, check, weight, (*notes, *_notes(episodes, fit))
    )


def _split(pieces: list[Piece], dt: float) -> tuple[list[Piece], list[Piece]]:
    """Some episodes are held out, the last among them; or else the end of the only one."""
    count = int(np.clip(len(pieces) // 4, 1, _MOST_CHECKED))
    chosen = {len(pieces) - 1 - index * (len(pieces) // count + 1) for index in range(count)}
    fitted, held_out = (
        [p for i, p in enumerate(pieces) if (i in chosen) == out] for out in (False, True)
    )
    if sum(end for _, _, end in fitted) < sum(end for _, _, end in pieces) / 2:
        one, _, end = pieces[-1]
        fitted, held_out = [*pieces[:-1], (one, 0, 2 * end // 3)], [(one, 2 * end // 3, end)]
    longest = round(_LONGEST_CHECK / dt)
    return fitted, [(one, first, min(end, first + longest)) for one, first, end in held_out]


def _stretches(pieces: Sequence[Piece], dt: float, most: int) -> Stretches:
    """Up to `most`, evenly spread over those in which the arm moves freely."""
    seconds = sum(end - first for _, first, end in pieces) * dt
    length = max(3, round(np.clip(seconds / 6, 0.5, _STRETCH) / dt))
    short = [
        (one, at, min(at + length, end))
        for one, first, end in pieces
        for at in range(first, end - max(2, length // 3), length)
        if one.free[at : at + length].mean() > 0.5
        and np.ptp(one.positions[at : at + length], axis=0).max() > _LEAST_MOTION
    ]
    if len(short) < 2:
        raise InputError(
            "The arm hardly moves freely in this log, so it says nothing of its servos."
        )
    return cut([short[index] for index in evenly(len(short), most)], dt)


def _affordable(runs: FreeRuns, unknowns: Unknowns, dt: float) -> int:
    cost = len(unknowns.bounds[0]) * _STRETCH / dt * runs.substeps * runs.arm.n
    return int(np.clip(_BUDGET / cost, _FEWEST_STRETCHES, _MOST_STRETCHES))


def _fit(
    what: str, runs: FreeRuns, pieces: Sequence[Piece], unknowns: Unknowns, compensated: bool | None
) -> ServoFit:
    stretches = _stretches(pieces, runs.dt, _affordable(runs, unknowns, runs.dt))
    with progress(what + " a servo for each joint" * unknowns.per_joint, STAGES) as advance:
        return pruned(
            first_fit(runs, stretches, unknowns, compensated, advance), stretches, advance
        )


def _check(fit: ServoFit, pieces: Sequence[Piece]) -> Check:
    dt = fit.stretches.dt
    stretches, figures = cut(pieces, dt), fit.unknowns.figures(fit.point[None])
    if stretches.counted.mean() < 0.1:  # better a check with the object than none
        stretches = cut(
            [(replace(one, free=np.ones_like(one.free)), a, b) for one, a, b in pieces], dt
        )
    names = [
        f"{episode.log}, episode {episode.number}" + (f", from {first * dt:.1f} s" if first else "")
        for episode, first, _ in pieces
    ]
    return Check(names, stretches, fit.runs(figures, stretches)[0], _published(fit, stretches))


def _published(fit: ServoFit, stretches: Stretches) -> Array | None:
    """The free runs of the model as its file has it; under the log's gains, if those are in SI."""
    arm, shape = fit.unknowns.arm, stretches.p.shape
    if fit.unknowns.has_register:
        if arm.kp is None or np.isnan(arm.kp).any():
            return None
        kd = 0.0 if arm.kd is None else arm.kd
        stretches = replace(
            stretches, p=np.broadcast_to(arm.kp, shape), kd=np.broadcast_to(kd, shape)
        )
    own: dict[str, Any] = dict.fromkeys(("load_friction", "delay", "backlash", "zero"), 0.0) | {
        "stiffness": 1.0,
        "damping": arm.damping,
        "armature": arm.model.dof_armature,
        "friction": arm.friction,
        "torque_limit": np.minimum(arm.torque_limit, NO_LIMIT),
        "speed_limit": NO_LIMIT,
        "compensated": float(fit.unknowns.compensated),
    }
    gains = stretches.p.max(axis=0), stretches.kd.max(axis=0)
    substeps = choose_substeps(arm, arm.inertia(arm.home), *gains, stretches.dt)
    figures = {name: np.full((1, arm.n), value) for name, value in own.items()}
    return FreeRuns(arm, stretches.dt, substeps)(figures, stretches)[0]


def _cannot_follow(check: Check, arm: Arm) -> str:
    own, gap = check.misses
    worst = int(own.argmax())
    return (
        f"The log gets no twin: the best servo is {1e3 * own[worst]:.0f} mrad off at "
        f"{arm.joint_names[worst]} on held-out frames, where the target itself is "
        f"{1e3 * gap[worst]:.0f} off. The likely causes are a model of another arm, a wrong unit, "
        "sign or joint order, commands that are not this arm's targets, or gains that changed."
    )


def _short(values: Array) -> Any:
    """To five digits, and as one number if all joints agree."""
    numbers = [float(f"{value:.5g}") for value in values]
    return numbers[0] if len(set(numbers)) == 1 else numbers


def _parameters(unknowns: Unknowns, figures: Figures, row: int) -> Parameters:
    names = [name for name in unknowns.columns if name != "zero"]
    if unknowns.stronger:  # or else the model's own limits would stay
        names.append("torque_limit")
    return Parameters(**{name: _short(figures[name][row].clip(max=UNLIMITED)) for name in names})


def _draws(fit: ServoFit) -> list[Parameters]:
    """Servos from the fit's uncertainty, in pairs on either side of it."""
    rng, size = np.random.default_rng(0), len(fit.point)
    steps = (
        rng.standard_normal((DRAWS // 2, size)).clip(-2, 2) @ np.linalg.cholesky(fit.covariance).T
    )
    points = fit.point + np.stack([steps, -steps], axis=1).reshape(DRAWS, size)
    figures = fit.unknowns.figures(np.clip(points, *fit.unknowns.bounds))
    return [_parameters(fit.unknowns, figures, row) for row in range(DRAWS)]


def _notes(episodes: Sequence[ServoLog], fit: ServoFit) -> tuple[str, ...]:
    free = np.concatenate([one.free for one in episodes]).mean()
    seconds = fit.stretches.counted.sum() * fit.stretches.dt
    notes = [
        f"The servo is fitted to {seconds:.0f} s of motion, in {len(fit.stretches)} stretches."
    ]
    if free < 1:
        notes.append(
            f"The gripper holds something in {1 - free:.0%} of the frames, which are left out."
        )
    unknowns = fit.unknowns
    if idle := [unknowns.arm.joint_names[joint] for joint in unknowns.idle]:
        whose = "the other joints'" if unknowns.has_register else "the model's own"
        notes.append(f"{idle} hardly move in the log, so their figures are {whose}.")
    if limited := [what for what in ("speed", "torque") if f"{what}_limit" in unknowns.columns]:
        notes.append(f"The log shows a limit on the {' and the '.join(limited)}. {DRIVER_CLIP}")
    return tuple(notes)

"""From logs to a servo, checked on frames that it was not fitted to."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from gaingym.checks import Array
from gaingym.data.logs.log_checks import DRIVER_CLIP, encoder_step
from gaingym.errors import InputError
from gaingym.progress import progress
from gaingym.sim.arm import Arm
from gaingym.sim.servo import MOST_HZ, Servo
from gaingym.sim.servo_drive import model_parameters
from gaingym.sim.servo_law import NO_LIMIT_IN_FILE, TERMS, ParameterArrays, Parameters
from gaingym.sim.substeps import choose_substeps
from gaingym.sysid.twin import faults
from gaingym.sysid.twin.logs import Logs
from gaingym.sysid.twin.open_loop import OpenLoop
from gaingym.sysid.twin.parameters import CALIBRATION, Unknowns, lag_of
from gaingym.sysid.twin.servo_fit import STAGES, ServoFit, first_fit, pruned
from gaingym.sysid.windows import Segment, Trajectory, Windows, cut, hold_out
from gaingym.text import listed
from gaingym.thinning import evenly
from gaingym.threads import one_thread

DRAWS = 16
FEWEST_SECONDS = 3.0
_WINDOW, _LONGEST_CHECK = 1.5, 30.0  # s
_FEWEST_WINDOWS, _MOST_WINDOWS, _MOST_CHECKED = 8, 40, 4
_PLENTY = 20  # episodes
_BUDGET = 1_000_000  # joints × physics steps in one Jacobian
_LONGEST_STEP, _SHORTEST_STEP = 0.005, 0.0005  # s
_LEAST_MOTION = 0.01  # rad
_LEAD = 2 * TERMS["delay"].high  # s of targets before a window, for the delay and the speed limit
_VELOCITY_SPAN = 0.015  # s


@dataclass(frozen=True)
class Check:
    """Open-loop rollouts along held-out frames, from the first position and the targets alone.

    Attributes:
        names: the titles of the W rollouts.
        twin, published: the positions (W, F, n) of the twin, and of the unfitted model. The
            latter are None if the model has no gains.
    """

    names: list[str]
    windows: Windows
    twin: Array
    published: Array | None

    def errors(self, positions: Array) -> Array:
        """The errors (M, n) of `positions`, on the frames at which the gripper is empty."""
        return (positions - self.windows.positions)[self.windows.valid]

    @property
    def at_target(self) -> Array:
        """The positions of an arm that is always at its target."""
        return self.windows.targets[:, self.windows.lead :]

    @property
    def mean_errors(self) -> tuple[Array, Array]:
        """Each joint's mean absolute error (n,): the twin's, and that of the target itself."""
        twin_errors, target_errors = self.errors(self.twin), self.errors(self.at_target)
        return np.abs(twin_errors).mean(axis=0), np.abs(target_errors).mean(axis=0)

    @property
    def follows(self) -> bool:
        """Whether the twin explains most of the gap to the targets, and tracks every joint."""
        error, gap = self.mean_errors
        motion = self.windows.positions[self.windows.valid].std(axis=0)
        closer = error.mean() < max(0.6 * gap.mean(), 0.02 * motion.mean())
        return bool(closer and (error < 0.3 * motion + 0.3 * gap + 0.02).all())


@dataclass(frozen=True)
class Twin:
    """A fitted servo on its arm.

    Attributes:
        zeros: the model's position less the logged one, (n,).
        fit: the fitted point and its covariance.
        weight: each joint's mean gravity torque in the log, (n,).
    """

    arm: Arm
    servo: Servo
    zeros: Array
    fit: ServoFit
    check: Check
    weight: Array
    notes: list[str]


def make_twin(
    logs: Logs,
    arm: Arm,
    *,
    has_register: bool,
    p_max: float | None = None,
    per_joint: bool | None = None,
    compensated: bool | None = None,
    trust_log: bool = False,
) -> Twin:
    """Fit a servo to `logs` of `arm`.

    Args:
        has_register: whether the logs' gains are values of a P register, rather than in SI units.
        p_max: the register's largest value; see `Logs.register_limit`.
        per_joint: whether each joint has its own servo. Default: yes under gains in SI units, and
            under a register only if a shared servo cannot follow the log.
        compensated: whether the controller compensates gravity, if that is known.
        trust_log: fit the log even if another sign, order or unit would suit the model better.
    """
    if has_register:
        p_max = logs.register_limit(p_max)
    episodes, dt = _usable_episodes(logs)
    aligned = faults.checked(episodes, arm, dt, has_register)
    if not trust_log and (fault := faults.misread_joints(aligned, arm, dt)):
        raise InputError(f"The log gets no twin. {fault}")
    fit, check = _fit_and_check(episodes, arm, dt, has_register, per_joint, compensated)

    parameters, first = fit.unknowns.parameters(fit.point[None]), episodes[0]
    fields = dict(_parameters(fit.unknowns, parameters, 0))
    if has_register:
        fields.update(p_gain=_short(first.p), p_max=p_max)
    else:
        fields.update(kp=_short(first.p), kd=_short(first.kd))
    servo = Servo(
        **fields,
        name=logs.name,
        sources={"all": f"gaingym twin, on {logs.name}"},
        encoder_step=encoder_step([episode.positions for episode in episodes]),
        gravity_compensation=fit.unknowns.compensated,
        control_hz=float(f"{1 / dt:.3g}"),
        draws=_posterior_samples(fit),
    )
    weight = np.abs(arm.gravity(fit.windows.positions[fit.windows.valid][::10])).mean(axis=0)
    notes = [*logs.notes, *_notes(episodes, fit)]
    return Twin(arm, servo, parameters["zero"][0], fit, check, weight, notes)


def _usable_episodes(logs: Logs) -> tuple[list[Trajectory], float]:
    """The episodes that last over 0.5 s, thinned to at most `MOST_HZ`, and their frame period."""
    dt = 1 / logs.rate
    if dt > 1:
        raise InputError(f"A twin needs at least 1 frame a second, and the log has {1 / dt:.2g}.")
    stride = math.ceil(1 / dt / MOST_HZ - 1e-6)
    episodes = [episode.thinned(stride) for episode in logs.episodes if len(episode) * dt > 0.5]
    dt *= stride
    if (seconds := sum(map(len, episodes)) * dt) < FEWEST_SECONDS:
        raise InputError(
            f"A twin needs {FEWEST_SECONDS:g} s of motion, and the log has {seconds:.1f}."
        )
    return episodes, dt


def _fit_and_check(
    episodes: Sequence[Trajectory],
    arm: Arm,
    dt: float,
    has_register: bool,
    per_joint: bool | None,
    compensated: bool | None,
) -> tuple[ServoFit, Check]:
    everything = [(episode, 0, len(episode)) for episode in episodes]
    sample = _windows(everything, dt, _MOST_WINDOWS)
    lag, poses = lag_of(sample), sample.positions[sample.valid]
    weight = arm.gravity(poses[evenly(len(poses), 200)]).mean(axis=0)
    moves = np.max([np.ptp(episode.positions, axis=0) for episode in episodes], axis=0)
    idle = tuple(np.flatnonzero(moves <= _LEAST_MOTION).tolist())
    p = np.max([episode.p for episode in episodes], axis=0)
    kd = np.max([episode.kd for episode in episodes], axis=0)
    step = np.clip(min(lag / 6, *(arm.least_inertia / (kd + 1e-12))), _SHORTEST_STEP, _LONGEST_STEP)
    open_loop = OpenLoop(arm, dt, math.ceil(dt / step - 0.01))
    fitted, held_out = _split(episodes, dt)
    if per_joint is not None:
        attempts = [per_joint]
    elif not has_register:
        attempts = [True]
    else:  # a shared servo first
        attempts = [False, True] if arm.n > 1 else [False]
    with one_thread():  # the cores are for the physics
        for attempt in attempts:
            unknowns = Unknowns(arm, p, weight, has_register, per_joint=attempt, idle=idle)
            fit = _fit("Fitting", open_loop, fitted, unknowns, compensated)
            if (check := _check(fit, held_out)).follows:
                break
        else:
            raise InputError(_cannot_follow(check, arm))
        # A short log has no frames to spare.
        if len(episodes) < _PLENTY:
            compensated = fit.unknowns.compensated
            fit = _fit("Fitting all frames", open_loop, everything, unknowns, compensated)
    return fit, check


def _split(episodes: Sequence[Trajectory], dt: float) -> tuple[list[Segment], list[Segment]]:
    """Hold out a few evenly spread episodes, or else the last third of the last episode."""
    lengths = [len(episode) for episode in episodes]
    count = int(np.clip(len(episodes) // 4, 1, _MOST_CHECKED))
    spacing = len(episodes) // count + 1
    chosen = {len(episodes) - 1 - index * spacing for index in range(count)}
    tail_start = sum(lengths[:-1]) + 2 * lengths[-1] // 3
    fitted, held_out = hold_out(episodes, lengths, chosen, (0.0, 0.5), tail_start)
    longest = round(_LONGEST_CHECK / dt)
    return fitted, [(episode, first, min(end, first + longest)) for episode, first, end in held_out]


def _cut(segments: Sequence[Segment], dt: float) -> Windows:
    return cut(segments, dt, round(_LEAD / dt), max(1, round(_VELOCITY_SPAN / dt)))


def _windows(segments: Sequence[Segment], dt: float, most: int) -> Windows:
    """Up to `most` windows, evenly spread over those in which the arm moves freely."""
    free = [
        (episode, first + stretch.start, first + stretch.stop)
        for episode, first, end in segments
        for (stretch,) in scipy.ndimage.find_objects(
            scipy.ndimage.label(episode.valid[first:end])[0]
        )
    ]
    seconds = sum(end - first for _, first, end in free) * dt
    length = max(3, round(np.clip(seconds / 6, 0.5, _WINDOW) / dt))
    short = [
        (episode, at, min(at + length, end))
        for episode, first, end in free
        for at in range(first, end - max(2, length // 3), length)
        if np.ptp(episode.positions[at : min(at + length, end)], axis=0).max() > _LEAST_MOTION
    ]
    if len(short) < 2:
        raise InputError(
            "The arm hardly moves freely in this log, so it says nothing of its servos."
        )
    return _cut([short[index] for index in evenly(len(short), most)], dt)


def _fit(
    title: str,
    open_loop: OpenLoop,
    segments: Sequence[Segment],
    unknowns: Unknowns,
    compensated: bool | None,
) -> ServoFit:
    dt = open_loop.dt
    window_cost = len(unknowns.bounds[0]) * _WINDOW / dt * open_loop.substeps * open_loop.arm.n
    affordable = int(np.clip(_BUDGET / window_cost, _FEWEST_WINDOWS, _MOST_WINDOWS))
    windows = _windows(segments, dt, affordable)
    if unknowns.per_joint:
        title += " a servo for each joint"
    with progress(title, STAGES) as advance:
        fit = first_fit(open_loop, windows, unknowns, compensated, advance)
        return pruned(fit, windows, advance)


def _check(fit: ServoFit, segments: Sequence[Segment]) -> Check:
    dt = fit.windows.dt
    windows, parameters = _cut(segments, dt), fit.unknowns.parameters(fit.point[None])
    if windows.valid.mean() < 0.1:  # a check with the object in hand is better than none
        all_frames = [
            (replace(episode, valid=np.ones_like(episode.valid)), first, end)
            for episode, first, end in segments
        ]
        windows = _cut(all_frames, dt)
    names = []
    for episode, first, _ in segments:
        name = f"{episode.log}, episode {episode.number}"
        names.append(f"{name}, from {first * dt:.1f} s" if first else name)
    return Check(names, windows, fit.open_loop(parameters, windows)[0], _published(fit, windows))


def _published(fit: ServoFit, windows: Windows) -> Array | None:
    """Open-loop rollouts of the unfitted model, under the log's gains if those are in SI units."""
    arm, shape = fit.unknowns.arm, windows.p.shape
    if fit.unknowns.has_register:
        if arm.kp is None or np.isnan(arm.kp).any():
            return None
        kd = 0.0 if arm.kd is None else arm.kd
        windows = replace(windows, p=np.broadcast_to(arm.kp, shape), kd=np.broadcast_to(kd, shape))
    values = model_parameters(arm) | dict.fromkeys(CALIBRATION, 0.0)
    values["compensated"] = float(fit.unknowns.compensated)
    gains = windows.p.max(axis=0), windows.kd.max(axis=0)
    substeps = choose_substeps(arm, arm.inertia(arm.home), *gains, windows.dt)
    parameters = {name: np.full((1, arm.n), value) for name, value in values.items()}
    return OpenLoop(arm, windows.dt, substeps)(parameters, windows)[0]


def _cannot_follow(check: Check, arm: Arm) -> str:
    error, gap = check.mean_errors
    worst = int(error.argmax())
    return (
        f"The log gets no twin: the best servo is {1e3 * error[worst]:.0f} mrad off at "
        f"{arm.joint_names[worst]} on held-out frames, where the target itself is "
        f"{1e3 * gap[worst]:.0f} off. The likely causes are a model of another arm, a wrong unit, "
        "sign or joint order, commands that are not this arm's targets, or gains that changed."
    )


def _short(values: Array) -> float | list[float]:
    """`values` to five digits, and as a single number if all joints agree."""
    numbers = [float(f"{value:.5g}") for value in values]
    return numbers[0] if len(set(numbers)) == 1 else numbers


def _parameters(unknowns: Unknowns, parameters: ParameterArrays, row: int) -> Parameters:
    names = [name for name in unknowns.columns if name not in CALIBRATION]
    if unknowns.stronger:  # or else the model's own limits would stay
        names.append("torque_limit")
    values = {name: _short(parameters[name][row].clip(max=NO_LIMIT_IN_FILE)) for name in names}
    return Parameters.model_validate(values)


def _posterior_samples(fit: ServoFit) -> list[Parameters]:
    """Samples from the fit's covariance, in antithetic pairs."""
    rng, size = np.random.default_rng(0), len(fit.point)
    normal = rng.standard_normal((DRAWS // 2, size)).clip(-2, 2)
    steps = normal @ np.linalg.cholesky(fit.covariance).T
    points = fit.point + np.stack([steps, -steps], axis=1).reshape(DRAWS, size)
    parameters = fit.unknowns.parameters(np.clip(points, *fit.unknowns.bounds))
    return [_parameters(fit.unknowns, parameters, row) for row in range(DRAWS)]


def _notes(episodes: Sequence[Trajectory], fit: ServoFit) -> list[str]:
    free = np.concatenate([episode.valid for episode in episodes]).mean()
    seconds = fit.windows.valid.sum() * fit.windows.dt
    notes = [f"The servo is fitted to {seconds:.0f} s of motion, in {len(fit.windows)} windows."]
    if free < 1:
        notes.append(
            f"The gripper holds something in {1 - free:.0%} of the frames, which are left out."
        )
    unknowns = fit.unknowns
    if idle := [unknowns.arm.joint_names[joint] for joint in unknowns.idle]:
        whose = "the other joints'" if unknowns.has_register else "the model's own"
        notes.append(
            f"The log hardly moves {listed(idle)}, whose parameters are therefore {whose}."
        )
    offsets = unknowns.parameters(fit.point[None])["offset"][0]
    for joint, (low, high) in enumerate(fit.interval("offset").T):
        if abs(offsets[joint]) > faults.LEAST_OFFSET and low * high > 0:
            offset = faults.describe_offset(unknowns.arm, joint, offsets[joint])
            notes.append(f"{offset} The fit allows for it.")
    if limited := [kind for kind in ("speed", "torque") if f"{kind}_limit" in unknowns.columns]:
        notes.append(f"The log shows a limit on the {' and the '.join(limited)}. {DRIVER_CLIP}")
    return notes

"""An arm: its model, its own gains and limits, its inertia and its kinematics."""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, TypeVar

import mujoco
import numpy as np
from mujoco.batch import Batch

from gaingym.checks import Array
from gaingym.errors import InputError
from gaingym.sim import mjcf
from gaingym.sim.actuator_probe import read_drives
from gaingym.sim.chain import find_arm, home_qpos, moment_arms
from gaingym.sim.gripper import Gripper
from gaingym.sim.hand import with_hand
from gaingym.sim.profiler import untimed
from gaingym.sim.servo import Servo

_SCRATCH = 256
_POSITIONS = mujoco.mjtStage.mjSTAGE_POS.value
_VELOCITIES = mujoco.mjtStage.mjSTAGE_VEL.value
_MOST_REMEMBERED = 64
_remembered: dict[Hashable, Any] = {}

T = TypeVar("T")


class Arm:
    """A fixed-base chain of n hinge or slide joints. Build one with `load_arm`.

    Units are those of hinges (rad, N·m); on a slide, read metres and newtons.

    Attributes:
        home: the model's keyframe or reference pose, (n,).
        kp, kd: the gains of the model's own actuators, (n,). NaN for a joint that has no such
            gain, as under a plain motor, and None if no joint has.
        torque_range: lowest and highest motor torque, (n, 2), infinite where there is no limit.
        limits: lowest and highest joint position, (n, 2), infinite where there is no limit.
        friction, damping, stiffness: dry friction, passive drag and passive springs, each (n,).
        gripper: the working gripper, if the arm was loaded for a task that uses it.
        servo: the servo in the arm's joints, or None for the ideal PD servo.
        spec, model: the spec that a scene starts from, and a model of the n joints alone.
    """

    def __init__(self, spec: mujoco.MjSpec, home: Array, kp: Array, kd: Array) -> None:
        self.spec = spec
        self.gripper: Gripper | None = None
        self.servo: Servo | None = None
        self.model = model = spec.compile()
        self.n: int = model.nv
        self.joint_names = [model.joint(j).name for j in range(self.n)]
        self.home = home
        has_kd = (kp > 0) | (kd > 0)
        self.kp: Array | None = np.where(kp > 0, kp, np.nan) if kp.any() else None
        self.kd: Array | None = np.where(has_kd, kd, np.nan) if has_kd.any() else None
        self.hinges = model.jnt_type == mujoco.mjtJoint.mjJNT_HINGE.value
        self.limits = _ranges(model.jnt_limited, model.jnt_range)
        self.torque_range = _ranges(model.jnt_actfrclimited, model.jnt_actfrcrange)
        self.torque_limit = np.abs(self.torque_range).min(axis=1)
        bits = mujoco.mjtDisableBit
        levers = moment_arms(model, home, range(self.n), "tendon")[0]
        damping = model.dof_damping + model.tendon_damping @ levers**2
        self.friction = self._unless_disabled(
            model.dof_frictionloss, bits.mjDSBL_FRICTIONLOSS, bits.mjDSBL_CONSTRAINT
        )
        self.damping = self._unless_disabled(damping, bits.mjDSBL_DAMPER)
        self.stiffness = self._unless_disabled(model.jnt_stiffness, bits.mjDSBL_SPRING)
        self.tip_site: int = model.site(mjcf.TIP).id
        self.tip_body: int = model.body(mjcf.TIP).id
        self._make_scratch()

    def _unless_disabled(self, values: Array, *bits: mujoco.mjtDisableBit) -> Array:
        """A copy of `values`, or zeros if the model sets any of the disable `bits`."""
        if any(self.model.opt.disableflags & bit.value for bit in bits):
            return np.zeros_like(values)
        return values.copy()

    def _make_scratch(self) -> None:
        self._data = mujoco.MjData(self.model)
        self._scratch = Batch(self.model, _SCRATCH, 1)
        self._qpos, self._sites = self._scratch.bind("qpos"), self._scratch.bind("site_xpos")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | dict.fromkeys(("_data", "_scratch", "_qpos", "_sites"))

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_scratch()

    def inertia(self, q: Array) -> Array:
        """The mass matrix at pose q (n,), armature included; (n, n) in kg·m²."""
        self._pose(q)
        matrix = np.empty((self.n, self.n))
        for column, unit in zip(matrix, np.eye(self.n), strict=True):
            mujoco.mj_mulM(self.model, self._data, column, unit)
        return matrix

    @cached_property
    def least_inertia(self) -> Array:
        """The inertia (n,) that each motor drives at the home pose with the other joints free."""
        return 1 / np.diag(np.linalg.inv(self.inertia(self.home)))

    def torque_for(self, q: Array, velocity: Array, acceleration: Array) -> Array:
        """Torque (n,) that a motion needs beyond gravity compensation and dry friction."""
        self._pose(q)
        gravity = self._data.qfrc_bias.copy()
        self._pose(q, velocity)
        moving = self._data.qfrc_bias - gravity - self._data.qfrc_passive
        return moving + self.inertia(q) @ acceleration

    def gravity(self, q: Array) -> Array:
        """The torques (N, n) that hold the arm's weight at poses q (N, n)."""
        torques, bias = np.empty(q.shape), self._scratch.bind("qfrc_bias")
        for at in range(0, len(q), _SCRATCH):
            count = min(_SCRATCH, len(q) - at)
            self._qpos[:count] = q[at : at + count]
            untimed(self._scratch.forward, np.arange(count, dtype=np.int32), _VELOCITIES)
            torques[at : at + count] = bias[:count]
        return torques

    @cached_property
    def most_gravity(self) -> Array:
        """The approximate largest gravity torque over all poses, (n,)."""
        poses = np.random.default_rng(0).uniform(self.span[:, 0], self.span[:, 1], (1024, self.n))
        return np.abs(self.gravity(poses)).max(axis=0)

    def _pose(self, q: Array, velocity: Array | float = 0.0) -> None:
        self._data.qpos[:], self._data.qvel[:] = q, velocity
        mujoco.mj_fwdPosition(self.model, self._data)
        mujoco.mj_fwdVelocity(self.model, self._data)

    def tips(self, q: Array) -> Array:
        """End-effector positions (N, 3) in world metres at poses q (N, n)."""
        tips = np.empty((len(q), 3))
        for at in range(0, len(q), _SCRATCH):
            ids = np.arange(min(_SCRATCH, len(q) - at), dtype=np.int32)
            self._qpos[ids] = q[at : at + _SCRATCH]
            untimed(self._scratch.forward, ids, _POSITIONS)
            tips[at : at + _SCRATCH] = self._sites[ids, self.tip_site]
        return tips

    def kinematics(self, q: Array) -> tuple[Array, Array]:
        """End-effector positions (N, 3) and their Jacobians (N, 3, n) at poses q (N, n)."""
        tips, jacobians = np.empty((len(q), 3)), np.empty((len(q), 3, self.n))
        for at in range(0, len(q), _SCRATCH):
            rows = slice(at, at + _SCRATCH)
            tips[rows] = self.tips(q[rows])
            ids = np.arange(len(tips[rows]), dtype=np.int32)
            jacobians[rows] = self._scratch.jac(self.tip_body, tips[rows], ids)[0]
        return tips, jacobians

    def frames(self, q: Array) -> tuple[Array, Array, Array]:
        """The end effector's position (N, 3), axes (N, 3, 3) and Jacobian (N, 6, n) at q (N, n).

        The Jacobian's last three rows give the angular velocity, about the world's axes.
        """
        tips, axes = np.empty((len(q), 3)), np.empty((len(q), 3, 3))
        jacobians, turns = np.empty((len(q), 6, self.n)), self._scratch.bind("site_xmat")
        for at in range(0, len(q), _SCRATCH):
            rows = slice(at, at + _SCRATCH)
            tips[rows] = self.tips(q[rows])
            ids = np.arange(len(tips[rows]), dtype=np.int32)
            axes[rows] = turns[ids, self.tip_site].reshape(-1, 3, 3)
            jacobians[rows] = np.hstack(self._scratch.jac(self.tip_body, tips[rows], ids))
        return tips, axes, jacobians

    def anchors(self, q: Array) -> Array:
        """Where each joint is at pose q (n,); (n, 3) in world metres."""
        self._pose(q)
        return self._data.xanchor.copy()

    @cached_property
    def span(self) -> Array:
        """Finite joint ranges (n, 2): where there is no limit, half a turn or 1 m each way."""
        free = self.home[:, None] + np.where(self.hinges, np.pi, 1.0)[:, None] * [-1, 1]
        return np.where(np.isfinite(self.limits), self.limits, free)

    @cached_property
    def base(self) -> Array:
        """Where the first joint is, (3,) in world metres."""
        return self.anchors(self.home)[0]

    @cached_property
    def reach(self) -> float:
        """The arm's size in metres: its links laid end to end, plus half of each slide's travel.

        Offsets along the first joint's axis do not count, as they add height and not reach.
        """
        self._pose(self.home)
        links = np.diff([*self._data.xanchor, self._data.site_xpos[self.tip_site]], axis=0)
        if self.hinges[0]:
            axis = self._data.xaxis[0]
            # The links up to which every joint turns about that axis.
            planar = np.logical_and.accumulate(np.abs(self._data.xaxis @ axis) > 0.999)
            links -= np.outer(links @ axis, axis) * planar[:, None]
        travel = np.ptp(self.span[~self.hinges], axis=1).sum() / 2
        return round(float(np.linalg.norm(links, axis=1).sum() + travel), 9)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that decides the arm's motion."""
        binary = np.empty(mujoco.mj_sizeModel(self.model), dtype=np.uint8)
        mujoco.mj_saveModel(self.model, None, binary)
        gains = [gain for gain in (self.kp, self.kd) if gain is not None]
        content = binary.tobytes() + np.array([self.home, *gains]).tobytes()
        return hashlib.sha256(content).hexdigest()

    def remember(self, subject: Hashable, search: Callable[[], T]) -> T:
        """The result of a slow `search`, shared by all equal arms of this process."""
        key = (self.fingerprint, subject)
        if key not in _remembered:
            if len(_remembered) >= _MOST_REMEMBERED:
                _remembered.clear()
            _remembered[key] = search()
        return _remembered[key]


def _ranges(limited: Array, ranges: Array) -> Array:
    return np.where(limited.astype(bool)[:, None], ranges, [-np.inf, np.inf])


def load_arm(
    source: mjcf.Source = "planar2",
    tip: str | None = None,
    joints: Sequence[str] | None = None,
    gripper: bool = False,
    servo: Servo | None = None,
) -> Arm:
    """Load a built-in arm by name, an MJCF file or an `MjSpec`, which is left unchanged.

    Args:
        tip: the site or body of the end effector. Default: a site on the last link, or else
            the far end of that link and what it carries.
        joints: the joints to control, base first. Default: those between the base and the end
            effector, except grippers. All others are held rigid at the home pose.
        gripper: keep the model's gripper working, or add a plain one. The end effector is then
            between the fingers.
        servo: a servo to install in each of the arm's joints.
    """
    spec, model = mjcf.read_spec(source)
    data = mujoco.MjData(model)
    data.qpos[:] = home_qpos(model)
    mujoco.mj_kinematics(model, data)
    chain, body, point = find_arm(model, data, tip, joints)
    drives = read_drives(model, data.qpos, chain)
    if drives.linked:
        raise InputError(
            f"Actuator {drives.linked[0]} drives several of the arm's joints, or one through a "
            "lever that changes with the pose. gaingym needs each joint to have its own drive."
        )
    home = data.qpos[model.jnt_qposadr[chain]].copy()
    whole = spec.copy() if gripper else None
    try:
        mjcf.rewrite(spec, model, data, chain, (body, point), drives)
        arm = Arm(spec, home, drives.kp, drives.kd)
        if whole is None and servo is None:
            return arm
        working, hand, gains = spec, None, (drives.kp, drives.kd)
        if whole is not None:
            whole.compile()
            spec, working, hand = with_hand(whole, data, chain, point, drives, arm.reach)
        if servo is not None:
            gains = servo.gains(arm.n)
            servo.install(spec, arm.joint_names)
            servo.install(working, arm.joint_names)
        arm = Arm(spec, home, *gains)
        arm.spec, arm.gripper, arm.servo = working, hand, servo
        return arm
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"Cannot make an arm of {source}: {str(error).strip()}") from None

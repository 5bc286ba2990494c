"""N simulations of one scene, stepped a control period at a time."""

import copy
import math
import os
from functools import lru_cache
from itertools import pairwise
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch, SimulationError

from gaingym.checks import Array
from gaingym.errors import DivergenceError
from gaingym.sim import servo_law
from gaingym.sim.mjcf import TIP
from gaingym.sim.profiler import untimed
from gaingym.sim.scene import PAIR, Scene
from gaingym.sim.servo_drive import ServoDrive
from gaingym.sim.substeps import added_inertia
from gaingym.theory.noise import gust_pieces

_NO_STAGE = mujoco.mjtStage.mjSTAGE_NONE.value
_POSITIONS = mujoco.mjtStage.mjSTAGE_POS.value
_METERED = ("qfrc_actuator", "sensordata")


def cores() -> int:
    """The processor cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class Simulator:
    """The physics of a batch. The arm's n joints come first in `model`; a task may add more.

    Attributes:
        qpos, qvel, tip: live views of the state, (N, nq), (N, nv) and (N, 3).
        kp, kd: each simulation's gains, (N, n).
        substeps: each simulation's physics steps in a control period, (N,).
        meter: while true, every step fills `peak_torque` and `mean_torque` (N, n) of the motors.
        peak_force, mean_force: the largest and the mean contact force of the last step, (N,).
        sensors, sensor_peaks: `sensordata` as that step ended, and its peak magnitude in the step.
        axes, rotations: if the arm has a gripper, live views of the end effector's rotation matrix
            (N, 9), and of every body's (N, bodies, 9).
        fixtures: if there are k mocap bodies, their positions (N, k, 3) and quaternions (N, k, 4).
    """

    def __init__(
        self, scene: Scene, size: int, dt: float, holds_position: bool, threads: int
    ) -> None:
        self.arm, self.model, self.size, self.dt = scene.arm, scene.compile(), size, dt
        self.pieces = gust_pieces(dt)
        self._holds_position, self._threads = holds_position, threads
        servo = self.arm.servo
        self._drive = None if servo is None else ServoDrive(self.arm, servo, size)
        self._make_batch()
        self.kp, self.kd = np.zeros((2, size, self.arm.n))
        self.peak_torque, self.mean_torque = np.zeros((2, size, self.arm.n))
        self.peak_force, self.mean_force = np.zeros((2, size))
        self.substeps = np.ones(size, dtype=int)
        self.meter = False
        self._blank = self.batch.state[0].copy()
        self._senses = self.model.nsensor > 0
        self.sensors, self.sensor_peaks = np.zeros((2, size, self.model.nsensordata))
        names = [self.model.sensor(index).name for index in range(self.model.nsensor)]
        self._force_sensors = np.flatnonzero([not name.startswith(PAIR) for name in names])
        self._had_external_load = False
        self._rates: list[int] = []

    def _make_batch(self) -> None:
        self.batch = batch = Batch(self.model, self.size, self._threads)
        self.qpos, self.qvel, self._ctrl = (batch.bind(name) for name in ("qpos", "qvel", "ctrl"))
        self._warning, self._has_added_inertia = batch.warning, False
        self.tip = batch.bind("site_xpos")[:, self.model.site(TIP).id]
        self.torque = batch.bind("qfrc_applied")[:, : self.arm.n]
        self.force = batch.bind("xfrc_applied")[:, self.model.body(TIP).id, :3]
        self.axes = self.rotations = self.fixtures = None
        if self.arm.gripper is not None:
            self.axes = batch.bind("site_xmat")[:, self.model.site(TIP).id]
            self.rotations = batch.bind("xmat")
        if self.model.nmocap:
            self.fixtures = batch.bind("mocap_pos"), batch.bind("mocap_quat")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"batch": (self.batch.state.copy(), self.batch.warning.copy())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._make_batch()
        self.set_gains(np.arange(self.size), self.kp, self.kd, self.substeps)
        self.batch.state[:] = state["batch"][0]
        self.batch.forward(None, _POSITIONS)
        self.batch.warning[:] = state["batch"][1]

    def set_gains(self, rows: Array, kp: Array, kd: Array, substeps: Array | int) -> None:
        """Give the simulations `rows` new gains, (len(rows), n) or (1, n), and physics steps."""
        self.kp[rows], self.kd[rows], self.substeps[rows] = kp, kd, substeps
        self._rates = np.unique(self.substeps).tolist()
        self._write_law(rows)
        self.batch.expand("opt.timestep")[:] = self.dt / self.substeps
        # The batch runs a copy; the model that users see shows the first simulation.
        for name in ("actuator_gainprm", "actuator_biasprm"):
            getattr(self.model, name)[:] = self.batch.expand(name)[0]
        self.model.opt.timestep = self.dt / self.substeps[0]

    def at_limit(self) -> Array:
        """Whether a motor of each simulation reached its torque limit in the metered step, (N,)."""
        limit = self.arm.torque_limit
        if self._drive is not None:
            limit = self._drive.parameters["torque_limit"]
        return (self.peak_torque >= 0.999 * limit).any(axis=1)

    def draw_servos(self, rows: Array, keys: Array) -> None:
        """Give the simulations `rows` the servo's posterior samples for the episodes `keys`."""
        assert self._drive is not None
        self._drive.draw(rows, keys)
        self._write_law(rows)

    def _write_law(self, rows: Array) -> None:
        """torque = Kp (target − q) − Kd q̇, or for a target velocity Kd (target − q̇)."""
        n, kd = self.arm.n, self.kd[rows]
        kp = self.kp[rows] if self._holds_position else np.zeros_like(kd)
        armature = self.model.dof_armature[:n]
        added = added_inertia(self.arm, kd, self.dt / self.substeps[rows, None])
        if self._drive is not None:
            self._drive.write_motor(self.batch, rows)
            kp = kp * self._drive.relative_stiffness(rows)
            added = added + self._drive.parameters["armature"][rows] - armature
        servo_law.write_gains(self.batch, rows, kp if self._holds_position else kd, kp, kd)
        self._has_added_inertia = self._has_added_inertia or bool(added.any())
        if self._has_added_inertia:
            inverse = self.model.dof_invweight0[:n]
            inverse = inverse / (1 + inverse * added)
            servo_law.write_armature(self.batch, rows, armature + added, inverse)

    def reset(self, rows: Array, qpos: Array, qvel: Array, fixtures: Array | None = None) -> None:
        """Restart the simulations `rows` (sorted), the solver's warm start too.

        `fixtures` (R, k, 7) place the mocap bodies.
        """
        # A state row fully describes a simulation, and writing it costs a tenth of `Batch.reset`.
        self.batch.state[rows], self.batch.warning[rows] = self._blank, 0
        self.qpos[rows], self.qvel[rows] = qpos, qvel
        if self.fixtures is not None and fixtures is not None:
            self.fixtures[0][rows], self.fixtures[1][rows] = fixtures[..., :3], fixtures[..., 3:]
        self.peak_force[rows] = self.mean_force[rows] = 0.0
        if self._drive is not None:
            self._drive.reset(rows, qpos[:, : self.arm.n])
        self.batch.forward(rows, _POSITIONS)

    def follow(self, other: "Simulator") -> None:
        """Take the state of another batch of the same scene and size."""
        self.batch.state[:], self._had_external_load = other.batch.state, other._had_external_load
        self._drive = copy.deepcopy(other._drive, {id(other.arm): self.arm})
        self.batch.forward(None, _POSITIONS)

    def scene(self, rows: Array | slice) -> Array:
        """The state needed to render the simulations `rows`: `qpos`, then `fixtures`."""
        parts = [self.qpos[rows]]
        if self.fixtures is not None:
            parts += [part[rows] for part in self.fixtures]
        return np.hstack([part.reshape(len(part), -1) for part in parts])

    def displace(self, rows: Array, displacement: Array) -> None:
        """Move the joints of the simulations `rows` at once, keeping their velocities."""
        self.qpos[rows, : self.arm.n] += displacement
        self.batch.forward(rows, _POSITIONS)

    def step(
        self,
        target: Array,
        older: Array,
        fraction: float,
        torque: Array | None = None,
        force: Array | None = None,
        active: Array | None = None,
    ) -> None:
        """Run one control period, holding `older` for a `fraction` of it and then `target`.

        Args:
            target, older: what the servos follow, (N, n), and then any gripper's opening.
            torque: external torque on the joints in each gust interval, (N, pieces, n).
            force: external force on the end effector, (N, pieces, 3) in newtons.
            active: which simulations to advance, (N,); the others stand still.
        """
        loaded = torque is not None or force is not None
        if self._had_external_load:
            self.torque[:] = self.force[:] = 0.0
        self._had_external_load = loaded
        if self.meter:
            self.peak_torque[:] = self.mean_torque[:] = 0.0
        if self._senses:
            self.peak_force[:] = self.mean_force[:] = self.sensor_peaks[:] = 0.0
        if self._drive is not None:
            self._drive.write_friction(self.batch, self.qpos[:, : self.arm.n])
        for substeps in self._rates:
            rows = active
            if len(self._rates) > 1:
                rows = self.substeps == substeps
                if active is not None:
                    rows &= active
            plan = _segments(substeps, self.pieces if loaded else 1, fraction)
            for count, piece, share, last in plan:
                self._ctrl[:] = servo_law.delayed(target, older, share) if share else target
                if torque is not None:
                    self.torque[:] = torque[:, piece]
                if force is not None:
                    self.force[:] = force[:, piece]
                self._advance(rows, count, substeps, last)
        if np.count_nonzero(self._warning):
            row, kind = np.argwhere(self.batch.warning.any(axis=-1))[0]
            raise DivergenceError(
                f"Simulation {row} diverged ({mujoco.mjtWarning(kind).name}) at kp={self.kp[row]}, "
                f"kd={self.kd[row]}. Its state is not data: reset it, and check that the "
                "commands and disturbances have plausible magnitudes."
            )

    def _advance(self, rows: Array | None, count: int, substeps: int, last: bool) -> None:
        at = slice(None) if rows is None else rows
        try:
            if not (self.meter or self._senses or self._drive):
                # Without the position stage the end effector would lag the joints by one substep.
                untimed(self.batch.step, rows, count, _POSITIONS if last else _NO_STAGE)
                return
            if self._drive is None:
                log = untimed(self.batch.rollout, count, None, record=_METERED, ids=rows)
            else:
                targets, step = self._ctrl[at, None], self.dt / substeps
                log = self._drive.firmware.rollout(self.batch, targets, count, step, _METERED, rows)
            if last:
                untimed(self.batch.forward, rows, _POSITIONS)
        except SimulationError as error:
            raise DivergenceError(f"The simulation failed: {error}") from None
        if self.meter:
            motors = log["qfrc_actuator"][..., : self.arm.n]
            self.peak_torque[at] = np.maximum(self.peak_torque[at], np.abs(motors).max(axis=1))
            self.mean_torque[at] += motors.sum(axis=1) / substeps
        if self._senses:
            readings = log["sensordata"]
            self.sensors[at] = readings[:, -1]
            self.sensor_peaks[at] = np.maximum(self.sensor_peaks[at], np.abs(readings).max(axis=1))
            squares = np.add.reduceat(readings**2, self.model.sensor_adr, axis=2)
            forces = np.sqrt(squares[..., self._force_sensors].max(axis=2))
            self.peak_force[at] = np.maximum(self.peak_force[at], forces.max(axis=1))
            self.mean_force[at] += forces.sum(axis=1) / substeps


@lru_cache(maxsize=256)
def _segments(substeps: int, pieces: int, fraction: float) -> list[tuple[int, int, float, bool]]:
    """Split a period into segments with constant inputs.

    The older target acts for `fraction` of the period. Each segment is its number of physics steps,
    its gust interval, the older target's share of it, and whether it is the last.
    """
    switch, length = fraction * substeps, substeps // pieces
    cuts = sorted({*range(0, substeps + 1, length), math.floor(switch), math.ceil(switch)})
    segments = []
    for start, end in pairwise(cuts):
        share = float(servo_law.older_share(fraction, substeps, start))
        segments.append((end - start, start // length, share, end == substeps))
    return segments

"""The batched environment behind every adapter. Its commands are in physical units."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gaingym.checks import Array, clip, per_joint, whole
from gaingym.control.gains import GAINS, Gains
from gaingym.control.hold import Hold
from gaingym.control.inverse_model import InverseModel
from gaingym.control.modes import MODES, ActionMode, WithGripper
from gaingym.envs.cameras import Cameras
from gaingym.envs.observer import PIXELS, Observer
from gaingym.envs.settings import EACH_EPISODE, EnvSettings, overlay
from gaingym.errors import InputError, broken_contract
from gaingym.sim import streams
from gaingym.sim.arm import load_arm
from gaingym.sim.disturbances import Disturbance, combine
from gaingym.sim.scene import Scene
from gaingym.sim.servo_law import rounded
from gaingym.sim.simulator import Simulator, cores
from gaingym.sim.substeps import choose_substeps
from gaingym.tasks import Draws, Physics, State
from gaingym.tasks.loading import find_task, is_ours, make_task
from gaingym.tasks.state import joint_columns, lay_out

MOST_SIMULATIONS = 200_000
# NumPy operates faster on 0-d arrays than on Python scalars.
_LOWEST, _HIGHEST, _ONE = np.array(-1.0), np.array(1.0), np.array(1)


class Outcome(NamedTuple):
    """The result of one step for each simulation; each field is (N,)."""

    reward: Array
    terminated: Array
    truncated: Array
    success: Array


class Starts(NamedTuple):
    """The initial states of N episodes.

    Attributes:
        keys: each episode's random key, (N,).
        qpos, qvel: (N, nq) and (N, nv).
        episode: the task's per-episode values, (N, k).
        fixtures: the poses of the mocap bodies, (N, b, 7).
    """

    keys: Array
    qpos: Array
    qvel: Array
    episode: Array
    fixtures: Array


class Core:
    """`num_envs` simulations of one task. It never resets by itself.

    The arguments are those of the environments; see docs/environments.md.

    Attributes:
        state, obs: the current state, and the observations (N, d). Each step makes new ones.
        keys, steps: each episode's random key, and its control steps so far; (N,).
        executed: the commands of the last step with their action noise, (N, n).
        centre, half_range: command = centre + half_range × action, each (1, n) or (N, n).
        servo, delay: the servo (None if ideal), and its delay plus the `delay` setting, in s.
        horizon: the control step at which an episode is truncated.
    """

    state: State
    obs: Array
    centre: Array
    half_range: Array

    def __init__(self, task: str | type = "slalom", num_envs: int = 1, **arguments: Any) -> None:
        self.settings = settings = EnvSettings.parse({"task": task, **arguments})
        self.num_envs = size = whole("num_envs", num_envs, 1, MOST_SIMULATIONS)
        task_class, self.dt = find_task(task), 1 / settings.control_hz
        self.servo = servo = settings.loaded_servo()
        self.arm = arm = load_arm(
            settings.arm, settings.tip, settings.joints, task_class.uses_gripper, servo
        )
        self.delay = settings.delay + (0.0 if servo is None else servo.delay)
        self.encoder_step = 0.0 if servo is None else servo.encoder_step
        self.task = make_task(task_class, arm, self.dt, settings.task_arguments)
        self._arm_mode = MODES[settings.action_mode](arm, self.task.start_pose)
        self.mode: ActionMode = self._arm_mode
        if task_class.uses_gripper:
            self.mode = WithGripper(self.mode, self.task.start_opening)
        self.horizon = self._horizon()
        self.inertia = arm.inertia(self.task.start_pose)
        self.hold = Hold(self.delay, self.dt, size, self.mode.joints)
        self.sim = self._simulator()
        model = self.sim.model
        self._mocap_bodies = np.flatnonzero(model.body_mocapid >= 0)
        self._fixtures = np.hstack([model.body_pos, model.body_quat])[self._mocap_bodies]

        self._all = np.arange(size, dtype=np.int32)
        self._gains = Gains(arm, self.inertia, size, self.mode.holds_position)
        self.set_gains(**{name: getattr(settings, name) for name in GAINS})
        self.disturbances: list[Disturbance] = []
        for disturbance in settings.all_disturbances:
            self.add_disturbance(disturbance)

        self.keys = np.zeros(size, dtype=np.uint64)
        self.steps = np.zeros(size, dtype=int)
        self.executed = np.zeros((size, self.mode.size))
        self._ended = np.zeros(size, dtype=bool)
        self._won = np.zeros(size, dtype=bool)
        self._any_over = False  # whether any episode may have ended
        self.episode_layout, width = lay_out(self.task.start(Draws(self.keys[:1])).episode)
        self._episode = State(np.zeros((size, width)), self.episode_layout)
        self._place(self.draw(0, 0, size), self._all)
        # Views of the simulator's arrays, which stay current without being rebuilt.
        self._physics = self._physics_of(slice(None))
        scene = self.sim.scene(slice(None))
        self.observer = Observer(self.task, settings, self._physics, scene)
        first_state = self.observer.read(self._physics, self.sim.kp, self.sim.kd, scene)
        self.cameras = Cameras(self.task, settings, first_state[0])
        self._set_state(first_state)

    def _horizon(self) -> int:
        steps = self.settings.max_episode_steps or self.task.steps
        if self.task.succeeds_by_lasting and steps > self.task.steps:
            raise InputError(
                f"This task is won after {self.task.steps} steps, so max_episode_steps={steps} "
                "cannot lengthen it. Give `steps`, or a longer `reference`."
            )
        return steps

    def _simulator(self) -> Simulator:
        settings, scene = self.settings, Scene(self.arm)
        if not settings.gravity_compensation:  # before the task adds bodies of its own
            for body in scene.spec.bodies:
                body.gravcomp = 0.0
        self.task.build(scene)
        self._longest_substep = scene.longest_substep
        # Handing a few simulations to another thread costs more than it saves.
        threads = settings.threads or min(cores(), 1 + self.num_envs // 24)
        return Simulator(scene, self.num_envs, self.dt, self.mode.holds_position, threads)

    def add_disturbance(self, settings: Mapping[str, Any]) -> None:
        """Add a disturbance that acts on every later step."""
        self.disturbances.append(self.make_disturbance(settings, self.disturbances))

    def make_disturbance(
        self, settings: Mapping[str, Any], beside: Sequence[Disturbance]
    ) -> Disturbance:
        """A disturbance from `kind`, `std` and optionally `correlation_time` or `step`."""
        try:
            return Disturbance(self.sim, beside, **settings, commands=self.mode.arm_size)
        except TypeError:
            raise InputError(
                "A disturbance is a dict of kind, std and optionally correlation_time or step, "
                f"got {settings!r}."
            ) from None

    def set_gains(
        self,
        kp: ArrayLike | None = None,
        kd: ArrayLike | None = None,
        damping_ratio: ArrayLike | None = None,
        kp_range: Sequence[ArrayLike] | None = None,
        kd_range: Sequence[ArrayLike] | None = None,
        p_gain: ArrayLike | None = None,
    ) -> None:
        """Change the gains now; the physics step, the expert and the action range follow.

        Each gain is a scalar, one value per joint, or one row (1 or n wide) per simulation. Gains
        given as a range are sampled at each simulation's next reset.
        """
        given: dict[str, Any] = {"kp": kp, "kd": kd, "damping_ratio": damping_ratio}
        given |= {"kp_range": kp_range, "kd_range": kd_range, "p_gain": p_gain}
        gains = copy.copy(self._gains)
        gains.update(**given)
        # A whole range of gains shares one physics step and one action range. An action range that
        # scaled with the sampled gains would cancel their effect.
        substeps = np.max([self._substeps(*corner) for corner in gains.corners], axis=0)
        controllers = [self._controller(*corner) for corner in gains.corners]
        limits = [self.task.command_limit(controller) for controller in controllers]
        self._set_range(np.max(limits, axis=0))
        self.controller = controllers[0]
        if gains.drawn:
            middle = (np.broadcast_to(g, self.sim.kp.shape).copy() for g in gains.at(0.5, 0.5))
            self.controller = self._controller(*middle)
        self.sim.set_gains(self._all, self.controller.kp, self.controller.kd, substeps)
        self._gains, self._draws_gains = gains, gains.drawn
        changes = {name: value for name, value in given.items() if value is not None}
        self.settings = EnvSettings.parse(overlay(self.given(), changes))

    def given(self) -> dict[str, Any]:
        """The arguments that would recreate this environment with its current gains."""
        stated = self.settings.model_fields_set
        return {name: value for name, value in self.settings if name in stated}

    def gains(self) -> dict[str, list[float]]:
        """The first simulation's Kp and Kd, and its `p_gain` if its servo has one; (n,) each."""
        gains = {"kp": self.sim.kp[0], "kd": self.sim.kd[0]}
        if self.servo is not None and self.servo.has_register:
            gains["p_gain"] = self.servo.register(gains["kp"])
        return {name: values.tolist() for name, values in gains.items()}

    @property
    def has_fixed_gains(self) -> bool:
        """Whether every simulation and episode has the same gains."""
        return not (self._draws_gains or np.ptp([self.sim.kp, self.sim.kd], axis=1).any())

    def _substeps(self, kp: Array, kd: Array) -> Array:
        stiffness = kp * self.mode.holds_position
        rows, index = np.unique(np.stack([stiffness, kd], axis=1), axis=0, return_inverse=True)
        limits = self.dt, self._longest_substep
        counts = [choose_substeps(self.arm, self.inertia, p, d, *limits) for p, d in rows]
        return np.array(counts)[index.ravel()]

    def _controller(self, kp: Array, kd: Array) -> InverseModel:
        sags = not self.settings.gravity_compensation and self.arm.most_gravity.max() > 1e-9
        return InverseModel(
            self.arm,
            self.inertia,
            kp,
            kd,
            mode=self._arm_mode,
            dt=self.dt,
            delay=self.delay,
            sags=sags,
        )

    def _set_range(self, reach: Array) -> None:
        if (ends := self.settings.action_range) is None:
            self.centre, self.half_range = self.mode.range(reach)
            return
        if not isinstance(ends, list | tuple | np.ndarray) or len(ends) != 2:
            raise InputError(f"action_range must be a pair (low, high), got {ends!r}.")
        low, high = (per_joint("action_range", end, self.mode.arm_size)[None] for end in ends)
        if (low >= high).any():
            raise InputError(f"action_range must have low below high, got {ends!r}.")
        if self.arm.gripper is not None:
            low, high = np.c_[low, -1.0], np.c_[high, 1.0]
        self.centre, self.half_range = (low + high) / 2, (high - low) / 2

    @property
    def action_range(self) -> tuple[Array, Array]:
        """The commands (n,) that the actions −1 and 1 stand for in the first simulation."""
        return self.centre[0] - self.half_range[0], self.centre[0] + self.half_range[0]

    def to_command(self, action: Array) -> Array:
        """Actions (N, n), clipped to [-1, 1], as physical commands."""
        return self.centre + self.half_range * clip(action, _LOWEST, _HIGHEST)

    def to_action(self, command: Array) -> Array:
        """Physical commands (N, n) as actions. The result is not clipped to [-1, 1]."""
        return (command - self.centre) / self.half_range

    def expert(self, states: State | Array) -> Array:
        """The expert's commands (M, n), within the action range, for states or observations."""
        if not self.task.has_expert():
            raise InputError(f"The task {type(self.task).__name__} has no expert.")
        if not isinstance(states, State):
            states = self.observer.state_of(states, with_tip=not is_ours(type(self.task)))
        if len(self.controller.kp) not in (1, len(states)):
            raise InputError(
                f"Gains differ between the {self.num_envs} simulations, so the expert needs one "
                f"observation for each, got {len(states)}."
            )
        command = self.task.expert(states, self.controller)
        return np.clip(command, self.centre - self.half_range, self.centre + self.half_range)

    def reset(
        self,
        seeds: ArrayLike,
        episodes: ArrayLike,
        rows: Array | None = None,
        qpos: ArrayLike | None = None,
        qvel: ArrayLike | None = None,
    ) -> Array:
        """Start episode number `episodes` of `seeds` in the simulations `rows` (sorted; all).

        `qpos` and `qvel`, (n,) or one row each, replace the sampled start. Returns `obs`.
        """
        size = self.num_envs if rows is None else len(rows)
        return self.begin(self.draw(seeds, episodes, size), rows, qpos, qvel)

    def draw(self, seeds: ArrayLike, episodes: ArrayLike, size: int) -> Starts:
        """Sample the starts of `size` episodes. This has no side effect, so it can run early."""
        keys, model = np.full(size, streams.episode_keys(seeds, episodes)), self.sim.model
        start = self.task.start(Draws(keys))
        qpos, qvel = np.tile(model.qpos0, (size, 1)), np.zeros((size, model.nv))
        qpos[:, : self.arm.n], qvel[:, : self.arm.n] = start.q, start.qd
        episode = State(np.zeros((size, self._episode.values.shape[1])), self._episode.layout)
        fixtures = np.tile(self._fixtures, (size, 1, 1))
        try:
            for name, pose in start.bodies.items():
                (index,) = np.flatnonzero(self._mocap_bodies == model.body(name).id)
                fixtures[:, index] = pose
            for name, position in start.joints.items():
                qpos[:, joint_columns(model, name)[0]] = position
            for name in (*episode.layout, *start.episode):
                setattr(episode, name, start.episode[name])
        except (AttributeError, KeyError, ValueError):
            wanted = (
                "joints and mocap bodies that `build` added, and the same values for every episode"
            )
            raise broken_contract(
                f"{type(self.task).__name__}.start", wanted, vars(start)
            ) from None
        return Starts(keys, qpos, qvel, episode.values, fixtures)

    def begin(
        self,
        starts: Starts,
        rows: Array | None = None,
        qpos: ArrayLike | None = None,
        qvel: ArrayLike | None = None,
    ) -> Array:
        """`reset` from starts that are already sampled. `qpos` and `qvel` overwrite theirs."""
        rows = self._all if rows is None else rows
        for name, given, drawn in (("qpos", qpos, starts.qpos), ("qvel", qvel, starts.qvel)):
            if given is not None:
                drawn[:, : self.arm.n] = per_joint(name, given, self.arm.n, len(rows))
        self._place(starts, rows)
        if len(rows) == self.num_envs:
            self._any_over = False
            return self.observe()
        values, sim = self.state.values.copy(), self.sim
        physics = self._physics_of(rows)
        scene = sim.scene(rows) if self.cameras.names else None
        values[rows] = self.observer.read(physics, sim.kp[rows], sim.kd[rows], scene).values
        return self._set_state(State(values, self.state.layout))

    def _place(self, starts: Starts, rows: Array) -> None:
        if self._draws_gains:
            kp, kd = self._gains.draw(starts.keys, rows)
            self.controller.assign(rows, self._controller(kp, kd))
            self.sim.set_gains(rows, kp, kd, self.sim.substeps[rows])
        if self.settings.servo_draw == EACH_EPISODE:
            self.sim.draw_servos(rows, starts.keys)
        self.keys[rows], self._episode.values[rows] = starts.keys, starts.episode
        self.steps[rows] = 0
        self._ended[rows] = self._won[rows] = False
        n = self.arm.n
        self.hold.reset(rows, self.mode.target_at_rest(starts.qpos[:, :n], starts.qvel[:, :n]))
        self.sim.reset(rows, starts.qpos, starts.qvel, starts.fixtures)

    def _physics_of(self, rows: Array | slice) -> Physics:
        sim = self.sim
        parts = sim.qpos, sim.qvel, sim.tip, self.steps, self._episode, sim.axes
        sensed = sim.mean_force, sim.sensors, sim.sensor_peaks, sim.rotations
        views: list[Any] = [part if part is None else part[rows] for part in (*parts, *sensed)]
        return Physics(sim.model, self.arm.n, *views)

    def _positions(self) -> Array:
        gripper, physics = self.arm.gripper, self._physics
        if gripper is None:
            return physics.q
        return np.concatenate([physics.q, gripper.opening(physics.qpos, self.arm.n)[:, None]], 1)

    def follow(self, other: "Core") -> None:
        """Copy the current episodes of a batch with the same size, task and gains."""
        self.sim.follow(other.sim)
        self.keys[:], self.steps[:] = other.keys, other.steps
        self._episode.values[:] = other._episode.values
        self.hold = copy.deepcopy(other.hold)
        self._ended[:], self._won[:] = other._ended, other._won
        self._any_over = other._any_over
        self.observe()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._physics = self._physics_of(slice(None))

    def observe(self) -> Array:
        """Update `state` and `obs` from the physics, and return `obs`."""
        scene = self.sim.scene(slice(None)) if self.cameras.names else None
        return self._set_state(self.observer.read(self._physics, self.sim.kp, self.sim.kd, scene))

    def present(self, obs: Array, state: State) -> Any:
        """Observations (N, d) or (d,) in the environment's format, with images of `state`."""
        observation = self.observer.present(obs)
        if not self.cameras.names:
            return observation
        if obs.ndim > 1:
            observation[PIXELS] = self.cameras.images(state)
        else:
            images = self.cameras.images(state[None])
            observation[PIXELS] = {name: batch[0] for name, batch in images.items()}
        return observation

    def _set_state(self, state: State) -> Array:
        self.state, self.obs = state, self.observer.observe(state, self.keys, self.steps)
        return self.obs

    def step(
        self,
        commands: Array,
        active: Array | None = None,
        restart: tuple[Starts, Array] | None = None,
    ) -> Outcome:
        """Hold finite `commands` (N, n) for one period. Only `active` (N,) simulations move.

        An episode's end is absorbing: later steps give no reward and report the same outcome.
        `restart` holds the starts and rows for `begin`; those simulations reset and do not step.
        """
        sim, before, freezes = self.sim, self.state, self.settings.fixed_horizon
        if freezes:
            active = ~self._ended if active is None else active & ~self._ended
        torque = force = None
        if self.disturbances:
            noise, torque, force = combine(self.disturbances, sim.kd, self.keys, self.steps)
            if noise is not None:
                shape = self.num_envs, self.mode.size
                commands = np.array(np.broadcast_to(commands, shape), float)
                commands[:, : self.mode.arm_size] += noise
        self.executed = commands
        target = self.mode.to_target(commands, self._positions())
        if self.encoder_step and self.mode.holds_position:
            target = np.array(np.broadcast_to(target, (self.num_envs, self.mode.joints)))
            n = self.arm.n
            target[:, :n] = rounded(target[:, :n], self.encoder_step)
        sim.step(*self.hold.send(target), torque, force, active)
        self.steps += _ONE
        for disturbance in self.disturbances:
            if disturbance.kind == "shove":
                due = self.steps == disturbance.step
                if active is not None:
                    due = due & active
                sim.displace(np.flatnonzero(due), disturbance.std)
        self.task.update(self._physics)
        if restart is not None:
            self._place(*restart)
            self._physics.handed_on.clear()
        self.observe()
        reward, success, failure = self.task.judge(before, self.state)
        ended, timed_out = success | failure, self.steps >= self.horizon
        if self.task.succeeds_by_lasting:
            success = success | ((self.steps >= self.task.steps) & ~failure)
        over = np.count_nonzero(ended) or np.count_nonzero(timed_out)
        if not (over or self._any_over or freezes or restart):  # the common case
            return Outcome(reward, ended, timed_out, ended.copy())
        running = ~self._ended & (self.steps <= self.horizon)
        if restart is not None:
            running[restart[1]] = False
        reward, ended = reward * running, self._ended | (ended & running)
        self._ended[:] = ended
        self._won |= success & running
        self._any_over = bool(over or np.count_nonzero(ended))
        if not freezes:
            return Outcome(reward, ended, timed_out & ~ended, self._won.copy())
        sim.qvel[ended] = 0.0
        self.observe()
        return Outcome(reward, np.zeros_like(timed_out), timed_out, self._won.copy())

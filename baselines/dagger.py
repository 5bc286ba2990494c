"""DAgger by the `imitation` library's `SimpleDAggerTrainer`."""

import tempfile
from typing import Any

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from gaingym.checks import Array
from gaingym.envs.core import Core
from gaingym.learning import Frames, Job
from gaingym.measure.rollout import stream
from gaingym.policies import TrainedPolicy
from gaingym.policies.executor import Executor
from gaingym.tasks.queries import overheard
from gaingym_baselines import bc_trainer
from gaingym_baselines.aggregation import improved

# isort: split
# After `bc_trainer`, whose import says what to install if these are missing.
import datasets
from imitation.algorithms import dagger
from imitation.data.types import Trajectory

from gaingym.sb3 import ArmVecEnv, ExpertPolicy

_BATCHES, _QUICK_BATCHES = bc_trainer.BATCHES // 2, 600
_GOOD_FIT = 0.07  # relative action error on the training frames


class _Cloner(bc_trainer.Cloner):
    """Takes the trainer's data into the job, which counts the labels, and trains on them all."""

    allowed: int | None = None
    """The labels that this round may take."""
    offered = 0
    """The steps that the trainer held before this round. It keeps whole episodes, used or not."""
    quick = False
    """Whether to try a short round first."""

    def train(self, *, n_batches: int, **_: Any) -> None:
        if self.quick:
            super().train(n_batches=_QUICK_BATCHES)
            self.quick = self._action_error() < _GOOD_FIT
        if not self.quick:
            super().train(n_batches=n_batches)

    def _action_error(self) -> float:
        frames, mode = self.job.frames, self.job.core.mode
        errors = self.model()(frames.observations)[:, 0] - frames.commands
        motion = frames.commands - mode.origin(frames.observations[:, : mode.joints])
        size = np.linalg.norm(motion[:, : mode.arm_size])
        return float(np.linalg.norm(errors[:, : mode.arm_size]) / size) if size else 0.0

    def set_demonstrations(self, demonstrations: Any) -> None:
        steps = demonstrations.dataset
        episode = np.concatenate([[0], np.cumsum(steps.dones[:-1])])
        everything = Frames(steps.obs, self.job.core.to_command(steps.acts), episode)
        self.job.add(everything[self.offered :][: self.allowed])
        self.offered = len(everything)
        super().set_demonstrations(self.job.frames)


class _Trainer(dagger.SimpleDAggerTrainer):
    """Collects with our executor, so that history and latency are as they will be measured."""

    job: Job
    core: Core

    @property
    def batch_size(self) -> int:
        # The trainer would collect at least this many steps per round, ignoring `runs`.
        return 1

    def create_trajectory_collector(self) -> dagger.InteractiveTrajectoryCollector:
        collector = super().create_trajectory_collector()
        collector.get_robot_acts = self._act
        return collector

    def _act(self, obs: Array) -> Array:
        core = self.core
        if not core.steps[0]:
            # Use the mean action. The library would sample, which adds an unwanted disturbance.
            model = self.job.with_history(self.bc_trainer.model())
            actor = TrainedPolicy(model, *self.job.span).actor
            memory = actor.policy.start(1, self.rng)
            self._executor = Executor(actor, core, self.job.setup.execution, memory)
        return core.to_action(self._executor.command(obs, core.state)).astype(np.float32)


def train(
    job: Job,
    rounds: PositiveInt | None = None,
    runs: PositiveInt = 5,
    batches: PositiveInt | None = None,
    hidden: tuple[PositiveInt, ...] = bc_trainer.HIDDEN,
    batch_size: PositiveInt = bc_trainer.BATCH_SIZE,
    learning_rate: PositiveFloat = bc_trainer.LEARNING_RATE,
    history: PositiveInt = 1,
) -> Any:
    """Clone the demonstrations, then add rounds of `runs` on-policy rollouts; see `improved`.

    Each round, and the first cloning, takes `batches` gradient steps. By default that is 2,000,
    or 600 for as long as those are enough to fit the labels closely.
    """
    job.stack(history)
    demos = job.demonstrations(share=0.5)
    cloner = _Cloner(job, demos, hidden, batch_size, learning_rate)
    cloner.offered, cloner.quick = len(demos), batches is None
    # One simulation: in a batch, those that finish early would start more episodes than `runs`.
    env = ArmVecEnv(job.setup.changed(fixed_horizon=False).core())
    env._reseed([stream(job.seed, "collected")])
    # The trainer gathers single frames, and the job stacks them for the network.
    cloner.observation_space = env.observation_space
    datasets.disable_progress_bars()
    # A fresh folder, as the trainer would also learn from whatever an old one holds.
    # The trainer labels whole episodes; the cloner takes and counts only what the budget allows.
    with tempfile.TemporaryDirectory(prefix="gaingym-dagger-") as scratch, overheard(None):
        trainer = _Trainer(
            venv=env,
            scratch_dir=scratch,
            expert_policy=ExpertPolicy(env),
            expert_trajs=_trajectories(job, demos),
            bc_trainer=cloner,
            beta_schedule=lambda _: 0.0,
            rng=job.rng,
            custom_logger=bc_trainer.quiet_logger(),
        )
        trainer.job, trainer.core = job, env.core
        trainer.extend_and_update({"n_batches": batches or _BATCHES})

        def one_round(_: Any, rounds_left: int) -> Any:
            cloner.allowed = job.allowance(rounds_left)
            trainer.train(
                1,
                rollout_round_min_episodes=runs if cloner.allowed is None else 1,
                rollout_round_min_timesteps=cloner.allowed or 1,
                bc_train_kwargs={"n_batches": batches or _BATCHES},
            )
            return job.with_history(cloner.model())

        return improved(job, job.with_history(cloner.model()), one_round, rounds, runs)


def _trajectories(job: Job, frames: Frames) -> list[Trajectory]:
    trajectories = []
    for index in np.unique(frames.episode):
        episode = frames[frames.episode == index]
        obs = episode.observations[:, : job.core.observer.width]
        # A trajectory has one more observation than actions; cloning never reads it.
        obs = np.vstack([obs, obs[-1:]])
        actions = job.core.to_action(episode.commands).astype(np.float32)
        trajectories.append(Trajectory(obs=obs, acts=actions, infos=None, terminal=True))
    return trajectories

"""Reinforcement learning from the task's reward, by Stable-Baselines3's PPO. It uses no labels."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from gaingym.learning import Job
from gaingym.measure.rollout import stream
from gaingym.sb3 import ArmVecEnv
from gaingym.tasks.base import REWARD_PERIOD
from gaingym_baselines.network import NetworkModel, actor_layers

# isort: split
# After `gaingym.sb3`, whose import says what to install if these are missing.
from stable_baselines3 import PPO
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecNormalize


def train(
    job: Job,
    timesteps: PositiveInt = 1_000_000,
    n_envs: Annotated[int, Field(ge=1, le=4096)] = 64,
    hidden: tuple[PositiveInt, ...] = (64, 64),
    learning_rate: PositiveFloat = 1e-3,
    log_std_init: float = -2.3,
) -> NetworkModel:
    """Train for `timesteps` steps under the job's disturbance, reading the whole observation."""
    core = job.setup.core(n_envs)
    arm = ArmVecEnv(core)
    gamma = 0.97 ** (core.dt / REWARD_PERIOD)
    # Observations go unclipped, so that their scaling folds exactly into the first layer.
    env = VecNormalize(arm, gamma=gamma, clip_obs=np.inf, epsilon=1e-6)
    model = PPO(
        "MlpPolicy",
        env,
        n_steps=64,
        batch_size=16 * n_envs,
        n_epochs=5,
        gamma=gamma,
        ent_coef=0.03,  # keeps exploring until the policy has passed the slalom's last post
        learning_rate=lambda remaining: learning_rate * remaining,
        policy_kwargs={"net_arch": list(hidden), "log_std_init": log_std_init},
        seed=int(job.rng.integers(2**31)),
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    arm.seed(stream(job.seed, "reinforcement"))
    model.learn(timesteps)
    statistics: Any = env.obs_rms
    spread = np.sqrt(statistics.var + env.epsilon)
    before = np.diag(1 / spread), -statistics.mean / spread
    after = np.diag(core.half_range[0]), core.centre[0]
    return NetworkModel.fold(actor_layers(model.policy), before, after, (1, core.mode.size))

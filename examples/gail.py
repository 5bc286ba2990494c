"""The `imitation` library's GAIL on the slalom: python examples/gail.py [STEPS]"""

import sys

import numpy as np
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data import rollout
from imitation.policies.base import NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util import logger
from stable_baselines3 import PPO
from success import report

from gaingym.sb3 import ArmVecEnv, make_vec_env


def make(n_envs: int, seed: int) -> ArmVecEnv:
    # Episodes of unequal length would give the task away, so GAIL refuses them.
    return make_vec_env("gaingym/Slalom-v0", n_envs, seed, posts=2, gust=1.0, fixed_horizon=True)


env = make(32, seed=2000)
demonstrations = rollout.rollout(
    lambda obs, state, starts: (env.expert(obs), None),
    env,
    rollout.make_min_episodes(64),
    rng=np.random.default_rng(0),
    unwrap=False,
)
# The simulations run in step, so a round shorter than an episode would see one part of the course.
horizon = len(demonstrations[0])
model = PPO(
    "MlpPolicy",
    env,
    learning_rate=1e-3,
    n_steps=horizon,
    batch_size=4 * horizon,
    n_epochs=5,
    gamma=0.97,
    policy_kwargs={"features_extractor_class": NormalizeFeaturesExtractor, "log_std_init": -2},
    seed=0,
    device="cpu",
)
trainer = GAIL(
    demonstrations=demonstrations,
    demo_batch_size=512,
    venv=env,
    gen_algo=model,
    reward_net=BasicRewardNet(env.observation_space, env.action_space),
    n_disc_updates_per_round=8,
    disc_opt_kwargs={"lr": 3e-3},
    custom_logger=logger.configure(format_strs=[]),
)
trainer.train(int(sys.argv[1]) if sys.argv[1:] else 400_000)
report(model, make(200, seed=1000))

"""The `imitation` library's GAIL on the slalom: python examples/gail.py [STEPS]"""

import sys

import numpy as np
from imitation.algorithms.adversarial.gail import GAIL
from imitation.data import rollout
from imitation.policies.base import NormalizeFeaturesExtractor
from imitation.rewards.reward_nets import BasicRewardNet
from imitation.util import logger
from imitation.util.networks import RunningNorm
from stable_baselines3 import PPO
from stable_baselines3.common.utils import set_random_seed
from success import report

from gaingym.sb3 import ArmVecEnv, make_vec_env


def make(n_envs: int, seed: int) -> ArmVecEnv:
    # Episodes of unequal length would tell the learner the task's reward, so GAIL refuses them.
    return make_vec_env("gaingym/Slalom-v0", n_envs, seed, posts=2, gust=1.0, fixed_horizon=True)


set_random_seed(0)
env = make(64, seed=2000)
demonstrations = rollout.rollout(
    lambda obs, state, starts: (env.expert(obs), None),
    env,
    rollout.make_min_episodes(64),
    rng=np.random.default_rng(0),
    unwrap=False,
)
scaled = {"features_extractor_class": NormalizeFeaturesExtractor, "log_std_init": -1.5}
model = PPO(
    "MlpPolicy", env, 1e-3, n_steps=64, batch_size=1024, n_epochs=5, gamma=0.97,
    policy_kwargs=scaled, seed=0, device="cpu",
)  # fmt: skip
trainer = GAIL(
    demonstrations=demonstrations,
    demo_batch_size=1024,
    venv=env,
    gen_algo=model,
    reward_net=BasicRewardNet(
        env.observation_space, env.action_space, normalize_input_layer=RunningNorm
    ),
    n_disc_updates_per_round=4,
    custom_logger=logger.configure(format_strs=[]),
)
trainer.train(int(sys.argv[1]) if sys.argv[1:] else 400_000)
report(model, make(200, seed=1000))

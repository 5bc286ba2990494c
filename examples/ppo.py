"""PPO on the slalom, with gains drawn afresh each episode: python examples/ppo.py [STEPS]"""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecNormalize
from success import report

from gaingym.sb3 import make_vec_env
from gaingym.wrappers import TorqueGust


def make(n_envs: int, seed: int) -> VecEnv:
    gains = {"kp_range": (25, 400), "kd_range": (10, 40), "observe_gains": True}
    return TorqueGust(make_vec_env("gaingym/Slalom-v0", n_envs, seed, **gains), 1.0)


model = PPO(
    "MlpPolicy",
    VecNormalize(make(64, seed=0), gamma=0.97),
    learning_rate=1e-3,
    n_steps=64,
    batch_size=1024,
    n_epochs=5,
    gamma=0.97,
    ent_coef=0.03,
    policy_kwargs={"log_std_init": -1.5},
    seed=0,
    device="cpu",
)
model.learn(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
report(model, make(200, seed=1000))

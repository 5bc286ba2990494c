"""SAC on Reach: python examples/sac.py [STEPS]"""

import sys

from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import VecNormalize
from success import report

from gaingym.sb3 import make_vec_env

model = SAC(
    "MlpPolicy",
    VecNormalize(make_vec_env("gaingym/Reach-v0", 16), norm_reward=False),
    learning_rate=1e-3,
    learning_starts=1000,
    gradient_steps=2,
    gamma=0.95,
    policy_kwargs={"net_arch": [64, 64]},
    seed=0,
    device="cpu",
)
model.learn(int(sys.argv[1]) if sys.argv[1:] else 50_000)
report(model, make_vec_env("gaingym/Reach-v0", 200, seed=1000))

from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

from gaingym.sb3 import make_vec_env

env = VecNormalize(make_vec_env("gaingym/Pick-v0", 128, gust=1.0), gamma=0.97)
network = {"net_arch": [128, 128], "log_std_init": -1.0}
settings = {"n_steps": 32, "batch_size": 1024, "n_epochs": 5, "gamma": 0.97, "gae_lambda": 0.9}
settings["ent_coef"] = 0.02  # without it, the gripper stops exploring before it learns to let go
model = PPO("MlpPolicy", env, 7e-4, seed=0, verbose=1, policy_kwargs=network, **settings)
model.learn(3_000_000).save("pick.zip")
env.save("pick.pkl")
